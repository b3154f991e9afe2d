"""Decide whether tracks are parts of one source: its channels, its widths, or its bursts."""

import math

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import (
    BEARING,
    COLUMNS,
    GATE,
    HISTORY,
    LEVEL,
    PW,
    RF,
    TIME,
    TURN_DEG_PER_NS,
    Tracks,
    floor_of,
    is_keyed,
    wrapped,
)
from pulseid.dsp.deinterleave.timing import sorted_intervals

# What two tracks have in common, as bits.
SAME_RF, SAME_PW, SAME_OSCILLATOR, SAME_MAKE, SAME_LEVEL = 1, 2, 4, 8, 16
# The evidence, in nats, that joins two tracks.
CONVINCING = 8.0
_MISTAKES = 0.02


@kernel
def relatives(tracks: Tracks, slot: int) -> list[tuple[float, int, int]]:
    """(distance, slot, what is in common) for each track that could share this one's source."""
    track, found = tracks[slot], [(0.0, 0, 0) for _ in range(0)]
    for other_slot in range(len(tracks)):
        other = tracks[other_slot]
        if other_slot == slot or not other["live"]:
            continue
        turn = abs(wrapped(track["place"][1] - other["place"][1]))
        turned = 2 * TURN_DEG_PER_NS * min(abs(track["last"] - other["last"]), 1e10)
        rf, other_rf = track["centre"][0, 0], other["centre"][0, 0]
        rise = abs(track["level_mean"] - other["level_mean"])
        rise /= track["level_sd"] + other["level_sd"]
        far = abs(rf - other_rf) > max(0.15 * abs(rf), 2e8)
        if far or turn > 1.5 * (track["place_sd"][1] + other["place_sd"][1]) + turned:
            continue
        rf_share = max(_share(track, other, 0), _share(other, track, 0))
        pw_shares = _share(track, other, 1), _share(other, track, 1)
        common = SAME_RF * (rf_share > 0.7) + SAME_PW * (max(pw_shares) > 0.7)
        # A cheap oscillator is pulled by its keying, and steps from one burst to the next.
        apart = max(track["first"] - other["last"], other["first"] - track["last"])
        near = abs(rf - other_rf) < 12 * floor_of(RF, rf) and apart < track["patience"]
        if near and (is_keyed(track) or is_keyed(other)):
            rf_share, common = 1.0, common | SAME_RF | SAME_OSCILLATOR
        ratio = abs(math.log(track["short"] / other["short"]))
        fixed = min(track["period"], other["period"]) > 0
        fixed = fixed and min(track["count"], other["count"]) >= 48
        if rf_share > 0.7 and min(pw_shares) > 0.7 and ratio < (0.03 if fixed else 0.35):
            common += SAME_MAKE
        common += SAME_LEVEL * (not rise > 2)
        # With neither carrier nor width in common, a measured bearing or level has to agree.
        akin = common & ~SAME_LEVEL or turn >= 0 or rise < 0.25
        if common & SAME_MAKE or (akin and not rise > 2.5):
            distance = ratio if common & SAME_MAKE else 1 + (rise if rise > 0 else 0.0)
            found.append((distance, other_slot, common))
    return found


@kernel
def _share(track: np.void, other: np.void, kind: int) -> float:
    """The share of a track's carriers (0) or widths (1) whose modes the other track has too."""
    shared = total = 0.0
    for mode in range(track["modes"][kind]):
        spread = 1 / track["sharpness"][kind, mode]
        weight = math.exp(track["log_peak"][kind, mode]) * spread
        total += weight
        for twin in range(other["modes"][kind]):
            apart = abs(track["centre"][kind, mode] - other["centre"][kind, twin])
            if apart < GATE / 2 * max(spread, 1 / other["sharpness"][kind, twin]):
                shared += weight
                break
    return shared / total


@kernel
def united(a: Float64s, b: Float64s) -> Float64s:
    """Two sets of rows in time order, as one."""
    rows, i = np.empty((len(a) + len(b), COLUMNS)), 0
    for at in range(len(rows)):
        j = at - i
        from_a = j == len(b) or (i < len(a) and a[i, TIME] <= b[j, TIME])
        for column in range(COLUMNS):
            rows[at, column] = a[i, column] if from_a else b[j, column]
        i += from_a
    return rows


