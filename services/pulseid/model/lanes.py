"""A Numba type for 32 int16 values in a register, whose arithmetic saturates.

Numba widens int16 to int64 and checks arrays for overlap, which costs more than the work in a
loop over 32 channels. These are target-neutral LLVM operations. No index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from pulseid.model import vectors
from pulseid.model.vectors import I16, I32

LANES = 32

_NARROW, _WIDE = ir.VectorType(I16, LANES), ir.VectorType(I32, LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _NARROW)


_V = _Lanes()


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable in kernels. An array and an index become a pointer."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = signature.args[0]
            if isinstance(kind, types.Array):
                values = vectors.element_pointer(context, builder, kind, *values[:2]), *values[2:]
            return emit(builder, *values)

        def typed(*given: Any) -> Any:
            kinds = (wanted or kind for wanted, kind in zip(arguments, given, strict=True))
            return result(*kinds), generate

        typers = (
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
        )
        return intrinsic(typers[len(arguments) - 1])

    return declare


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@_operation(_V, None, types.int64)
def load(builder: Any, pointer: Any) -> Any:
    return vectors.load(builder, pointer, I16, LANES)


@_operation(types.void, None, types.int64, _V)
def store(builder: Any, pointer: Any, value: Any) -> None:
    vectors.store(builder, value, pointer)


@_operation(types.void, None, types.int64, _V)
def accumulate(builder: Any, pointer: Any, value: Any) -> None:
    """Add to 32 values of an int32 array."""
    sums = builder.add(vectors.load(builder, pointer, I32, LANES), builder.sext(value, _WIDE))
    vectors.store(builder, sums, pointer)


@_operation(_V, types.int16)
def splat(builder: Any, value: Any) -> Any:
    return vectors.splat(builder, value, LANES)


@_operation(_V, _V, _V)
def add(builder: Any, a: Any, b: Any) -> Any:
    return _call(builder, f"llvm.sadd.sat.v{LANES}i16", _NARROW, a, b)


@_operation(_V, _V, _V)
def subtract(builder: Any, a: Any, b: Any) -> Any:
    return _call(builder, f"llvm.ssub.sat.v{LANES}i16", _NARROW, a, b)


@_operation(_V, _V, _V)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return vectors.bound(builder, ">", a, b)


@_operation(_V, _V, _V)
def scale(builder: Any, a: Any, b: Any) -> Any:
    """(a * b) >> 16."""
    product = builder.mul(builder.sext(a, _WIDE), builder.sext(b, _WIDE))
    return builder.trunc(builder.ashr(product, vectors.splat(builder, I32(16), LANES)), _NARROW)


@_operation(types.int16, _V)
def largest(builder: Any, a: Any) -> Any:
    return _call(builder, f"llvm.vector.reduce.smax.v{LANES}i16", I16, a)


@_operation(types.int32, _V)
def total(builder: Any, a: Any) -> Any:
    return _call(builder, f"llvm.vector.reduce.add.v{LANES}i32", I32, builder.sext(a, _WIDE))
