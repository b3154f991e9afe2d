"""The 16-bit fixed-point layer that both networks are made of.

    out[o] = clip((bias[o] + sum_k x[k] * weights[k, o]) >> shift[o], floor, 32767)

Inputs, weights and outputs are int16 and the sum is int32. A `Layer` whose sum could leave int32,
for any input at all, cannot be constructed. A real value v is held as round(v * scale).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pulseid.core.arrays import Int16s, Int32s
from pulseid.core.errors import ModelError
from pulseid.core.jit import kernel
from pulseid.core.parts import Part
from pulseid.model.vectors import BLOCK, compiled_target, element_pointer, emit_tile

INT16_MIN, INT16_MAX, INT32_MAX = -32768, 32767, 2**31 - 1
_MAX_SHIFT = 30
_HEADER = 3  # blocks, input pairs, floor
_TARGET = compiled_target()
_ROWS, _BLOCKS = _TARGET.rows, _TARGET.blocks


@dataclass(frozen=True, eq=False)
class Layer:
    """`weights` is (inputs, outputs). The bias includes the half that makes the shift round.

    Without `signed_input` the inputs must not be negative, which earns the weights another bit.
    """

    weights: Int16s
    bias: Int32s
    shift: Int32s
    relu: bool
    signed_input: bool = True

    def __post_init__(self) -> None:
        if not (
            self.weights.dtype == np.int16
            and self.bias.dtype == self.shift.dtype == np.int32
            and self.weights.ndim == 2
            and self.weights.size
            and self.bias.shape == self.shift.shape == self.weights.shape[1:]
            and ((self.shift >= 0) & (self.shift <= _MAX_SHIFT)).all()
            and _fits(self.weights, self.bias, self.signed_input).all()
        ):
            raise ModelError("A layer of the model is malformed. Train or fetch the model again.")

    @classmethod
    def quantize(
        cls,
        weights: ArrayLike,
        bias: ArrayLike,
        input_scale: ArrayLike,
        output_scale: ArrayLike,
        *,
        relu: bool,
        signed_input: bool = True,
    ) -> Self:
        """Round a real layer, giving each output the most weight bits that cannot overflow.

        A scale is one number, or one for each input or output.
        """
        gain = np.asarray(output_scale, np.float64)
        real = np.asarray(weights, np.float64) / np.reshape(input_scale, (-1, 1)) * gain
        offset = np.asarray(bias, np.float64) * gain + 0.5
        shift = np.full(real.shape[1], _MAX_SHIFT, np.int32)
        while True:
            whole, whole_bias = np.rint(real * 2.0**shift), np.floor(offset * 2.0**shift)
            fits = _fits(whole, whole_bias, signed_input) & (np.abs(whole).max(0) <= INT16_MAX)
            if fits.all():
                rounded = np.ascontiguousarray(whole, np.int16)
                return cls(rounded, whole_bias.astype(np.int32), shift, relu, signed_input)
            shift -= ~fits
            if shift.min() < 0:
                raise ValueError("The weights are not finite, or the output scale is too large.")

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[0])

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[1])

    def pack(self, offsets: ArrayLike | None = None) -> Int32s:
        """Lay the layer out for `multiply`. Several may be joined with `join`.

        Inputs 2p and 2p + 1 of a row are read from `offsets[p]` and the element after it (by
        default from 2p). An odd last input is paired with a weight of zero.
        """
        pairs, blocks = -(-self.inputs // 2), padded(self.outputs) // BLOCK
        header = np.zeros(padded(_HEADER + pairs), np.int32)
        header[:_HEADER] = blocks, pairs, 0 if self.relu else INT16_MIN
        header[_HEADER : _HEADER + pairs] = 2 * np.arange(pairs) if offsets is None else offsets
        weights = np.zeros((blocks * BLOCK, 2 * pairs), np.int16)
        weights[: self.outputs, : self.inputs] = self.weights.T
        lines = np.zeros((blocks * BLOCK, 2 + pairs), np.int32)
        lines[: self.outputs, 0], lines[: self.outputs, 1] = self.bias, self.shift
        lines[:, 2:] = weights.view(np.int32)
        return join([header, lines.reshape(blocks, BLOCK, -1).transpose(0, 2, 1).ravel()])

    def to_part(self) -> Part:
        tensors: dict[str, Any] = {"weights": self.weights, "bias": self.bias, "shift": self.shift}
        return Part({"relu": self.relu, "signed_input": self.signed_input}, tensors)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        weights, bias, shift = (part.tensors[name] for name in ("weights", "bias", "shift"))
        return cls(weights, bias, shift, bool(part.meta["relu"]), bool(part.meta["signed_input"]))


def _fits(weights: NDArray[Any], bias: NDArray[Any], signed_input: bool) -> NDArray[Any]:
    """Whether each output's sum, and so each partial sum, stays in int32 for the worst input."""
    real = weights.astype(np.float64)
    up, down = np.maximum(real, 0).sum(0), np.maximum(-real, 0).sum(0)
    reach = up + down if signed_input else np.maximum(up, down)
    return np.asarray(reach * -INT16_MIN + np.abs(bias.astype(np.float64)) <= INT32_MAX)


