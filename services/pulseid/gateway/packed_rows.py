"""Feature rows between a request and an edge's message, without NumPy.

In a server, each call into NumPy starts on cold caches, and a small request would make dozens.
"""

import struct
from array import array
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any, NamedTuple

import simdjson

from pulseid.core.errors import InputError
from pulseid.core.features import MISSING, STANDARD_CATEGORIES, FeatureTable
from pulseid.formats.bounds import REQUEST
from pulseid.formats.cells import spelled
from pulseid.formats.feature_tables import features_of
from pulseid.formats.json_tables import json_columns
from pulseid.formats.options import ReadOptions
from pulseid.wire.packing import FLOAT64, is_modest, packed
from pulseid.wire.v1 import common_pb2 as pb

# simdjson gives a column of numbers without making an object of each, which pays from this size.
_LONG_BYTES = 2048
_SHORT_TEXT = 64


class _Text(NamedTuple):
    cells: list[str | None]
    levels: Collection[str]


class PackedRows(NamedTuple):
    """`names` are those of `numbers`, which are float64, and those of `texts`."""

    rows: int
    names: tuple[tuple[str, ...], tuple[str, ...]]
    numbers: list[Any]
    texts: list[_Text]


def pack_table(table: FeatureTable) -> PackedRows:
    return PackedRows(
        len(table),
        (tuple(table.numbers), tuple(table.categories)),
        [packed(column, FLOAT64) for column in table.numbers.values()],
        [_Text(column.tolist(), column.levels) for column in table.categories.values()],
    )


def pack_json(data: bytes, options: ReadOptions) -> PackedRows | None:
    """The table that `read_bytes` gives, if every cell is a good number or text as it stands.

    None leaves any other body, and what there is to say about it, to `read_bytes`.
    """
    if options.ppm or options.sample_type or not data.startswith((b"{", b"[")):
        return None
    try:
        columns = (len(data) > _LONG_BYTES and _long_columns(data)) or _short_columns(data)
        return _packed(columns, options)
    except (InputError, TypeError, ValueError, LookupError, ArithmeticError, RuntimeError):
        return None


def merged(parts: Sequence[PackedRows]) -> pb.FeatureTable:
    """Tables with the same names, end to end."""
    number_names, category_names = parts[0].names
    message = pb.FeatureTable(
        number_names=number_names,
        numbers=b"".join(chain.from_iterable(zip(*[part.numbers for part in parts], strict=True))),
        category_names=category_names,
    )
    for pieces in zip(*[part.texts for part in parts], strict=True):
        levels = sorted(set().union(*[piece.levels for piece in pieces]))
        code_of = dict(zip([None, *levels], count(MISSING)))
        codes = [code_of[cell] for piece in pieces for cell in piece.cells]
        message.categories.add(codes=struct.pack(f"<{len(codes)}i", *codes), levels=levels)
    return message


def _short_columns(data: bytes) -> dict[str, Any]:
    columns = json_columns(data, REQUEST)[1]
    if set(map(type, columns.values())) != {list} or b"true" in data or b"false" in data:
        raise TypeError  # `array` would take false and true for numbers.
    return columns


def _long_columns(data: bytes) -> dict[str, Any] | None:
    """The lists of `{"rows": {NAME: [...], ...}}`. Those of numbers are buffers of float64."""
    document: Any = simdjson.Parser().parse(data)
    if not isinstance(document, simdjson.Object) or list(document) != ["rows"]:
        return None
    if not isinstance(rows := document["rows"], simdjson.Object):
        return None
    REQUEST.check_table(0, len(rows))
    lists: dict[str, Any] = {name: rows[name] for name in rows}
    # A name that is given twice, or a list in a list, which `as_buffer` would flatten.
    if not len(rows) == len(lists) == data.count(b"["):
        return None
    if set(map(type, lists.values())) != {simdjson.Array}:
        return None
    return {
        name: memoryview(cells.as_buffer(of_type="d")).cast("d")
        if isinstance(cells[0], int | float)
        else cells.as_list()
        for name, cells in lists.items()
    }


def _packed(columns: dict[str, Any], options: ReadOptions) -> PackedRows | None:
    block = list(columns.values())
    (rows,) = set(map(len, block))
    REQUEST.check_table(rows, len(block))
    number_names, text_names, numbers, texts = [], [], [], []
    for feature in features_of(tuple(columns), None, options):
        cells = block[feature.position]
        if feature.is_text:
            fold = feature.name in STANDARD_CATEGORIES
            for cell in (levels := set(cells)):
                if len(cell) > _SHORT_TEXT or not _stands(cell, fold):
                    return None
            text_names.append(feature.name)
            texts.append(_Text(cells, levels))
        elif feature.scale == 1:
            number_names.append(feature.name)
            numbers.append(array("d", cells) if type(cells) is list else cells)
        else:
            return None
    if not rows or not is_modest(b"".join(numbers)):
        return None
    return PackedRows(rows, (tuple(number_names), tuple(text_names)), numbers, texts)


@lru_cache(maxsize=1024)
def _stands(cell: str, fold: bool) -> bool:
    return "" != cell == spelled(cell, fold)
