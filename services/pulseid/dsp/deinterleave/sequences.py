"""Part pulses that look alike, and yet crowd each other, by their timing."""

import numpy as np

from pulseid.core.arrays import Float64s, Int32s, Int64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import NONE, TIME

_SEEDS, _REACH = 12, 14
_LEAST_HITS = 10
_MOST_MISSES = 6
MOST_SEQUENCES = 24


@kernel
def find_sequences(rows: Float64s, median: float, tolerance: float, periods: Float64s) -> Int32s:
    """Number the sequences of fixed period among rows, best first, and write their `periods`.

    Every close pair among the latest free rows, and among some in the middle, proposes a
    period. The one that predicts the most pulses to within `tolerance` takes them, and the
    search starts again.
    """
    sequences, free = np.empty(len(rows), np.int32), np.empty(len(rows), np.int64)
    times, members = np.empty(len(rows)), np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        sequences[i], free[i], times[i] = NONE, i, rows[i, TIME]
    count = len(rows)
    for sequence in range(len(periods)):
        best, best_seed, best_period = 0.0, 0, 0.0
        for attempt in range(2 * _SEEDS):
            seed = count - 1 - attempt if attempt < _SEEDS else count // 2 + attempt - _SEEDS
            for back in range(1, min(_REACH, seed + 1) if seed < count else 0):
                period = times[seed] - times[seed - back]
                # No need to follow what cannot beat the best so far.
                if period > 0.5 * median and times[count - 1] - times[0] > 1.2 * best * period:
                    hits, misses, _ = _follow(times[:count], seed, period, tolerance, members)
                    if hits >= _LEAST_HITS and hits > 1.5 * misses and hits - misses > best:
                        best, best_seed, best_period = hits - misses, seed, period
        if best == 0:
            break
        hits, _, periods[sequence] = _follow(
            times[:count], best_seed, best_period, tolerance, members
        )
        for i in range(hits):
            sequences[free[members[i]]] = sequence
        kept = 0
        for i in range(count):
            free[kept], times[kept] = free[i], times[i]
            kept += sequences[free[i]] == NONE
        count = kept
    return sequences


@kernel
def _follow(
    times: Float64s, seed: int, period: float, tolerance: float, members: Int64s
) -> tuple[int, int, float]:
    """Step from a seed both ways. Return hits (listed in `members`), misses, and the period."""
    members[0], hits, misses, turns = seed, 1, 0, 0
    for way in (-1, 1):
        i, due, missed = seed, times[seed], 0
        while missed < _MOST_MISSES and 0 <= i + way < len(times) and misses < 4 + hits:
            due += way * period
            nearest = i + way
            while 0 <= nearest + way < len(times) and (
                abs(times[nearest + way] - due) <= abs(times[nearest] - due)
            ):
                nearest += way
            error = times[nearest] - due
            if abs(error) > tolerance:
                missed += 1
                continue
            turns += missed + 1
            period += way * error / turns
            due += error * max(0.5, 1 / hits)
            members[hits], i = nearest, nearest
            hits, misses, missed = hits + 1, misses + missed, 0
    return hits, misses, period
