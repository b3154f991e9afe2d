from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulseid.core.errors import InputError
from pulseid.core.pulses import Samples
from pulseid.dsp import detect_floor
from pulseid.dsp.detect import Detector, context_samples
from pulseid.dsp.detect_edges import _page, find_bursts
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.sim.impairments import clip, noise
from tests.dsp.recordings import RATE_HZ, SHAPES, Sent, detect, detect_chunks, matches, received

SAMPLES = 300_000
TIME = np.arange(SAMPLES)


def train(length=100, frequency=0.1, snr_db=15, pri=2003, shape="plain"):
    starts = range(700, SAMPLES - 3000, pri)
    return [Sent(start, length, frequency, snr_db, SHAPES[shape]) for start in starts]


def carrier(frequency, snr_db):
    return 10 ** (snr_db / 20) * np.exp(2j * np.pi * frequency * TIME)


def band_limited(values, share):
    bins = np.fft.fft(values)
    return np.fft.ifft(bins * (np.abs(np.fft.fftfreq(len(values))) <= share / 2))


def assert_exactly(sent, found, slack=0.1):
    assert (matches(sent, found.pulses, slack) >= 0).all()
    assert len(found.pulses) == len(sent)


@pytest.mark.parametrize("shape", ["plain", "chirp", "barker"])
def test_finds_99_percent_of_16_sample_pulses_at_10_db(shape):
    frequencies = np.random.default_rng(1).uniform(-0.5, 0.5, 1500)
    sent = [Sent(100 + 199 * k, 16, f, 10, SHAPES[shape]) for k, f in enumerate(frequencies)]
    pulses = detect(received(sent, SAMPLES)).pulses
    assert np.mean(matches(sent, pulses, off=0.5) >= 0) >= 0.99
    assert len(pulses) <= len(sent)


@pytest.mark.parametrize("samples", [10**7, pytest.param(10**8, marks=pytest.mark.slow)])
def test_noise_gives_no_pulse(samples):
    rng, size = np.random.default_rng(2), 10**6
    chunks = (Samples(noise(size, 1e-3, rng), 5e7, None, 20 * n) for n in range(0, samples, size))
    found = detect_chunks(chunks)
    assert (len(found.pulses), found.carriers, found.notes) == (0, (), ())


@pytest.mark.parametrize("share", [1, 0.5, 0.1])
def test_false_alarms_stay_under_the_bound_for_white_and_coloured_noise(share, monkeypatch):
    monkeypatch.setattr(detect_floor, "FALSE_ALARMS", 1e-3)
    monkeypatch.setattr(detect_floor, "_FLOOR_MARGIN", 1.0)
    values = band_limited(received([], 1 << 20), share) / np.sqrt(share)
    spectrum = (np.abs(np.fft.fftfreq(256)) <= share / 2) * 1.0
    threshold = detect_floor.threshold(spectrum / spectrum.mean())
    ratio = (np.abs(values) ** 2).astype(np.float32)
    alarms = len(find_bursts(ratio, 0, len(ratio), detect_floor.DRIFT, threshold))
    assert 1e-6 < alarms / len(ratio) < 1e-3


@pytest.mark.parametrize("share", [0.8, 0.25, 0.05])
def test_filtered_noise_gives_no_pulse(share):
    assert len(detect(band_limited(received([], SAMPLES), share)).pulses) == 0


def test_measures_time_carrier_width_level_and_snr():
    sent = train(length=200, frequency=-0.2345, snr_db=25)
    start_ns = 1_800_000_000_123_456_789
    pulses = detect(received(sent, SAMPLES) / 100, center_hz=3e9, start_ns=start_ns).pulses
    assert np.abs(pulses.toa_ns - start_ns - [1000 * each.start for each in sent]).max() < 250
    assert pulses.pw_ns == pytest.approx(200_000, abs=400)
    assert pulses.rf_hz == pytest.approx(3e9 - 234_500, abs=40)
    assert pulses.amplitude_db == pytest.approx(-15, abs=0.15)
    assert pulses.snr_db == pytest.approx(25, abs=0.5)
    assert not pulses.baseband
    assert {(len(s.samples), s.rate_hz, s.center_hz) for s in pulses.iq} == {(200, RATE_HZ, 3e9)}


@pytest.mark.parametrize("frequency", [-0.3, 0.3])
def test_an_off_centre_up_chirp_keeps_its_side_and_its_slope(frequency):
    chirp = replace(SHAPES["chirp"], sweep_hz=(0.2e6, 0.2e6))
    pulses = detect(received([Sent(5000, 1000, frequency, 25, chirp)], 20_000)).pulses
    assert pulses.baseband
    assert pulses.rf_hz == pytest.approx([frequency * RATE_HZ], abs=2e3)
    assert pulses.bandwidth_hz == pytest.approx([0.2e6], rel=0.15)
    samples = pulses.iq[0].samples
    turning = np.angle(samples[1:] * samples[:-1].conj()) / (2 * np.pi)
    assert np.polyfit(np.arange(len(turning)), turning, 1)[0] == pytest.approx(0.2e-3, rel=0.02)


