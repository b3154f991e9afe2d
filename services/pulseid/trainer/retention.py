"""Removing the oldest results. Labelled examples are copies, and are never removed."""

from pulseid.trainer import trains
from pulseid.trainer.schema import DAY_NS
from pulseid.trainer.store import Connection, count

# One step holds the writer only briefly.
_STEP_ROWS = 500
_STEP_SIGHTINGS = 20_000


def used_bytes(db: Connection) -> int:
    """The file does not shrink, but its free pages are used again."""
    pages, free, size = (
        int(db.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def expire(db: Connection, before_ns: int, most_bytes: int) -> bool:
    """Remove some of what was stored before a time or is beyond a size. True if more may be due."""
    too_large = used_bytes(db) > most_bytes
    last, touched, sightings = 0, set(), 0
    query = "SELECT id, train, stored_ns, sightings FROM chunks ORDER BY id LIMIT ?"
    for chunk in db.execute(query, (_STEP_ROWS,)).fetchall():
        if sightings >= _STEP_SIGHTINGS or not (too_large or chunk["stored_ns"] < before_ns):
            break
        last, sightings = chunk["id"], sightings + chunk["sightings"]
        touched.add(chunk["train"])
    db.execute("DELETE FROM chunks WHERE id <= ?", (last,))
    trains.delete_emptied(db, touched)
    count(db, "expired_sightings", sightings)

    # Totals are small, so they outlive the sightings that the size limit removes.
    totals = db.execute(
        "DELETE FROM activity WHERE (span_ns, start_ns, site, emitter) IN"
        " (SELECT span_ns, start_ns, site, emitter FROM activity WHERE touched_day < ? LIMIT ?)",
        (before_ns // DAY_NS - 1, _STEP_ROWS),
    ).rowcount
    gone = db.execute(
        "DELETE FROM candidates WHERE id IN"
        " (SELECT id FROM candidates WHERE stored_ns < ? LIMIT ?) RETURNING id",
        (before_ns, _STEP_ROWS),
    ).fetchall()
    db.executemany("DELETE FROM candidate_sites WHERE candidate = ?", gone)
    db.execute("DELETE FROM edges WHERE contact_ns < ?", (before_ns,))
    return bool(last or totals or gone)
