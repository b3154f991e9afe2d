"""The likeliest class and the softmax's denominator, from one row of 16-bit logits.

A logit is in units of 1/256 of a doubling. With gap = top - logit = 256 n + f,

    2^(-gap / 256) * ONE  ~  (ONE - (f * (44032 - 44 f) >> 8)) >> n

to within 0.4%. It is all in integers, so every processor gives the same answer.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pulseid.model.vectors import BLOCK, I16, I32, I64, bound, element_pointer, load, shuffle, splat

LOGITS_PER_DOUBLING = 256
ONE = 1 << 16
_WIDE = ir.VectorType(I32, BLOCK)


def _all(value: int) -> Any:
    return ir.Constant(_WIDE, [value] * BLOCK)


def _fold(builder: Any, vector: Any, combine: Any) -> Any:
    while (count := vector.type.count) > 1:
        halves = (shuffle(builder, vector, range(at, at + count // 2)) for at in (0, count // 2))
        vector = combine(*halves)
    return builder.extract_element(vector, I32(0))


def _emit(builder: Any, logits: Any, blocks: Any) -> tuple[Any, Any]:
    def block_at(index: Any) -> Any:
        pointer = builder.gep(logits, [builder.mul(index, I64(BLOCK))])
        return builder.sext(load(builder, pointer, I16, BLOCK), _WIDE)

    def larger(a: Any, b: Any) -> Any:
        return bound(builder, ">", a, b)

    # A key holds the logit above 0xFFFF - class, so the largest key names the first best class.
    keys = cgutils.alloca_once_value(builder, _all(-(1 << 31)))
    tags = cgutils.alloca_once_value(builder, _WIDE([0xFFFF - lane for lane in range(BLOCK)]))
    with cgutils.for_range(builder, blocks) as loop:
        key = builder.or_(builder.shl(block_at(loop.index), _all(16)), builder.load(tags))
        builder.store(larger(builder.load(keys), key), keys)
        builder.store(builder.sub(builder.load(tags), _all(BLOCK)), tags)
    best = _fold(builder, builder.load(keys), larger)

    top = splat(builder, builder.ashr(best, I32(16)), BLOCK)
    total = cgutils.alloca_once_value(builder, _all(0))
    with cgutils.for_range(builder, blocks) as loop:
        gap = bound(builder, "<", builder.sub(top, block_at(loop.index)), _all(31 << 8))
        fraction = builder.and_(gap, _all(255))
        slope = builder.sub(_all(44032), builder.mul(fraction, _all(44)))
        term = builder.sub(_all(ONE), builder.lshr(builder.mul(fraction, slope), _all(8)))
        term = builder.lshr(term, builder.lshr(gap, _all(8)))
        builder.store(builder.add(builder.load(total), term), total)
    winner = builder.and_(builder.not_(best), I32(0xFFFF))
    return winner, _fold(builder, builder.load(total), builder.add)


def _typer(_, logits, start, blocks):  # type: ignore[no-untyped-def]
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = element_pointer(context, builder, signature.args[0], values[0], values[1])
        results = _emit(builder, pointer, values[2])
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.int32, 2)(logits, types.int64, types.int64), emit


# best_and_total(logits, start, blocks), for use inside a kernel.
best_and_total = intrinsic(_typer)
