"""Give pulses to known tracks: on arrival, or later for those that none took then."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pulseid.core.arrays import Float32s, Float64s, Int32s, Int64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import (
    BEARING,
    BINS,
    CLASH,
    COLUMNS,
    GATE,
    HISTORY,
    LEVEL,
    NONE,
    PW,
    RF,
    SERIAL,
    TIME,
    TURN_DEG_PER_NS,
    Index,
    Tracks,
    bin_of,
    is_keyed,
    wrapped,
)

# Cells of the clock: what to subtract from a stamp, the latest time, pulses so far, pulses that
# no track took since the last round, the count and time at that round, and backward jumps.
ORIGIN, NOW, COUNT, UNCLAIMED, ROUND_COUNT, ROUND_TIME, JUMPS = range(7)
CLOCK_CELLS = 7

ROUND_PULSES = 4096
ROUND_UNCLAIMED = 256
_ROUND_CLASHES = 128
_ROUND_NS, _ROUND_LEAST = 1_000_000_000, 32
# Receivers that report a pulse at its trailing edge are out of order by about a pulse's width.
_DISORDER_NS = 1_000_000
# Longer silences are shortened, so that a wild stamp costs the clock no precision.
_LONGEST_SILENCE_NS = 3600 * 10**9
_DRIFT_GAIN = 1 / 64


@kernel
def assign(
    toa_ns: Int64s,
    rf_hz: Float64s,
    pw_ns: Float64s,
    amplitude_db: Float32s,
    aoa_deg: Float32s,
    start: int,
    clock: Int64s,
    tracks: Tracks,
    history: Float64s,
    index: Index,
    rows: Float64s,
    labels: Int32s,
) -> tuple[int, bool]:
    """Label pulses from `start` on, into `rows` and `labels`, until a round is due.

    Return how many were taken, and whether a round is due.
    """
    for taken in range(len(toa_ns) - start):
        i = start + taken
        stamp = toa_ns[i] - clock[ORIGIN]
        step = stamp - clock[NOW]
        if not -_DISORDER_NS <= step <= _LONGEST_SILENCE_NS or clock[COUNT] == 0:
            clock[JUMPS] += step < 0 and clock[COUNT] > 0
            stamp = clock[NOW] + (_LONGEST_SILENCE_NS if step > 0 and clock[COUNT] else 0)
            clock[ORIGIN] = toa_ns[i] - stamp
        clock[NOW] = max(clock[NOW], stamp)
        time, rf, pw = float(stamp), rf_hz[i], pw_ns[i]
        level = float(amplitude_db[i]) if len(amplitude_db) else np.nan
        bearing = float(aoa_deg[i]) if len(aoa_deg) else np.nan
        row = (time, rf, pw, level, bearing, float(clock[COUNT]))

        best, best_score, best_rf, best_pw, rivals = NONE, 0.0, 0, 0, 0
        rf_bin, pw_bin = bin_of(RF, rf) & (BINS - 1), bin_of(PW, pw) & (BINS - 1)
        for word in range((len(tracks) + 63) >> 6):
            near = index[0, word, rf_bin] & index[1, word, pw_bin]
            while near:
                slot = _slot_of(word, near)
                near &= near - np.uint64(1)
                track = tracks[slot]
                if not track["live"] or time - track["last"] > track["patience"]:
                    continue
                rf_mode, rf_off = _nearest(track, 0, rf)
                pw_mode, pw_off = _nearest(track, 1, pw)
                off = _bearing_off(track, time, bearing)
                if max(rf_off, pw_off, off) > GATE:
                    continue
                score = track["log_peak"][0, rf_mode] + track["log_peak"][1, pw_mode]
                score -= (rf_off * rf_off + pw_off * pw_off + off * off) / 2
                # Level and timing never exclude a track, so they matter only between rivals.
                if rivals == 1:
                    best_score += _fitness(tracks, history, best, time, level, bearing)
                if rivals:
                    score += _fitness(tracks, history, slot, time, level, bearing)
                if not rivals or score > best_score:
                    best, best_score, best_rf, best_pw = slot, score, rf_mode, pw_mode
                rivals += 1

        for column in range(COLUMNS):
            rows[taken, column] = row[column]
        labels[taken], intruded = best, False
        if best == NONE:
            clock[UNCLAIMED] += 1
        else:
            track = tracks[best]
            for column in range(COLUMNS):
                history[best, track["written"] & (HISTORY - 1), column] = row[column]
            track["written"] += 1
            track["count"] += 1
            track["clashes"] += time - track["last"] < CLASH * track["median"]
            intruded = track["clashes"] >= _ROUND_CLASHES and track["count"] >= track["split_at"]
            track["last"] = time
            track["centre"][0, best_rf] += _DRIFT_GAIN * (rf - track["centre"][0, best_rf])
            track["centre"][1, best_pw] += _DRIFT_GAIN * (pw - track["centre"][1, best_pw])
            rise, turn = level - track["place"][0], wrapped(bearing - track["place"][1])
            track["place"][0] += 0.0 if math.isnan(rise) else track["gain"][0] * rise
            track["place"][1] += 0.0 if math.isnan(turn) else track["gain"][1] * turn
        clock[COUNT] += 1
        since = clock[COUNT] - clock[ROUND_COUNT]
        late = since >= _ROUND_LEAST and stamp - clock[ROUND_TIME] >= _ROUND_NS
        if late or intruded or since >= ROUND_PULSES or clock[UNCLAIMED] >= ROUND_UNCLAIMED:
            return taken + 1, True
    return len(toa_ns) - start, False


@kernel
def _slot_of(word: int, bits: np.uint64) -> int:
    """The lowest slot among one word of the index."""
    return 64 * word + int(np.int64(trailing_zeros(bits)))


@kernel
def _nearest(track: np.void, kind: int, value: float) -> tuple[int, float]:
    """The nearest mode of carrier (0) or width (1), and the standard deviations to it."""
    nearest, least = 0, np.inf
    for mode in range(track["modes"][kind]):
        off = abs(value - track["centre"][kind, mode]) * track["sharpness"][kind, mode]
        nearest = mode if off < least else nearest
        least = min(off, least)
    return nearest, least


@kernel
def _bearing_off(track: np.void, time: float, bearing: float) -> float:
    """Standard deviations from the track's bearing, which may have turned meanwhile; or 0."""
    spread = track["place_sd"][1] + TURN_DEG_PER_NS * min(abs(time - track["last"]), 1e10)
    off = abs(wrapped(bearing - track["place"][1])) / spread
    return 0.0 if math.isnan(off) else float(off)


