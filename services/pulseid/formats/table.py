"""What every table format hands on: named columns, to be read a block of rows at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulseid.core.errors import InputError
from pulseid.core.features import Category
from pulseid.formats.bounds import Bounds
from pulseid.formats.cells import CellError, Cells
from pulseid.formats.spelling import POINT, Notation, is_empty

SAMPLE_ROWS = 100
_TOTALS = ("total", "totals", "grand total", "sum", "average")

# The positions of the columns that will be read as numbers, each with the magnitude beyond which
# a float64 is too coarse for it, so that the digits themselves are needed.
Numeric = Mapping[int, float]
Block = Sequence[Cells]
Converter = Callable[[Cells], NDArray[Any] | Category]


@dataclass(frozen=True, eq=False)
class Table:
    """`names` has "" for a column with no header. `sample(position)` gives its first cells."""

    format: str
    names: tuple[str, ...]
    sample: Callable[[int], Sequence[Any]]
    blocks: Callable[[Numeric], Iterable[Block]]
    bounds: Bounds
    notation: Notation = POINT
    notes: tuple[str, ...] = ()

    def title(self, position: int) -> str:
        return self.names[position] or str(position + 1)


def table_of(format_: str, columns: Mapping[Any, Any], bounds: Bounds) -> Table:
    """A table of columns that are already in memory."""
    block = [_cells(name, column) for name, column in columns.items()]
    names = tuple([str(name).strip() for name in columns])
    lengths = list(map(len, block))
    bounds.check_table(max(lengths, default=0), len(block))
    if len(set(lengths)) > 1:
        odd = next(at for at, length in enumerate(lengths) if length != lengths[0])
        raise InputError(
            f"Column {names[odd]} has {lengths[odd]} values, but column {names[0]} has "
            f"{lengths[0]}. Give every column one value a row."
        )
    return Table(format_, names, lambda at: first_cells(block[at]), lambda _: [block], bounds)


def first_cells(cells: Cells) -> Sequence[Any]:
    head = cells[:SAMPLE_ROWS]
    if isinstance(head, list):
        return head
    return head.to_list() if isinstance(head, pl.Series) else list(head.tolist())


def from_series(series: pl.Series) -> pl.Series:
    """Times as ISO 8601 text, and other kinds of text as plain text."""
    if isinstance(series.dtype, pl.Datetime):
        utc = series.cast(pl.Int64).cast(pl.Datetime(series.dtype.time_unit))
        return utc.dt.to_string("%Y-%m-%dT%H:%M:%S%.9fZ")
    return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum) else series


def convert(
    table: Table, converters: Sequence[tuple[int, Converter]], numeric: Numeric, notes: list[str]
) -> list[Any]:
    """The whole of each chosen column, as its converter makes it."""
    columns = [_Growing() for _ in converters]
    done = 0
    for block in table.blocks(numeric):
        rows = len(block[converters[0][0]])
        if rows and _ends_in_totals(block, numeric):
            rows, block = rows - 1, [cells[:-1] for cells in block]
            notes.append(f"Skipped row {done + rows + 1}, which holds totals.")
        table.bounds.check_table(done + rows, len(converters))
        for (position, converter), column in zip(converters, columns, strict=True):
            try:
                column.append(converter(block[position]))
            except CellError as error:
                place = f"Row {done + error.row + 1}, column {table.title(position)}"
                raise InputError(f"{place}: {error}.") from None
        done += rows
    pairs = zip(converters, columns, strict=True)
    return [column.whole() if column.parts else converter([]) for (_, converter), column in pairs]


def _ends_in_totals(block: Block, numeric: Numeric) -> bool:
    first = block[0][-1]
    if not isinstance(first, str) or first.strip(" :").lower() not in _TOTALS:
        return False
    return 0 in numeric or any(is_empty(cells[-1]) for cells in block)


class _Growing:
    """Blocks joined in a bytearray, which grows in place, so that memory never holds two copies."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self._bytes = bytearray()

    def append(self, part: NDArray[Any] | Category) -> None:
        if self.parts and isinstance(part, np.ndarray):
            self._move()
        self.parts.append(part)

    def whole(self) -> Any:
        last = self.parts[-1]
        if isinstance(last, Category):
            return Category.concatenate(self.parts)
        if not self._bytes:
            return np.require(last, requirements=("C", "W"))
        self._move()
        return np.frombuffer(self._bytes, last.dtype)

    def _move(self) -> None:
        self._bytes += np.ascontiguousarray(self.parts.pop()).data


def _cells(name: object, column: Any) -> Cells:
    if isinstance(column, list):
        return column
    if isinstance(column, pl.Series):
        return from_series(column)
    if isinstance(column, Category):
        return column.tolist()
    if isinstance(column, tuple | range):
        return list(column)
    array = np.asarray(column) if hasattr(column, "__array__") else None
    if array is None or array.ndim != 1:
        raise InputError(f"Column {name} is not a list of values. Give it one value a row.")
    if array.dtype.kind == "M":
        return from_series(pl.Series(array.astype("datetime64[ns]")))
    return array if array.dtype.kind in "iuf" else list(array.tolist())
