"""Frozen dataclasses whose fields are columns of one length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pulseid.core.arrays import Bools, Int64s

Rows = slice | Bools | Int64s


@dataclass(frozen=True, eq=False)
class Columns:
    """Row selection and joining for a subclass's array fields, optional ones and nested tables.

    An optional column is None where no row has it, and NaN (None, among objects) where one row
    lacks it. Any other field describes all rows, and joining takes it from the first part.
    """

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*[v[rows] if isinstance(v, _COLUMN) else v for v in vars(self).values()])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more parts, end to end."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*[_joined(values, parts) for values in fields])


_COLUMN = (np.ndarray, Columns)


def _joined(values: Sequence[Any], parts: Sequence[Columns]) -> Any:
    sample = next((value for value in values if value is not None), None)
    if isinstance(sample, Columns):
        return type(sample).concatenate(values)
    if not isinstance(sample, np.ndarray):
        return values[0]
    absent = None if sample.dtype == object else np.nan
    return np.concatenate(
        [
            np.full(len(part), absent, sample.dtype) if value is None else value
            for part, value in zip(parts, values, strict=True)
        ]
    )