@kernel
def _level_score(track: np.void, time: float, level: float) -> float:
    """A log density with heavy tails, since a beam can change the level at any moment."""
    fresh = abs(time - track["last"]) < 8 * track["median"]
    spread = track["place_sd"][0] if fresh else track["level_sd"]
    off = (level - (track["place"][0] if fresh else track["level_mean"])) / spread
    return 0.0 if math.isnan(off) else -6 * math.log1p(off * off / 11) - math.log(spread)


@kernel
def _fitness(
    tracks: Tracks, history: Float64s, slot: int, time: float, level: float, bearing: float
) -> float:
    """The log density of a pulse's level and timing in a track."""
    track = tracks[slot]
    score = _level_score(track, time, level)
    score -= 0.0 if math.isnan(bearing) else math.log(track["place_sd"][1])
    gap, period = time - track["last"], track["period"]
    rate = 0.02 / track["median"]
    if period > 0:
        for back in range(1, min(track["written"], 24) + 1):
            age = time - history[slot, (track["written"] - back) & (HISTORY - 1), TIME]
            turns = np.rint(age / period)
            spread = track["period_sd"] * (1 + turns / 8)
            off = (age - turns * period) / spread
            if turns >= 1 and abs(off) < GATE:
                rate += 0.4 * math.exp(-off * off / 2) / spread
                break
    elif 0.9 * track["short"] <= gap <= 1.1 * track["long"]:
        rate += 0.8 / (1.1 * track["long"] - 0.9 * track["short"])
    elif 0.7 * track["short"] <= gap <= 5 * track["median"]:
        rate += 0.4 / track["median"]
    return float(score + math.log(rate))


