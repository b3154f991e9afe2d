"""The registry's rules, over SQLite. Each function runs within one transaction."""

import sqlite3
import time

from pulseid.core.errors import ConflictError, InputError, NotFoundError
from pulseid.wire.v1 import registry_pb2 as pb

# `changes` is the history, and its newest row is the state. `undo` is the revision whose live
# version a rollback returns to, so that rollbacks walk backwards and do not alternate.
MIGRATIONS = (
    """
    CREATE TABLE versions (
        version INTEGER PRIMARY KEY AUTOINCREMENT,
        file TEXT NOT NULL, edge_file TEXT NOT NULL, description BLOB NOT NULL
    );
    CREATE TABLE changes (
        revision INTEGER PRIMARY KEY, live INTEGER NOT NULL, held INTEGER NOT NULL,
        undo INTEGER NOT NULL, description BLOB NOT NULL
    );
    CREATE TABLE pins (edge TEXT PRIMARY KEY, version INTEGER NOT NULL REFERENCES versions)
    """,
)
_PAGE, _LONGEST_PAGE = 100, 1_000
_HIGHEST = (1 << 63) - 1


def add_version(
    db: sqlite3.Connection,
    version: pb.Version,
    files: tuple[str, str],
    promotion: pb.Promotion | None,
) -> pb.Version:
    row = (*files, version.SerializeToString())
    version.version = db.execute("INSERT INTO versions VALUES (NULL, ?, ?, ?)", row).lastrowid or 0
    if promotion is not None:
        promote(db, version.version, promotion, version.created_by)
    return version


def get_version(db: sqlite3.Connection, number: int) -> pb.Version:
    return _described(number, _row(db, number)[2])


def files_of(db: sqlite3.Connection, number: int) -> tuple[str, str]:
    """The SHA-256 of the whole file, and of the copy for edges."""
    return _row(db, number)[:2]


def all_files(db: sqlite3.Connection) -> set[str]:
    return {name for row in db.execute("SELECT file, edge_file FROM versions") for name in row}


def list_versions(db: sqlite3.Connection, page: pb.PageRequest) -> pb.Versions:
    rows = db.execute(
        "SELECT version, description FROM versions WHERE version < ? ORDER BY 1 DESC LIMIT ?",
        _bounds(page),
    )
    return pb.Versions(versions=[_described(*row) for row in rows])


def history(db: sqlite3.Connection, page: pb.PageRequest) -> pb.Changes:
    rows = db.execute(
        "SELECT description FROM changes WHERE revision < ? ORDER BY revision DESC LIMIT ?",
        _bounds(page),
    )
    return pb.Changes(changes=[pb.Change.FromString(data) for (data,) in rows])


def state(db: sqlite3.Connection) -> pb.RegistryState:
    revision, live, held, undo = _at(db)
    pins = dict(db.execute("SELECT edge, version FROM pins"))
    previous = _at(db, undo)[1]
    return pb.RegistryState(revision=revision, live=live, held=held, pins=pins, previous=previous)


def assignments(db: sqlite3.Connection) -> dict[str, pb.Assignment]:
    """What each pinned edge should serve; and, under "", what all others should."""
    now = state(db)
    found = {"": pb.Assignment(revision=now.revision)}
    for edge, number in {"": now.live, **now.pins}.items():
        if number:
            found[edge] = pb.Assignment(revision=now.revision, edge_sha256=files_of(db, number)[1])
            found[edge].model.version = number
            found[edge].model.digest = get_version(db, number).digest
    return found


def promote(db: sqlite3.Connection, number: int, how: pb.Promotion, by: str) -> pb.RegistryState:
    _row(db, number)
    revision, live, held, undo = _at(db)
    _expect(how, revision)
    if how.automatic and held:
        raise ConflictError(
            "Automatic promotion is held since a rollback. Promote by hand, or release the hold."
        )
    action = "rollback" if how.rollback else "promote"
    change = pb.Change(action=action, version=number, live=number, by=by, reason=how.reason)
    return _record(db, change, held or how.rollback, undo if number == live else revision)


def rollback(db: sqlite3.Connection, request: pb.RollbackRequest, by: str) -> pb.RegistryState:
    revision, _, _, undo = _at(db)
    _expect(request, revision)
    _, earlier, _, before_that = _at(db, undo)
    if not earlier:
        raise InputError("No version was live before this one. Promote another instead.")
    change = pb.Change(
        action="rollback", version=earlier, live=earlier, by=by, reason=request.reason
    )
    return _record(db, change, True, before_that)


def release(db: sqlite3.Connection, by: str) -> pb.RegistryState:
    _, live, held, undo = _at(db)
    if not held:
        return state(db)
    return _record(db, pb.Change(action="release", live=live, by=by), False, undo)


def pin(db: sqlite3.Connection, edge: str, number: int, by: str) -> pb.RegistryState:
    if number:
        _row(db, number)
        db.execute("INSERT OR REPLACE INTO pins VALUES (?, ?)", (edge, number))
    elif not db.execute("DELETE FROM pins WHERE edge = ?", (edge,)).rowcount:
        return state(db)
    _, live, held, undo = _at(db)
    action = "pin" if number else "unpin"
    change = pb.Change(action=action, version=number, live=live, edge=edge, by=by)
    return _record(db, change, held, undo)


def _record(db: sqlite3.Connection, change: pb.Change, held: bool, undo: int) -> pb.RegistryState:
    change.revision, change.time_ns = _at(db)[0] + 1, time.time_ns()
    row = (change.revision, change.live, held, undo, change.SerializeToString())
    db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", row)
    return state(db)


def _at(db: sqlite3.Connection, revision: int = _HIGHEST) -> tuple[int, int, bool, int]:
    """Revision, live version, hold and undo, as they stood at `revision`."""
    row = db.execute(
        "SELECT revision, live, held, undo FROM changes "
        "WHERE revision <= ? ORDER BY revision DESC LIMIT 1",
        (revision,),
    ).fetchone()
    return (row[0], row[1], bool(row[2]), row[3]) if row else (0, 0, False, 0)


def _expect(request: pb.Promotion | pb.RollbackRequest, revision: int) -> None:
    if request.HasField("expected_revision") and request.expected_revision != revision:
        raise ConflictError(
            f"The registry has changed since revision {request.expected_revision}; it is at "
            f"{revision}. Look at what is live, and try again."
        )


def _row(db: sqlite3.Connection, number: int) -> tuple[str, str, bytes]:
    row: tuple[str, str, bytes] | None = db.execute(
        "SELECT file, edge_file, description FROM versions WHERE version = ?",
        (min(number, _HIGHEST),),
    ).fetchone()
    if row is None:
        raise NotFoundError(f"There is no model version {number}. See `pulseid models list`.")
    return row


def _described(number: int, data: bytes) -> pb.Version:
    version = pb.Version.FromString(data)
    version.version = number
    return version


def _bounds(page: pb.PageRequest) -> tuple[int, int]:
    return min(page.before or _HIGHEST, _HIGHEST), min(page.limit or _PAGE, _LONGEST_PAGE)
