"""One column of cells, from any kind of table, to numbers, times or text."""

import math
import struct
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pulseid.core.arrays import Float64s, Int64s
from pulseid.core.features import MISSING, Category
from pulseid.core.pulses import MAX_TOA_NS
from pulseid.formats.options import iso_time_ns
from pulseid.formats.spelling import Notation, is_empty

Cells = pl.Series | list[Any] | NDArray[Any]

# Below this many cells, Python is quicker than the calls into Polars.
_SHORT = 4000
NO_TIME = np.iinfo(np.int64).min
# Below this many nanoseconds (13 days), a float64 holds a time to a quarter of a nanosecond.
FINE_NS = float(1 << 50)


class CellError(Exception):
    """A cell that cannot be used. The caller knows which block and column it is in."""

    def __init__(self, row: int, cell: object, problem: str) -> None:
        shown = repr(cell.item() if isinstance(cell, np.generic) else cell)
        super().__init__(f"{shown if len(shown) < 60 else shown[:57] + '...'} {problem}")
        self.row = row


def numbers(cells: Cells, notation: Notation, most: float, nan_is_empty: bool) -> Float64s:
    """Values of magnitude `most` or less, and NaN for an empty cell."""
    values = _floats(cells, notation)
    if not len(values) or (-most <= values.min() and values.max() <= most):
        return values
    wrong = np.abs(values) > most
    if not nan_is_empty:
        nan = np.isnan(values)
        if isinstance(cells, pl.Series):
            nan &= cells.is_not_null().to_numpy()
        rows = np.flatnonzero(nan)
        filled = cells.gather(rows) if isinstance(cells, pl.Series) else (cells[r] for r in rows)
        wrong[rows] = [not is_empty(cell) for cell in filled]
    if wrong.any():
        row = int(wrong.argmax())
        problem = "is too large" if math.isfinite(values[row]) else "is not a finite number"
        raise CellError(row, cells[row], f"{problem}. Correct it, or leave the cell empty")
    return values


def times(cells: Cells, notation: Notation, unit_ns: float, nan_is_empty: bool) -> Int64s:
    """Nanoseconds, with every digit that the cells hold, and `NO_TIME` for an empty cell."""
    values = numbers(cells, notation, 0.999 * MAX_TOA_NS / unit_ns, nan_is_empty)
    if not len(values):
        return np.empty(0, np.int64)
    empty = None
    if math.isnan(largest := max(values.max(), -values.min())):
        empty = np.isnan(values)
        values = np.where(empty, 0.0, values)
        largest = np.abs(values).max()
    if largest * unit_ns < FINE_NS:
        scaled = values * unit_ns
        result = np.rint(scaled, out=scaled).astype(np.int64)
    else:
        result = _exact_times(cells, values, notation, unit_ns)
    if empty is not None:
        result[empty] = NO_TIME
    return result


def dates(cells: Cells) -> Int64s:
    """Like `times`, for ISO 8601 text."""
    result = np.full(len(cells), NO_TIME)
    for row, cell in enumerate(_listed(cells)):
        if not is_empty(cell):
            if (time_ns := iso_time_ns(str(cell))) is None:
                raise CellError(row, cell, "is not a time. Write it as 2026-03-01T12:00:00.25Z")
            result[row] = time_ns
    return result


def text(cells: Cells, fold: bool = False) -> Category:
    """Cells as spelled, less surrounding space; with `fold`, in lower case and with no stop."""
    if isinstance(cells, pl.Series) and cells.dtype == pl.String and len(cells) > _SHORT:
        levels = cells.drop_nulls().unique(maintain_order=True)
        raw = levels.to_list()
        physical = cells.cast(pl.Enum(levels)).to_physical().cast(pl.Int32)
        positions = physical.fill_null(MISSING).to_numpy()
        found = Category.of(spelled(cell, fold) for cell in raw)
        return Category(np.append(found.codes, np.int32(MISSING))[positions], found.levels)
    cells = _listed(cells)
    try:
        code_of = dict.fromkeys(cells, MISSING)
    except TypeError:
        row = next(row for row, cell in enumerate(cells) if cell.__hash__ is None)
        raise CellError(row, cells[row], "is not text or a number. Give one value") from None
    names: dict[str, int] = {}
    for cell in code_of:
        if name := spelled(cell, fold):
            code_of[cell] = names.setdefault(name, len(names))
    codes = np.empty(len(cells), np.int32)
    struct.pack_into(f"{len(cells)}i", codes.data, 0, *map(code_of.__getitem__, cells))
    return Category(codes, tuple(names))


