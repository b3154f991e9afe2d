from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

from pulseid.core.errors import ModelError
from pulseid.core.parts import Part
from pulseid.core.pulses import Snippet
from pulseid.dsp.band import analyse
from pulseid.model.file import Model
from pulseid.recognize.waveform_modes import Probe
from pulseid.recognize.waveforms import SHORTLIST, WaveformIndex, make_template
from pulseid.sim.impairments import Reception, noise, shift_carrier
from pulseid.sim.waveforms import Waveform, binary_phases, draw_waveform
from tests.benchmarks import unseen_waveforms as unseen
from tests.benchmarks.unseen_waveforms import UNSEEN, simulated

PLAIN = Waveform("plain")


def index_of(classes):
    net = Model.starter().irelnet
    return WaveformIndex(net, [make_template(net, pulses) for pulses in classes])


def received(waveform, count, seed, **conditions):
    rng = np.random.default_rng(seed)
    return [Reception(**conditions).receive(waveform, rng) for _ in range(count)]


@pytest.fixture(scope="module")
def six():
    return index_of(simulated(4, pulses=6))


@pytest.mark.parametrize(("snr_db", "least"), [(-10, 0.93), (-6, 0.99)])
def test_unseen_classes_are_told_apart_below_the_noise(snr_db, least):
    assert unseen.accuracy(unseen.best_match, simulated(snr_db), 10) >= least


def test_the_network_alone_tells_unseen_classes_apart():
    alone = unseen.irelnet_alone(Model.starter().irelnet)
    assert unseen.accuracy(alone, simulated(-6, pulses=20), 30) >= 0.97


@pytest.mark.parametrize("snr_db", [-6, 0, 25])
def test_strangers_are_unknown_and_the_enrolled_are_not(snr_db):
    enrolled, strangers = unseen.open_set(simulated(snr_db), 8)
    assert enrolled <= 0.05 and strangers >= 0.9


@pytest.mark.parametrize("snr_db", [-10, 0, 20])
def test_noise_matches_nothing(snr_db):
    index = index_of([*simulated(snr_db, pulses=6), received(PLAIN, 6, 0, snr_db=snr_db)])
    rng = np.random.default_rng(1)
    noises = [Snippet(noise(count, 1.0, rng), 50e6) for count in [32, 100, 500, 500, 3000] * 20]
    accepted = index.score(noises).max(axis=1) > 0
    # At -10 dB the weakest real pulses and the luckiest noise overlap.
    assert accepted.mean() <= (0.05 if snr_db == -10 else 0)


def test_silence_matches_nothing(six):
    assert six.score([Snippet(np.zeros(n, np.complex64), 1e6) for n in (0, 1, 500)]).max() < 0


def test_gain_tuning_rate_and_real_samples_do_not_change_the_answer(six):
    for truth, pulses in enumerate(simulated(3, pulses=2)):
        for x in (pulse.samples for pulse in pulses):
            on_carrier = shift_carrier(resample_poly(x, 4, 1), 50e6, 200e6)
            variants = [x * 1e-9, x * 3e7j, shift_carrier(x, -19.3e6, 50e6), on_carrier.real]
            variants += [resample_poly(x, up, down) for up, down in ((7, 1), (3, 2), (1, 2))]
            scores = six.score([Snippet(each.astype(np.complex64), 1e6) for each in variants])
            assert (scores > 0).tolist() == [[k == truth for k in range(6)]] * len(variants)


@pytest.mark.parametrize(
    "conditions",
    [{"timing": 0.03}, {"clip_level": 0.6}, {"samples": 200, "rate_hz": 20e6}],
    ids=str,
)
def test_miscut_clipped_and_band_filling_pulses_are_known(six, conditions):
    for truth, waveform in enumerate(UNSEEN):
        scores = six.score(received(waveform, 8, truth, snr_db=12, **conditions))
        assert (scores.argmax(axis=1) == truth).all() and np.median(scores[:, truth]) > 0


def test_a_long_pulse_is_known_and_little_of_it_is_held(six):
    (pulse,) = received(UNSEEN[1], 1, 0, samples=300_000, rate_hz=30e9, snr_db=-22)
    assert (six.score([pulse])[0] > 0).tolist() == [k == 1 for k in range(6)]
    assert Probe.of(six.net, analyse(pulse.samples)).spectrum.bins.nbytes < 400_000


