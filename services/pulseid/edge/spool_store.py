"""The spool's tables. Each function runs within one transaction."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pulseid.wire.v1.edge_pb2 import Records

MIGRATIONS = (
    """
    CREATE TABLE records (
        sequence INTEGER PRIMARY KEY, spool_id TEXT NOT NULL, sightings INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE TABLE replies (
        age INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, digest BLOB NOT NULL, reply BLOB NOT NULL
    );
    CREATE TABLE totals (
        last_sequence, sent_through, records, size_bytes, reply_bytes, dropped_records,
        dropped_sightings
    );
    INSERT INTO totals VALUES (0, 0, 0, 0, 0, 0, 0)
    """,
)
# What a remembered reply takes besides its own bytes: the key, twice, and the digest.
_REPLY_OVERHEAD = 128


@dataclass(frozen=True, slots=True)
class Spooled:
    record: bytes
    sightings: int


@dataclass(frozen=True, slots=True)
class Remembered:
    """The reply to a request that had an idempotency key. `digest` is of the request."""

    key: bytes
    digest: bytes
    reply: bytes


class Totals(NamedTuple):
    """Kept beside the rows, so that neither a start nor a commit has to count them."""

    last_sequence: int
    sent_through: int
    records: int
    size_bytes: int
    reply_bytes: int
    dropped_records: int
    dropped_sightings: int


_SAVE = f"UPDATE totals SET ({', '.join(Totals._fields)}) = (?, ?, ?, ?, ?, ?, ?)"


def totals(db: sqlite3.Connection) -> Totals:
    return Totals(*db.execute("SELECT * FROM totals").fetchone())


def limit_growth(db: sqlite3.Connection, room_bytes: int) -> int:
    """Past this much growth, only the pages of deleted rows are used. Gives the largest size."""
    (pages,) = db.execute("PRAGMA page_count").fetchone()
    (page_bytes,) = db.execute("PRAGMA page_size").fetchone()
    most_pages = min(pages + room_bytes // page_bytes, 1 << 30)
    db.execute(f"PRAGMA max_page_count = {most_pages}")
    return int(most_pages * page_bytes)


def append(
    db: sqlite3.Connection,
    spool_id: str,
    records: Sequence[Spooled],
    replies: Sequence[Remembered],
    limit_bytes: int,
    reply_limit_bytes: int,
) -> Totals:
    """Add records and replies, dropping the oldest of each past its limit."""
    before = totals(db)
    numbered = enumerate(records, before.last_sequence + 1)
    rows = [(number, spool_id, each.sightings, each.record) for number, each in numbered]
    db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
    now = before._replace(
        last_sequence=before.last_sequence + len(records),
        records=before.records + len(records),
        size_bytes=before.size_bytes + sum(len(each.record) for each in records),
    )
    if now.size_bytes > limit_bytes:
        now = _drop_oldest(db, now, limit_bytes)
    if replies:
        now = now._replace(reply_bytes=_remember(db, replies, now.reply_bytes, reply_limit_bytes))
    return _save(db, now)


def recall(db: sqlite3.Connection, key: bytes) -> Remembered | None:
    row = db.execute("SELECT digest, reply FROM replies WHERE key = ?", (key,)).fetchone()
    return row and Remembered(key, *row)


def oldest(db: sqlite3.Connection, after: int, most_bytes: int) -> Records:
    """The records that follow sequence `after`, from one spool id; at least one, if any do."""
    batch, size = Records(), 0
    query = "SELECT spool_id, sequence, record FROM records WHERE sequence > ? ORDER BY sequence"
    for spool_id, sequence, record in db.execute(query, (after,)):
        size += len(record)
        if batch.entries and (size > most_bytes or spool_id != batch.spool_id):
            break
        batch.spool_id = spool_id
        batch.entries.add(sequence=sequence, record=record)
    return batch


def take(db: sqlite3.Connection, acknowledged: int, most_bytes: int) -> tuple[Records, Totals]:
    """Delete what the trainer has, and mark the oldest of the rest as sent."""
    before, batch = totals(db), oldest(db, acknowledged, most_bytes)
    count, size = db.execute(
        "SELECT count(*), total(length(record)) FROM records WHERE sequence <= ?", (acknowledged,)
    ).fetchone()
    db.execute("DELETE FROM records WHERE sequence <= ?", (acknowledged,))
    now = before._replace(
        records=before.records - count,
        size_bytes=before.size_bytes - int(size),
        sent_through=max(before.sent_through, batch.entries[-1].sequence if batch.entries else 0),
    )
    return batch, now if now == before else _save(db, now)


def _drop_oldest(db: sqlite3.Connection, now: Totals, limit_bytes: int) -> Totals:
    """Spare what was sent: it may be stored already, and must not count as dropped as well."""
    last = count = size = sightings = 0
    for sequence, length, held in db.execute(
        "SELECT sequence, length(record), sightings FROM records "
        "WHERE sequence > ? AND sequence < ? ORDER BY sequence",
        (now.sent_through, now.last_sequence),
    ):
        last, count, size, sightings = sequence, count + 1, size + length, sightings + held
        if now.size_bytes - size <= limit_bytes:
            break
    db.execute("DELETE FROM records WHERE sequence > ? AND sequence <= ?", (now.sent_through, last))
    return now._replace(
        records=now.records - count,
        size_bytes=now.size_bytes - size,
        dropped_records=now.dropped_records + count,
        dropped_sightings=now.dropped_sightings + sightings,
    )


def _remember(
    db: sqlite3.Connection, replies: Sequence[Remembered], size: int, limit_bytes: int
) -> int:
    """Forget the oldest replies to make room for these. Gives the new size."""
    size += sum(len(each.reply) + _REPLY_OVERHEAD for each in replies)
    last = 0
    for age, length in db.execute("SELECT age, length(reply) FROM replies ORDER BY age"):
        if size <= limit_bytes:
            break
        last, size = age, size - length - _REPLY_OVERHEAD
    db.execute("DELETE FROM replies WHERE age <= ?", (last,))
    rows = [(each.key, each.digest, each.reply) for each in replies]
    db.executemany("INSERT INTO replies VALUES (NULL, ?, ?, ?)", rows)
    return size


def _save(db: sqlite3.Connection, now: Totals) -> Totals:
    db.execute(_SAVE, now)
    return now
