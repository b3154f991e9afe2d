from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.pulses import Snippet
from pulseid.dsp.band import analyse
from pulseid.dsp.measure import PLAIN_CYCLES, measure_snippets, measure_spans, tones
from tests.dsp.recordings import RATE_HZ, SHAPES, Sent, received


@pytest.mark.parametrize("snr_db, off_hz", [(20, 1e3), (0, 4e3), (-10, 25e3)])
def test_cut_chirps_are_measured_down_to_minus_10_db(snr_db, off_hz):
    sent = [Sent(0, 500, -0.2, snr_db, replace(SHAPES["chirp"], sweep_hz=(0.1e6, 0.1e6)))]
    snippets = [Snippet(received(sent, 500, seed), RATE_HZ, 1e9) for seed in range(40)]
    pulses = measure_snippets(snippets).check()
    assert np.quantile(np.abs(pulses.rf_hz - (1e9 - 0.2e6)), 0.8) < off_hz
    assert np.median(pulses.bandwidth_hz) == pytest.approx(0.1e6, rel=0.3)
    assert np.median(pulses.snr_db) == pytest.approx(snr_db, abs=1.5)
    assert np.median(pulses.amplitude_db) == pytest.approx(snr_db, abs=1.5)
    assert set(pulses.pw_ns) == {500_000}
    assert pulses.iq[3] is snippets[3]


def test_empty_and_silent_snippets_give_finite_values():
    pulses = measure_snippets([Snippet(np.zeros(n, np.complex64), RATE_HZ) for n in (0, 1, 50)])
    assert np.isfinite([pulses.check().rf_hz, pulses.snr_db, pulses.amplitude_db]).all()
    assert len(measure_snippets([])) == 0


def test_a_tone_is_measured_near_the_cramer_rao_bound():
    length, snr = 128, 10.0
    frequencies = np.random.default_rng(0).uniform(-0.49, 0.49, 400)
    sent = [Sent(length * k, length, f, 10) for k, f in enumerate(frequencies)]
    spans = np.array([(each.start, each.start + length) for each in sent])
    found, tone_power, _ = tones(received(sent, 400 * length), spans)
    bound = np.sqrt(6 / (snr * length * (length**2 - 1))) / (2 * np.pi)
    assert np.std(found - frequencies) < 1.25 * bound
    assert tone_power.mean() == pytest.approx(snr, rel=0.02)


def test_plain_pulses_have_one_bandwidth_whichever_way_they_are_measured():
    assert analyse(received([Sent(0, 300)], 300)).width == pytest.approx(PLAIN_CYCLES, rel=0.15)


@pytest.mark.parametrize("shape", ["chirp", "barker", "frank", "costas"])
@pytest.mark.parametrize("frequency", [0.1, 0.49])
def test_a_modulated_pulse_has_one_band_whichever_way_it_is_measured(shape, frequency):
    samples = received([Sent(0, 500, frequency, 10, SHAPES[shape])], 500)
    centre, width, power = measure_spans(samples, np.array([[0, 500]]), np.ones(1), 1.0)
    cut = measure_snippets([Snippet(samples, 1.0)])
    assert width == pytest.approx(cut.bandwidth_hz, rel=0.2)
    assert abs((centre - cut.rf_hz + 0.5) % 1 - 0.5) < 0.06 * width
    assert power == pytest.approx(10, rel=0.1)
