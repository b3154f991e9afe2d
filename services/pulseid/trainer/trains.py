"""The rows of the trains table, as a stream's records change them."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Int64s
from pulseid.trainer.store import Connection
from pulseid.wire.v1.common_pb2 import Snippet
from pulseid.wire.v1.trainer_pb2 import PulseRun

_SHARED = ("stream", "kind", "source", "provisional", "baseband", "version")
_OWN = (
    *("number", "first_ns", "last_ns", "pulses", "verdict", "best", "confidence", "recognizer"),
    *("rf_mhz", "pw_us", "pri_us", "pri_type", "amplitude_db", "aoa_deg", "bandwidth_mhz"),
)
_UPSERT = f"""
    INSERT INTO trains ({", ".join(_SHARED + _OWN)}, settled_pulses)
    VALUES ({", ".join("?" * len(_SHARED + _OWN))}, iif(?4, 0, ?10))
    ON CONFLICT (stream, number) DO UPDATE SET
        {", ".join(f"{name} = excluded.{name}" for name in _SHARED[3:] + _OWN[3:])},
        last_ns = max(last_ns, excluded.last_ns), settled_pulses = iif(?4, settled_pulses, ?10)
    RETURNING id, number, sightings, grouped, emitter, candidate
"""
_SNIPPETS = 16
# An excerpt this long shows a PRI pattern, so it may replace a longer one that is older.
_ENOUGH_PULSES = 32


def upsert(
    db: Connection, shared: tuple[Any, ...], columns: Mapping[str, NDArray[Any]]
) -> list[sqlite3.Row]:
    """`shared` holds the values of `_SHARED`, and `columns` those of `_OWN` for each train."""
    rows = zip(*(columns[name].tolist() for name in _OWN), strict=True)
    return [db.execute(_UPSERT, shared + row).fetchall()[0] for row in rows]


def retract(db: Connection, stream: str) -> list[int]:
    """Take back a stream's provisional answer, and give the trains that it had touched."""
    rows = db.execute(
        "UPDATE trains INDEXED BY trains_provisional SET provisional = 0, pulses = settled_pulses"
        " WHERE stream = ? AND provisional RETURNING id",
        (stream,),
    ).fetchall()
    db.executemany(
        "DELETE FROM chunks INDEXED BY chunks_provisional WHERE train = ? AND provisional", rows
    )
    return [row[0] for row in rows]


def delete_emptied(db: Connection, ids: Iterable[int]) -> None:
    """Delete those of these trains that have no chunk left, and the trains merged into them."""
    for train in ids:
        if not db.execute("SELECT 1 FROM chunks WHERE train = ?", (train,)).fetchone():
            gone = db.execute(
                "DELETE FROM trains WHERE id = ?1 OR merged_into = ?1 AND merged_into > 0"
                " RETURNING id",
                (train,),
            ).fetchall()
            db.executemany(
                "DELETE FROM marks WHERE train = ?1"
                " AND NOT EXISTS (SELECT 1 FROM examples WHERE train = ?1 AND train > 0)",
                gone,
            )


def add_snippets(db: Connection, train: int, snippets: Iterable[Snippet]) -> None:
    """A provisional answer shows pulses that its settled form repeats."""
    db.executemany(
        "INSERT INTO snippets SELECT ?1, ?2 FROM (SELECT count(*) AS kept, total(data = ?2) AS same"
        f" FROM snippets WHERE train = ?1) WHERE ?1 AND kept < {_SNIPPETS} AND NOT same",
        ((train, snippet.SerializeToString()) for snippet in snippets),
    )


def snippets_of(db: Connection, train: int) -> list[Snippet]:
    rows = db.execute(f"SELECT data FROM snippets WHERE train = ? LIMIT {_SNIPPETS}", (train,))
    return [Snippet.FromString(data) for (data,) in rows]


def set_excerpt(db: Connection, train: int, run: PulseRun) -> None:
    db.execute(
        "INSERT INTO excerpts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET pulses = ?2, data = ?3"
        f" WHERE ?2 >= min(pulses, {_ENOUGH_PULSES})",
        (train, len(run.toa_us), run.SerializeToString()),
    )


def show_labels(db: Connection, trains: Sequence[Sequence[int]]) -> None:
    """Let each of these trains go by its newest label that is not undone."""
    db.executemany(
        """UPDATE trains SET (label, named) = (
            SELECT coalesce(max(id), 0), labels.emitter FROM marks JOIN labels ON id = marks.label
            WHERE train = ?1 AND NOT undone
        ) WHERE id = ?1""",
        trains,
    )


class Ids:
    """From one stream's train numbers to row ids, following merges. 0 is no such train."""

    def __init__(self, db: Connection, stream: str, known: Mapping[int, int]) -> None:
        self._db, self._stream, self._known = db, stream, dict(known)

    def __getitem__(self, number: int) -> int:
        if number not in self._known:
            row = self._db.execute(
                "SELECT iif(merged_into, merged_into, id) FROM trains"
                " WHERE (stream, number) = (?, ?)",
                (self._stream, number),
            ).fetchone()
            self._known[number] = row[0] if row else 0
        return self._known[number]

    def of(self, numbers: Int64s) -> Int64s:
        distinct, position = np.unique(numbers, return_inverse=True)
        return np.array([self[number] for number in distinct.tolist()], np.int64)[position]

    def public(self, train: int) -> str:
        (number,) = self._db.execute("SELECT number FROM trains WHERE id = ?", (train,)).fetchone()
        return f"{self._stream}-{number}"

    def merge(self, absorbed: int, kept: int, provisional: bool) -> None:
        old, new = self[absorbed], self[kept]
        if not new or old == new:
            return
        self._known = {k: new if v == old > 0 else v for k, v in self._known.items()}
        self._known[absorbed] = new
        if provisional:
            # The absorbed train stays until the merge is settled, so its pulses stay with it.
            self._db.execute(
                "UPDATE trains SET pulses = pulses - "
                "(SELECT total(pulses) FROM trains WHERE id = ?) WHERE id = ? AND provisional",
                (old, new),
            )
        elif old:
            _absorb(self._db, old, new)


def _absorb(db: Connection, old: int, new: int) -> None:
    """The absorbed row stays, empty, so that an id which a caller was given still leads here."""
    for statement in (
        "INSERT INTO credit SELECT ?2, first_ns, last_ns, sightings, pulses FROM hours"
        " WHERE train = ?1",
        "INSERT INTO credit SELECT ?1, first_ns, last_ns, -sightings, -pulses FROM hours"
        " WHERE train = ?1 AND ?2",
        "UPDATE chunks SET train = ?2 WHERE train = ?1",
        "UPDATE snippets SET train = ?2 WHERE train = ?1",
        "UPDATE trains SET merged_into = ?2, pulses = 0, settled_pulses = 0"
        " WHERE id = ?1 OR merged_into = ?1 AND merged_into > 0",
        "UPDATE trains SET first_ns = min(first_ns, (SELECT first_ns FROM trains WHERE id = ?1))"
        " WHERE id = ?2",
        "INSERT OR IGNORE INTO marks SELECT ?2, label FROM marks"
        " WHERE train = ?1 AND NOT (SELECT label FROM trains WHERE id = ?2)",
    ):
        db.execute(statement, (old, new))
    show_labels(db, [(new,)])
