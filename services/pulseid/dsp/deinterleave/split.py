"""Tell apart the sources in a track whose pulses come too close to each other to be one's."""

import numpy as np

from pulseid.core.arrays import Float64s, Int32s, Int64s
from pulseid.dsp.deinterleave.groups import find_groups
from pulseid.dsp.deinterleave.layout import BEARING, RF, TIME
from pulseid.dsp.deinterleave.sequences import MOST_SEQUENCES, find_sequences

LEAST_PART = 10
# Pulses collide within this share of the median interval.
_COLLISION = 0.3


def other_sources(rows: Float64s, by_valleys: bool = True) -> list[Int64s]:
    """The indices of the rows of each source but one; none if all could be one source's."""
    gaps = np.diff(rows[:, TIME])
    median = float(np.sort(gaps)[len(gaps) // 2])
    # A repeated row is no second pulse.
    gaps[gaps == 0] = np.inf
    close = (gaps < _COLLISION * median).nonzero()[0]
    return (
        (_by_valleys(rows, close) if by_valleys else [])
        or _by_sequences(rows, close, median)
        or _by_collisions(rows, (gaps < 2 * _COLLISION * median).nonzero()[0])
    )


def _collide(groups: Int32s, close: Int64s, group: int, rival: int) -> bool:
    """Whether enough of the pairs (close, close + 1) have a pulse in each group."""
    a, b = groups[close], groups[close + 1]
    count = np.count_nonzero(((a == group) & (b == rival)) | ((a == rival) & (b == group)))
    return bool(count >= max(3, 0.03 * np.count_nonzero(groups == group)))


def _by_valleys(rows: Float64s, close: Int64s) -> list[Int64s]:
    """The members of each group that collides with the largest."""
    groups = find_groups(rows)
    sizes = np.bincount(groups + 1)[1:]
    if len(sizes) < 2:
        return []
    largest = int(sizes.argmax())
    return [
        (groups == group).nonzero()[0]
        for group in (sizes >= LEAST_PART).nonzero()[0].tolist()
        if group != largest and _collide(groups, close, group, largest)
    ]


def _by_sequences(rows: Float64s, close: Int64s, median: float) -> list[Int64s]:
    """The members of each fixed-period sequence that is a source of its own, but for one.

    Sequences of one period are the levels of one stagger. Periods that are no multiples of each
    other are different sources, if they run together; otherwise it takes collisions to tell.
    """
    # A coarse clock needs the wider tolerance, but that also admits chance sequences.
    periods, rough_periods = np.zeros((2, MOST_SEQUENCES))
    found = find_sequences(rows, median, 0.02 * median, periods)
    if np.mean(found < 0) > 0.3 or np.count_nonzero(periods) > 12:
        rough = find_sequences(rows, median, 0.15 * median, rough_periods)
        if np.mean(rough < 0) < 0.15 and np.count_nonzero(rough_periods) <= 6:
            found, periods = rough, rough_periods
    periods = periods[periods > 0]
    if not len(periods):
        return []
    alike = np.abs(periods[:, None] - periods) < 0.002 * median
    # Whatever no sequence explains is the last group.
    groups = np.append(alike.argmax(axis=1), len(periods)).astype(np.int32)[found]
    sizes = np.bincount(groups, minlength=len(periods) + 1)
    members = {g: (groups == g).nonzero()[0] for g in (sizes >= LEAST_PART).nonzero()[0].tolist()}
    if sizes[-1] < 0.15 * len(rows):
        members.pop(len(periods), None)

    def independent(group: int, rival: int) -> bool:
        if _collide(groups, close, group, rival):
            return True
        if len(periods) in (group, rival):
            return False
        ratio = max(periods[group] / periods[rival], periods[rival] / periods[group])
        turns = np.count_nonzero(np.diff(groups[(groups == group) | (groups == rival)]))
        together = turns > min(sizes[group], sizes[rival])
        return bool(together and abs(ratio - round(ratio)) > 0.002)

    apart = [g for g in members if any(independent(g, rival) for rival in members if rival != g)]
    return [members[group] for group in apart[1:]]


def _by_collisions(rows: Float64s, close: Int64s) -> list[Int64s]:
    """The smaller side of the plane that parts the most close pairs, if more than chance does.

    Two sources may overlap too much to leave a valley, but a close pair has a pulse of each. So
    the measurements are standardised, and projected on the direction in which such pairs differ
    most. A cut with a share p on one side parts 2p(1 - p) of unrelated pairs.
    """
    if len(close) < 2 * LEAST_PART:
        return []
    values = rows[:, RF : BEARING + 1].copy()
    turns = values[:, BEARING - RF]
    turns[:] = (turns - turns[np.isnan(turns).argmin()] + 180) % 360
    absent = np.isnan(values)
    values[absent] = 0
    values -= values.sum(axis=0) / np.maximum((~absent).sum(axis=0), 1)
    values[absent] = 0
    values /= values.std(axis=0) + 1e-3
    steps = values[close + 1] - values[close]
    along = values @ np.linalg.eigh(steps.T @ steps)[1][:, -1]
    order = np.argsort(along, kind="stable")
    rank = np.argsort(order)
    low, high = np.sort([rank[close], rank[close + 1]], axis=0)
    parted = np.cumsum(
        np.bincount(low, minlength=len(rows)) - np.bincount(high, minlength=len(rows))
    )
    share = np.arange(1, len(rows) + 1) / len(rows)
    chance = 2 * share * (1 - share) * len(close)
    excess = (parted - chance) / np.sqrt(chance * (1 - chance / len(close)) + 1)
    excess[:LEAST_PART] = excess[-LEAST_PART - 1 :] = 0
    cut = int(excess.argmax()) + 1
    if excess[cut - 1] < 4 or parted[cut - 1] < 1.2 * chance[cut - 1]:
        return []
    return [np.sort(order[:cut] if 2 * cut < len(rows) else order[cut:])]
