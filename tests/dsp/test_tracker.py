"""The tracker as a stream: cuts, previews, events, bad clocks and memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.pulses import MAX_PW_NS, MAX_RF_HZ, MAX_TOA_NS, STRAY, Pulses, Snippet
from pulseid.core.trains import Sightings
from pulseid.dsp.deinterleave.layout import SLOTS
from pulseid.dsp.deinterleave.stream import HORIZON_PULSES
from pulseid.dsp.features import sightings_of
from pulseid.dsp.tracker import Tracker
from pulseid.sim.emitters import Emitter, Mode, invent_emitters
from pulseid.sim.scene import simulate_scene
from tests.dsp.tracking import final_trains, share_right, steps_of, trains_of


def steady(count, start_s=0.0, pri_ns=1_000_000, rf_hz=3e9, pw_ns=1e3):
    toa_ns = int(start_s * 1e9) + np.arange(count) * pri_ns
    return Pulses(toa_ns, np.full(count, rf_hz), np.full(count, pw_ns))


def summary(steps):
    """Everything that steps say, as comparable arrays."""
    sightings = Sightings.concatenate([step.sightings for step in steps])
    return [
        *(
            np.concatenate([getattr(s, name) for s in steps])
            for name in ("train", "merges", "closed")
        ),
        np.concatenate([step.pulses.toa_ns for step in steps]),
        *(column for column in vars(sightings).values() if isinstance(column, np.ndarray)),
        *sightings.features.standard_arrays(),
    ]


def assert_same(steps, others):
    for ours, theirs in zip(summary(steps), summary(others), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture(scope="module")
def eventful():
    """A crowded band, a silence that closes its trains, and two trains that prove to be one."""
    scanning = Emitter("S", (Mode(5.5e9, 3e6, (3e3,), "hop", (0, 2e7, 5e7)),), 1.5, 0.1)
    later = simulate_scene([scanning, *invent_emitters(9, 8)], 5.0, 2, start_ns=100 * 10**9)[0]
    hopper = Pulses.concatenate([steady(200, start, rf_hz=7e9) for start in (100, 100.3, 100.6)])
    hopper.rf_hz[200:400] += 5e7
    mixing = steady(2000, 100.8, rf_hz=7e9)
    mixing.rf_hz[:] += np.random.default_rng(0).choice([0, 5e7], 2000)
    busy = steady(25_000, 100.0, 20_000, rf_hz=15e9)
    later = Pulses.concatenate([later, hopper, mixing, busy])
    crowd = simulate_scene(invent_emitters(30, 7), 0.5, 1)[0]
    pulses = Pulses.concatenate([crowd, later[np.argsort(later.toa_ns)]])
    steps = steps_of(pulses)
    assert len(steps[0].closed) >= 25
    assert len(steps[0].merges)
    return pulses, steps


@pytest.mark.parametrize("size", [37, 256, 4096, 20_001])
def test_even_cuts_change_nothing(eventful, size):
    pulses, whole = eventful
    assert_same(steps_of(pulses, range(size, len(pulses), size)), whole)


def test_random_cuts_single_pulses_and_empty_pushes_change_nothing(eventful):
    pulses, whole = eventful
    cuts = [*range(600), 600, 600, *np.random.default_rng(0).integers(601, len(pulses), 50)]
    assert_same(steps_of(pulses, sorted(cuts)), whole)


def test_a_preview_is_the_flush_and_leaves_no_trace(eventful):
    pulses, whole = eventful
    tracker, steps, start = Tracker(), [], 0
    for end in (3, 200, 5_000, 17_000, 30_000, len(pulses)):
        foreseen = [*steps, tracker.preview(pulses[start:end])]
        steps.append(tracker.push(pulses[start:end]))
        for previewed in (foreseen, [*steps, tracker.preview()]):
            assert_same(previewed, steps_of(pulses[:end]))
        start = end
    assert_same([*steps, tracker.flush()], whole)


def test_events_are_consistent(eventful):
    pulses, _ = eventful
    steps = steps_of(pulses, range(1000, len(pulses), 1000))
    gone, named = set(), set()
    for step in steps:
        now = {*step.train.tolist(), *step.sightings.train.tolist(), *step.merges.ravel().tolist()}
        assert not now & gone
        assert (step.merges[:, 0] > step.merges[:, 1]).all()
        named |= now - {STRAY}
        gone |= {*step.closed.tolist(), *step.merges[:, 0].tolist()}
    assert gone == named == set(range(1, len(named) + 1))
    sighted = Sightings.concatenate([step.sightings for step in steps]).train
    assert set(final_trains(steps).tolist()) - {STRAY} <= set(sighted.tolist())


def test_sightings_are_those_that_training_makes():
    pulses, _ = simulate_scene(invent_emitters(5, 2), 0.5, 1)
    steps = steps_of(pulses)
    live = Sightings.concatenate([step.sightings for step in steps])
    trained = sightings_of(pulses, final_trains(steps))
    live, trained = (each[np.lexsort((each.first_ns, each.train))] for each in (live, trained))
    np.testing.assert_array_equal(
        live.features.standard_arrays()[0], trained.features.standard_arrays()[0]
    )
    assert live.pulses.sum() == np.count_nonzero(final_trains(steps) != STRAY)


def test_pulses_settle_by_count_or_by_stream_time():
    dense = Tracker().push(steady(30_000, pri_ns=10_000))
    assert 30_000 - HORIZON_PULSES - 4096 <= len(dense.train) <= 30_000 - HORIZON_PULSES
    sparse = Tracker().push(steady(2_000, pri_ns=10_000_000))
    assert 8e9 < sparse.pulses.toa_ns[-1] <= 10e9


def test_every_column_is_carried_and_the_callers_arrays_may_be_reused():
    iq = np.empty(30, object)
    iq[:] = [Snippet(np.ones(4, np.complex64), float(rate)) for rate in range(30)]
    extra = np.arange(30, dtype=np.float32)
    first = replace(steady(30), snr_db=extra, bandwidth_hz=extra * 0 + 2e6, iq=iq, baseband=True)
    tracker = Tracker()
    tracker.push(first)
    first.toa_ns[:] = extra[:] = 0
    tracker.push(replace(steady(10, 0.03), baseband=True))
    step = tracker.flush()
    np.testing.assert_array_equal(step.pulses.toa_ns, steady(40).toa_ns)
    np.testing.assert_array_equal(step.pulses.snr_db, [*range(30), *[np.nan] * 10])
    assert step.pulses.iq[29].rate_hz == 29
    assert step.pulses.baseband
    assert step.sightings.bandwidth_hz.tolist() == [2e6, 2e6]


def test_strided_and_read_only_columns():
    pulses = steady(200)[::2]
    pulses.rf_hz.flags.writeable = False
    assert set(trains_of(pulses)) == {1}


def test_numbers_go_on_after_a_flush():
    tracker = Tracker()
    assert len(tracker.flush().train) == len(tracker.preview().train) == 0
    for number in (1, 2):
        tracker.push(steady(50))
        step = tracker.flush()
        assert set(step.train) == set(step.closed) == set(step.sightings.train) == {number}


@pytest.mark.parametrize("count", [1, 2, 4])
def test_too_few_pulses_are_strays(count):
    assert trains_of(steady(count)).tolist() == [STRAY] * count


@pytest.mark.parametrize("count", [6, 20_000])
def test_identical_pulses(count):
    steps = steps_of(steady(count, pri_ns=0))
    assert set(final_trains(steps)) == {1}
    assert np.isnan(steps[-1].sightings.features.numbers["pri_mean_us"]).all()


def test_trains_carry_on_across_clock_jumps_and_wild_stamps():
    starts_s = 1.7e9 + np.array([0, 1.6, 0.3, 0.9])
    pulses = Pulses.concatenate([steady(600, start_s) for start_s in starts_s])
    pulses.toa_ns[2000] = 0
    steps = steps_of(pulses)
    assert share_right(np.zeros(2400, int), final_trains(steps)) > 0.99
    pri_us = Sightings.concatenate([s.sightings for s in steps]).features.numbers["pri_mean_us"]
    np.testing.assert_allclose(pri_us, 1000, rtol=1e-3)
    assert "Backward jumps in time: 2." in steps[0].notes[0]


def test_pulses_reported_slightly_out_of_order():
    pulses, labels = simulate_scene(invent_emitters(12, 4), 1.0, 1)
    by_trailing_edge = np.argsort(pulses.toa_ns + pulses.pw_ns)
    steps = steps_of(pulses[by_trailing_edge])
    assert share_right(labels.codes[by_trailing_edge], final_trains(steps)) > 0.99
    assert not any(step.notes for step in steps)


def test_more_emitters_than_slots_over_time():
    count = 3 * SLOTS
    bursts = [
        steady(30, i * 0.01, 200_000, 1e9 + 5e6 * i, 1e3 * 1.5 ** (i % 7)) for i in range(count)
    ]
    assert share_right(np.arange(30 * count) // 30, trains_of(Pulses.concatenate(bursts))) == 1


def test_memory_is_flat_on_an_endless_stream():
    tracker, held = Tracker(), []
    tracemalloc.start()
    for turn in range(12):
        pulses, _ = simulate_scene(invent_emitters(20, turn), 1.0, 0, start_ns=turn * 40 * 10**9)
        tracker.push(pulses)
        del pulses
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[6:]) < max(held[:6]) + 200_000


def values(low, high, usual):
    return st.lists(st.floats(low, high) | st.sampled_from(usual), min_size=1, max_size=6)


@given(
    steps=st.lists(
        st.integers(-MAX_TOA_NS // 4, MAX_TOA_NS // 4) | st.integers(0, 10**6),
        min_size=1,
        max_size=6,
    ),
    rf_hz=values(-MAX_RF_HZ, MAX_RF_HZ, [0.0, 3e9, 3.01e9]),
    pw_ns=values(1e-3, MAX_PW_NS, [1e3, 2e3]),
    level=values(-1e6, 1e6, [np.nan, 0.0]),
    bearing=values(-720, 720, [np.nan, 180.0]),
    count=st.sampled_from([5, 13, 70, 700, 11_000]),
)
def test_any_valid_pulses_settle_once(steps, rf_hz, pw_ns, level, bearing, count):
    rng = np.random.default_rng(count)
    toa_ns = np.cumsum(rng.choice(steps, count)) % MAX_TOA_NS
    columns = [rng.choice(each, count) for each in (rf_hz, pw_ns, level, bearing)]
    pulses = Pulses(toa_ns, *columns[:2], *np.float32(columns[2:])).check()
    whole = steps_of(pulses)
    np.testing.assert_array_equal(summary(whole)[3], toa_ns)
    assert_same(steps_of(pulses, [count // 3]), whole)
