"""Run a tracker over a whole list, and score what it found."""

from itertools import pairwise

import numpy as np

from pulseid.core.pulses import STRAY, Pulses
from pulseid.dsp.tracker import Tracker


def steps_of(pulses, cuts=()):
    tracker, edges = Tracker(), [0, *cuts, len(pulses)]
    pushes = [tracker.push(pulses[a:b]) for a, b in pairwise(edges)]
    return [*pushes, tracker.flush()]


def final_trains(steps):
    """Each pulse's train, with every merge applied."""
    train = np.concatenate([step.train for step in steps])
    for absorbed, kept in np.concatenate([step.merges for step in steps]):
        train[train == absorbed] = kept
    return train


def trains_of(pulses):
    return final_trains(steps_of(pulses))


def share_right(truth, train):
    """The share of the emitters' pulses that are in their emitter's train, one train to each."""
    real = truth >= 0
    pairs, counts = np.unique(np.stack([truth[real], train[real]]), axis=1, return_counts=True)
    emitters, trains, right = set(), {STRAY}, 0
    for at in np.argsort(-counts):
        emitter, number = pairs[:, at]
        if emitter not in emitters and number not in trains:
            emitters.add(emitter)
            trains.add(number)
            right += counts[at]
    return right / real.sum()


def read_labelled(path):
    """A pulse list in the standard columns, and its `emitter` column as codes (-1 if empty)."""
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")
    names = table.dtype.names
    level = next(name for name in names if name.startswith("amplitude"))
    pulses = Pulses(
        np.rint(table["toa_us"] * 1e3).astype(np.int64),
        table["rf_mhz"] * 1e6,
        table["pw_us"] * 1e3,
        table[level].astype(np.float32),
        table["aoa_deg"].astype(np.float32) if "aoa_deg" in names else None,
    )
    codes = np.unique(table["emitter"], return_inverse=True)[1]
    return pulses, np.where(table["emitter"] == "", -1, codes)


def read_pulse_simulator(path):
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")
    table = table[np.argsort(table["TOA"])]
    pulses = Pulses(
        np.rint(table["TOA"] * 1e9).astype(np.int64),
        table["Frequency"],
        table["PulseWidth"] * 1e9,
        table["Amplitude"].astype(np.float32),
        table["AOA"].astype(np.float32),
    )
    return pulses, np.unique(table["RadarID"], return_inverse=True)[1]


def v_measure(truth, train):
    """Stray pulses count as one group."""
    from sklearn.metrics import v_measure_score

    return v_measure_score(truth, train)
