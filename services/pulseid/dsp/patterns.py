"""The twelve standard features of a window of pulses, in spite of lost and stray pulses."""

import math

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int32s, Int64s
from pulseid.core.features import MISSING, PRI_TYPES, PW_TYPES, RF_TYPES
from pulseid.core.jit import kernel
from pulseid.dsp.sorting import sort_into

WINDOW = 24

_FIXED_RF, _HOP, _AGILE = range(len(RF_TYPES))
_FIXED_PRI, _STAGGER, _JITTER, _SLIDE, _DWELL, _WOBBLE = range(len(PRI_TYPES))
_FIXED_PW, _PAIR = range(len(PW_TYPES))

# A wideband receiver's errors spread one carrier over as much as this.
_CARRIER_RANGE_HZ = 12e6
_OSCILLATOR_RANGE = 1e-4
_FIXED_PRI_RANGE = 0.015
_MOST_LOST = 5


@kernel
def describe(
    toa_ns: Int64s,
    values: Float64s,
    counts: Int64s,
    numbers: Float64s,
    types: Int32s,
    means: Float32s,
) -> None:
    """Reduce k windows, of which the first `counts` pulses are filled.

    `toa_ns` is (k, WINDOW). `values` is (k, 5, WINDOW): carrier (Hz), width (ns), level, bearing
    and bandwidth. The standard `numbers` (9, k) and `types` (3, k) are written, and the `means`
    (3, k) of the last three values.
    """
    order, gaps, slots = np.empty(WINDOW), np.empty(WINDOW), np.empty(2 * WINDOW)
    for k in range(len(counts)):
        count = counts[k]
        for column, row, unit in ((0, 0, 1e-6), (1, 6, 1e-3)):
            sort_into(values[k, column], count, order)
            low, high = _without_outliers(order, count)
            total = 0.0
            for i in range(low, high + 1):
                total += order[i] - order[low]
            numbers[row, k], numbers[row + 2, k] = order[low] * unit, order[high] * unit
            numbers[row + 1, k] = (order[low] + total / (high - low + 1)) * unit
            if column == 0:
                types[0, k] = _rf_type(order[low : high + 1], gaps, slots)
            else:
                types[2, k] = _pw_type(order[low : high + 1])
        intervals = _intervals(toa_ns[k], count, gaps, order)
        shortest, mean, longest, kind = _pri(gaps, order, intervals, slots)
        numbers[3, k], numbers[4, k], numbers[5, k] = shortest / 1e3, mean / 1e3, longest / 1e3
        types[1, k] = kind
        for column in range(2, 5):
            means[column - 2, k] = _mean(values[k, column], count, column == 3)


@kernel
def _mean(values: Float64s, count: int, wraps: bool) -> float:
    """The mean of the values that are not NaN; for bearings, along the shorter way round."""
    first, total, seen = np.nan, 0.0, 0
    for i in range(count):
        if not math.isnan(values[i]):
            first = first if seen else values[i]
            step = values[i] - first
            total += step - 360 * np.rint(step * (1 / 360)) if wraps else step
            seen += 1
    mean = first + total / seen
    return mean - 360 * np.floor(mean / 360) if wraps else mean


