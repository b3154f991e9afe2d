"""Events. Each is committed with the change that it reports, and read from there by every feed."""

import time
from collections.abc import AsyncGenerator

from pulseid.trainer.store import Connection, Store, count, fact
from pulseid.wire.v1.trainer_pb2 import Event

# Of each kind, so that a busy site's trains do not push out what happens seldom.
_KEPT = {"trains": 300, "job": 300}
_KEPT_OTHERS = 10_000
_TRIM_EVERY = 50


def add(db: Connection, event: Event) -> None:
    """Ids are microseconds, so they go on rising even after the store is restored from a backup."""
    now_ns = time.time_ns()
    number = max(last_id(db) + 1, now_ns // 1_000)
    event.id = str(number)
    event.time.FromNanoseconds(now_ns)
    db.execute(
        "INSERT INTO events VALUES (?, ?, ?)", (number, event.kind, event.SerializeToString())
    )
    count(db, counter := f"{event.kind}_events", 1)
    if fact(db, counter) % _TRIM_EVERY == 0:
        db.execute(
            "DELETE FROM events WHERE kind = ?1 AND id <= "
            "(SELECT id FROM events WHERE kind = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
            (event.kind, _KEPT.get(event.kind, _KEPT_OTHERS)),
        )


def last_id(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])


async def follow(
    store: Store, after: int, kind: str = ""
) -> AsyncGenerator[tuple[int, bytes], None]:
    """Each later event's id and serialized message, for ever."""
    query = (
        f"SELECT id, data FROM events WHERE id > ? AND {'kind = ?' if kind else '? IS NOT NULL'}"
    )

    def later(db: Connection) -> list[tuple[int, bytes]]:
        return db.execute(f"{query} ORDER BY id LIMIT 32", (after, kind)).fetchall()

    while True:
        written = store.next_write()
        found = await store.read(later)
        for number, data in found:
            yield (after := number), data
        if len(found) < 32:
            await written.wait()
