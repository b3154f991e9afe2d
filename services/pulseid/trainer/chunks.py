"""Sightings as they are stored: fixed-width rows, many to a blob."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Int32s, Int64s
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.core.verdicts import Verdicts
from pulseid.trainer import names
from pulseid.trainer.schema import HOUR_NS
from pulseid.trainer.store import Connection

Rows = NDArray[np.void]

MEASURED = ("amplitude_db", "aoa_deg", "bandwidth_hz")
# A reader takes whole chunks, so none is large.
_CHUNK_ROWS = 4_096


@dataclass(frozen=True, eq=False)
class Packed:
    """`layout` names the columns of `rows["numbers"]` and `rows["words"]`."""

    layout: int
    rows: Rows


@lru_cache(maxsize=64)
def _row_type(numbers: int, words: int) -> np.dtype[np.void]:
    """`toa_ns` is on the receiver's clock, and the other times are UTC. `best` is an emitter."""
    fields: list[Any] = [(name, "<i8") for name in ("first_ns", "last_ns", "toa_ns")]
    fields += [("pulses", "<i4"), ("best", "<i4"), ("known", "?"), ("recognizer", "u1")]
    fields += [(name, "<f4") for name in ("confidence", *MEASURED)]
    return np.dtype([*fields, ("numbers", "<f8", (numbers,)), ("words", "<i4", (words,))])


def pack(db: Connection, table: FeatureTable, verdicts: Verdicts, version: int) -> Packed:
    """Rows with these features and verdicts. The caller fills in times and measurements."""
    rows = np.zeros(len(verdicts), _row_type(len(table.numbers), len(table.categories)))
    rows["best"] = emitter_ids(db, verdicts, version)
    rows["known"], rows["recognizer"] = verdicts.known, verdicts.recognizer
    rows["confidence"] = verdicts.confidence
    for name in MEASURED:
        rows[name] = np.nan
    for position, column in enumerate(table.numbers.values()):
        rows["numbers"][:, position] = column
    for position, text in enumerate(table.categories.values()):
        rows["words"][:, position] = _ids(text, lambda level: names.word_id(db, level))
    layout = json.dumps([[*table.numbers], [*table.categories]])
    return Packed(names.word_id(db, layout, "layouts"), rows)


def emitter_ids(db: Connection, verdicts: Verdicts, version: int) -> Int32s:
    return _ids(verdicts.best, lambda name: names.emitter_id(db, name, version))


def _ids(text: Category, id_of: Callable[[str], int]) -> Int32s:
    ids = np.zeros(len(text.levels) + 1, np.int32)
    for code in np.bincount(text.codes - MISSING)[1:].nonzero()[0].tolist():
        ids[code] = id_of(text.levels[code])
    return ids[text.codes]


def add(db: Connection, packed: Packed, train: Int64s, version: int, provisional: bool) -> None:
    """Store each row under its train's id."""
    if not len(train):
        return
    hour = packed.rows["last_ns"] // HOUR_NS
    order = np.lexsort((hour, train))
    rows, train, hour = packed.rows.take(order), train[order], hour[order]
    begins = np.r_[True, (train[1:] != train[:-1]) | (hour[1:] != hour[:-1])]
    begins[::_CHUNK_ROWS] = True
    starts = begins.nonzero()[0]
    ends = np.r_[starts[1:], len(rows)]
    columns = (
        train[starts],
        np.minimum.reduceat(rows["first_ns"], starts),
        np.maximum.reduceat(rows["last_ns"], starts),
        ends - starts,
        np.add.reduceat(rows["pulses"], starts, dtype=np.int64),
    )
    data, size = rows.view(np.uint8).data, rows.itemsize
    blobs = [data[start * size : end * size] for start, end in zip(starts, ends, strict=True)]
    shared = (time.time_ns(), provisional, version, packed.layout)
    each = zip(*(column.tolist() for column in columns), blobs, strict=True)
    db.executemany(
        "INSERT INTO chunks VALUES (NULL, ?5, ?1, ?2, ?3, ?4, ?6, ?7, ?8, ?9, ?10)",
        (shared + chunk for chunk in each),
    )


def add_empty(db: Connection, train: int, provisional: bool) -> None:
    """Retention works through chunks, so a train without sightings needs one too."""
    db.execute(
        "INSERT INTO chunks SELECT NULL, ?1, ?2, ?3, 0, 0, 0, 0, 0, 0, x''"
        " WHERE NOT EXISTS (SELECT 1 FROM chunks WHERE train = ?1)",
        (train, time.time_ns(), provisional),
    )


def columns_of(db: Connection, layout: int) -> tuple[list[str], list[str]]:
    numbers, categories = json.loads(names.word(db, layout, "layouts"))
    return numbers, categories


def unpack(db: Connection, chunks: Sequence[sqlite3.Row]) -> tuple[Rows, FeatureTable]:
    """One or more chunks of one layout."""
    numbers, categories = columns_of(db, chunks[0]["layout"])
    data = b"".join(chunk["data"] for chunk in chunks)
    rows = np.frombuffer(data, _row_type(len(numbers), len(categories)))
    words = [as_text(ids, lambda each: names.word(db, each)) for ids in rows["words"].T]
    values = np.ascontiguousarray(rows["numbers"].T)
    return rows, FeatureTable(
        dict(zip(numbers, values, strict=True)), dict(zip(categories, words, strict=True))
    )


def as_text(ids: NDArray[np.integer], text_of: Callable[[int], str]) -> Category:
    """Id 0 is an empty cell."""
    used = np.setdiff1d(ids, [0])
    codes = np.where(ids == 0, MISSING, np.searchsorted(used, ids)).astype(np.int32)
    return Category(codes, tuple(map(text_of, used.tolist())))


def newest(db: Connection, train: int, sightings: int) -> list[sqlite3.Row]:
    """A train's last chunks, oldest first: as few as hold that many sightings."""
    found = []
    query = "SELECT * FROM chunks WHERE train = ? AND sightings ORDER BY last_ns DESC, id DESC"
    for chunk in db.execute(query, (train,)):
        found.append(chunk)
        if (sightings := sightings - chunk["sightings"]) <= 0:
            break
    return found[::-1]
