"""How well pulses are sorted into trains."""

from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.pulses import STRAY, Pulses
from pulseid.sim.emitters import Emitter, Mode, invent_emitters
from pulseid.sim.scene import Noise, simulate_scene
from tests.dsp.tracking import (
    read_labelled,
    read_pulse_simulator,
    share_right,
    trains_of,
    v_measure,
)

PLAIN = Mode(rf_hz=9.4e9, pri_ns=700e3, pw_ns=(2e3,))
CHANNELS = (-30e6, 12e6, -8e6, 41e6, 25e6)
MODES = {
    "hop": replace(PLAIN, rf_type="hop", rf_offsets_hz=CHANNELS),
    "hop in turn": replace(PLAIN, rf_type="hop", rf_offsets_hz=CHANNELS, hops_in_turn=True),
    "hop by bursts": replace(
        PLAIN, rf_type="hop", rf_offsets_hz=tuple(np.repeat(CHANNELS, 150)), hops_in_turn=True
    ),
    "sixteen channels": replace(PLAIN, rf_type="hop", rf_offsets_hz=tuple(np.arange(16) * 2e7)),
    "agile": replace(PLAIN, rf_type="agile", rf_offsets_hz=(-200e6, 200e6)),
    "two widths": replace(PLAIN, pw_ns=(2e3, 9e3)),
    "a rare width": replace(PLAIN, pw_ns=(2e3,) * 39 + (20e3,)),
    "stagger": replace(PLAIN, pri_type="stagger", pri_factors=(0.8, 1.2, 0.9, 1.1)),
    "wide stagger": replace(PLAIN, pri_type="stagger", pri_factors=(0.2, 1.7, 1.1)),
    "wide jitter": replace(PLAIN, pri_type="jitter", pri_factors=(0.5, 1.5)),
    "wide slide": replace(PLAIN, pri_type="slide", pri_factors=tuple(np.linspace(0.3, 1.7, 12))),
    "long dwell": replace(PLAIN, pri_type="dwell", pri_factors=(0.4,) * 60 + (1.53,) * 60),
    "everything": replace(
        PLAIN,
        pw_ns=(2e3, 5e3),
        rf_type="hop",
        rf_offsets_hz=CHANNELS,
        pri_type="jitter",
        pri_factors=(0.85, 1.15),
    ),
}


def scene(modes, duration_s=1.0, seed=0, **options):
    emitters = [Emitter(f"E{i}", (mode,)) for i, mode in enumerate(modes)]
    pulses, labels = simulate_scene(emitters, duration_s, seed, **options)
    return pulses, labels.codes


def bare(pulses):
    return replace(pulses, amplitude_db=None, aoa_deg=None)


def count(train):
    return len(set(train.tolist()) - {STRAY})


def remote(start_s, rf_hz, widths_us, level_db, seed, bursts=4, wander_hz=100.0):
    """A key fob: bursts of 40 bits, each a short or a long pulse, sampled every 4 us."""
    rng = np.random.default_rng(seed)
    pw_us = rng.choice(widths_us, bursts * 40) + 4 * rng.integers(-1, 2, bursts * 40)
    gaps_us = (
        pw_us + rng.choice([500, 1500], len(pw_us)) + 30_000 * (np.arange(len(pw_us)) % 40 == 39)
    )
    toa_ns = (start_s * 1e9 + (np.cumsum(gaps_us) - gaps_us) * 1e3).astype(np.int64)
    rf = (
        rf_hz
        + np.cumsum(rng.normal(0, wander_hz, len(pw_us)))
        + 2500 * (np.arange(len(pw_us)) > 90)
    )
    return Pulses(toa_ns, rf, pw_us * 1e3, rng.normal(level_db, 0.1, len(rf)).astype(np.float32))


def test_crowded_scenes():
    scores = []
    for seed, emitters in enumerate([6, 16, 40, 40], start=100):
        pulses, labels = simulate_scene(invent_emitters(emitters, seed), 1.0, seed)
        variants = pulses, replace(pulses, aoa_deg=None), bare(pulses)
        scores.append([v_measure(labels.codes, trains_of(each)) for each in variants])
    assert (np.mean(scores, axis=0) >= [0.99, 0.98, 0.97]).all()