@pytest.mark.parametrize("snr_db", [6, 20, 45])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_modulated_pulse_is_one_pulse(shape, snr_db):
    sent = train(500, snr_db=snr_db, shape=shape, pri=7001)
    assert_exactly(sent, detect(received(sent, SAMPLES)))


@pytest.mark.parametrize("shape", ["barker", "frank", "costas"])
def test_the_dips_that_a_filter_puts_in_a_code_do_not_cut_it(shape):
    sent = train(260, 0.0, 30, 7001, shape)
    clean = received(sent, SAMPLES, noise_power=0)
    filtered = np.convolve(clean, np.hanning(7) / 3, "same")
    assert_exactly(sent, detect(filtered + received([], SAMPLES)))


@pytest.mark.parametrize("shape", ["plain", "chirp", "barker", "costas"])
@pytest.mark.parametrize("second_db", [20, 10])
def test_pulses_that_overlap_on_different_frequencies_are_kept_apart(shape, second_db):
    first = train(500, -0.2, 20, 9001, shape)
    shifts = np.resize([-200, 100, 350], len(first))
    second = [Sent(a.start + s, 300, 0.25, second_db) for a, s in zip(first, shifts, strict=True)]
    found = detect(received(first + second, SAMPLES))
    assert_exactly(first + second, found)
    assert (np.diff(found.pulses.toa_ns) >= 0).all()
    for at in matches(second, found.pulses):
        samples = found.pulses.iq[at].samples
        tone = np.abs(np.mean(samples * np.exp(-0.5j * np.pi * np.arange(len(samples))))) ** 2
        assert tone > 0.8 * np.mean(np.abs(samples) ** 2)
        assert found.pulses.snr_db[at] == pytest.approx(second_db, abs=1)


def test_two_tones_at_the_very_same_time_are_two_pulses_and_three_are_one():
    two = train(pri=9001) + train(frequency=-0.2, pri=9001)
    assert_exactly(two, detect(received(two, SAMPLES)))
    three = two + train(frequency=0.317, pri=9001)
    assert len(detect(received(three, SAMPLES)).pulses) == len(three) // 3


@pytest.mark.parametrize("length, pri", [(900, 1000), (4, 20), (1, 4)])
def test_dense_pulses_stay_apart(length, pri):
    sent = [Sent(3000 + pri * k, length, 0.1, 25) for k in range(200)]
    pulses = detect(received(sent, SAMPLES)).pulses
    assert pulses.toa_ns / 1000 == pytest.approx([each.start for each in sent], abs=0.5)
    assert pulses.pw_ns / 1000 == pytest.approx(length, abs=0.5)


@pytest.mark.parametrize("frequency", [0.0, 0.1])
@pytest.mark.parametrize("length, pri", [(100, 2003), (300, 400)])
def test_the_dc_spike_is_ignored_and_a_pulse_on_it_is_not(frequency, length, pri):
    sent = train(length, frequency, 20, pri)
    found = detect(received(sent, SAMPLES) + (2 - 1j))
    assert_exactly(sent, found)
    assert found.carriers == ()


@pytest.mark.parametrize("snr_db", [-5, 15, 45])
def test_a_carrier_is_reported_once_and_hides_no_pulse(snr_db):
    found = detect(received(train(), SAMPLES) + carrier(-0.2137, snr_db), center_hz=1e9)
    assert_exactly(train(), found)
    (reported,) = found.carriers
    assert reported.rf_hz == pytest.approx(1e9 - 213_700, abs=5)
    assert reported.amplitude_db == pytest.approx(snr_db, abs=0.3)
    assert (reported.first_ns, reported.last_ns) == (0, 1000 * SAMPLES)
    assert found.notes == ("A continuous carrier at 999.786 MHz is not counted as pulses.",)


def test_a_carrier_that_starts_and_stops_gives_no_pulse():
    on = (TIME > 100_300) & (TIME < 200_700)
    found = detect(received([], SAMPLES) + carrier(0.3, 25) * on)
    (reported,) = found.carriers
    assert len(found.pulses) == 0
    assert (reported.first_ns, reported.last_ns) == pytest.approx((100.3e6, 200.7e6), abs=0.6e6)


