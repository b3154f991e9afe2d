"""JSON and JSON Lines, as rows or as columns."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson

from pulseid.core.errors import InputError
from pulseid.core.limits import COLUMNS
from pulseid.formats import headers
from pulseid.formats.bounds import Bounds
from pulseid.formats.cells import packed
from pulseid.formats.options import ReadOptions
from pulseid.formats.pulse_lists import pulse_list
from pulseid.formats.sources import FeatureRows, PulseList
from pulseid.formats.table import Block, Numeric, Table, table_of
from pulseid.formats.tables import empty_pulse_list, from_table

_FORMS = (
    'Give {"pulses": ...} or {"rows": ...}, holding a list of objects, one a row, '
    "or an object of lists, one a column."
)


def read_json(data: bytes, options: ReadOptions, bounds: Bounds) -> PulseList | FeatureRows:
    kind, columns = json_columns(data, bounds)
    kind = options.expect or kind
    if not columns:
        if kind == "features":
            raise InputError("There are no rows. Give at least one.")
        return empty_pulse_list(options)
    parsed = table_of("JSON", columns, bounds)
    table = replace(parsed, blocks=lambda numeric: _blocks(parsed, data, numeric))
    if kind == "pulses":
        return pulse_list(table, options)
    return from_table(table, replace(options, expect="features") if kind else options)


def json_columns(data: bytes, bounds: Bounds) -> tuple[str | None, dict[str, Any]]:
    """What the outer key says that the table is, and its columns as they were parsed."""
    if len(data) > bounds.rows:
        _check_size(data, bounds)
    return _columns(_parsed(data), bounds)


def _check_size(data: bytes, bounds: Bounds) -> None:
    """Parsing takes many times the memory of the text, so count first."""
    bounds.check_table(data.count(b"{") + data.count(b"[") - 2 * COLUMNS, 0)
    # A parsed value takes at least twice the room of one in an array.
    bounds.check_cells(2 * data.count(b","))
    start = data.find(b"[")
    for _ in range(2 * COLUMNS):
        if start < 0 or (stop := data.find(b"]", start)) < 0:
            return
        if data.find(b"{", start, stop) < 0:
            bounds.check_table(data.count(b",", start, stop) + 1, 0)
        start = data.find(b"[", stop)


def _blocks(table: Table, data: bytes, numeric: Numeric) -> Iterator[Block]:
    """The columns, parsed again with every digit where a time is too large for a float64."""
    (block,) = table.blocks(numeric)
    for position, most in numeric.items():
        if most < math.inf:
            floats = packed([cell for cell in block[position] if type(cell) is float])
            if floats is not None and (abs(floats) > most).any():
                block = list(_columns(_parsed_exactly(data), table.bounds)[1].values())
                break
    yield block


def _parsed(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # Python's parser takes NaN and 1e999, so that their row and column can be named.
        return _parsed_exactly(data, float)


def _parsed_exactly(data: bytes, number: Any = Decimal) -> Any:
    """One value, or the list of the values that follow one another as JSON Lines has them."""
    decoder, values, at = json.JSONDecoder(parse_float=number), [], 0
    try:
        text = data.decode(json.detect_encoding(data))
        while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"The JSON is broken at line {error.lineno}, character {error.colno}: {error.msg}. "
            "Correct it there."
        ) from None
    except (ValueError, ArithmeticError, RecursionError):
        raise InputError(f"The data is not JSON text that can be read. {_FORMS}") from None
    return values[0] if len(values) == 1 else values or None


def _columns(value: Any, bounds: Bounds) -> tuple[str | None, dict[str, Any]]:
    kind = None
    if isinstance(value, dict):
        if "global" in value and "captures" in value:
            raise InputError(
                "This is SigMF metadata, without its samples. Give the .sigmf-data file with it, "
                "or both as one .sigmf archive."
            )
        for key, inner in value.items():
            named = {"pulses": "pulses", "rows": "features"}.get(key.lower())
            if named and (type(inner) is dict or _is_rows(inner)):
                kind, value = named, inner
                break
        else:
            tables = [inner for inner in value.values() if inner and _is_rows(inner)]
            value = tables[0] if len(tables) == 1 else value
    if isinstance(value, dict):
        if any(type(cells) is list for cells in value.values()):
            return kind, value
        if kind is None and not any(
            isinstance(cell, int | float | Decimal) for cell in value.values()
        ):
            raise InputError(f"The JSON holds no table. {_FORMS}")
        value = [value]
    if not isinstance(value, list):
        raise InputError(f"The JSON holds no table. {_FORMS}")
    return kind, _transposed(value, bounds)


def _is_rows(value: Any) -> bool:
    return type(value) is list and (not value or type(value[0]) is dict)


def _transposed(rows: list[Any], bounds: Bounds) -> dict[str, Any]:
    if set(map(type, rows)) - {dict}:
        row = next(at for at, row in enumerate(rows) if type(row) is not dict)
        raise InputError(f"Row {row + 1} is not an object. {_FORMS}")
    if len(rows) == 1:
        return {name: [cell] for name, cell in rows[0].items()}
    if rows and len(rows[0]) > 1 and set(map(len, rows)) == {len(rows[0])}:
        with suppress(KeyError):
            in_order = zip(*map(itemgetter(*rows[0]), rows), strict=True)
            return dict(zip(rows[0], map(list, in_order), strict=True))
    names = dict.fromkeys(chain.from_iterable(rows))
    bounds.check_table(len(rows), len(names))
    columns: dict[str, list[Any]] = {}
    first: dict[str, str] = {}
    for name in names:
        cells = [row.get(name) for row in rows]
        other = first.setdefault(headers.key(name), name)
        if other != name and not any(name in row and other in row for row in rows):
            # One key, spelled in two ways in different rows.
            cells = [
                new if old is None else old for old, new in zip(columns[other], cells, strict=True)
            ]
            name = other
        columns[name] = cells
    return columns