@pytest.mark.parametrize("strip", [lambda pulses: pulses, bare], ids=["placed", "bare"])
@pytest.mark.parametrize("name", MODES)
def test_one_emitter_is_one_train(name, strip):
    pulses, truth = scene([MODES[name], replace(PLAIN, pw_ns=(40e3,), pri_ns=431e3)], 2.0)
    train = trains_of(strip(pulses))
    assert count(train) == 2
    assert share_right(truth, train) > 0.99


@pytest.mark.parametrize(
    "pris_us", [(500, 730, 1110), (1000, 1300, 1700), (300, 310, 2100), (400, 600, 1000)]
)
def test_emitters_that_differ_only_in_pri(pris_us):
    modes = [replace(PLAIN, pri_ns=pri * 1e3) for pri in pris_us]
    for seed, duration_s in enumerate([0.2, 1.0, 6.0]):
        pulses, truth = scene(modes, duration_s, seed, drift=False, same_place=True)
        train = trains_of(pulses)
        assert count(train) == 3
        assert share_right(truth, train) >= 0.95


@pytest.mark.parametrize("other", ["stagger", "wide jitter"])
def test_fixed_pri_is_parted_from_a_lookalike_with_a_pattern(other):
    modes = [replace(PLAIN, pri_ns=533e3), MODES[other]]
    pulses, truth = scene(modes, drift=False, same_place=True)
    assert share_right(truth, trains_of(pulses)) >= 0.95


def test_hoppers_on_the_same_channels_are_parted_by_pri():
    modes = [MODES["hop"], replace(MODES["hop"], pri_ns=910e3)]
    pulses, truth = scene(modes, drift=False, same_place=True)
    assert share_right(truth, trains_of(pulses)) >= 0.95


def test_wild_bearings_and_cut_widths_stay_in_their_train():
    pulses, labels = simulate_scene(invent_emitters(10, 61), 1.0, 6)
    rng, fault = np.random.default_rng(0), np.arange(len(pulses)) % 23
    pulses.aoa_deg[fault == 0] = rng.uniform(0, 360, np.count_nonzero(fault == 0))
    pulses.pw_ns[fault == 11] *= rng.uniform(0.2, 1, np.count_nonzero(fault == 11))
    assert share_right(labels.codes, trains_of(pulses)) > 0.98


def test_a_lookalike_that_starts_later_gets_its_own_train():
    pulses, truth = scene([PLAIN, replace(PLAIN, pri_ns=910e3)], 12.0, drift=False, same_place=True)
    heard = (truth != 1) | (pulses.toa_ns > 8e9)
    assert share_right(truth[heard], trains_of(pulses[heard])) >= 0.95


def test_jittered_lookalikes_too_close_for_a_valley_are_parted_by_their_collisions():
    jitter = replace(PLAIN, pri_type="jitter", pri_factors=(0.9, 1.1))
    modes = [jitter, replace(jitter, pri_ns=820e3, pw_ns=(2130.0,), rf_hz=9.4025e9)]
    pulses, truth = scene(modes, 2.0, drift=False, same_place=True)
    assert share_right(truth, trains_of(pulses)) >= 0.95


@pytest.mark.parametrize("seed", range(6))
def test_nearly_equal_pris_on_two_channels_are_not_one_hopper(seed):
    modes = [PLAIN, replace(PLAIN, rf_hz=9.43e9, pri_ns=700.05e3)]
    pulses, truth = scene(modes, 1.0, seed, drift=False, same_place=True)
    assert share_right(truth, trains_of(pulses)) > 0.99


@pytest.mark.parametrize("name", ["stagger", "hop", "agile", "two widths", "everything"])
@pytest.mark.parametrize(("scan_s", "beam_share"), [(0.3, 0.3), (2.0, 0.03), (12.0, 0.005)])
def test_scan_gaps_are_bridged(name, scan_s, beam_share):
    emitters = [Emitter("A", (MODES[name],), scan_s, beam_share), *invent_emitters(2, 3)]
    pulses, labels = simulate_scene(emitters, 4 * scan_s, 1)
    own = trains_of(pulses)[labels.codes == 0]
    assert share_right(np.zeros(len(own), int), own) > 0.97


@pytest.mark.parametrize("lowest", [0, -180])
def test_bearings_wrap(lowest):
    pulses, truth = scene([PLAIN, MODES["wide jitter"]], stray=0, drift=False, same_place=True)
    noise = np.random.default_rng(0).normal(0, 3, len(pulses))
    aoa_deg = (noise + 40 * truth) % 360 + lowest
    train = trains_of(replace(pulses, aoa_deg=aoa_deg.astype(np.float32)))
    assert share_right(truth, train) > 0.995


