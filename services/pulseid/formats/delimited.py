"""CSV and its relatives, read a block at a time, so that memory holds little but the result."""

import codecs
import csv
import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import numpy as np
import polars as pl

from pulseid.core.errors import InputError, LimitError
from pulseid.core.limits import MIB
from pulseid.formats.bounds import Bounds
from pulseid.formats.layout import find_layout
from pulseid.formats.options import ReadOptions
from pulseid.formats.spelling import POINT, is_number_like, notation_of
from pulseid.formats.table import SAMPLE_ROWS, Block, Numeric, Table

BLOCK_BYTES = 8 * MIB
_HEAD_ROWS = 2 * SAMPLE_ROWS
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_NOT_TEXT = (
    "The data is not UTF-8 text. Save a table as CSV UTF-8; for raw samples, give --sample-type."
)


def read_delimited(file: IO[bytes], options: ReadOptions, bounds: Bounds) -> Table:
    """`file` stays open until the table has been read, which can be done once."""
    pieces = _pieces(file)
    head = next(pieces, b"")
    lines = list(islice(io.BytesIO(head), _HEAD_ROWS))
    start_text = _decoded(b"".join(lines))
    texts = io.StringIO(start_text).readlines()
    if any("\0" in text for text in texts[:2]):
        raise InputError(_NOT_TEXT)
    hint = re.fullmatch(r'"?sep=([\t;|, ])"?\s*', texts[0]) if texts else None
    separator = hint[1] if hint else _separator(texts)
    rows, ends = _head_rows(["\n", *texts[1:]] if hint else texts, separator)
    bounds.check_table(0, max(map(len, rows), default=0))
    layout = find_layout(rows, options)
    if not layout.names:
        raise InputError("There is no data: the input is empty. Give a header and rows.")
    sample = [row for row in rows[layout.first_row :] if any(row)]
    notation = POINT
    if options.decimal or "," in "".join(map("".join, sample)):
        usual = "," if separator == ";" else None
        notation = notation_of(chain.from_iterable(sample), options.decimal, usual)
    start = sum(map(len, lines[: ends[layout.first_row - 1]])) if layout.first_row else 0
    reader = _Reader(separator, len(layout.names), bounds, typed=notation.mark == ".")
    if separator != " " and f'{separator} "' in start_text:
        reader.regular = False
    data: Iterator[bytes | memoryview] = chain([memoryview(head)[start:]], pieces)
    described = f"text, separated by {_SEPARATORS[separator]}"
    return Table(
        described + (", with decimal commas" if notation.mark == "," else ""),
        layout.names,
        lambda at: [row[at] for row in sample if at < len(row)],
        lambda numeric: (reader.block(p, numeric) for p in data),
        bounds,
        notation,
        layout.notes,
    )


@dataclass
class _Reader:
    """Polars parses numbers while they are `typed`, and splits fields while they are `regular`."""

    separator: str
    width: int
    bounds: Bounds
    typed: bool
    regular: bool = True
    rows: int = 0

    def block(self, piece: bytes | memoryview, numeric: Numeric) -> Block:
        if self.separator == " ":
            piece = re.sub(rb"(?m)^ +| +$| +(?= )", b"", piece)
        piece = self._dense(piece)
        frame = self._parsed(piece, numeric) if self.regular and self.typed else None
        if frame is None or not _is_usable(frame, numeric):
            self.typed = False
            piece = bytes(piece)
            if b"# " in piece or b"```" in piece:
                piece = re.sub(rb"(?m)^(# |```).*\n?", b"", piece)
            frame = self._parsed(piece, {}) if self.regular else None
            frame = self._split(piece) if frame is None else frame
        columns = frame.get_columns()
        if not self.typed or not numeric or all(column.null_count() for column in columns):
            columns = frame.filter(pl.any_horizontal(map(_is_filled, columns))).get_columns()
        self.rows += len(columns[0])
        return columns

    def _dense(self, piece: bytes | memoryview) -> bytes | memoryview:
        """Polars fills short rows out, so many of them under a wide header would swamp memory."""
        if len(piece) * self.width < 8 * MIB or _lines(piece) * self.width <= 2 * len(piece):
            return piece
        piece = re.sub(rb"\n\n+", b"\n", piece)
        if _lines(piece) * self.width > 2 * len(piece) + MIB:
            raise InputError(
                f"The header has {self.width} columns, but the rows from {self.rows + 1} on have "
                "far fewer. Give every row one cell a column."
            )
        return piece

    def _parsed(self, piece: bytes | memoryview, numeric: Numeric) -> pl.DataFrame | None:
        names = [str(at) for at in range(self.width)]
        schema = {name: pl.Float64 if at in numeric else pl.String for at, name in enumerate(names)}
        data = b"".join([self.separator.join(names).encode(), b"\n", piece])
        try:
            return pl.read_csv(data, separator=self.separator, schema=schema)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None

    def _split(self, piece: bytes) -> pl.DataFrame:
        """Python's reader is slow, but takes stray quotes and can say which row is wrong."""
        rows: list[list[str]] = []
        lines = io.StringIO(_decoded(piece))
        try:
            for row in csv.reader(lines, delimiter=self.separator, skipinitialspace=True):
                if any(cell.strip() for cell in row[self.width :]):
                    raise InputError(
                        f"Row {self.rows + len(rows) + 1} has {len(row)} cells, but the header has "
                        f"{self.width}. Put a cell that holds {self.separator!r} in quotes."
                    )
                if any(
                    cell.count("\n") and cell.count(self.separator) >= self.width - 1
                    for cell in row
                ):
                    raise csv.Error
                if any(row):
                    rows.append((row + [""] * self.width)[: self.width])
        except csv.Error:
            raise InputError(
                f"Row {self.rows + len(rows) + 1} opens a quote and does not close it, or has a "
                "cell that is far too long. Correct it."
            ) from None
        schema = dict.fromkeys(map(str, range(self.width)), pl.String)
        return pl.DataFrame(rows, schema=schema, orient="row")


