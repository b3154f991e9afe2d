"""Where the header and the data are among the first rows of a sheet or a text file."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from pulseid.formats import headers
from pulseid.formats.options import ReadOptions
from pulseid.formats.sources import counted
from pulseid.formats.spelling import is_empty, is_number_like, is_time_like

Row = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """`first_row` is where the data begins."""

    names: tuple[str, ...]
    first_row: int
    notes: tuple[str, ...]


def find_layout(rows: Sequence[Row], options: ReadOptions) -> Layout:
    """The header is the fullest row above the numbers. A row of units below it joins it."""
    filled = [at for at, row in enumerate(rows) if "".join(row).strip()]
    if not filled:
        return Layout((), len(rows), ())
    last = [rows[at] for at in filled[-5:]]
    usual = max(map(_numbers, last))
    data = next((at for at in filled if _is_data(rows[at], usual, options)), len(rows))
    above = [at for at in filled if at < data] if usual else filled
    full = median_low(map(_filled, last))
    candidates = [at for at in above if 2 * _filled(rows[at]) > full and not _is_units(rows[at])]
    if not candidates:
        width = max(len(rows[at]) for at in filled if at >= min(data, filled[-1]))
        return Layout(("",) * width, data, _skipped(len(above)))

    def fitness(at: int) -> tuple[int, int, int]:
        known = sum(headers.heading(cell) is not None for cell in rows[at]) * bool(usual)
        return min(_filled(rows[at]), full), known, at if usual else -at

    header = max(candidates, key=fitness)
    names = [cell.strip() for cell in rows[header]]
    names[0] = names[0].removeprefix("#").strip() or names[0]
    first_row = header + 1
    if first_row < len(rows) and _is_units(rows[first_row]):
        for at, unit in enumerate(rows[first_row][: len(names)]):
            own = headers.heading(names[at])
            if headers.is_unit(unit) and not (own.unit if own else headers.unit_in(names[at])):
                names[at] = f"{names[at]} ({unit.strip(' ()[]')})"
        first_row += 1
    return Layout(tuple(names), first_row, _skipped(filled.index(header)))


def _skipped(count: int) -> tuple[str, ...]:
    return (f"Skipped {counted(count, 'line')} of text above the table.",) if count else ()


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _numbers(row: Row) -> int:
    return sum(is_number_like(cell) or is_time_like(cell) for cell in row)


def _is_data(row: Row, usual: int, options: ReadOptions) -> bool:
    # Columns may be called 0, 1, 2, so a row that holds the label's name is the header.
    named = options.label is not None and not options.label.isdigit() and options.label in row
    return not named and 2 * _numbers(row) > usual


def _is_units(row: Row) -> bool:
    words = [cell for cell in row if not is_empty(cell)]
    units = sum(map(headers.is_unit, words))
    only_dashes = not words and any(cell.strip() == "-" for cell in row)
    return only_dashes or (2 * units > len(words) and not _numbers(row))
