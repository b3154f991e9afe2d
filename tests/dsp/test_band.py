import numpy as np
import pytest
from scipy.signal import resample

from pulseid.dsp.band import _REACH, _exp, analyse
from pulseid.dsp.replica_match import learn_replica
from pulseid.dsp.track_match import learn_track
from pulseid.sim.impairments import Reception, add_noise, miscut, noise, shift_carrier
from pulseid.sim.waveforms import Waveform
from tests.benchmarks.unseen_waveforms import UNSEEN


def chirp(cycles, centre=0.0, samples=500):
    waveform = Waveform(
        "chirp", (-0.5, 0.5), sweep_hz=(cycles, cycles), carrier_hz=(centre, centre)
    )
    return waveform.render(samples, samples, np.random.default_rng(0))


@pytest.mark.parametrize("centre", [-240, -150, 0, 90])
@pytest.mark.parametrize(("cycles", "snr_db"), [(60, 0), (60, 30), (200, 3), (420, 10)])
def test_a_chirp_keeps_its_side_band_and_energy(centre, cycles, snr_db):
    spectrum = analyse(add_noise(chirp(cycles, centre), snr_db, np.random.default_rng(1)))
    assert spectrum.centre == pytest.approx(centre, abs=0.04 * cycles + 2)
    assert 0.95 * cycles < spectrum.width < 1.25 * cycles  # with its skirts
    assert 10 * np.log10(spectrum.energy / 500) == pytest.approx(
        snr_db, abs=3 if snr_db > 20 else 1.5
    )


def test_noise_that_a_filter_has_narrowed_is_not_taken_for_signal():
    pulse = add_noise(chirp(60), -3, np.random.default_rng(2))
    plain, faster = analyse(pulse), analyse(resample(pulse, 2000))
    assert faster.width == pytest.approx(plain.width, rel=0.1)
    assert faster.energy == pytest.approx(plain.energy, rel=0.2)


def test_a_narrow_pulse_without_noise_is_not_taken_for_noise():
    for cycles in (0, 12, 40):
        assert analyse(chirp(cycles)).energy > 1e5


def test_a_replica_is_the_matched_filter_whatever_the_carrier_and_cut():
    rng = np.random.default_rng(3)
    examples = [Reception(snr_db=0).receive(UNSEEN[0], rng).samples for _ in range(6)]
    replica, left_out = learn_replica([analyse(each) for each in examples])
    assert len(left_out) == 6
    pulse = shift_carrier(miscut(UNSEEN[0].render(500, 50e6, rng), 12, -12), 17.77e6, 50e6)
    spectrum = analyse(add_noise(pulse, 10, rng))
    assert replica.fit(spectrum).energy > 0.85 * spectrum.energy
    backwards = analyse(add_noise(pulse[::-1], 10, rng))
    assert replica.fit(backwards).energy < 0.55 * backwards.energy


def test_a_track_finds_a_stretched_sweep_far_below_the_noise():
    rng = np.random.default_rng(4)
    track, _ = learn_track([analyse(add_noise(chirp(100), 10, rng)) for _ in range(4)])
    fits = [track.fit(analyse(add_noise(chirp(125, -170), -9, rng))) for _ in range(15)]
    noises = [track.fit(analyse(noise(500, 1.0, rng))).log_ratio for _ in range(15)]
    # The search moves in steps of 0.07, and leans up to one step low.
    assert np.median([fit.stretch for fit in fits]) == pytest.approx(np.log(1.25) - 0.04, abs=0.06)
    assert min(fit.log_ratio for fit in fits) > max(noises)


def test_the_quick_exponential_is_right_wherever_it_is_used():
    powers = np.linspace(-_REACH, 0, 101)
    assert list(map(_exp, powers)) == pytest.approx(np.exp(powers), rel=2e-6)
