"""The unknown rule: how far a row lies from the nearest mode of the class that it was given.

    distance = min over the class's modes of  sum_m min(((x_m - centre_m) / deviation_m)^2, cap_m)
               + the cost of each category's level in that class

A measure that is missing adds 1, its expected share. A row is known up to `limit`, and the chance
that it belongs to any trained class is taken as 1 / (1 + (distance / even_odds)^8).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Bools, Float32s, Int32s
from pulseid.core.jit import kernel
from pulseid.core.parts import Part
from pulseid.model.encoding import Encoding
from pulseid.model.stored import require, tensor

_TENSORS = ("starts", "centres", "inverse_deviations", "caps", "level_starts", "level_costs")


@dataclass(frozen=True, eq=False)
class Modes:
    """The rule reads the encoding's first `len(caps)` measures."""

    starts: Int32s  # (classes + 1,): where each class's modes start
    centres: Float32s  # (modes, measures)
    inverse_deviations: Float32s  # (modes, measures)
    caps: Float32s  # (measures,)
    level_starts: Int32s  # (categories + 1,): each has a place for missing, its levels, and other
    level_costs: Float32s  # (classes, places)
    fewest_values: int  # a row with fewer measures and categories than this is unknown
    limit: float
    even_odds: float

    def distances(self, measures: Float32s, codes: Int32s, classes: Int32s) -> Float32s:
        out = np.empty(len(classes), np.float32)
        _distances(
            measures,
            codes,
            classes,
            self.starts,
            self.centres,
            self.inverse_deviations,
            self.caps,
            self.level_starts,
            self.level_costs,
            self.fewest_values,
            out,
        )
        return out

    def judge(self, distances: Float32s, probability: Float32s) -> tuple[Bools, Float32s]:
        """Whether each row is known, and `probability` times the chance that it is no stranger."""
        known, confidence = np.empty(len(distances), bool), np.empty_like(probability)
        _judge(distances, probability, self.limit, self.even_odds, known, confidence)
        return known, confidence

    def to_part(self) -> Part:
        meta = {k: v for k, v in vars(self).items() if k not in _TENSORS}
        return Part(meta, {name: getattr(self, name) for name in _TENSORS})

    @classmethod
    def from_part(cls, part: Part, encoding: Encoding, classes: int) -> Self:
        starts = tensor(part, "starts", np.int32, classes + 1)
        caps = tensor(part, "caps", np.float32, None)
        require(starts[0] == 0 and (starts[1:] >= starts[:-1]).all())
        require(len(caps) <= len(encoding.recipes))
        centres = tensor(part, "centres", np.float32, starts[-1], len(caps))
        inverses = tensor(part, "inverse_deviations", np.float32, starts[-1], len(caps))
        level_starts = tensor(part, "level_starts", np.int32, None)
        require(np.array_equal(level_starts, cost_starts(encoding)))
        costs = tensor(part, "level_costs", np.float32, classes, level_starts[-1])
        fewest, limit = int(part.meta["fewest_values"]), float(part.meta["limit"])
        even_odds = float(part.meta["even_odds"])
        require(0 < fewest < 1 << 30 and 0 < limit < 1e20 and 1e-3 < even_odds < 1e20)
        return cls(starts, centres, inverses, caps, level_starts, costs, fewest, limit, even_odds)


def cost_starts(encoding: Encoding) -> Int32s:
    return encoding.level_starts + 2 * np.arange(len(encoding.level_starts), dtype=np.int32)


@kernel
def _judge(
    distances: Float32s,
    probability: Float32s,
    limit: float,
    even_odds: float,
    known: Bools,
    confidence: Float32s,
) -> None:
    for row in range(len(distances)):
        known[row] = distances[row] <= limit
        confidence[row] = probability[row] / (1 + (distances[row] / even_odds) ** 8)


@kernel
def _distances(
    measures: Float32s,
    codes: Int32s,
    classes: Int32s,
    starts: Int32s,
    centres: Float32s,
    inverse_deviations: Float32s,
    caps: Float32s,
    level_starts: Int32s,
    level_costs: Float32s,
    fewest_values: int,
    out: Float32s,
) -> None:
    for row in range(len(out)):
        owner = classes[row]
        nearest = np.float32(np.inf)
        for mode in range(starts[owner], starts[owner + 1]):
            total = np.float32(0)
            for at in range(len(caps)):
                z = (measures[at, row] - centres[mode, at]) * inverse_deviations[mode, at]
                square = caps[at] if z * z > caps[at] else z * z
                total += square if z == z else np.float32(1)
            nearest = total if total < nearest else nearest
        values = 0
        for at in range(len(caps)):
            values += measures[at, row] == measures[at, row]
        for at in range(len(codes)):
            nearest += level_costs[owner, level_starts[at] + 1 + codes[at, row]]
            values += codes[at, row] >= 0
        out[row] = nearest if values >= fewest_values else np.inf