def test_codes_that_differ_in_two_chips_are_strangers():
    barker, near = (
        Waveform(bits, phases_rad=binary_phases(bits))
        for bits in ("1111100110101", "1101100111101")
    )
    index = index_of([received(barker, 6, 0, snr_db=5)])
    assert index.score(received(barker, 20, 1, snr_db=5)).min() > 0
    assert index.score(received(near, 20, 2, snr_db=5)).max() < 0


def test_the_threshold_follows_how_steady_the_examples_are():
    fading = {"snr_db": 10, "path_gains_db": (0.0, 0.0, 0.0)}
    index = index_of([received(UNSEEN[0], 8, 0, snr_db=10), received(UNSEEN[0], 8, 1, **fading)])
    steady, unsteady = index.score(received(UNSEEN[0], 40, 2, **fading)).T
    assert np.mean(unsteady > 0) >= 0.9
    assert np.quantile(unsteady, 0.2) > np.quantile(steady, 0.2)


def test_plain_pulses_match_plain_pulses_of_any_width(six):
    index = index_of([received(PLAIN, 6, 0, samples=count, snr_db=20) for count in (2, 60, 900)])
    widths = (1, 2, 5, 16, 100, 20_000)
    pulses = [received(PLAIN, 1, n, samples=n, snr_db=20, drift=0.7)[0] for n in widths]
    assert index.score(pulses).min() > 0
    assert six.score(pulses[3:]).max() < 0
    assert index.score([pulses[0] for pulses in simulated(10, pulses=1)]).max() < 0


def test_an_emitter_may_have_several_waveforms_or_one_example():
    mixed = [pulse for waveform in UNSEEN[:4:3] for pulse in received(waveform, 3, 0, snr_db=8)]
    index = index_of([mixed, received(UNSEEN[4], 1, 1, snr_db=8), []])
    scores = index.score([pulses[0] for pulses in simulated(8, pulses=1)])
    assert np.argwhere(scores > 0).tolist() == [[0, 0], [3, 0], [4, 1]]


def test_a_large_gallery_is_shortlisted_without_losing_the_right_emitter():
    rng = np.random.default_rng(3)
    others = [received(draw_waveform(rng), 2, seed, snr_db=4) for seed in range(60)]
    index = index_of([*simulated(4, pulses=6), *others])
    queries = [pulses[0] for pulses in simulated(0, pulses=1)]
    scores = index.score(queries)
    assert scores.argmax(axis=1).tolist() == list(range(6))
    assert np.isfinite(scores).sum(axis=1).max() <= SHORTLIST
    narrowed = index.score(queries, among=np.array([2, 40]))
    assert np.flatnonzero(np.isfinite(narrowed).any(axis=0)).tolist() == [2, 40]
    assert narrowed[2, 2] == scores[2, 2]


@given(st.lists(st.lists(st.complex_numbers(width=64), max_size=30), min_size=1, max_size=3))
def test_any_samples_can_be_enrolled_and_scored(six, pulses):
    snippets = [Snippet(np.array(each, np.complex64), 1e6) for each in pulses]
    assert np.isfinite(index_of([snippets]).score(snippets)).all()
    assert np.isfinite(six.score(snippets)).all()


@pytest.mark.parametrize("name", ["half", "direction", "track", "replica", "traits"])
def test_a_malformed_template_is_refused(name):
    net = Model.starter().irelnet
    mode = make_template(net, received(UNSEEN[0], 2, 0)).parts["0"]
    cut = replace(mode, tensors={**mode.tensors, name: mode.tensors[name][:-1]})
    with pytest.raises(ModelError, match="malformed"):
        WaveformIndex(net, [Part(parts={"0": cut})])


@pytest.mark.slow
def test_the_targets_hold_on_independent_data(shared_data):
    alone = unseen.irelnet_alone(Model.starter().irelnet)
    for snr_db, fused, network in (
        (4, 0.995, 0.99),
        (0, 0.995, 0.99),
        (-6, 0.99, 0.97),
        (-10, 0.87, 0),
    ):
        classes = unseen.stacks(shared_data / f"waveforms/snr{snr_db:+d}")
        assert unseen.accuracy(unseen.best_match, classes, 200) >= fused
        assert unseen.accuracy(alone, classes, 200) >= network
    enrolled, strangers = unseen.open_set(unseen.stacks(shared_data / "waveforms/snr+0"), 200)
    assert enrolled <= 0.05 and strangers >= 0.9