def test_a_moving_emitter_is_followed():
    pulses, truth = scene([PLAIN], 20.0, stray=0)
    seconds = pulses.toa_ns / 1e9
    moved = replace(
        pulses, rf_hz=pulses.rf_hz + 2e6 * seconds, aoa_deg=(pulses.aoa_deg + 15 * seconds) % 360
    )
    assert share_right(truth, trains_of(moved)) > 0.999


@pytest.mark.parametrize("strip", [lambda pulses: pulses, bare], ids=["placed", "bare"])
@pytest.mark.parametrize("stray", [0.03, 0.5])
def test_strays_are_left_out(stray, strip):
    pulses, labels = simulate_scene(invent_emitters(8, 21), 2.0, 2, stray=stray)
    train = trains_of(strip(pulses))
    assert np.mean(train[labels.codes < 0] == STRAY) > 0.97
    assert share_right(labels.codes, train) > 0.98


@pytest.mark.parametrize("strip", [lambda pulses: pulses, bare], ids=["placed", "bare"])
@pytest.mark.parametrize("band_hz", [(1e9, 10e9), (9.0e9, 9.5e9)])
@pytest.mark.parametrize("size", [8, 60, 500, 20_000])
def test_strays_alone_make_no_train(size, band_hz, strip):
    rng = np.random.default_rng(size)
    level, bearing = rng.uniform((-90, 0), (-40, 360), (size, 2)).astype(np.float32).T
    toa_ns = np.sort(rng.integers(0, 10**9, size))
    pulses = Pulses(
        toa_ns, rng.uniform(*band_hz, size), rng.uniform(200, 5e4, size), level, bearing
    )
    assert count(trains_of(strip(pulses))) == 0


def test_a_very_slow_emitter_is_found_among_fast_ones():
    fast = [replace(PLAIN, pri_ns=20e3), replace(PLAIN, rf_hz=3e9, pri_ns=27e3)]
    pulses, truth = scene([*fast, replace(PLAIN, rf_hz=1.3e9, pri_ns=30e6)], 2.0, stray=0.002)
    own = trains_of(pulses)[truth == 2]
    assert count(own) == 1
    assert np.mean(own != STRAY) > 0.8


@pytest.mark.parametrize("size", [5, 6, 9])
@pytest.mark.parametrize("name", ["stagger", "hop", "agile", "two widths", "everything"])
def test_a_handful_of_pulses_is_a_train(name, size):
    for seed in range(10):
        pulses, _ = scene([MODES[name]], 0.02, seed, stray=0, lost=0)
        assert trains_of(pulses[:size]).tolist() == [1] * size


@pytest.mark.parametrize("lost", [0.3, 0.5])
def test_heavy_losses(lost):
    pulses, labels = simulate_scene(invent_emitters(16, 31), 1.0, 3, lost=lost)
    assert v_measure(labels.codes, trains_of(pulses)) > 0.98


@pytest.mark.parametrize(
    "noise",
    [Noise(0, 0, 0, 0, 0), Noise(5, 2e3, 1, 0.05, 0.05), Noise(2e3, 8e6, 100, 4, 8)],
    ids=["none", "fine", "coarse"],
)
def test_tolerances_follow_the_receiver(noise):
    pulses, labels = simulate_scene(invent_emitters(16, 41), 1.0, 4, noise=noise)
    assert v_measure(labels.codes, trains_of(pulses)) > 0.985


def test_quantised_measurements():
    pulses, labels = simulate_scene(invent_emitters(16, 51), 1.0, 5)
    coarse = Pulses(
        pulses.toa_ns // 1000 * 1000,
        np.round(pulses.rf_hz / 2.5e6) * 2.5e6,
        np.ceil(pulses.pw_ns / 100) * 100,
        np.round(pulses.amplitude_db),
        np.round(pulses.aoa_deg / 5.625) * 5.625,
    )
    assert v_measure(labels.codes, trains_of(coarse)) > 0.99


def test_baseband_carriers_unix_times_and_empty_cells():
    modes = [replace(mode, rf_hz=(i - 1) * 2e8) for i, mode in enumerate([MODES["hop"]] * 3)]
    pulses, truth = scene(modes, start_ns=1_800_000_000 * 10**9, stray=0)
    rng = np.random.default_rng(0)
    for column in pulses.amplitude_db, pulses.aoa_deg:
        column[rng.random(len(pulses)) < 0.3] = np.nan
    assert share_right(truth, trains_of(replace(pulses, baseband=True))) > 0.99