@pytest.mark.parametrize("deviation", [0.003, 0.03])
def test_a_modulated_carrier_is_a_carrier(deviation):
    wobble = np.exp(1j * deviation / 0.001 * np.sin(2 * np.pi * 0.001 * TIME))
    found = detect(received(train(snr_db=30), SAMPLES) + carrier(-0.2, 20) * wobble)
    assert_exactly(train(), found)
    assert [c.rf_hz for c in found.carriers] == pytest.approx([-0.2e6], abs=5e3)


@pytest.mark.parametrize("gain", [np.where(TIME // 75_500 % 2, 10, 1), 10 ** (2 * TIME / SAMPLES)])
def test_the_floor_follows_steps_and_drifts_of_gain(gain):
    sent = train(snr_db=30, pri=5003)
    assert_exactly(sent, detect(received(sent, SAMPLES) * gain))


def test_a_burst_of_noise_is_no_pulse():
    louder = np.where(TIME % 5000 < 400, 1.8, 1)
    assert len(detect(received([], SAMPLES) * louder).pulses) <= 1


@pytest.mark.parametrize("shape", ["plain", "chirp", "costas"])
@pytest.mark.parametrize("level", [0.25, 0.8])
def test_clipping_is_reported_and_its_harmonics_are_no_pulses(shape, level):
    sent = train(500, snr_db=40, shape=shape, pri=9001)
    found = detect(clip(received(sent, SAMPLES) / 100, level))
    assert_exactly(sent, found)
    assert [note.split(",")[0] for note in found.notes] == ["The receiver clipped"]


def test_a_clipped_pulse_near_dc_keeps_its_carrier_among_its_harmonics():
    drifting = replace(SHAPES["chirp"], sweep_hz=(8e3, 8e3))
    sent = [replace(each, waveform=drifting) for each in train(150, -0.02, 45, 9001)]
    pulses = detect(clip(received(sent, SAMPLES) / 20, 1.0)).pulses
    assert pulses.rf_hz == pytest.approx([-20e3] * len(sent), abs=700)


def test_an_iq_image_is_no_pulse():
    sent = train(500, 0.25, 45, 9001, "chirp")
    values = received(sent, SAMPLES)
    found = detect(values + 0.08 * values.conj())
    assert_exactly(sent, found)
    assert found.notes == ()


def test_a_real_signal_has_no_mirror_pulses():
    found = detect(received(train(snr_db=20), SAMPLES).real, real=True)
    assert_exactly(train(), found)
    assert found.pulses.amplitude_db == pytest.approx(20, abs=1)


@pytest.mark.parametrize("scale", [1 / 128, 1 / 127.5, 1 / 32768])
def test_noise_below_one_step_of_the_converter_gives_no_pulse(scale):
    sent = train(snr_db=35)
    steps = np.rint(received(sent, SAMPLES).view(np.float32) * 0.25)
    assert_exactly(sent, detect((steps * np.float32(scale)).view(np.complex64)))


def test_a_recording_with_no_noise():
    assert_exactly(train(), detect(received(train(), SAMPLES, noise_power=0)))


def test_a_long_pulse_is_whole_and_its_snippet_is_short():
    chirp = replace(SHAPES["chirp"], sweep_hz=(10e3, 10e3))
    sent = [Sent(4 * context_samples(RATE_HZ) - 9000, 20_000, 0.3, 20, chirp)]
    found = detect(received(sent, SAMPLES), center_hz=1e9)
    assert_exactly(sent, found, slack=0.001)
    snippet = found.pulses.iq[0]
    assert len(snippet.samples) == 1024
    assert len(snippet.samples) / snippet.rate_hz == pytest.approx(0.02)
    assert snippet.center_hz == pytest.approx(1e9 + 0.3e6, abs=300)
    assert np.median(np.abs(snippet.samples)) == pytest.approx(10, rel=0.03)


def test_no_pulse_is_lost_or_doubled_where_windows_meet():
    seam = 4 * context_samples(250e3)
    sent = [Sent((k + 1) * seam + k - 45, 30, 0.1, 12) for k in range(60)]
    pulses = detect(received(sent, 62 * seam), 250e3).pulses
    assert pulses.toa_ns / 4000 == pytest.approx([each.start for each in sent], abs=4)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 120_000), max_size=12), st.sampled_from([250e3, 240e3]))
