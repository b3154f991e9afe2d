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

# Looked up once: a call for one row takes 1 us.
_empty, _INT32, _FLOAT32 = np.empty, np.dtype(np.int32), np.dtype(np.float32)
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
        rows = len(inputs)
        best, probability = _empty(rows, _INT32), _empty(rows, _FLOAT32)
        _predict(self._plan, inputs, best, probability)
        return best, probability

    @cached_property
    def _plan(self) -> Int32s:
        """A block that starts with the inputs and the widest outputs, then the packed layers."""
        # The logits that fill the last block are the lowest there are, so they never win.
        last = self.layers[-1]
        spare = padded(last.outputs) - last.outputs
        filled = replace(
            last,
            weights=np.pad(last.weights, ((0, 0), (0, spare))),
            bias=np.pad(last.bias, (0, spare), constant_values=INT16_MIN),
            shift=np.pad(last.shift, (0, spare)),
        )
        sizes = np.zeros(BLOCK, np.int32)
        sizes[:2] = self.layers[0].inputs, max(padded(layer.outputs) for layer in self.layers)
        return join([sizes, *(layer.pack() for layer in (*self.layers[:-1], filled))])

    def to_part(self) -> Part:
        return Part(parts={str(at): layer.to_part() for at, layer in enumerate(self.layers)})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(tuple(Layer.from_part(part.parts[str(at)]) for at in range(len(part.parts))))


@kernel
def _predict(plan: Int32s, inputs: Int16s, best: Int32s, probability: Float32s) -> None:
    flat, width = inputs.ravel(), inputs.shape[1]
    if width != plan[0]:
        raise ValueError("The rows are not of the network's width.")
    half = min(_STRIP, len(best)) * plan[1]
    work = np.empty(2 * half, np.int16)  # layers write to its two halves in turn
    for start in range(0, len(best), _STRIP):
        rows = min(_STRIP, len(best) - start)
        # Plain literals would have `multiply` compiled a second time, for their own type.
        at, there = int(np.int64(BLOCK)), int(np.int64(0))
        source, here, step = flat, start * width, width
        while at < len(plan):
            next_step = plan[at] * BLOCK
            at = multiply(plan, at, rows, source, here, step, work, there, next_step)
            source, here, step, there = work, there, next_step, half - there
        for row in range(rows):
            winner, total = best_and_total(work, here + row * step, step // BLOCK)
            best[start + row] = winner
            probability[start + row] = np.float32(ONE) / np.float32(total)
