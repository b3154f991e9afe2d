"""Find where one measurement's values part into two populations, whatever their scale."""

import math

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.jit import kernel
from pulseid.dsp.deinterleave.layout import PW, RF, floor_of


@kernel
def quantum_of(order: Float64s, column: int) -> float:
    """The step to which sorted values were rounded, or 0.

    A step too coarse for a receiver is the distance between two noise-free sources instead.
    """
    ties, step = 0, np.inf
    for i in range(1, len(order)):
        gap = order[i] - order[i - 1]
        ties += gap == 0
        step = min(step, gap if gap > 0 else np.inf)
    coarsest = 5e6 if column == RF else max(0.1 * order[-1], 100.0) if column == PW else 6.0
    return step if 5 * ties >= len(order) and step <= 1.01 * coarsest else 0.0


@kernel
def deepest_valley(order: Float64s, column: int, quantum: float) -> tuple[float, int]:
    """The evidence for a valley in sorted values (positive if it is real), and the index after it.

    With one peak, no stretch is thinner than the densest stretches on both of its sides. So k
    spacings of total width g are compared with the tightest m spacings, of width w, on the worse
    side, by the log likelihood ratio of two Poisson rates against one:

        k log(k / g) + m log(m / w) - (k + m) log((k + m) / (g + w))

    The threshold grows with the number of places tried.
    """
    count = len(order)
    left, right = np.empty(count), np.empty(count)
    best, best_at, best_k, m = 0.0, 0, 0, 4
    while 2 * m + 2 <= count:
        tightest_left = tightest_right = np.inf
        for i in range(m, count):
            j = count - 1 - i
            tightest_left = min(tightest_left, order[i] - order[i - m])
            tightest_right = min(tightest_right, order[j + m] - order[j])
            left[i], right[j] = tightest_left, tightest_right
        for k in range(1, m // 4 + 2, max(1, m // 4)):
            g, w, at = 0.0, 1.0, 0
            for i in range(m, count - m - k):
                gap, peak = order[i + k] - order[i], max(left[i], right[i + k])
                if gap * w > g * peak:
                    blur = max(quantum, 2 * floor_of(column, order[i]))
                    if (gap - blur) * w > g * (peak + blur):
                        g, w, at = gap - blur, peak + blur, i
            if g * m > w * k:
                evidence = k * math.log(k / g) + m * math.log(m / w)
                evidence -= (k + m) * math.log((k + m) / (g + w))
                if evidence > best:
                    best, best_at, best_k = evidence, at, k
        m = m * 5 // 2
    return best - 4 - 1.3 * math.log(count), widest_gap(order, best_at, best_at + best_k)


@kernel
def widest_gap(order: Float64s, first: int, last: int) -> int:
    """The index after the widest spacing between two indices of sorted values."""
    after = first + 1
    for i in range(first + 2, last + 1):
        if order[i] - order[i - 1] > order[after] - order[after - 1]:
            after = i
    return after


@kernel
def core_of(order: Float64s, column: int, quantum: float) -> tuple[int, int, float, float]:
    """The range [start, end) of sorted values that are not outliers, their mean and deviation."""
    count = len(order)
    middle = (order[(count - 1) // 2] + order[count // 2]) / 2
    floor = max(floor_of(column, middle), quantum / 2)
    quartiles = order[count - 1 - count // 4] - order[count // 4]
    reach = (4.5 + 25 / count) * max(quartiles / 1.35, floor)
    start, end = 0, count
    while order[start] < middle - reach:
        start += 1
    while order[end - 1] > middle + reach:
        end -= 1
    total = squares = 0.0
    for i in range(start, end):
        total += order[i] - middle
        squares += (order[i] - middle) ** 2
    shift = total / (end - start)
    variance = (squares - total * shift) / max(end - start - 1, 1)
    return start, end, middle + shift, math.sqrt(max(variance, floor * floor))