def test_the_cuts_of_a_stream_change_nothing(cuts, rate_hz):
    sent = [each for each in train() + train(700, -0.2, 22, 5003, "chirp") if each.start < 119_000]
    values = (received(sent, 120_000) + carrier(0.37, 8)[:120_000]).astype(np.complex64)
    whole = detect(values, rate_hz)
    detector, parts = Detector(), []
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), 120_000], strict=True):
        buffer = values[start:stop].copy()
        parts.append(detector.push(Samples(buffer, rate_hz, None, round(start * 1e9 / rate_hz))))
        buffer[:] = 0
    preview = detector.preview()
    parts.append(detector.flush())
    assert preview.pulses.toa_ns.tolist() == parts[-1].pulses.toa_ns.tolist()
    assert len(whole.pulses) > 75
    for name in ("toa_ns", "rf_hz", "pw_ns", "snr_db"):
        joined = np.concatenate([getattr(part.pulses, name) for part in parts])
        assert joined.tolist() == getattr(whole.pulses, name).tolist()
    carriers = [vars(c) for part in parts for c in part.carriers]
    assert carriers == [vars(c) for c in whole.carriers]


def test_retuning_and_a_gap_start_afresh():
    values = received([Sent(1000, 100, 0.1, 30)], 5000)
    runs = [(1e9, 0), (2e9, 5 * 10**6), (2e9, 10**9)]
    pulses = detect_chunks(Samples(values, RATE_HZ, *run) for run in runs).pulses
    assert pulses.toa_ns == pytest.approx([1e6, 6e6, 1001e6], abs=200)
    assert pulses.rf_hz == pytest.approx([1.0001e9, 2.0001e9, 2.0001e9], abs=100)


@given(st.integers(0, 3000), st.sampled_from([0, 1e-30, 1, 1e11]), st.booleans(), st.integers(0, 9))
def test_any_short_recording_gives_valid_pulses(count, scale, real, seed):
    rng = np.random.default_rng(seed)
    values = noise(count, 1, rng) * scale * (rng.random(count) ** (3 * seed))
    pulses = detect(values, real=real).pulses.check()
    assert (pulses.toa_ns + pulses.pw_ns <= 1000 * count + 1).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_impossible_samples_are_refused_and_the_stream_recovers(value):
    detector, values = Detector(), received([Sent(1000, 100)], 5000)
    detector.push(Samples(np.append(values, np.complex64(value)), RATE_HZ))
    with pytest.raises(InputError, match="NaN, infinite or beyond"):
        detector.flush()
    detector.push(Samples(values, RATE_HZ))
    assert len(detector.flush().pulses) == 1


def test_real_captures_give_the_pulses_that_a_plain_threshold_lists(shared_data):
    listed = read_path(shared_data / "ism" / "pulses-test.csv", ReadOptions(label="emitter"))
    options = ReadOptions(sample_rate_hz=250e3, center_hz=433.92e6)
    for code, device in enumerate(listed.labels.levels):
        theirs = listed.pulses[(listed.labels.codes == code) & (listed.pulses.pw_ns > 150e3)]
        files = sorted((shared_data / "ism" / device).glob("test*.cu8"))
        ours = detect_chunks(c for file in files for c in read_path(file, options).chunks()).pulses
        own = np.abs(ours.rf_hz - np.median(theirs.rf_hz)) < 10e3
        assert own.mean() > 0.95, device
        assert own.sum() == pytest.approx(len(theirs), rel=0.02), device
        peaks = [np.abs(np.fft.fft(s.samples, 1 << 13)).argmax() for s in ours.iq[own][::10]]
        errors_hz = ours.rf_hz[own][::10] - 433.92e6 - np.fft.fftfreq(1 << 13, 4e-6)[peaks]
        assert np.median(np.abs(errors_hz)) < 200, device
        assert ours.pw_ns[own].mean() == pytest.approx(theirs.pw_ns.mean(), rel=0.06), device


def test_mode_s_replies_come_out_as_their_half_microsecond_pulses(shared_data):
    recording = read_path(shared_data / "formats" / "mode-s.cu8", ReadOptions(sample_rate_hz=2e6))
    pulses = detect_chunks(recording.chunks()).pulses
    assert len(pulses) > 10_000
    assert np.mean(pulses.pw_ns < 1300) > 0.75


def test_passing_over_quiet_chunks_finds_what_the_plain_test_finds():
    ratio = np.random.default_rng(3).exponential(1.3, 40_000).astype(np.float32)
    starts, total, first, falling = [], 0.0, 0, None
    n = 0
    while n < len(ratio):
        step, n = float(ratio[n]) - 1.6, n + 1
        if falling is None:
            total = max(0.0, total + step)
            first = n if total == 0 else first
            if total > 14:
                starts.append(first)
                total, falling = 0.0, n
        else:
            total = min(0.0, total + step)
            falling = n if total == 0 else falling
            if total < -14:
                total, first, n, falling = 0.0, falling, falling, None
    assert len(starts) > 5
    assert _page(ratio, 0, len(ratio), 1.6, 14.0, 14.0)[::2] == starts
