"""Find groups of like pulses, with no scale given: cut at valleys until each part has one peak."""

import math

import numpy as np

from pulseid.core.arrays import Float64s, Int32s, Int64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import (
    BEARING,
    COLUMNS,
    LEAST_PULSES,
    LEVEL,
    NONE,
    PW,
    RF,
    SERIAL,
    TIME,
    ceiling_of,
    wrapped,
)
from pulseid.dsp.deinterleave.timing import patience_of, regularity, sorted_intervals
from pulseid.dsp.deinterleave.valleys import core_of, deepest_valley, quantum_of, widest_gap
from pulseid.dsp.sorting import sort_into

# What `_survey` finds in each column: a valley, where else to cut, and the core of the values.
_EVIDENCE, _VALLEY, _MIDDLE, _LOW, _HIGH, _MEAN, _SPREAD, _LOOSENESS = range(8)
_BURST = 12
_FEW = 64


@kernel
def find_groups(rows: Float64s) -> Int32s:
    """Number the groups among rows in time order, from 0. A row in none gets `NONE`.

    A part is cut at a long silence, or else at its deepest valley in any measurement. A part
    with neither is a group if it is compact. If not, it is background, in which a group may
    hide, and is halved. One source may give several groups, such as one for each channel.
    """
    groups = np.empty(len(rows), np.int32)
    work = _with_neighbours(rows, groups)
    facts, sides = np.empty((COLUMNS, 8)), np.empty(len(work), np.int64)
    shapes = np.empty((len(work) // LEAST_PULSES + 1, COLUMNS, 2))
    todo, found = [(0, len(work), 0)], 0
    while todo:
        first, end, halved = todo.pop()
        if end - first < LEAST_PULSES:
            continue
        part = work[first:end]
        intervals = sorted_intervals(part)
        cut = _silence(part, patience_of(intervals))
        if cut == 0:
            for column in range(RF, BEARING + 1):
                _survey(part, column, facts)
            # Cutting between channels first would leave too few pulses to show other valleys.
            if facts[RF, _LOOSENESS] <= 1:
                facts[RF, _EVIDENCE] = min(facts[RF, _EVIDENCE], 2.0)
            deepest = loosest = RF
            for column in range(PW, BEARING + 1):
                if facts[column, _EVIDENCE] > facts[deepest, _EVIDENCE]:
                    deepest = column
                if facts[column, _LOOSENESS] > facts[loosest, _LOOSENESS]:
                    loosest = column
            regular = regularity(intervals)
            # Steady timing vouches for pulses too few, or too varied, to show their peaks.
            steady = regular > 5 + 0.2 * len(part) and facts[BEARING, _LOOSENESS] <= 1
            steady = steady and facts[RF, _LOOSENESS] <= 2
            valley = facts[deepest, _EVIDENCE] > 0
            if valley or (facts[loosest, _LOOSENESS] > 1 and not steady):
                column, halved = (deepest, 0) if valley else (loosest, 1)
                for i in range(len(part)):
                    sides[i] = part[i, column] > facts[column, _VALLEY if valley else _MIDDLE]
                cut = _partition(part, sides)
                if cut == 0 or cut == len(part):
                    continue
            else:
                for i in range(len(part)):
                    sides[i] = 0
                    for column in range(RF, BEARING + 1):
                        low, high = facts[column, _LOW], facts[column, _HIGH]
                        outside = part[i, column] < low or part[i, column] > high
                        spared = column == LEVEL or (steady and len(part) < 2 * _BURST)
                        sides[i] |= outside and not spared
                cut = _partition(part, sides)
                if cut >= LEAST_PULSES:
                    for i in range(cut):
                        groups[int(part[i, SERIAL])] = found
                    for column in range(RF, BEARING + 1):
                        shapes[found, column, 0] = facts[column, _MEAN]
                        shapes[found, column, 1] = facts[column, _SPREAD]
                    shapes[found, TIME, 0], shapes[found, TIME, 1] = halved, regular
                    found += 1
                    todo.append((first + cut, end, halved))
                continue
        todo.append((first + cut, end, halved))
        todo.append((first, first + cut, halved))
    _drop_chance_groups(rows, groups, shapes[:found])
    return groups


@kernel
def _with_neighbours(rows: Float64s, groups: Int32s) -> Float64s:
    """Clear `groups`, and copy the rows that have others nearby, with their index as serial.

    Stray pulses have none, and this is the cheapest place to lose them.
    """
    count, kept = len(rows), 0
    work, near = np.empty((count, COLUMNS)), np.empty((COLUMNS, count), np.float32)
    for i in range(count):
        groups[i] = NONE
        near[RF, i], near[PW, i], near[BEARING, i] = rows[i, RF], rows[i, PW], rows[i, BEARING]
    for i in range(count):
        rf, pw, bearing = near[RF, i], near[PW, i], near[BEARING, i]
        rf_reach, pw_reach = np.float32(max(0.03 * abs(rf), 1e8)), np.float32(0.08 * pw + 200)
        neighbours = 0
        for j in range(count):
            turn = abs(abs(near[BEARING, j] - bearing) - np.float32(180))
            alike = (abs(near[RF, j] - rf) < rf_reach) & (abs(near[PW, j] - pw) < pw_reach)
            neighbours += alike & (not turn < np.float32(160))
        if neighbours > 3 or count <= _FEW:
            for column in range(COLUMNS):
                work[kept, column] = rows[i, column]
            work[kept, SERIAL] = i
            kept += 1
    return work[:kept]


@kernel
def _silence(part: Float64s, patience: float) -> int:
    """The index after the first long silence that has a burst on each side, or 0."""
    for i in range(_BURST, len(part) - _BURST + 1):
        if part[i, TIME] - part[i - 1, TIME] > patience:
            return i
    return 0


@kernel
def _survey(part: Float64s, column: int, facts: Float64s) -> None:
    """Fill one column's facts. Bearings are first unwrapped in place, at their widest gap."""
    values, order, count = np.empty(len(part)), np.empty(len(part)), 0
    for i in range(len(part)):
        if column == BEARING:
            part[i, column] = wrapped(part[i, column])
        values[count] = part[i, column]
        count += not math.isnan(values[count])
    for fact in range(facts.shape[1]):
        facts[column, fact] = 0.0 if fact in (_EVIDENCE, _LOOSENESS) else np.nan
    if count < LEAST_PULSES:
        return
    sort_into(values, count, order)
    if column == BEARING:
        after = widest_gap(order, 0, count - 1)
        if order[after] - order[after - 1] > order[0] + 360 - order[count - 1]:
            for i in range(len(part)):
                part[i, column] += 360 * (part[i, column] < order[after])
            for i in range(count):
                values[i] = order[(i + after) % count] + 360 * (i + after >= count)
            order = values
    order = order[:count]
    quantum = quantum_of(order, column)
    evidence, after = deepest_valley(order, column, quantum)
    start, end, mean, spread = core_of(order, column, quantum)
    facts[column, _EVIDENCE], facts[column, _VALLEY] = evidence, order[after - 1]
    facts[column, _MIDDLE] = order[widest_gap(order, count // 4, count - 1 - count // 4) - 1]
    facts[column, _LOW], facts[column, _HIGH] = order[start], order[end - 1]
    facts[column, _MEAN], facts[column, _SPREAD] = mean, spread
    facts[column, _LOOSENESS] = spread / ceiling_of(column, mean)


@kernel
def _partition(part: Float64s, sides: Int64s) -> int:
    """Move the rows of side 1 after those of side 0, in order, and return where they start."""
    later, kept, moved = np.empty((len(part), COLUMNS)), 0, 0
    for i in range(len(part)):
        for column in range(COLUMNS):
            part[kept, column] = later[moved, column] = part[i, column]
        kept += 1 - sides[i]
        moved += sides[i]
    for i in range(moved):
        for column in range(COLUMNS):
            part[kept + i, column] = later[i, column]
    return kept


@kernel
def _drop_chance_groups(rows: Float64s, groups: Int32s, shapes: Float64s) -> None:
    """Clear groups that the background around them could have thrown up.

    `shapes` is (groups, COLUMNS, 2): each measurement's mean and spread, and under TIME whether
    the group came from halving (which makes it background to others) and its regularity. With E
    background rows expected in a group's box, N rows hold about N E^(n-1) / (n-1)! such groups
    of n. The box is two deviations each way, and E is counted within ten, as far as rows reach.
    """
    chance = np.empty(len(shapes), np.bool_)
    for group in range(len(shapes)):
        size = around = 0
        boxes = 1.0
        for column in range(RF, PW + 1):
            mean, spread = shapes[group, column, 0], shapes[group, column, 1]
            below = above = 0.0 if len(rows) > _FEW else np.inf
            for i in range(len(rows)):
                below, above = (
                    max(below, mean - rows[i, column]),
                    max(above, rows[i, column] - mean),
                )
            boxes *= max(1.0, (min(below / spread, 10.0) + min(above / spread, 10.0)) / 4)
        for i in range(len(rows)):
            size += groups[i] == group
            if groups[i] == group or (groups[i] != NONE and not shapes[groups[i], TIME, 0]):
                continue
            near = abs(rows[i, RF] - shapes[group, RF, 0]) < 10 * shapes[group, RF, 1]
            near &= abs(rows[i, PW] - shapes[group, PW, 0]) < 10 * shapes[group, PW, 1]
            turn = abs(wrapped(rows[i, BEARING] - shapes[group, BEARING, 0]))
            around += near and not turn > 10 * shapes[group, BEARING, 1]
        regular = shapes[group, TIME, 1]
        expected = math.log(len(rows)) + (size - 1) * math.log((around + 0.5) / boxes)
        # A slice of an uneven background beats those odds, but does not outnumber the rest.
        chance[group] = (
            expected - math.lgamma(size) - regular > -10 or around > 0.6 * size + regular
        )
    for i in range(len(rows)):
        if groups[i] != NONE and chance[groups[i]]:
            groups[i] = NONE