@kernel
def claim(
    wanted: Float64s,
    last_chance: float,
    tracks: Tracks,
    index: Index,
    rows: Float64s,
    labels: Int32s,
) -> Int32s:
    """Label rows that no track took on arrival; those still in `rows` get it in `labels` too.

    Below the serial `last_chance`, silence no longer keeps a track from a pulse in its gate. It
    also adopts a pulse with an odd width, channel or bearing that falls in step with its own.
    """
    found = np.empty(len(wanted), np.int32)
    for i in range(len(wanted)):
        time, rf, level = wanted[i, TIME], wanted[i, RF], wanted[i, LEVEL]
        at, last = int(wanted[i, SERIAL] - rows[0, SERIAL]), wanted[i, SERIAL] < last_chance
        best, best_score = NONE, -np.inf
        rf_bin, pw_bin = bin_of(RF, rf) & (BINS - 1), bin_of(PW, wanted[i, PW]) & (BINS - 1)
        for word in range((len(tracks) + 63) >> 6):
            by_rf, by_pw = index[0, word, rf_bin], index[1, word, pw_bin]
            near = by_rf | by_pw if last else by_rf & by_pw
            while near:
                slot = _slot_of(word, near)
                near &= near - np.uint64(1)
                track = tracks[slot]
                silence = max(track["first"] - time, time - track["last"])
                if not track["live"] or (silence > track["patience"] and not last):
                    continue
                off = _bearing_off(track, time, wanted[i, BEARING])
                if off > GATE and not last:
                    continue
                rf_mode, rf_off = _nearest(track, 0, rf)
                pw_mode, pw_off = _nearest(track, 1, wanted[i, PW])
                if max(rf_off, pw_off, off) > GATE:
                    hops = (
                        track["modes"][0] > 1 and abs(rf - track["centre"][0, rf_mode]) < 0.02 * rf
                    )
                    akin = rf_off < 3 or (hops and pw_off < 3)
                    akin = akin if off <= GATE else max(rf_off, pw_off) < 3
                    if not (last and akin and at >= 0 and _in_step(tracks, slot, rows, labels, at)):
                        continue
                score = track["log_peak"][0, rf_mode] + track["log_peak"][1, pw_mode]
                score -= (min(rf_off, 10.0) ** 2 + min(pw_off, 10.0) ** 2 + min(off, 10.0) ** 2) / 2
                score += _level_score(track, time, level) - 5 * (silence > track["patience"])
                if score > best_score:
                    best, best_score = slot, score
        found[i] = best
        if at >= 0:
            labels[at] = best
    return found


@kernel
def _in_step(tracks: Tracks, slot: int, rows: Float64s, labels: Int32s, at: int) -> bool:
    """Whether a track's pulses come close to row `at`, at its level, yet leave room for it."""
    track, beside = tracks[slot], False
    keyed = is_keyed(track)
    if not keyed and track["short"] < 0.3 * track["long"]:
        return False
    for way in (-1, 1):
        for i in range(at + way, min(max(at + 512 * way, -1), len(rows)), way):
            gap = abs(rows[i, TIME] - rows[at, TIME])
            if gap > (16 * track["median"] if keyed else 1.05 * track["long"]):
                break
            if labels[i] == slot:
                room = rows[min(i, at), PW] if keyed else 0.95 * track["short"]
                if gap < room or abs(rows[i, LEVEL] - rows[at, LEVEL]) > 4 * track["place_sd"][0]:
                    return False
                beside = True
                break
    return beside