@kernel
def kinship(a: Float64s, b: Float64s, common: int, place_sd: Float64s) -> tuple[float, bool, bool]:
    """Evidence (nats) that one source sent both sets of rows, of which `b` is the smaller.

    One source leaves at least its shortest interval between any two pulses. Independent ones
    do not: a pulse of `b` lands that close to one of `a` with the probability c that such
    stretches cover of the time. Each that keeps clear adds log((1 - e) / (1 - c)), and each
    that does not log(e / c), where e allows for mistakes. For a keyed oscillator, too close
    means overlapping.

    Two sources of nearly equal PRI also keep clear, for a while. So where the pulses are merely
    locked (closer to each other's than to their own), the lag must not drift and level and
    bearing must agree closely. Also returns whether they are locked, and whether their union
    is even; a lock is believed only once it is.
    """
    small = 4 * len(b) <= len(a)
    end = len(b)
    while end > HISTORY and b[end - HISTORY // 2, TIME] > a[-1, TIME]:
        end -= 1
    b = b[max(0, end - HISTORY) : end]
    first, last = _rows_before(a, b[0, TIME]), _rows_before(a, b[-1, TIME])
    a = a[max(0, min(first, last) - 16, last - 8 * HISTORY) : last + 16]
    own, others, both = sorted_intervals(a), sorted_intervals(b), sorted_intervals(united(a, b))
    shortest, median = both[len(both) // 10], both[len(both) // 2]
    locked = shortest < 0.6 * min(own[len(own) // 10], others[len(others) // 10])
    room, silence = 0.75 * shortest, 8 * own[len(own) // 2]
    keyed = common & SAME_OSCILLATOR > 0
    if keyed:
        locked, room = False, (a[len(a) // 2, PW] + b[len(b) // 2, PW]) / 2
    covered = busy = 0.0
    for gap in own:
        if gap <= silence:
            covered += min(gap, 2 * room)
            busy += gap
    chance = min(max(covered / busy, _MISTAKES), 0.9)

    inside = clashes = touches = units = 0
    lags, offsets = np.empty((2, len(b))), np.zeros((2, 2))
    for j in range(len(b)):
        time = b[j, TIME]
        i = _rows_before(a, time)
        before = time - a[i - 1, TIME] if i > 0 else np.inf
        after = a[i, TIME] - time if i < len(a) else np.inf
        lag = min(before, after)
        clash = (before < a[i - 1, PW] or after < b[j, PW]) if keyed else lag < room
        clashes += clash
        if before + after <= silence or clash:
            inside += 1
            if before + after < 1.4 * own[len(own) // 4]:
                lags[0, units], lags[1, units] = before, before + after
                units += 1
        else:
            follows = j == 0 or time - b[j - 1, TIME] > before
            leads = j == len(b) - 1 or b[j + 1, TIME] - time > after
            reach = (16 if keyed else 4) * median
            touches += (follows and before < reach) + (leads and after < reach)
        if lag < 16 * median:
            for kind in range(2):
                step = b[j, LEVEL + kind] - a[i - (before < after), LEVEL + kind]
                if not math.isnan(step):
                    offsets[kind, 0] += wrapped(step) if LEVEL + kind == BEARING else step
                    offsets[kind, 1] += 1

    evidence = clashes * math.log(_MISTAKES / chance)
    evidence += (inside - clashes) * math.log((1 - _MISTAKES) / (1 - chance))
    close = True
    for kind in range(2):
        seen = max(offsets[kind, 1], 1.0)
        error = abs(offsets[kind, 0]) / seen / place_sd[kind]
        close &= error < 0.5 + 4 / math.sqrt(min(seen, inside + touches + 1.0))
    even = shortest > 0.55 * median
    if locked:
        # Levels and bearings that never vary were not measured, and say nothing by agreeing.
        alike = common & (SAME_RF | SAME_PW) or max(place_sd[0], place_sd[1]) > 1
        if not (close and alike) or _drifts(lags, units):
            return -np.inf, True, False
        return evidence, True, even
    if common & SAME_MAKE and evidence >= 0 and (touches or common & SAME_LEVEL):
        evidence += CONVINCING * (inside <= len(b) // 4)
    if close and keyed:
        evidence += CONVINCING * (touches + inside >= 2 - small)
    elif close and common & SAME_PW and even:
        # A carrier that hops from one burst to the next.
        ratio = abs(math.log(own[len(own) // 2] / others[len(others) // 2]))
        evidence += min(touches, 4) * (CONVINCING if ratio < 0.005 else 3.0 * (ratio < 0.1))
    doubts = (not close) + (not common & (SAME_RF | SAME_PW))
    return evidence - CONVINCING * doubts * (inside > len(b) // 4), False, even


@kernel
def _rows_before(rows: Float64s, time: float) -> int:
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle, TIME] < time else (low, middle)
    return low


@kernel
def _drifts(lags: Float64s, count: int) -> bool:
    """Whether lags (row 0) wander further than their steps, or their intervals (row 1), explain."""
    lag = interval = spread = swing = steps = 0.0
    for i in range(count):
        lag += lags[0, i] / count
        interval += lags[1, i] / count
    for i in range(count):
        spread += abs(lags[0, i] - lag)
        swing += abs(lags[1, i] - interval)
        steps += abs(lags[0, i] - lags[0, max(i - 1, 0)])
    return spread > 1.5 * max(steps, swing) + count