def padded(outputs: int) -> int:
    """How many values `multiply` writes for each row. Those past `outputs` are zero."""
    return -(-outputs // BLOCK) * BLOCK


def aligned_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """A flat array that starts on a cache line, so that no vector load straddles two."""
    length = size * np.dtype(dtype).itemsize
    memory = np.zeros(length + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + length].view(dtype)


def join(packed: list[Int32s]) -> Int32s:
    """Packed layers end to end."""
    return np.concatenate(packed, out=aligned_zeros(sum(map(len, packed)), np.int32))


def _tile(rows: int, blocks: int) -> Any:
    def typer(_, packed, at, block, x, x_start, x_step, out, out_start, out_step):  # type: ignore[no-untyped-def]
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def address(array: int, index: int) -> Any:
                kind = signature.args[array]
                return element_pointer(context, builder, kind, values[array], values[index])

            header = [builder.gep(address(0, 1), [values[1].type(i)]) for i in range(_HEADER + 1)]
            pairs, floor = (builder.sext(builder.load(p), values[1].type) for p in header[1:3])
            weights = header[_HEADER], pairs, address(0, 2), floor
            data = address(3, 4), values[5], address(6, 7), values[8]
            emit_tile(builder, _TARGET, rows, blocks, (*weights, *data))

        index = types.int64
        return types.void(packed, index, index, x, index, index, out, index, index), emit

    return intrinsic(typer)


_rows_wide, _rows_narrow = _tile(_ROWS, _BLOCKS), _tile(_ROWS, 1)
_row_wide, _row_narrow = _tile(1, _BLOCKS), _tile(1, 1)
_lone_row = _tile(1, 2 * _BLOCKS)  # with fewer sums, each product waits for the one before


@kernel
def multiply(
    packed: Int32s,
    at: int,
    rows: int,
    x: Int16s,
    x_start: int,
    x_step: int,
    out: Int16s,
    out_start: int,
    out_step: int,
) -> int:
    """Apply the layer packed at `packed[at]` to `rows` rows; return where the next layer starts.

    Row r reads x[x_start + r * x_step + offsets[p] + (0, 1)] and writes `padded(outputs)` values
    from out[out_start + r * out_step]. All arrays are flat and contiguous; nothing is checked.
    For a convolution over a padded image of (height, width, channels), a row is an output pixel,
    `x_step` is stride * channels, and the offsets walk the window.
    """
    blocks, pairs = packed[at], packed[at + 1]
    block_size = (pairs + 2) * BLOCK
    first = at + (_HEADER + pairs + BLOCK - 1) // BLOCK * BLOCK
    block = 0
    while rows == 1 and block + 2 * _BLOCKS <= blocks:
        weights, sink = first + block * block_size, out_start + block * BLOCK
        _lone_row(packed, at, weights, x, x_start, x_step, out, sink, out_step)
        block += 2 * _BLOCKS
    while block < blocks:
        wide = _BLOCKS > 1 and block + _BLOCKS <= blocks
        weights = first + block * block_size
        row = 0
        while row < rows:
            source, sink = x_start + row * x_step, out_start + row * out_step + block * BLOCK
            if row + _ROWS <= rows:
                if wide:
                    _rows_wide(packed, at, weights, x, source, x_step, out, sink, out_step)
                else:
                    _rows_narrow(packed, at, weights, x, source, x_step, out, sink, out_step)
                row += _ROWS
            else:
                if wide:
                    _row_wide(packed, at, weights, x, source, x_step, out, sink, out_step)
                else:
                    _row_narrow(packed, at, weights, x, source, x_step, out, sink, out_step)
                row += 1
        block += _BLOCKS if wide else 1
    return int(first + blocks * block_size)