def packed(cells: list[Any]) -> Float64s | None:
    """A list of nothing but numbers as an array, several times faster than NumPy makes it."""
    values = np.empty(len(cells))
    try:
        struct.pack_into(f"{len(cells)}d", values.data, 0, *cells)
    except (struct.error, OverflowError):
        return None
    return values


def _floats(cells: Cells, notation: Notation) -> Float64s:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            return cells.astype(np.float64)
    if isinstance(cells, pl.Series):
        if cells.dtype.is_numeric():
            return (cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
        if cells.dtype == pl.String:
            parsed = _pointed(cells, notation).cast(pl.Float64, strict=False)
            values = parsed.to_numpy(writable=True)
            rows = np.flatnonzero((parsed.is_null() & cells.is_not_null()).to_numpy())
            pairs = zip(rows.tolist(), cells.gather(rows), strict=True)
            values[rows] = [_float(row, cell, notation) for row, cell in pairs]
            return values
    cells = _listed(cells)
    if (whole := packed(cells)) is not None and bool not in set(map(type, cells)):
        return whole
    return np.array([_float(row, cell, notation) for row, cell in enumerate(cells)], np.float64)


def _pointed(cells: pl.Series, notation: Notation) -> pl.Series:
    """Text that Polars parses if it is a plain number in `notation`, and refuses otherwise."""
    cells = cells.str.strip_chars()
    if notation.mark == ",":
        return cells.str.replace(".", "!", literal=True).str.replace(",", ".", literal=True)
    return cells


def _float(row: int, cell: object, notation: Notation) -> float:
    if cell is None:
        return math.nan
    if isinstance(cell, str):
        if (plain := notation.plain(cell)) is not None:
            return float(plain or "nan")
        if Notation(notation.mark, grouped=True).plain(cell):
            problem = f"may or may not group thousands. If it does, give --decimal {notation.mark}"
            raise CellError(row, cell, f"{problem} to say so")
    elif isinstance(cell, int | float | Decimal | np.number) and not isinstance(cell, bool):
        try:
            return float(cell)
        except OverflowError:
            return math.inf
    like = f"12{notation.mark}5"
    raise CellError(row, cell, f"is not a number. Write one like {like}, or leave the cell empty")


def _exact_times(cells: Cells, values: Float64s, notation: Notation, unit_ns: float) -> Int64s:
    whole, part = np.trunc(values).astype(np.int64), np.fmod(values, 1.0)
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iu":
        whole, part = cells.astype(np.int64), np.zeros(len(cells))
    elif isinstance(cells, pl.Series) and not cells.dtype.is_float():
        plain = _pointed(cells, notation) if cells.dtype == pl.String else cells
        exact = plain.cast(pl.Decimal(38, 9), strict=False)
        billionths = pl.lit(exact.to_physical()).fill_null(0)
        halves = pl.select(whole=billionths // 10**9, part=billionths % 10**9).cast(pl.Int64)
        whole, part = halves["whole"].to_numpy(writable=True), halves["part"].to_numpy() * 1e-9
        for row in np.flatnonzero(exact.is_null().to_numpy() & (values != 0)).tolist():
            whole[row], part[row] = _split(cells[row], notation)
    elif isinstance(cells, list):
        for row in np.flatnonzero(values).tolist():
            whole[row], part[row] = _split(cells[row], notation)
    step_ns = int(unit_ns)
    rest_ns = whole * (unit_ns - step_ns) + part * unit_ns
    result: Int64s = whole * step_ns + np.rint(rest_ns).astype(np.int64)
    return result


def _split(cell: Any, notation: Notation) -> tuple[int, float]:
    exact = Decimal(notation.plain(cell) or 0) if isinstance(cell, str) else cell
    return int(exact), float(exact - int(exact))


def _listed(cells: Cells) -> list[Any]:
    if isinstance(cells, list):
        return cells
    listed: list[Any] = cells.to_list() if isinstance(cells, pl.Series) else cells.tolist()
    return listed


def spelled(cell: object, fold: bool) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        if not cell.isascii():
            cell = cell.encode(errors="replace").decode()
            cell = unicodedata.normalize("NFKC" if fold else "NFC", cell)
        return cell.strip().lower().rstrip(".") if fold else cell.strip()
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)
