"""RIR-DA's layers in 16-bit fixed point: encoded rows in, a class and its probability out."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import Float32s, Int16s, Int32s, Int64s
from pulseid.core.jit import kernel
from pulseid.core.parts import Part
from pulseid.model.mac import INT16_MIN, Layer, join, multiply, padded
from pulseid.model.softmax import ONE, best_and_total
from pulseid.model.stored import require
from pulseid.model.vectors import BLOCK

_STRIP = 64  # rows that go through all the layers together, so that they stay in the cache


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers; the last one's outputs are the logits that `softmax` describes."""

    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        require(self.layers and self.layers[0].signed_input and self.layers[0].inputs % 2 == 0)
        require(self.layers[-1].outputs <= limits.CLASSES and not self.layers[-1].relu)
        for before, after in pairwise(self.layers):
            require(before.outputs == after.inputs and (before.relu or after.signed_input))

    def only(self, classes: Int64s) -> Self:
        """The network that chooses among `classes`, and answers with positions in them."""
        last = self.layers[-1]
        kept = last.weights[:, classes], last.bias[classes], last.shift[classes]
        return replace(self, layers=(*self.layers[:-1], Layer(*kept, False, last.signed_input)))

    def predict(self, inputs: Int16s) -> tuple[Int32s, Float32s]:
        """The likeliest class of each row of (rows, inputs), and its softmax probability."""
        rows, width = inputs.shape
        packed, expected, widest = self._plan
        if width != expected:
            raise ValueError(f"The network takes {expected} inputs, not {width}.")
        best, probability = np.empty(rows, np.int32), np.empty(rows, np.float32)
        _predict(packed, widest, inputs, best, probability)
        return best, probability

    @cached_property
    def _plan(self) -> tuple[Int32s, int, int]:
        # The logits that fill the last block are the lowest there are, so they never win.
        last = self.layers[-1]
        spare = padded(last.outputs) - last.outputs
        filled = replace(
            last,
            weights=np.pad(last.weights, ((0, 0), (0, spare))),
            bias=np.pad(last.bias, (0, spare), constant_values=INT16_MIN),
            shift=np.pad(last.shift, (0, spare)),
        )
        packed = join([layer.pack() for layer in (*self.layers[:-1], filled)])
        return packed, self.layers[0].inputs, max(padded(layer.outputs) for layer in self.layers)

    def to_part(self) -> Part:
        return Part(parts={str(at): layer.to_part() for at, layer in enumerate(self.layers)})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(tuple(Layer.from_part(part.parts[str(at)]) for at in range(len(part.parts))))


@kernel
def _predict(
    packed: Int32s, widest: int, inputs: Int16s, best: Int32s, probability: Float32s
) -> None:
    half = min(_STRIP, len(best)) * widest
    work = np.empty(2 * half, np.int16)  # layers write to its two halves in turn
    zero = np.int64(0)  # a literal 0 would have `multiply` compiled a second time
    flat, width = inputs.reshape(-1), inputs.shape[1]
    for start in range(0, len(best), _STRIP):
        rows = min(_STRIP, len(best) - start)
        step, here = packed[0] * BLOCK, zero
        at = multiply(packed, zero, rows, flat, start * width, width, work, here, step)
        while at < len(packed):
            next_step = packed[at] * BLOCK
            at = multiply(packed, at, rows, work, here, step, work, half - here, next_step)
            step, here = next_step, half - here
        for row in range(rows):
            winner, total = best_and_total(work, here + row * step, step // BLOCK)
            best[start + row] = winner
            probability[start + row] = np.float32(ONE) / np.float32(total)
