"""Feature tables: what RIR-DA classifies."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import SHORT_ROWS, Float64s, Int32s
from pulseid.core.columns import Columns, Rows

# Rises when a change to the feature code makes stored models misread new sightings.
FEATURES_VERSION = 1

CARRIER_NUMBERS = ("rf_min_mhz", "rf_mean_mhz", "rf_max_mhz")
STANDARD_NUMBERS = (
    *CARRIER_NUMBERS,
    *("pri_min_us", "pri_mean_us", "pri_max_us"),
    *("pw_min_us", "pw_mean_us", "pw_max_us"),
)
RF_TYPES = ("fixed", "hop", "agile")
PRI_TYPES = ("fixed", "stagger", "jitter", "slide", "dwell", "wobble")
PW_TYPES = ("fixed", "pair")
STANDARD_CATEGORIES = {"rf_type": RF_TYPES, "pri_type": PRI_TYPES, "pw_type": PW_TYPES}

MISSING = -1

# Squares of features stay finite in float64, and they themselves in float32.
MAX_FEATURE = 1e30


@dataclass(frozen=True, eq=False)
class Category(Columns):
    """A column of text, as positions in `levels`. `MISSING` is an empty cell."""

    codes: Int32s
    levels: tuple[str, ...]

    @classmethod
    def of(cls, values: Iterable[str | None]) -> Self:
        """Levels come in order of first appearance; None and "" are missing."""
        found: dict[str, int] = {}
        codes = [found.setdefault(value, len(found)) if value else MISSING for value in values]
        return cls(np.array(codes, np.int32), tuple(found))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        levels = parts[0].levels
        if any(part.levels != levels for part in parts):
            levels = tuple(dict.fromkeys(level for part in parts for level in part.levels))
        return cls(np.concatenate([part.codes_in(levels) for part in parts]), levels)

    def codes_in(self, levels: tuple[str, ...]) -> Int32s:
        """Positions in other `levels`, and `MISSING` for a value that is not among them."""
        if levels == self.levels:
            return self.codes
        position = {level: code for code, level in enumerate(levels)}
        known = [position.get(level, MISSING) for level in self.levels]
        return np.array([*known, MISSING], np.int32)[self.codes]

    def tolist(self) -> list[str | None]:
        levels = [*self.levels, None]
        if len(self) <= SHORT_ROWS:
            return [levels[code] for code in self.codes.tolist()]
        values: list[str | None] = np.array(levels, object)[self.codes].tolist()
        return values


@dataclass(frozen=True, eq=False)
class FeatureTable(Columns):
    """Named columns of numbers (NaN for an empty cell) and of categories."""

    numbers: Mapping[str, Float64s]
    categories: Mapping[str, Category]

    @classmethod
    def standard(cls, numbers: Float64s, types: Int32s) -> Self:
        """Wrap (9, rows) numbers and (3, rows) type codes, both in the standard order."""
        named_types = zip(STANDARD_CATEGORIES.items(), types, strict=True)
        return cls(
            dict(zip(STANDARD_NUMBERS, numbers, strict=True)),
            {name: Category(codes, levels) for (name, levels), codes in named_types},
        )

    def standard_arrays(self) -> tuple[Float64s, Int32s]:
        """The inverse of `standard`."""
        types = [self.categories[k].codes_in(levels) for k, levels in STANDARD_CATEGORIES.items()]
        return np.array([self.numbers[name] for name in STANDARD_NUMBERS]), np.array(types)

    @property
    def is_standard(self) -> bool:
        """Whether all twelve standard features are here."""
        return self.numbers.keys() >= set(STANDARD_NUMBERS) and (
            self.categories.keys() >= STANDARD_CATEGORIES.keys()
        )

    def retuned(self, factor: float) -> Self:
        """With whichever of the standard carrier columns it has multiplied by `factor`."""
        carriers = {k: self.numbers[k] * factor for k in CARRIER_NUMBERS if k in self.numbers}
        return type(self)({**self.numbers, **carriers}, self.categories)

    def __len__(self) -> int:
        columns: Mapping[str, Sized] = self.numbers or self.categories
        return len(next(iter(columns.values()), ()))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(
            {name: column[rows] for name, column in self.numbers.items()},
            {name: column[rows] for name, column in self.categories.items()},
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join tables that all have the first one's columns."""
        first = parts[0]
        if len(parts) == 1:
            return first
        return cls(
            {k: np.concatenate([part.numbers[k] for part in parts]) for k in first.numbers},
            {k: Category.concatenate([p.categories[k] for p in parts]) for k in first.categories},
        )