@pytest.mark.parametrize("centre_hz", [433.92e6, 0.0])
def test_remotes_that_share_a_carrier(centre_hz):
    devices = [
        (57e3, [460], -7),
        (58e3, [970, 1950], 1),
        (57e3, [460, 1400], 1),
        (-9e4, [350, 1150], 0),
    ]
    parts = [
        remote(2.5 * seed, centre_hz + offset_hz, widths_us, level_db, seed)
        for seed, (offset_hz, widths_us, level_db) in enumerate(devices * 2)
    ]
    train = trains_of(Pulses.concatenate(parts)).reshape(len(parts), -1)
    assert all(len(set(transmission)) == 1 for transmission in train)
    owners = {number: set(np.flatnonzero(train[:, 0] == number) % 4) for number in train[:, 0]}
    assert STRAY not in owners
    assert all(len(sharing) == 1 for sharing in owners.values())


def test_a_preamble_belongs_to_its_transmission():
    data = remote(0.05, 433.9e6, [300, 900], 0, seed=1, bursts=15)
    first = data[:20]
    preamble = replace(first, toa_ns=np.arange(20) * 2_500_000, pw_ns=np.full(20, 1800e3))
    assert set(trains_of(Pulses.concatenate([preamble, data]))) == {1}


@pytest.mark.parametrize("habit", ["steps", "pulled", "sync", "short frames", "any width", "weak"])
def test_a_cheap_transmitter_is_one_train(habit):
    pulses = remote(0, 433.9e6, [300, 900], 0, seed=3, bursts=6)
    turn, rng = np.arange(len(pulses)), np.random.default_rng(0)
    if habit == "steps":
        pulses.rf_hz[:] += 14e3 * (turn // 80)
    elif habit == "pulled":
        pulses.rf_hz[:] += 18e3 * (pulses.pw_ns > 500e3)
        pulses.amplitude_db[:] += 1.5 * (pulses.pw_ns > 500e3)
    elif habit == "sync":
        lead = pulses[turn % 10 == 0]
        lead = replace(lead, toa_ns=lead.toa_ns - 200_000, pw_ns=lead.pw_ns * 0 + 80e3)
        pulses = Pulses.concatenate([pulses, lead])
        pulses = pulses[np.argsort(pulses.toa_ns)]
    elif habit == "short frames":
        pulses.toa_ns[:] += 200_000_000 * (turn // 8)
    elif habit == "any width":
        pulses.pw_ns[:] *= rng.uniform(0.2, 1, len(pulses))
    else:
        pulses.rf_hz[:] += rng.standard_t(2, len(pulses)) * 3e3
        pulses.pw_ns[:] *= rng.normal(1, 0.08, len(pulses))
    assert share_right(np.zeros(len(pulses), int), trains_of(pulses)) >= 0.95


def test_remotes_that_send_at_once():
    parts = [remote(0, 433.9e6, [300, 900], 0, 1), remote(0.01, 433.93e6, [300, 900], 0, 2)]
    both = Pulses.concatenate(parts)
    order = np.argsort(both.toa_ns)
    assert share_right(order // len(parts[0]), trains_of(both[order])) == 1


def test_independently_simulated_scenes(shared_data):
    scores = []
    for path in sorted(shared_data.glob("scenes/scene-*.csv")):
        pulses, truth = read_labelled(path)
        scores.append(
            [v_measure(truth, trains_of(p)) for p in (pulses, replace(pulses, aoa_deg=None))]
        )
    assert len(scores) == 3
    assert (np.mean(scores, axis=0) >= [0.99, 0.98]).all()


def test_sparse_emitters_of_another_simulator(shared_data):
    pulses, truth = read_pulse_simulator(shared_data / "formats" / "pulse-simulator.csv")
    train = trains_of(pulses)
    assert count(train) == 8
    assert share_right(truth, train) == 1


@pytest.mark.parametrize("name", ["pulses-train.csv", "pulses-test.csv"])
def test_real_remotes(shared_data, name):
    pulses, truth = read_labelled(shared_data / "ism" / name)
    train = trains_of(pulses)
    for own in np.split(train, np.flatnonzero(np.diff(pulses.toa_ns) > 1e9) + 1):
        assert share_right(np.zeros(len(own), int), own) >= 0.95
    for number in set(train.tolist()) - {STRAY}:
        assert len(set(truth[train == number])) == 1
