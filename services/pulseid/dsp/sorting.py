"""A sort for the short arrays inside kernels. It has no branch to mispredict, and compiles fast."""

from pulseid.core.arrays import Float64s
from pulseid.core.jit import kernel

_RUN = 32


@kernel
def sort_into(values: Float64s, count: int, out: Float64s) -> None:
    """Write the first `count` of `values`, none of them NaN, to `out` in rising order.

    Runs of 32 are built by carrying each value past all before it, then merged. Past one run,
    `values` is overwritten.
    """
    for start in range(0, count, _RUN):
        run = out[start : min(start + _RUN, count)]
        for i in range(len(run)):
            carried = values[start + i]
            for j in range(i):
                held = run[j]
                run[j] = held if held < carried else carried
                carried = carried if held < carried else held
            run[i] = carried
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
