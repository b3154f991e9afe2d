"""Fit a track's model to its latest pulses."""

import math

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import (
    BEARING,
    BINS,
    CLASH,
    COLUMNS,
    GATE,
    HISTORY,
    LEVEL,
    MODES,
    PW,
    RF,
    TIME,
    Index,
    Tracks,
    bin_of,
    ceiling_of,
    floor_of,
    wrapped,
)
from pulseid.dsp.deinterleave.timing import patience_of, period_of, regularity, sorted_intervals
from pulseid.dsp.deinterleave.valleys import core_of, deepest_valley, quantum_of
from pulseid.dsp.sorting import sort_into

# One source; pulses too close together for one; or strays, spread wide and arriving at random.
SOUND, CROWDED, BACKGROUND = range(3)


@kernel
def fit(tracks: Tracks, history: Float64s, index: Index, slot: int) -> int:
    """Refit one track and its place in the index, and return what its pulses look like."""
    track = tracks[slot]
    count = min(track["written"], HISTORY)
    rows, values, order = np.empty((count, COLUMNS)), np.empty(count), np.empty(count)
    for i in range(count):
        for column in range(COLUMNS):
            rows[i, column] = history[slot, (track["written"] - count + i) % HISTORY, column]
    bit = np.uint64(1) << np.uint64(slot & 63)
    loose = np.empty(PW + 1)
    for column in range(RF, PW + 1):
        for i in range(count):
            values[i] = rows[i, column]
        sort_into(values, count, order)
        loose[column] = _fit_modes(tracks, slot, column, order)
        bins = index[column - RF, slot >> 6]
        for i in range(BINS):
            bins[i] &= ~bit
        for mode in range(track["modes"][column - RF]):
            centre = track["centre"][column - RF, mode]
            # Wider than the gate, since the centre moves between fits.
            reach = 1.5 * GATE / track["sharpness"][column - RF, mode]
            low = bin_of(column, centre - reach)
            for i in range(low, min(bin_of(column, centre + reach) + 1, low + BINS)):
                bins[i & (BINS - 1)] |= bit
    for column in range(LEVEL, BEARING + 1):
        _fit_place(tracks, slot, column, rows)
    intervals = sorted_intervals(rows)
    track["median"] = intervals[len(intervals) // 2]
    track["short"] = intervals[len(intervals) // 10]
    track["long"] = intervals[3 * len(intervals) // 4]
    track["patience"] = patience_of(intervals)
    for tolerance in (0.01 * track["median"], 0.06 * track["median"]):
        track["period"], track["period_sd"] = period_of(rows, track["median"], tolerance)
        if track["period"]:
            break
    track["last"], track["fitted"], track["clashes"] = rows[-1, TIME], track["count"], 0
    diffuse = loose[RF] > 1.5 or (loose[RF] > 0.1 and loose[PW] > 1.2)
    if diffuse and regularity(intervals) < 4:
        return BACKGROUND
    return CROWDED if intervals[max(2, len(intervals) // 32)] < CLASH * track["median"] else SOUND


@kernel
def _fit_modes(tracks: Tracks, slot: int, column: int, order: Float64s) -> float:
    """Cut sorted values at their valleys, and return the modes' mean share of their ceilings.

    Three outliers that agree are a mode of their own.
    """
    track, kind = tracks[slot], column - RF
    quantum = quantum_of(order, column)
    todo, modes = [(0, len(order), np.inf)], 0
    loose = 0.0
    while todo and modes < MODES:
        first, end, widest = todo.pop()
        part = order[first:end]
        evidence, cut = deepest_valley(part, column, quantum)
        if evidence > 0 and modes + len(todo) + 2 <= MODES:
            todo.append((first, first + cut, widest))
            todo.append((first + cut, end, widest))
            continue
        start, stop, centre, spread = core_of(part, column, quantum)
        if spread > widest:
            continue
        if start >= 3:
            todo.append((first, first + start, 4 * spread))
        if len(part) - stop >= 3:
            todo.append((first + stop, end, 4 * spread))
        loose += spread / ceiling_of(column, centre) * (stop - start) / len(order)
        spread *= 1 + 4 / (stop - start)
        track["centre"][kind, modes], track["sharpness"][kind, modes] = centre, 1 / spread
        track["log_peak"][kind, modes] = math.log((stop - start) / len(order) / spread)
        modes += 1
    track["modes"][kind] = modes
    return loose


@kernel
def _fit_place(tracks: Tracks, slot: int, column: int, rows: Float64s) -> None:
    """Follow level or bearing with the slow or the quick running mean, whichever errs less."""
    track, kind, least = tracks[slot], column - LEVEL, np.inf
    for gain in (1 / 16, 1 / 2):
        value, seen, error, total, squares = np.nan, 0, 0.0, 0.0, 0.0
        for i in range(len(rows)):
            measured = rows[i, column]
            if not math.isnan(measured):
                value = value if seen else measured
                step = wrapped(measured - value) if column == BEARING else measured - value
                seen += 1
                value += step * max(gain, 1 / seen)
                error += abs(step)
                total += measured
                squares += measured * measured
        if error < least:
            least = error
            spread = 1.25 * error / max(seen - 1, 1) * (1 + 2 / max(seen, 1))
            track["place"][kind], track["gain"][kind] = value, gain
            track["place_sd"][kind] = max(spread, floor_of(column, value))
        if column == LEVEL:
            mean = total / seen
            variance = max(squares / max(seen, 1) - mean * mean, 0.0) if seen else 0.0
            track["level_mean"] = mean
            track["level_sd"] = max(math.sqrt(variance), track["place_sd"][kind])
