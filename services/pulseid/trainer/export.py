"""Results as CSV or JSON, a page at a time."""

import io
import time
from collections.abc import AsyncIterator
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
from pulseid.trainer.schema import HOUR_NS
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
_STORED = {
    "train": "public_id",
    "label": "label_name",
    "verdict": "verdict_name",
    "best_match": "best_name",
    "model_version": "version",
    "first_seen": "first_ns",
    "last_seen": "last_ns",
}


async def export(store: Store, request: pb.ExportRequest) -> AsyncIterator[bytes]:
    """The trains that match when the call begins, oldest first; or their sightings, by train."""
    if request.format not in {"", "csv", "json"}:
        raise InputError(f"The format is {request.format[:40]!r}. Use csv or json.")
    if request.rows not in {"", "trains", "sightings"}:
        raise InputError(f"The rows are {request.rows[:40]!r}. Use trains or sightings.")
    as_json = request.format == "json"
    pages = await store.read(
        _SightingPages if request.rows == "sightings" else _TrainPages, request.filter
    )
    yield b"[" if as_json else _csv(pl.DataFrame(schema=pages.schema))
    separator = b""
    while not pages.done:
        if data := await store.read(lambda db: _written(pages.next(db), as_json)):
            yield separator + data
            separator = b"," * as_json
    if as_json:
        yield b"]\n"


class _TrainPages:
    """No snapshot stays open between pages, since a slow reader would let the log grow."""

    def __init__(self, db: Connection, wanted: pb.ResultFilter) -> None:
        self.schema: dict[str, Any] = _TRAINS
        conditions, values = queries.train_filter(db, wanted)
        rows = db.execute(f"SELECT id FROM trains WHERE NOT merged_into{conditions}", values)
        self._ids = np.sort(np.fromiter((row[0] for row in rows), np.int64))

    @property
    def done(self) -> bool:
        return not len(self._ids)

    def next(self, db: Connection) -> pl.DataFrame:
        rows = self._take(db, _PAGE_ROWS)
        columns: dict[str, Any] = {k: [row[_STORED.get(k, k)] for row in rows] for k in _TRAINS}
        columns["recognizer"] = [RECOGNIZERS[code] for code in columns["recognizer"]]
        columns["pri_type"] = [(*PRI_TYPES, None)[code] for code in columns["pri_type"]]
        columns["candidate"] = [number or None for number in columns["candidate"]]
        return _frame(columns, _TRAINS)

    def _take(self, db: Connection, most: int) -> list[Any]:
        ids, self._ids = self._ids[:most].tolist(), self._ids[most:]
        return queries.train_rows(db, ids)


class _SightingPages(_TrainPages):
    """The columns take in those of any table that a model of the user's own has read."""

    def __init__(self, db: Connection, wanted: pb.ResultFilter) -> None:
        super().__init__(db, wanted)
        features = dict.fromkeys(STANDARD_NUMBERS, _REAL) | dict.fromkeys(
            STANDARD_CATEGORIES, _TEXT
        )
        for (layout,) in db.execute("SELECT id FROM layouts").fetchall():
            numbers, categories = chunks.columns_of(db, layout)
            own = dict.fromkeys(numbers, _REAL) | dict.fromkeys(categories, _TEXT)
            features |= {_column(name): kind for name, kind in own.items() if name not in features}
        self.schema = _SIGHTINGS | features
        self._since, self._until = queries.time_range(wanted)
        self._begun_ns = time.time_ns()
        # The train that is under way, and the time and id of its last chunk so far.
        self._train: list[Any] = []
        self._after = (0, 0)

    @property
    def done(self) -> bool:
        return super().done and not self._train

    def next(self, db: Connection) -> pl.DataFrame:
        chosen: list[Any] = []
        trains: dict[int, Any] = {}
        size = 0
        while size < _PAGE_SIGHTINGS and len(trains) < _PAGE_ROWS and not self.done:
            if not self._train:
                self._train, self._after = self._take(db, 1), (self._since, 0)
                continue
            (train,) = self._train
            trains[train["id"]] = train
            for chunk in db.execute(
                "SELECT * FROM chunks WHERE train = ?1 AND last_ns BETWEEN ?2 AND ?4"
                " AND (last_ns > ?2 OR id > ?3) AND sightings AND stored_ns <= ?5"
                " ORDER BY last_ns, id",
                (train["id"], *self._after, self._until + HOUR_NS, self._begun_ns),
            ):
                chosen.append(chunk)
                self._after = chunk["last_ns"], chunk["id"]
                if (size := size + chunk["sightings"]) >= _PAGE_SIGHTINGS:
                    break
            else:
                self._train = []
        frames = [pl.DataFrame(schema=self.schema)]
        for _, same in groupby(chosen, lambda chunk: chunk["layout"]):
            frames.append(_frame(_sighting_columns(db, list(same), trains), self.schema))
        in_time = (pl.col("last_seen") >= self._since) & (pl.col("first_seen") < self._until)
        return pl.concat(frames).filter(in_time)


def _column(name: str) -> str:
    return f"feature_{name}" if name in _SIGHTINGS else name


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
