"""From a table's columns to measures, and from measures to the network's 16-bit inputs.

A measure is one real number made from the columns (low, mean, high), where mid = (low + high) / 2
and (a, b) are its constants. A lone column stands for all three.

    LINEAR  (mean - a) * b
    LEVEL   ln(mid * b)
    SPREAD  ln(a + (high - low) / mid)
    SKEW    (mean - mid) / (high - low + a * mid)

The inputs are, in order: a sine and a cosine for each wave, z-scores, and one-hot categories.
An empty cell gives a measure of NaN and inputs of zero.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int16s, Int32s
from pulseid.core.errors import InputError
from pulseid.core.features import MISSING, FeatureTable
from pulseid.core.jit import kernel
from pulseid.core.parts import Part
from pulseid.model.stored import require, tensor

LINEAR, LEVEL, SPREAD, SKEW = range(4)
INPUT_SCALE = 4096  # so that z-scores saturate at 8
_FAR = 1e9  # keeps the squares of measures finite in float32
_STRIP = 128
_F = np.float32


@dataclass(frozen=True, eq=False)
class Encoding:
    """Fixed at first training, and kept by all later training."""

    numbers: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    recipes: Int32s  # (measures, 4): kind, and the columns low, mean and high
    constants: Float64s  # (measures, 2): a and b
    sources: Int32s  # (waves + scores,): the measure that each reads
    cycles: Float32s  # (waves,): cycles for each unit of the measure
    scores: Float32s  # (scores, 2): centre and 1 / deviation; an even number of rows

    @cached_property
    def level_starts(self) -> Int32s:
        """Where each category's levels start among all levels, and where the last ones end."""
        return np.cumsum([0, *map(len, self.levels.values())], dtype=np.int32)

    @cached_property
    def inputs(self) -> int:
        return 2 * len(self.cycles) + len(self.scores) + (int(self.level_starts[-1]) + 1) // 2 * 2

    def check_columns(self, table: FeatureTable) -> None:
        absent = [f"{name} (numbers)" for name in self.numbers if name not in table.numbers]
        absent += [f"{name} (text)" for name in self.levels if name not in table.categories]
        if absent:
            raise InputError(
                f"The model needs columns that the input lacks: {', '.join(absent)}. "
                "Add them, or train a model on the columns that you have."
            )

    def measure(self, table: FeatureTable) -> tuple[Float32s, Int32s]:
        """Measures (measures, rows) and level codes (categories, rows).

        A level that training never saw gets the code after the last level's.
        """
        rows = len(table)
        columns = np.array([table.numbers[name] for name in self.numbers], np.float64)
        measures = np.empty((len(self.recipes), rows), np.float32)
        _measure(columns.reshape(len(self.numbers), rows), self.recipes, self.constants, measures)
        codes = np.empty((len(self.levels), rows), np.int32)
        for out, (name, levels) in zip(codes, self.levels.items(), strict=True):
            column = table.categories[name]
            same = column.levels == levels
            out[:] = column.codes if same else _recoding(column.levels, levels)[column.codes]
        return measures, codes

    def encode(self, measures: Float32s, codes: Int32s) -> Int16s:
        """(rows, inputs), in units of 1 / INPUT_SCALE."""
        out = np.empty((measures.shape[1], self.inputs // 2), np.int32)
        _encode(measures, codes, self.sources, self.cycles, self.scores, self.level_starts, out)
        return out.view(np.int16)

    def to_part(self) -> Part:
        meta = {
            "numbers": list(self.numbers),
            "categories": [[name, list(levels)] for name, levels in self.levels.items()],
        }
        return Part(meta, {k: v for k, v in vars(self).items() if k in _TENSORS})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        numbers = tuple(map(str, part.meta["numbers"]))
        levels = {str(name): tuple(map(str, each)) for name, each in part.meta["categories"]}
        recipes = tensor(part, "recipes", np.int32, None, 4)
        constants = tensor(part, "constants", np.float64, len(recipes), 2)
        cycles = tensor(part, "cycles", np.float32, None)
        scores = tensor(part, "scores", np.float32, None, 2)
        sources = tensor(part, "sources", np.int32, len(cycles) + len(scores))
        require(((recipes >= 0) & (recipes < [SKEW + 1, *[len(numbers)] * 3])).all())
        require(((sources >= 0) & (sources < len(recipes))).all() and len(scores) % 2 == 0)
        return cls(numbers, levels, recipes, constants, sources, cycles, scores)


_TENSORS = ("recipes", "constants", "sources", "cycles", "scores")


@lru_cache(maxsize=64)
def _recoding(given: tuple[str, ...], known: tuple[str, ...]) -> Int32s:
    position = {level: code for code, level in enumerate(known)}
    return np.array([*(position.get(level, len(known)) for level in given), MISSING], np.int32)


@kernel
def _clip(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    """NaN stays NaN."""
    value = low if value < low else value
    return high if value > high else value


@kernel
def _log(value: np.float32) -> np.float32:
    """ln(2^e m) = e ln 2 + 2 atanh((m - 1) / (m + 1)), which vectorises where libm's does not."""
    bits = _F(_clip(value, _F(1e-30), _F(1e30))).view(np.int32)
    exponent = np.int32(bits - 0x3F3504F3) >> 23  # puts m within a factor of sqrt(2) of 1
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - _F(1)) / (mantissa + _F(1))
    series = _F(2) + s * s * (_F(2 / 3) + s * s * (_F(2 / 5) + s * s * _F(2 / 7)))
    result = _F(np.int32(exponent)) * _F(0.6931471805599453) + s * series
    return _F(result) if value == value else value


@kernel
def _measure(columns: Float64s, recipes: Int32s, constants: Float64s, measures: Float32s) -> None:
    for index in range(len(recipes)):
        kind, a, b, out = (
            recipes[index, 0],
            constants[index, 0],
            constants[index, 1],
            measures[index],
        )
        low, mean = columns[recipes[index, 1]], columns[recipes[index, 2]]
        high = columns[recipes[index, 3]]
        if kind == LINEAR:
            for row in range(len(out)):
                out[row] = _clip(_F((mean[row] - a) * b), _F(-_FAR), _F(_FAR))
        elif kind == LEVEL:
            for row in range(len(out)):
                mid, other = 0.5 * (low[row] + high[row]), mean[row]
                out[row] = _log(_F((mid if mid == mid else other) * b))
        elif kind == SPREAD:
            for row in range(len(out)):
                share = _F(high[row] - low[row]) / _F(0.5 * (low[row] + high[row]))
                out[row] = _log(_F(a) + abs(share))
        else:
            for row in range(len(out)):
                mid = 0.5 * (low[row] + high[row])
                skew = _F(mean[row] - mid) / _F(abs(high[row] - low[row]) + a * mid)
                out[row] = _clip(skew, _F(-1), _F(1))


@kernel
def _pair(first: np.float32, second: np.float32) -> np.int32:
    """Two inputs, saturated, as they lie in memory."""
    first = _clip(first if first == first else _F(0), _F(-32767), _F(32767))
    second = _clip(second if second == second else _F(0), _F(-32767), _F(32767))
    return np.int32((np.int32(first) & 0xFFFF) | (np.int32(second) << 16))


@kernel
def _sine(turns: np.float32) -> np.float32:
    """A parabola within 6% of INPUT_SCALE * sin(2 pi turns), for turns in [-1/2, 1/2]."""
    return _F(turns * (_F(8 * INPUT_SCALE) - _F(16 * INPUT_SCALE) * abs(turns)))


@kernel
def _encode(
    measures: Float32s,
    codes: Int32s,
    sources: Int32s,
    cycles: Float32s,
    scores: Float32s,
    level_starts: Int32s,
    out: Int32s,
) -> None:
    """Each pair of inputs is made for a strip of rows at once, and the strip is then turned."""
    waves = len(cycles)
    pairs = waves + len(scores) // 2
    strip = np.empty((pairs, _STRIP), np.int32)
    rounder = _F(3 << 22)  # adding it leaves no bits for a fraction
    for start in range(0, len(out), _STRIP):
        stop = min(start + _STRIP, len(out))
        for pair in range(waves):
            values, rate = measures[sources[pair]][start:stop], cycles[pair]
            for row in range(len(values)):
                turns = values[row] * rate
                turns -= (turns + rounder) - rounder
                strip[pair, row] = _pair(_sine(turns), _sine(_F(0.25) - abs(turns)))
        for pair in range(waves, pairs):
            at = 2 * (pair - waves)
            values = measures[sources[waves + at]][start:stop]
            others = measures[sources[waves + at + 1]][start:stop]
            centre, gain = scores[at, 0], scores[at, 1] * _F(INPUT_SCALE)
            other_centre, other_gain = scores[at + 1, 0], scores[at + 1, 1] * _F(INPUT_SCALE)
            for row in range(len(values)):
                first = (values[row] - centre) * gain
                strip[pair, row] = _pair(first, (others[row] - other_centre) * other_gain)
        rows = out[start:stop]
        rows[:] = 0
        for pair in range(pairs):
            for row in range(len(rows)):
                rows[row, pair] = strip[pair, row]
        for category in range(len(codes)):
            first_level, end = level_starts[category], level_starts[category + 1]
            for row in range(len(rows)):
                level = first_level + codes[category, start + row]
                if first_level <= level < end:
                    rows[row, pairs + (level >> 1)] |= INPUT_SCALE << 16 * (level & 1)
