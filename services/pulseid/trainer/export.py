"""Results as CSV or JSON, a page at a time, so that memory stays flat and no writer waits."""

import io
from collections.abc import AsyncIterator, Callable
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from pulseid.core.errors import InputError
from pulseid.core.features import PRI_TYPES, STANDARD_CATEGORIES, STANDARD_NUMBERS, Category
from pulseid.core.names import UNKNOWN
from pulseid.core.verdicts import RECOGNIZERS
from pulseid.formats.write import write_csv
from pulseid.trainer import chunks, names, queries
from pulseid.trainer.store import Connection, Store
from pulseid.wire.v1 import trainer_pb2 as pb

_PAGE_ROWS, _PAGE_SIGHTINGS = 2_000, 10_000
_TEXT, _WHOLE, _REAL = pl.String(), pl.Int64(), pl.Float64()
_PLACE = dict.fromkeys(("site", "edge", "receiver"), _TEXT)
_VERDICT = {
    **dict.fromkeys(("label", "verdict", "best_match"), _TEXT),
    "confidence": _REAL,
    "recognizer": _TEXT,
    "model_version": _WHOLE,
    "provisional": pl.Boolean(),
    "pulses": _WHOLE,
}
_MEASURED = dict.fromkeys(("amplitude_db", "aoa_deg", "bandwidth_mhz"), _REAL)
_HEAD = {"train": _TEXT, "first_seen": _WHOLE, "last_seen": _WHOLE, **_PLACE, **_VERDICT}
_TRAINS = {
    **_HEAD,
    "sightings": _WHOLE,
    "candidate": _WHOLE,
    "baseband": pl.Boolean(),
    "rf_mhz": _REAL,
    "pw_us": _REAL,
    "pri_us": _REAL,
    "pri_type": _TEXT,
    **_MEASURED,
}
_SIGHTINGS = {**_HEAD, "toa_ns": _WHOLE, **_MEASURED}

# A page, and the id from which the next one goes on; or None at the end.
_Page = tuple[pl.DataFrame, int] | None


async def export(store: Store, request: pb.ExportRequest) -> AsyncIterator[bytes]:
    """All that is stored when the call begins, in the order in which it was stored."""
    if request.format not in {"", "csv", "json"}:
        raise InputError(f"The format is {request.format[:40]!r}. Use csv or json.")
    if request.rows not in {"", "trains", "sightings"}:
        raise InputError(f"The rows are {request.rows[:40]!r}. Use trains or sightings.")
    as_json, of_sightings = request.format == "json", request.rows == "sightings"
    schema, end = await store.read(_scope, of_sightings)
    page: Callable[..., _Page] = _sightings if of_sightings else _trains

    def text(db: Connection, after: int) -> tuple[bytes, int] | None:
        found = page(db, request.filter, schema, after, end)
        return found and (_written(found[0], as_json), found[1])

    await store.read(queries.train_filter, request.filter)  # Refuse before the first byte.
    yield b"[" if as_json else _csv(pl.DataFrame(schema=schema))
    after, separator = 0, b""
    while found := await store.read(text, after):
        data, after = found
        if data:
            yield separator + data
            separator = b"," * as_json
    if as_json:
        yield b"]\n"


def _scope(db: Connection, of_sightings: bool) -> tuple[dict[str, Any], int]:
    """The columns, which take in those of any table that a model of the user's own has read."""
    table = "chunks" if of_sightings else "trains"
    (end,) = db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()
    if not of_sightings:
        return _TRAINS, end
    features = dict.fromkeys(STANDARD_NUMBERS, _REAL) | dict.fromkeys(STANDARD_CATEGORIES, _TEXT)
    for (layout,) in db.execute("SELECT id FROM layouts").fetchall():
        numbers, categories = chunks.columns_of(db, layout)
        own = dict.fromkeys(numbers, _REAL) | dict.fromkeys(categories, _TEXT)
        features |= {_column(name): kind for name, kind in own.items() if name not in features}
    return _SIGHTINGS | features, end


def _column(name: str) -> str:
    return f"feature_{name}" if name in _SIGHTINGS else name


def _trains(db: Connection, wanted: pb.ResultFilter, schema: Any, after: int, end: int) -> _Page:
    conditions, values = queries.train_filter(db, wanted)
    (first,) = db.execute("SELECT min(id) FROM trains WHERE id > ?", (after,)).fetchone()
    if first is None or first > end:
        return None
    last = min(first + _PAGE_ROWS, end)
    rows = db.execute(
        f"{queries.TRAIN_ROWS_BY_ID}{conditions} AND trains.id BETWEEN :first AND :last",
        values | {"first": first, "last": last},
    ).fetchall()
    stored = {"train": "public_id", "label": "label_name", "verdict": "verdict_name"}
    stored |= {"best_match": "best_name", "model_version": "version"}
    stored |= {"first_seen": "first_ns", "last_seen": "last_ns"}
    columns: dict[str, Any] = {k: [row[stored.get(k, k)] for row in rows] for k in schema}
    columns["recognizer"] = [RECOGNIZERS[code] for code in columns["recognizer"]]
    columns["pri_type"] = [(*PRI_TYPES, None)[code] for code in columns["pri_type"]]
    columns["candidate"] = [number or None for number in columns["candidate"]]
    return _frame(columns, schema), last


