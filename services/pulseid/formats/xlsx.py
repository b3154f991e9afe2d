"""Excel workbooks."""

import io
import re
import zipfile
import zlib
from itertools import chain
from typing import Any

import fastexcel
import polars as pl

from pulseid.core.errors import InputError
from pulseid.formats import headers
from pulseid.formats.bounds import Bounds
from pulseid.formats.cells import Cells
from pulseid.formats.layout import find_layout
from pulseid.formats.options import ReadOptions
from pulseid.formats.spelling import is_number_like, is_time_like, notation_of
from pulseid.formats.table import SAMPLE_ROWS, Block, Numeric, Table

_BROKEN = (
    *(fastexcel.FastExcelError, pl.exceptions.PolarsError, zipfile.BadZipFile, zlib.error),
    *(EOFError, OSError, ValueError, RuntimeError),
)


def read_xlsx(data: bytes, options: ReadOptions, bounds: Bounds) -> Table:
    """The sheet that --variable names, or else the first that has rows of numbers."""
    try:
        _check_size(data, bounds)
        book = fastexcel.read_excel(data)
        name, texts = _sheet(book, options)
        # As text, a number loses its last digits; as a number, text is lost. So load both.
        values = _loaded(book, name, "float")
    except _BROKEN as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"The workbook is damaged ({reason}). Save it again as .xlsx.") from error
    rows = _head(texts)
    layout = find_layout(rows, options)
    if not layout.names:
        raise InputError("There is no data: the sheet is empty. Give a header and rows.")
    texts, values = texts[layout.first_row :], values[layout.first_row :]
    filled = texts.select(pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != ""))
    texts, values = texts.filter(filled.to_series()), values.filter(filled.to_series())
    sample = [texts[:SAMPLE_ROWS, at].to_list() for at in range(texts.width)]
    typed = (cell for cell in chain.from_iterable(sample) if cell and "," in cell)

    def column(at: int, numeric: Numeric) -> Cells:
        text, value = texts.to_series(at), values.to_series(at)
        if at not in numeric or (numeric[at] < float("inf") and (value.abs() > 1 << 53).any()):
            return text
        if value.null_count() == text.null_count():
            return value
        return [t if v is None else v for t, v in zip(text, value, strict=True)]

    def blocks(numeric: Numeric) -> list[Block]:
        return [[column(at, numeric) for at in range(texts.width)]]

    notes = layout.notes
    if len(book.sheet_names) > 1 and options.variable is None:
        notes += (f"Read sheet {headers.some([name])}; --variable NAME reads another.",)
    notation = notation_of(typed, options.decimal, None)
    return Table("Excel", layout.names, sample.__getitem__, blocks, bounds, notation, notes)


def _sheet(book: Any, options: ReadOptions) -> tuple[str, pl.DataFrame]:
    names = book.sheet_names
    if not names or options.variable not in (None, *names):
        raise InputError(
            f"There is no sheet {options.variable!r}. There are: {headers.some(names)}."
        )
    for name in [options.variable] if options.variable else names:
        texts = _loaded(book, name, "string")
        if any(sum(is_number_like(c) or is_time_like(c) for c in row) > 1 for row in _head(texts)):
            return name, texts
    name = options.variable or names[0]
    return name, _loaded(book, name, "string")


def _loaded(book: Any, name: str, kind: str) -> pl.DataFrame:
    frame: pl.DataFrame = book.load_sheet(name, header_row=None, dtypes=kind).to_polars()
    return frame


def _head(texts: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in texts.head(2 * SAMPLE_ROWS).rows()]


def _check_size(data: bytes, bounds: Bounds) -> None:
    """A sheet is loaded as a full rectangle, so one far cell in a tiny file could fill memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as zipped:
        bounds.check_unpacked(sum(info.file_size for info in zipped.infolist()))
        for name in zipped.namelist():
            if b"sheetData" in (xml := zipped.read(name)):
                letters = set(re.findall(rb"""\sr=["']([A-Za-z]+)\d""", xml))
                width = max((_column_number(column[:8]) for column in letters), default=0)
                rows = max(
                    map(int, set(re.findall(rb"""\sr=["'][A-Za-z]*(\d{1,12})""", xml))), default=0
                )
                bounds.check_table(rows, width)
                bounds.check_unpacked(32 * rows * width)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**at for at, letter in enumerate(reversed(letters.upper())))