@kernel
def _without_outliers(order: Float64s, count: int) -> tuple[int, int]:
    """The first and last sorted value, less up to two at each end that lie far from the rest."""
    spare = min(2, count // 8)
    bottom, top = order[spare], order[count - 1 - spare]
    reach = 2.5 * (top - bottom) + 1e-5 * abs(top)
    low, high = 0, count - 1
    while order[low] < bottom - reach:
        low += 1
    while order[high] > top + reach:
        high -= 1
    return low, high


@kernel
def _rf_type(order: Float64s, steps: Float64s, sorted_steps: Float64s) -> int:
    """Channels leave most of the range in a few steps between sorted values; agility does not."""
    count, span = len(order) - 1, order[-1] - order[0]
    if count < 3 or span <= max(_OSCILLATOR_RANGE * abs(order[0]), 2e4):
        return _FIXED_RF
    widest_inner, ties = 0.0, 0
    for i in range(count):
        steps[i] = order[i + 1] - order[i]
        ties += steps[i] == 0
        if 1 < i < count - 2:
            widest_inner = max(widest_inner, steps[i])
    if span <= _CARRIER_RANGE_HZ and (widest_inner < 0.2 * span or ties > count // 2):
        return _HOP if widest_inner > _CARRIER_RANGE_HZ / 3 else _FIXED_RF
    sort_into(steps, count, sorted_steps)
    narrow = 0.0
    for i in range(count - count // 3):
        narrow += sorted_steps[i]
    if span <= _CARRIER_RANGE_HZ:
        return _HOP if narrow < 0.08 * span or widest_inner > 0.32 * span else _FIXED_RF
    # Evenly spread values leave 0.33 of the range in the narrower two thirds of the steps.
    channels = narrow < max(0.2 * span, 0.55 * _CARRIER_RANGE_HZ) or widest_inner > 0.35 * span
    return _HOP if channels else _AGILE


@kernel
def _pw_type(order: Float64s) -> int:
    least = max(0.4 * (order[-1] - order[0]), 0.25 * order[0])
    spare = min(2, len(order) // 6)
    for i in range(spare, len(order) - 1 - spare):
        if order[i + 1] - order[i] > least:
            return _PAIR
    return _FIXED_PW


@kernel
def _intervals(toa_ns: Int64s, count: int, gaps: Float64s, order: Float64s) -> int:
    """Fill `gaps` with the positive intervals and `order` with them sorted; return how many.

    A stray pulse cuts an interval in two. Up to two such cuts are healed.
    """
    kept = 0
    for i in range(1, count):
        gaps[kept] = toa_ns[i] - toa_ns[i - 1]
        kept += gaps[kept] > 0
    for healed in range(3):
        sort_into(gaps, kept, order)
        if healed == 2 or kept < 8 or order[0] > 0.55 * order[min(4, kept // 2)]:
            break
        cut = 0
        while gaps[cut] != order[0]:
            cut += 1
        if 0 < cut < kept - 1:
            gaps[cut - 1 if gaps[cut - 1] < gaps[cut + 1] else cut + 1] += gaps[cut]
        kept -= 1
        for i in range(cut, kept):
            gaps[i] = gaps[i + 1]
    return kept


@kernel
def _longest_single(order: Float64s, count: int) -> float:
    """The longest of the sorted intervals that does not span a lost pulse.

    That is one below 1.8 times the shortest, or a longer one that losses do not explain: it
    recurs and is no multiple, or losses would have to be too many.
    """
    last = 0
    while last + 1 < count and order[last + 1] < 1.8 * order[0]:
        last += 1
    shortest, longest = order[0], order[last]
    if longest > 1.5 * shortest and last < 0.6 * count:
        while last + 1 < count and order[last + 1] < 1.3 * order[last] < 3 * order[count // 2]:
            last += 1
        return float(order[last])
    for i in range(last + 1, count - 2):
        multiple = np.floor(order[i] / (shortest * (1 - _FIXED_PRI_RANGE)))
        explained = order[i] < multiple * longest * (1 + _FIXED_PRI_RANGE)
        recurs = order[i + 2] < order[i] * (1 + _FIXED_PRI_RANGE)
        if recurs and not explained and order[i] < 12 * shortest:
            last = i + 2
    return float(order[last])


@kernel
def _pri(
    gaps: Float64s, order: Float64s, count: int, slots: Float64s
) -> tuple[float, float, float, int]:
    """Least, mean and greatest interval, and their pattern.

    An interval that spans m - 1 lost pulses counts as m towards the mean. `slots` gets the
    intervals in sequence, with NaN for the unseen ones, so that a pattern keeps its phase.
    """
    if count == 0:
        return np.nan, np.nan, np.nan, MISSING
    shortest, longest = order[0], _longest_single(order, count)
    singles, total = 0, 0.0
    while singles < count and order[singles] <= longest:
        total += order[singles]
        singles += 1
    spare = min(2, singles // 8)
    bottom, top = order[spare], order[singles - 1 - spare]
    if top - bottom <= _FIXED_PRI_RANGE * top and (
        longest - shortest <= _FIXED_PRI_RANGE * top or singles >= 16
    ):
        low, high, reach = 0, singles - 1, _FIXED_PRI_RANGE * top
        while order[low] < bottom - reach:
            total -= order[low]
            low += 1
        while order[high] > top + reach:
            total -= order[high]
            high -= 1
        return order[low], total / (high - low + 1), order[high], _FIXED_PRI
    rate, filled, spanned = singles / total, 0, float(singles)
    for i in range(count):
        steps = 1
        if gaps[i] > longest:
            steps = int(min(max(2.0, np.rint(gaps[i] * rate)), _MOST_LOST + 1.0))
            if steps <= _MOST_LOST and steps * shortest <= gaps[i] <= steps * longest:
                total += gaps[i]
                spanned += steps
        for _ in range(min(steps, len(slots) - filled)):
            slots[filled] = gaps[i] if steps == 1 else np.nan
            filled += 1
    return shortest, total / spanned, longest, _pri_type(slots[:filled], longest - shortest)


@kernel
def _pri_type(slots: Float64s, span: float) -> int:
    """Name the pattern of intervals that range over `span`. A comparison with NaN is false."""
    close = 0.04 * span
    steps = still = triples = even = 0
    leap = moved = bent = 0.0
    for i in range(1, len(slots)):
        step = slots[i] - slots[i - 1]
        if not math.isnan(step):
            steps += 1
            still += abs(step) < close
            leap = max(leap, abs(step))
            if i > 1 and not math.isnan(slots[i - 2]):
                bend = abs(step - slots[i - 1] + slots[i - 2])
                triples += 1
                even += bend < 0.3 * min(abs(step), close * 2)
                moved += abs(step)
                bent += bend
    if 2 * still > steps and (leap > 4 * close or still == steps):
        return _DWELL
    if triples > 2 and even > 0.45 * triples and (leap > 0.6 * span or even > 0.75 * triples):
        return _SLIDE
    if triples > 2 and bent < 0.75 * moved:
        return _WOBBLE
    for period in range(2, min(11, len(slots) - 1)):
        pairs = same = 0
        for i in range(period, len(slots)):
            change = abs(slots[i] - slots[i - period])
            pairs += change >= 0
            same += change < close
        if same >= min(4, len(slots) // 2) and same > 0.7 * pairs:
            return _STAGGER
    return _JITTER
