import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample

from pulseid.core.pulses import Snippet
from pulseid.dsp.wvd import (
    IMAGE_LIMIT,
    PAPER_KEYS,
    pulse_image,
    resize_matrix,
    smoothed_wigner_ville,
    wigner_ville,
)
from pulseid.sim.impairments import add_noise, noise, shift_carrier
from pulseid.sim.waveforms import Waveform
from tests.benchmarks.unseen_waveforms import UNSEEN


def image_of(samples, size=32, **options):
    return pulse_image(Snippet(np.asarray(samples, np.complex64), 1.0), size, **options)


def likeness(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("count", [1, 2, 9, 24])
def test_the_distribution_is_the_defining_sum(count):
    x = noise(count, 1.0, np.random.default_rng(count)).astype(complex)
    expected = np.zeros((count, count), complex)
    for n in range(count):
        for k in range(count):
            frequency = ((k + 0.5) / count - 0.5) / 2
            reach = min(n, count - 1 - n)
            for m in range(-reach, reach + 1):
                expected[n, k] += x[n + m] * x[n - m].conj() * np.exp(-4j * np.pi * frequency * m)
    np.testing.assert_allclose(wigner_ville(x), expected, atol=1e-9)


@pytest.mark.parametrize(("count", "size"), [(200, 32), (333, 64), (96, 32)])
def test_the_fast_image_is_the_distribution_resized(count, size):
    x = noise(count, 1.0, np.random.default_rng(size))
    rows = resize_matrix(count, size)
    # Frequency wraps round in the fast image, which shows in the outer two columns.
    expected = (rows @ wigner_ville(x) @ rows.T)[:, 2:-2]
    error = smoothed_wigner_ville(x, size)[:, 2:-2] - expected
    assert error.std() < 0.015 * expected.std()


def test_the_papers_resize_is_its_sixteen_point_formula():
    def bi(x):
        x = abs(x)
        return 2.5 * x**3 - 3.5 * x**2 + 1 if x <= 1 else 0.5 * x**3 - 2.5 * x**2 + 4 * x - 2

    source = np.random.default_rng(0).normal(size=(43, 43))
    rows = resize_matrix(43, 8, PAPER_KEYS, low_pass=False)
    resized = rows @ source @ rows.T
    for row, column in [(0, 0), (3, 5), (7, 2)]:
        i, j = ((index + 0.5) * 43 / 8 - 0.5 for index in (row, column))
        near = [(int(i) + k, int(j) + n) for k in range(-1, 3) for n in range(-1, 3)]
        expected = sum(source[m, n] * bi(m - i) * bi(n - j) for m, n in near)
        assert resized[row, column] == pytest.approx(expected)


@pytest.mark.parametrize("paper_resize", [False, True])
@pytest.mark.parametrize("offset", [-0.45, -0.3, 0.0, 0.3])
@pytest.mark.parametrize("slope", [1, -1])
def test_an_off_centre_chirp_keeps_its_slope(offset, slope, paper_resize):
    chirp = Waveform("chirp", (-slope / 2, slope / 2), sweep_hz=(0.2, 0.2))
    pulse = shift_carrier(chirp.render(300, 1.0, np.random.default_rng(0)), offset, 1.0)
    ridge = image_of(pulse, 64, paper_resize=paper_resize).argmax(axis=1)[6:-6]
    assert slope * np.corrcoef(ridge, np.arange(len(ridge)))[0, 1] > 0.99
    assert ridge.mean() == pytest.approx(31.5, abs=1.5)


@pytest.mark.parametrize("waveform", UNSEEN, ids=lambda waveform: waveform.name)
def test_gain_tuning_rate_and_real_samples_leave_the_image_alone(waveform):
    rng = np.random.default_rng(1)
    pulse = add_noise(waveform.render(500, 50e6, rng), 10, rng)
    variants = {
        "quiet": pulse * 1e-25,
        "loud": pulse * 1e25j,
        "tuned": shift_carrier(pulse, -21.37e6, 50e6),
        "faster": resample(pulse, 3701),
        "slower": resample(pulse, 250),
        "real": shift_carrier(resample(pulse, 1500), 37e6, 150e6).real,
    }
    for name, variant in variants.items():
        assert likeness(image_of(variant), image_of(pulse)) > 0.93, name


def test_a_real_code_at_baseband_keeps_both_sides_of_its_spectrum():
    code = np.repeat([1, 1, 1, -1, -1, 1, -1], 20)
    assert likeness(image_of(code), image_of(code * 1j)) > 0.999


@given(st.lists(st.complex_numbers(width=64), max_size=40), st.booleans())
def test_any_samples_give_a_bounded_image(samples, paper_resize):
    image = image_of(samples, paper_resize=paper_resize)
    assert image.shape == (32, 32) and image.dtype == np.float32
    assert np.abs(image).max() <= IMAGE_LIMIT


def test_a_million_samples_give_the_image_that_five_hundred_do():
    short, long = (UNSEEN[4].render(n, n * 1e5, np.random.default_rng(2)) for n in (500, 10**6))
    assert likeness(image_of(short), image_of(long)) > 0.98
