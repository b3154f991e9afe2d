from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.pulses import Pulses
from pulseid.core.trains import Sightings
from pulseid.dsp.timeline import time_order
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.sim.emitters import Emitter, Mode, invent_emitters
from pulseid.sim.scene import simulate_scene
from tests.dsp.tracking import final_trains, share_right, steps_of, trains_of


@pytest.fixture(scope="module")
def scene():
    return simulate_scene(invent_emitters(5, 1), 1.0, 1)


def assert_one_train_of_1_ms(pulses):
    steps = steps_of(pulses)
    assert set(final_trains(steps)) == {1}
    pri_us = Sightings.concatenate([s.sightings for s in steps]).features.numbers["pri_mean_us"]
    np.testing.assert_allclose(pri_us, 1000, rtol=1e-3)


def test_an_ordered_or_empty_list_is_left_alone(scene):
    assert time_order(scene[0]) == time_order(Pulses.empty()) == (None, ())


@pytest.mark.parametrize("disorder", ["shuffled", "reversed", "by emitter", "neighbours"])
def test_unsorted_rows_are_sorted_and_counted(scene, disorder):
    pulses, labels = scene
    rng, rows = np.random.default_rng(0), np.arange(len(pulses))
    keys = {
        "shuffled": rng.random(len(rows)),
        "reversed": -rows,
        "by emitter": labels.codes,
        "neighbours": rows + rng.uniform(0, 3, len(rows)),
    }
    mixed = pulses[np.argsort(keys[disorder], kind="stable")]
    order, notes = time_order(mixed)
    np.testing.assert_array_equal(mixed.toa_ns[order], pulses.toa_ns)
    assert notes == (
        f"{(np.diff(mixed.toa_ns) < 0).sum():,} rows were out of time order. The list was sorted.",
    )


def test_emitters_listed_in_turn_are_sorted_even_if_only_their_pri_differs():
    emitters = [Emitter(str(pri), (Mode(3e9, pri, (1e3,)),)) for pri in (5e5, 7.3e5)]
    pulses, labels = simulate_scene(emitters, 1.0, 1, stray=0, drift=False, same_place=True)
    listed = pulses[np.argsort(labels.codes, kind="stable")]
    np.testing.assert_array_equal(listed.toa_ns[time_order(listed)[0]], pulses.toa_ns)


def test_rows_are_not_sorted_across_a_clock_jump(scene):
    pulses, labels = scene
    toa_ns = pulses.toa_ns - 400_000_000 * (np.arange(len(pulses)) >= 3000)
    toa_ns[[10, 11]] = toa_ns[[11, 10]]
    jumpy = replace(pulses, toa_ns=toa_ns)
    order, notes = time_order(jumpy)
    assert np.flatnonzero(order != np.arange(len(order))).tolist() == [10, 11]
    assert "jumps back 1 time, first by 0.399" in notes[1]
    assert "row 3,001" in notes[1]
    assert share_right(labels.codes, trains_of(jumpy)) > 0.99


def test_repeated_rows_are_counted_and_leave_the_pri():
    toa_ns = np.repeat(np.arange(900) * 1_000_000, np.resize([1, 2, 1], 900))
    pulses = Pulses(toa_ns, np.zeros(1200), np.full(1200, 4e3))
    assert time_order(pulses) == (
        None,
        ("300 rows repeat another row's time stamp. All were kept.",),
    )
    assert_one_train_of_1_ms(pulses)


def test_a_real_log_with_repeated_and_backward_stamps(shared_data):
    pulses = read_path(shared_data / "formats" / "gr-pdw.hdf5", ReadOptions()).pulses
    order, notes = time_order(pulses)
    assert order is None
    assert "jumps back 1 time, first by 4.001 s" in notes[0]
    assert notes[1].startswith("428 rows repeat")
    assert_one_train_of_1_ms(pulses)
