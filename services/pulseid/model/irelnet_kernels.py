"""IRelNet's layers in 16 bits. Every product of weights goes through `mac.multiply`.

A feature map is a flat int16 array of shape (side + 2, side + 2, channels). Its border is zero and
is never written, and its channels are a multiple of `LANES`. Every sum saturates.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from pulseid.core.arrays import Int16s, Int32s
from pulseid.core.jit import kernel
from pulseid.model.lanes import (
    LANES,
    accumulate,
    add,
    larger,
    largest,
    load,
    scale,
    splat,
    store,
    subtract,
    total,
)
from pulseid.model.mac import INT16_MIN, multiply
from pulseid.model.vectors import BLOCK

PLANES = 16
# The logit of a gate is held at this scale, so int16 spans -8 to 8. Its top 12 bits index SIGMOID.
GATE_SCALE = 4096
SIGMOID = np.rint(32767 / (1 + np.exp(-(np.arange(-2048, 2048) + 0.5) / 256))).astype(np.int16)

_TILES = 16  # transformed at a time, which keeps them in the first-level cache
# Numba gives a literal a type of its own, and would compile `multiply` again for each.
_index: Any = np.int64


def work_size(channels: int) -> int:
    return 2 * PLANES * (_TILES * channels + LANES)


@kernel
def stem(packed: Int32s, image: Int16s, out: Int16s, side: int, channels: int) -> None:
    """The first convolution, of a one-channel map."""
    zero, one = _index(0), _index(1)
    for y in range(side):
        line = ((y + 1) * (side + 2) + 1) * channels
        multiply(packed, zero, side, image, y * (side + 2), one, out, line, channels)


@register_jitable  # type: ignore[untyped-decorator]
def _spread(a: Any, b: Any, c: Any, d: Any) -> Any:
    return subtract(a, c), add(b, c), subtract(c, b), subtract(b, d)


@register_jitable  # type: ignore[untyped-decorator]
def _gather(a: Any, b: Any, c: Any, d: Any) -> Any:
    return add(add(b, c), a), subtract(subtract(b, c), d)


@kernel
def convolve(
    packed: Int32s, x: Int16s, out: Int16s, side: int, channels: int, floor: int, work: Int16s
) -> None:
    """A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3), with 16 products for 36.

    Each 4 x 4 patch d becomes B^T d B. Each of those 16 planes is one dense layer, and their
    results m give the 2 x 2 outputs A^T m A. Outputs are raised to `floor`.
    """
    line, across = (side + 2) * channels, side // 2
    plane = _TILES * channels + LANES  # not a power of two, so planes use different cache sets
    products, c1, lowest = PLANES * plane, channels, splat(floor)
    for first in range(0, across * across, _TILES):
        tiles = min(_TILES, across * across - first)
        row, column = divmod(first, across)
        for tile in range(tiles):
            for lane in range(0, channels, LANES):
                p = 2 * (row * line + column * channels) + lane
                q, r, s = p + line, p + 2 * line, p + 3 * line
                c2, c3 = 2 * c1, 3 * c1
                a = _spread(load(x, p), load(x, p + c1), load(x, p + c2), load(x, p + c3))
                b = _spread(load(x, q), load(x, q + c1), load(x, q + c2), load(x, q + c3))
                c = _spread(load(x, r), load(x, r + c1), load(x, r + c2), load(x, r + c3))
                d = _spread(load(x, s), load(x, s + c1), load(x, s + c2), load(x, s + c3))
                for j in range(4):
                    v = _spread(a[j], b[j], c[j], d[j])
                    for i in range(4):
                        store(work, (4 * i + j) * plane + tile * channels + lane, v[i])
            row, column = (row + 1, 0) if column + 1 == across else (row, column + 1)

        at = _index(0)
        for start in range(0, products, plane):
            at = multiply(packed, at, tiles, work, start, c1, work, products + start, c1)

        row, column = divmod(first, across)
        for tile in range(tiles):
            for lane in range(0, channels, LANES):
                m, w = products + tile * channels + lane, work
                q, r, s = m + 4 * plane, m + 8 * plane, m + 12 * plane
                p1, p2, p3 = plane, 2 * plane, 3 * plane
                a = _gather(load(w, m), load(w, m + p1), load(w, m + p2), load(w, m + p3))
                b = _gather(load(w, q), load(w, q + p1), load(w, q + p2), load(w, q + p3))
                c = _gather(load(w, r), load(w, r + p1), load(w, r + p2), load(w, r + p3))
                d = _gather(load(w, s), load(w, s + p1), load(w, s + p2), load(w, s + p3))
                for j in range(2):
                    upper, lower = _gather(a[j], b[j], c[j], d[j])
                    p = (2 * row + 1) * line + (2 * column + 1 + j) * channels + lane
                    store(out, p, larger(upper, lowest))
                    store(out, p + line, larger(lower, lowest))
            row, column = (row + 1, 0) if column + 1 == across else (row, column + 1)


@kernel
def attend(
    packed: Int32s, x: Int16s, skip: Int16s, side: int, channels: int, gain: int, maps: Int16s
) -> None:
    """skip += x * channel gate * spatial gate, in three passes over `x`.

    `packed` holds the squeeze, excite and spatial layers. The channel gate is multiplied by
    `gain` / 2^15, which brings `x` to the scale of `skip`. `maps` is a two-channel feature map.
    """
    zero, one, two, block = _index(0), _index(1), _index(2), _index(BLOCK)
    wide = side + 2
    sums = np.zeros(channels, np.int32)
    pooled, gate = np.empty(2 * channels, np.int16), np.empty(channels, np.int16)
    logits = np.empty(max(2, side) * BLOCK, np.int16)
    for lane in range(0, channels, LANES):
        peak = splat(INT16_MIN)
        for y in range(1, side + 1):
            for pixel in range(y * wide + 1, y * wide + side + 1):
                value = load(x, pixel * channels + lane)
                peak = larger(peak, value)
                accumulate(sums, lane, value)
        store(pooled, channels + lane, peak)
    for channel in range(channels):
        pooled[channel] = sums[channel] // (side * side)
    at = multiply(packed, zero, two, pooled, zero, channels, logits, zero, block)
    at = multiply(packed, at, one, logits, zero, zero, gate, zero, zero)
    for channel in range(channels):
        gate[channel] = (SIGMOID[(gate[channel] >> 4) + 2048] * gain) >> 15

    per_channel = (1 << 16) // channels
    for y in range(1, side + 1):
        for pixel in range(y * wide + 1, y * wide + side + 1):
            peak, whole = splat(INT16_MIN), 0
            for lane in range(0, channels, LANES):
                value = scale(load(x, pixel * channels + lane), load(gate, lane))
                peak, whole = larger(peak, value), whole + total(value)
            maps[np.uint64(2 * pixel)] = largest(peak)
            maps[np.uint64(2 * pixel + 1)] = (whole * per_channel) >> 16

    for y in range(side):
        multiply(packed, at, side, maps, 2 * y * wide, two, logits, zero, block)
        for column in range(side):
            logit = logits[np.uint64(column * BLOCK)]
            spatial = splat(SIGMOID[np.uint64((logit >> 4) + 2048)])
            start = ((y + 1) * wide + column + 1) * channels
            for lane in range(0, channels, LANES):
                value = scale(scale(load(x, start + lane), load(gate, lane)), spatial)
                store(skip, start + lane, add(load(skip, start + lane), value))


@kernel
def pool(x: Int16s, out: Int16s, side: int, channels: int, gain: int) -> None:
    """The mean of each 2 x 2 square, times `gain` / 2^16."""
    line, quarter, factor = (side + 2) * channels, splat(1 << 14), splat(gain)
    for y in range(side // 2):
        for column in range(side // 2):
            for lane in range(0, channels, LANES):
                p = (2 * y + 1) * line + (2 * column + 1) * channels + lane
                q = p + channels
                left = add(scale(load(x, p), quarter), scale(load(x, p + line), quarter))
                right = add(scale(load(x, q), quarter), scale(load(x, q + line), quarter))
                at = ((y + 1) * (side // 2 + 2) + column + 1) * channels + lane
                store(out, at, scale(add(left, right), factor))


@kernel
def add_relu(a: Int16s, b: Int16s, out: Int16s) -> None:
    for at in range(0, len(out), LANES):
        store(out, at, larger(add(load(a, at), load(b, at)), splat(0)))