def _is_usable(frame: pl.DataFrame, numeric: Numeric) -> bool:
    """Not if a float64 is too coarse, or if a line of text alone may have passed for a row."""
    if 0 not in numeric and all(column.null_count() for column in frame.get_columns()[1:]):
        return False
    return not any(
        (np.abs(frame.to_series(at).to_numpy()) > most).any()
        for at, most in numeric.items()
        if most < math.inf
    )


def _is_filled(column: pl.Series) -> pl.Expr:
    cell = pl.col(column.name)
    if column.dtype == pl.String:
        return cell.str.strip_chars().fill_null("") != ""
    return cell.is_not_null()


def _lines(piece: bytes | memoryview) -> int:
    return int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    """Whole rows as UTF-8, with plain line ends."""
    data = file.read(BLOCK_BYTES)
    encoding = json.detect_encoding(data[:4])
    decoder = None if encoding.startswith("utf-8") else codecs.getincrementaldecoder(encoding)()
    data, rest = data.removeprefix(codecs.BOM_UTF8), b""
    while data:
        following = file.read(BLOCK_BYTES)
        if data.endswith(b"\r") and following.startswith(b"\n") and not decoder:
            data = data[:-1]
        try:
            piece = decoder.decode(data, not following).encode() if decoder else data
        except UnicodeError:
            raise InputError(_NOT_TEXT) from None
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = _last_row_end(piece, rest) if following else len(piece)
        if not end:
            raise LimitError(f"A line is longer than {BLOCK_BYTES // MIB} MiB. {_NOT_TEXT}")
        yield piece if not rest and end == len(piece) else rest + memoryview(piece)[:end]
        data, rest = following, piece[end:]


def _last_row_end(piece: bytes, before: bytes) -> int:
    """The last line end outside quotes, or the last of all if a stray quote hides the others."""
    end = last = piece.rfind(b"\n") + 1
    if b'"' not in piece and b'"' not in before:
        return last
    quotes = before.count(b'"') + piece.count(b'"', 0, end)
    for _ in range(_HEAD_ROWS):
        if quotes % 2 == 0 or not end:
            return end or last
        earlier = piece.rfind(b"\n", 0, end - 1) + 1
        quotes -= piece.count(b'"', earlier, end)
        end = earlier
    return last


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InputError(_NOT_TEXT) from None


def _separator(lines: list[str]) -> str:
    """The one that cuts the last of the first lines into the most numbers, then the most cells."""
    last = [line[:4096] for line in lines if line.strip(" \t;|,\n") and line[:2] != "# "][-5:]
    present = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in last) > len(last)]
    present = [mark for mark in present if mark != " "] or present or [","]
    if present == [","] and last and re.search(r"\d +-?\d+,\d+ ", last[-1]):
        present.insert(0, " ")

    def fitness(separator: str) -> tuple[int, int]:
        cells = list(chain.from_iterable(_head_rows(last, separator)[0]))
        count = sum(map(is_number_like, cells))
        return count, 0 if count else len(cells)

    return present[0] if len(present) == 1 else max(present, key=fitness)


def _head_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows, and the number of lines up to the end of each."""
    if separator == " ":
        lines = [re.sub(r"^(#? +)| +$", "", line) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        raise LimitError(
            f"Line {reader.line_num} has a cell of over {csv.field_size_limit():,} characters. "
            "Check that the data is a table, and that its quotes are closed."
        ) from None
    return rows, ends