def _sightings(db: Connection, wanted: pb.ResultFilter, schema: Any, after: int, end: int) -> _Page:
    conditions, values = queries.train_filter(db, wanted)
    query = "SELECT id, train, first_ns, last_ns FROM chunks WHERE id BETWEEN ? AND ? ORDER BY id"
    trains: dict[int, Any] = {}
    chosen: list[Any] = []
    size = last = 0
    for chunk in db.execute(query, (after + 1, end)).fetchmany(_PAGE_ROWS):
        last = chunk["id"]
        if chunk["last_ns"] < values["since"] or chunk["first_ns"] >= values["until"]:
            continue
        if chunk["train"] not in trains:
            trains[chunk["train"]] = db.execute(
                f"{queries.TRAIN_ROWS_BY_ID}{conditions} AND trains.id = :id",
                values | {"id": chunk["train"], "since": 0},
            ).fetchone()
        if trains[chunk["train"]]:
            chosen += db.execute("SELECT * FROM chunks WHERE id = ? AND sightings", (last,))
            if chosen and (size := size + chosen[-1]["sightings"]) >= _PAGE_SIGHTINGS:
                break
    if not last:
        return None
    frames = [pl.DataFrame(schema=schema)]
    for _, same in groupby(chosen, lambda chunk: chunk["layout"]):
        frames.append(_frame(_sighting_columns(db, list(same), trains), schema))
    in_time = (pl.col("last_seen") >= values["since"]) & (pl.col("first_seen") < values["until"])
    return pl.concat(frames).filter(in_time), last


def _sighting_columns(db: Connection, stored: list[Any], trains: dict[int, Any]) -> dict[str, Any]:
    rows, table = chunks.unpack(db, stored)
    owner = np.repeat(np.arange(len(stored)), [chunk["sightings"] for chunk in stored])
    owners = [trains[chunk["train"]] for chunk in stored]

    def spread(values: list[Any]) -> pl.Series:
        return pl.Series(values).gather(owner)

    best = pl.Series(
        chunks.as_text(rows["best"], lambda each: names.emitter_name(db, each)).tolist(),
        dtype=_TEXT,
    )
    verdict = pl.select(
        pl.when(pl.Series(rows["known"].copy())).then(best).otherwise(pl.lit(UNKNOWN))
    ).to_series()
    named = spread([train["label_name"] if train["label"] else None for train in owners]).cast(
        _TEXT
    )
    return {
        **{_column(name): column for name, column in {**table.numbers, **table.categories}.items()},
        **{name: spread([train[name] for train in owners]) for name in _PLACE},
        **{
            name: rows[name].copy()
            for name in ("confidence", "pulses", "toa_ns", *chunks.MEASURED[:2])
        },
        "train": spread([train["public_id"] for train in owners]),
        "first_seen": rows["first_ns"].copy(),
        "last_seen": rows["last_ns"].copy(),
        "label": named.fill_null(verdict),
        "verdict": verdict,
        "best_match": best,
        "recognizer": Category(rows["recognizer"].astype(np.int32), RECOGNIZERS),
        "model_version": spread([chunk["version"] for chunk in stored]),
        "provisional": spread([chunk["provisional"] for chunk in stored]),
        "bandwidth_mhz": rows["bandwidth_hz"] / 1e6,
    }


def _frame(columns: dict[str, Any], schema: dict[str, Any]) -> pl.DataFrame:
    """The schema's columns, empty where they are not given."""
    given = {k: v.tolist() if isinstance(v, Category) else v for k, v in columns.items()}
    absent = [None] * len(given["train"])
    return pl.DataFrame(
        pl.Series(name, given.get(name, absent), strict=False).cast(kind, strict=False)
        for name, kind in schema.items()
    )


def _written(frame: pl.DataFrame, as_json: bool) -> bytes:
    """Rows alone: without CSV's header or JSON's brackets."""
    if not frame.height:
        return b""
    frame = frame.with_columns(
        pl.col("first_seen", "last_seen")
        .cast(pl.Datetime("ns"))
        .dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ"),
        pl.col("confidence", *_MEASURED).round(4),
    )
    if as_json:
        return frame.write_json().encode()[1:-1]
    return _csv(frame)[len(_csv(frame.clear())) :]


def _csv(frame: pl.DataFrame) -> bytes:
    write_csv(frame.to_dict(), file := io.BytesIO())
    return file.getvalue()
