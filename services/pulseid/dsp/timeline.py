"""Put a whole pulse list in time order, and say what was wrong with its stamps."""

from itertools import pairwise
from typing import Any

import numpy as np

from pulseid.core.arrays import Int64s
from pulseid.core.pulses import Pulses

# A run of rows this long that keeps time is a clock's doing, not a shuffle's.
_LEAST_RUN = 32
_JUMP_NS = 100_000_000
_MOST_JUMPS = 64
_SAMPLE = 512


def time_order(pulses: Pulses) -> tuple[Int64s | None, tuple[str, ...]]:
    """The order in which to feed a whole list (None for as it is), and notes for the user.

    Rows are sorted by time, except across a backward jump of the clock: there the same emitters
    go on under stamps that were used before, and sorting would shuffle two stretches together.
    A list that gives one emitter after another also steps back, but to other emitters.
    """
    toa_ns = pulses.toa_ns
    if not (toa_ns[1:] <= toa_ns[:-1]).any():
        return None, ()
    back = np.flatnonzero(toa_ns[1:] < toa_ns[:-1]) + 1
    jumps = _clock_jumps(pulses, back)
    order, notes = None, []
    if len(back) > len(jumps):
        late = len(back) - len(jumps)
        rows = "1 row was" if late == 1 else f"{late:,} rows were"
        notes.append(f"{rows} out of time order. The list was sorted.")
        edges = [0, *jumps, len(toa_ns)]
        order = np.empty(len(toa_ns), np.int64)
        for start, end in pairwise(edges):
            np.add(np.argsort(toa_ns[start:end], kind="stable"), start, out=order[start:end])
    if jumps:
        seconds = (int(toa_ns[jumps[0] - 1]) - int(toa_ns[jumps[0]])) / 1e9
        notes.append(
            f"The clock jumps back {len(jumps)} time{'s' * (len(jumps) > 1)}, first by "
            f"{seconds:.6g} s at row {jumps[0] + 1:,}. Rows keep their order across a jump."
        )
    stamps = np.sort(toa_ns) if len(back) else toa_ns
    if repeats := np.count_nonzero(stamps[1:] == stamps[:-1]):
        rows = "1 row repeats" if repeats == 1 else f"{repeats:,} rows repeat"
        notes.append(f"{rows} another row's time stamp. All were kept.")
    return order, tuple(notes)


def _clock_jumps(pulses: Pulses, back: Int64s) -> list[int]:
    """Those of the backward steps after which the emitters from before carry on."""
    far = back[pulses.toa_ns[back - 1] - pulses.toa_ns[back] > _JUMP_NS]
    if len(far) > _MOST_JUMPS:
        return []
    edges = [0, *far.tolist(), len(pulses)]
    return [
        row
        for start, row, end in zip(edges, edges[1:], edges[2:], strict=False)
        if min(row - start, end - row) >= _LEAST_RUN
        and _alike(pulses[max(start, row - _SAMPLE) : row], pulses[row : min(end, row + _SAMPLE)])
    ]


def _alike(before: Pulses, after: Pulses) -> bool:
    """Whether intervals, carriers, widths and bearings are spread alike in both.

    That is a Kolmogorov-Smirnov test, in which each value may also have drifted a little.
    """
    allowed = 0.1 + 2 * np.sqrt(1 / len(before) + 1 / len(after))
    columns: list[tuple[Any, Any, float, float]] = [
        (np.diff(before.toa_ns), np.diff(after.toa_ns), 0.01, 0),
        (before.rf_hz, after.rf_hz, 1e-4, 1e3),
        (before.pw_ns, after.pw_ns, 0.01, 0),
        (before.aoa_deg, after.aoa_deg, 0, 1),
    ]
    for a, b, share, least in columns:
        for ours, theirs in ((a, b), (b, a)) if a is not None else ():
            ours, theirs = np.sort(ours), np.sort(theirs)
            below = np.searchsorted(theirs, ours + np.abs(ours) * share + least, "right")
            if (np.arange(len(ours)) / len(ours) - below / len(theirs)).max() > allowed:
                return False
    return True
