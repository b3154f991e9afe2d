"""LLVM vector code for the 16-bit multiply-accumulate, shaped to the processor.

Numba's own loops do not become pairwise 16-bit multiplies, so the inner tile is written here as
LLVM IR. It names no instruction: x86 turns it into `vpmaddwd` or `vpdpwssd`, AArch64 into `smlal`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, config

BLOCK = 16  # outputs whose weights lie together, on every processor

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


@dataclass(frozen=True)
class Target:
    """Int32 lanes in a register, and the largest tile whose sums stay in registers."""

    lanes: int
    rows: int
    blocks: int
    pairwise: bool  # whether one instruction multiplies neighbours and adds the two products


AVX512 = Target(lanes=16, rows=8, blocks=2, pairwise=True)
AVX2 = Target(lanes=8, rows=4, blocks=1, pairwise=True)
SSE2 = Target(lanes=4, rows=2, blocks=1, pairwise=True)
NEON = Target(lanes=8, rows=4, blocks=1, pairwise=False)


def compiled_target() -> Target:
    """What Numba compiles for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can change."""
    if not binding.get_process_triple().startswith("x86_64"):
        return NEON
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    present = features.split(",")
    return AVX512 if "+avx512bw" in present else AVX2 if "+avx2" in present else SSE2


def emit_tile(
    builder: Any, target: Target, rows: int, blocks: int, arguments: Sequence[Any]
) -> None:
    """Emit one tile of `rows` x `blocks * BLOCK` outputs. See `mac.multiply` for the formula.

    The arguments are `offsets` (i32*), `pairs`, `block` (i32*; BLOCK biases, BLOCK shifts, then
    BLOCK weight pairs for each input pair; the next block follows), `floor`, `x` (i16*), `x_step`,
    `out` (i16*) and `out_step`.
    """
    offsets, pairs, block, floor, x, x_step, out, out_step = arguments
    lanes = target.lanes
    block_size = builder.mul(builder.add(pairs, I64(2)), I64(BLOCK))
    columns = [
        builder.gep(block, [builder.add(builder.mul(block_size, I64(index)), I64(lane))])
        for index in range(blocks)
        for lane in range(0, BLOCK, lanes)
    ]
    starts = [builder.gep(x, [builder.mul(x_step, I64(row))]) for row in range(rows)]
    biases = [load(builder, column, I32, lanes) for column in columns]
    sums = [[cgutils.alloca_once_value(builder, bias) for bias in biases] for _ in starts]

    with cgutils.for_range(builder, pairs) as loop:
        offset = builder.sext(builder.load(builder.gep(offsets, [loop.index])), I64)
        line = builder.mul(builder.add(loop.index, I64(2)), I64(BLOCK))
        weights = [load(builder, builder.gep(c, [line]), I16, 2 * lanes) for c in columns]
        for start, row_sums in zip(starts, sums, strict=True):
            for weight, total in zip(weights, row_sums, strict=True):
                pair = builder.gep(start, [offset])
                add = _add_pairwise if target.pairwise else _add_widening
                builder.store(add(builder, builder.load(total), pair, weight), total)

    shifts = [load(builder, builder.gep(c, [I64(BLOCK)]), I32, lanes) for c in columns]
    floor = builder.trunc(floor, I16)
    for row, row_sums in enumerate(sums):
        scaled = [builder.ashr(builder.load(t), s) for t, s in zip(row_sums, shifts, strict=True)]
        # Two registers of sums narrow into one register of outputs.
        if len(scaled) > 1:
            halves = zip(scaled[::2], scaled[1::2], strict=True)
            scaled = [shuffle(builder, a, range(2 * lanes), b) for a, b in halves]
        for index, value in enumerate(scaled):
            at = builder.add(builder.mul(out_step, I64(row)), I64(index * value.type.count))
            store(builder, _saturate(builder, value, floor), builder.gep(out, [at]))


def _add_pairwise(builder: Any, total: Any, pair: Any, weights: Any) -> Any:
    lanes = total.type.count
    both = builder.load(builder.bitcast(pair, I32.as_pointer()), align=2)
    inputs = builder.bitcast(splat(builder, both, lanes), weights.type)
    wide = ir.VectorType(I32, 2 * lanes)
    products = builder.mul(builder.sext(inputs, wide), builder.sext(weights, wide))
    even, odd = (shuffle(builder, products, range(first, 2 * lanes, 2)) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _add_widening(builder: Any, total: Any, pair: Any, weights: Any) -> Any:
    lanes = total.type.count
    for first in (0, 1):
        inputs = splat(builder, builder.load(builder.gep(pair, [I64(first)])), lanes)
        column = shuffle(builder, weights, range(first, 2 * lanes, 2))
        product = builder.mul(builder.sext(inputs, total.type), builder.sext(column, total.type))
        total = builder.add(total, product)
    return total


def _saturate(builder: Any, value: Any, floor: Any) -> Any:
    lanes = value.type.count
    value = bound(builder, ">", value, splat(builder, I32(-32768), lanes))
    value = bound(builder, "<", value, splat(builder, I32(32767), lanes))
    narrow = builder.trunc(value, ir.VectorType(I16, lanes))
    return bound(builder, ">", narrow, splat(builder, floor, lanes))


def bound(builder: Any, order: str, a: Any, b: Any) -> Any:
    """The larger (">") or smaller ("<") of two integers, lane by lane."""
    return builder.select(builder.icmp_signed(order, a, b), a, b)


def shuffle(builder: Any, vector: Any, lanes: Sequence[int], second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector if second is None else second, mask)


def splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, value, I32(0)), [0] * lanes)


def load(builder: Any, pointer: Any, element: Any, lanes: int) -> Any:
    pointer = builder.bitcast(pointer, ir.VectorType(element, lanes).as_pointer())
    return builder.load(pointer, align=2)


def store(builder: Any, value: Any, pointer: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=2)


def element_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """The address of `array[index]`, for a contiguous array of Numba type `kind`."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])
