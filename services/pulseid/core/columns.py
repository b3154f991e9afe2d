"""Frozen dataclasses whose fields are columns of one length."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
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
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Rows) -> Self:
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if _is_column(v)})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more parts, end to end."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        joined: dict[str, Any] = {}
        for name in vars(parts[0]):
            values = [getattr(part, name) for part in parts]
            sample = next((value for value in values if _is_column(value)), None)
            if isinstance(sample, np.ndarray):
                absent = None if sample.dtype == object else np.nan
                joined[name] = np.concatenate(
                    [
                        np.full(len(part), absent, sample.dtype) if value is None else value
                        for part, value in zip(parts, values, strict=True)
                    ]
                )
            elif sample is not None:
                joined[name] = type(sample).concatenate(values)
        return replace(parts[0], **joined)


def _is_column(value: object) -> bool:
    return isinstance(value, np.ndarray | Columns)
