"""What the arrival times of some rows say on their own."""

import math

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import TIME
from pulseid.dsp.sorting import sort_into

_SILENCE_NS = 5e8


@kernel
def sorted_intervals(rows: Float64s) -> Float64s:
    """The intervals between two or more rows, in rising order, and none below 1 ns."""
    count = len(rows) - 1
    gaps, order = np.empty(count), np.empty(count)
    for i in range(count):
        gaps[i] = max(rows[i + 1, TIME] - rows[i, TIME], 1.0)
    sort_into(gaps, count, order)
    return order


@kernel
def patience_of(intervals: Float64s) -> float:
    """The silence after which the next pulse may well be another source's."""
    return float(max(_SILENCE_NS, 32 * intervals[3 * len(intervals) // 4]))


@kernel
def regularity(intervals: Float64s) -> float:
    """Evidence (nats) that sorted intervals keep a least distance, as one source's pulses do.

    Random arrivals leave a share r of the time beyond their k-th shortest interval of n with
    probability at most C(n, k) r^(n - k - 1). One interval in 16 may be a stray's doing.
    """
    count, spare = len(intervals), len(intervals) // 16
    longest = 4 * intervals[count // 2]
    total = beyond = ways = 0.0
    for i in range(count):
        total += min(intervals[i], longest)
        beyond += max(min(intervals[i], longest) - intervals[spare], 0.0)
    for i in range(spare):
        ways += math.log((count - i) / (i + 1))
    return max(0.0, -(count - spare - 1) * math.log(max(beyond / total, 0.02)) - ways)


@kernel
def period_of(rows: Float64s, median: float, tolerance: float) -> tuple[float, float]:
    """The shortest time after which most pulses recur, and the error of that; or zeros.

    That is the PRI if it is fixed, and the frame of a stagger.
    """
    count = len(rows)
    for back in range(1, min(11, count // 3)):
        for end in range(count - 1, max(count - 4, back), -1):
            period = rows[end, TIME] - rows[end - back, TIME]
            if period < 0.8 * median:
                continue
            later = tried = hits = 0
            total = squares = 0.0
            for i in range(count):
                due = rows[i, TIME] + period
                if due > rows[-1, TIME] + tolerance or tried - hits > 8 + hits:
                    break
                while later < count - 1 and rows[later, TIME] < due - tolerance:
                    later += 1
                error = rows[later, TIME] - due
                tried += 1
                if abs(error) <= tolerance:
                    hits += 1
                    total += error
                    squares += error * error
            if hits >= 6 and hits > 0.65 * tried:
                variance = max(squares / hits - (total / hits) ** 2, 0.0)
                return period + total / hits, max(math.sqrt(variance), 0.02 * tolerance)
    return 0.0, 0.0
