"""A sort for the short arrays inside kernels. It has no branch to mispredict, and compiles fast."""

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.jit import kernel

_RUN = 32


@kernel
def sort_into(values: Float64s, count: int, out: Float64s) -> None:
    """Write the first `count` of `values`, none of them NaN, to `out` in rising order.

    Runs of 32 are placed by counting the smaller values, then merged. Past one run, `values`
    is overwritten.
    """
    for start in range(0, count, _RUN):
        run = values[start : min(start + _RUN, count)]
        for i in range(len(run)):
            out[start + i] = -np.inf
        for value in run:
            rank = 0
            for j in range(len(run)):
                rank += run[j] < value
            out[start + rank] = value
        # Equal values share a rank, and leave holes after it.
        for i in range(start + 1, start + len(run)):
            out[i] = max(out[i], out[i - 1])
    width = _RUN
    while width < count:
        for i in range(count):
            values[i] = out[i]
        for start in range(0, count - width, 2 * width):
            left, right, end = start, start + width, min(start + 2 * width, count)
            while left < start + width and right < end:
                a, b = values[left], values[right]
                out[left + right - start - width] = min(a, b)
                left += a <= b
                right += a > b
            for i in range(left, start + width):
                out[i + right - start - width] = values[i]
        width *= 2
