"""Stable ids for emitters, whose names may change, and for other text that is stored often."""

from typing import Literal

from pulseid.core.errors import ConflictError, NotFoundError
from pulseid.core.names import UNKNOWN
from pulseid.trainer.store import LATEST, Connection


def emitter_id(db: Connection, name: str, version: int = LATEST) -> int:
    """The emitter that model `version` means by `name`. It is added if the name is new."""
    row = db.execute(
        "SELECT emitter FROM aliases WHERE name = ? AND last_version >= ? ORDER BY last_version",
        (name, version),
    ).fetchone()
    if row:
        return int(row[0])
    insert = "INSERT INTO emitters (name) VALUES (?)"
    return find_emitter(db, name) or db.execute(insert, (name,)).lastrowid or 0


def find_emitter(db: Connection, name: str) -> int:
    row = db.execute("SELECT id FROM emitters WHERE name = ? AND NOT removed", (name,)).fetchone()
    return int(row[0]) if row else 0


def emitter_name(db: Connection, emitter: int, none: str = UNKNOWN) -> str:
    row = db.execute("SELECT name FROM emitters WHERE id = ?", (emitter,)).fetchone()
    return str(row[0]) if row else none


def present_name(db: Connection, name: str, version: int) -> str | None:
    """What is now called what `version` calls `name`. None if it has been removed."""
    return name_now(db, emitter_id(db, name, version))


def name_now(db: Connection, emitter: int) -> str | None:
    """None if it has been removed."""
    query = "SELECT iif(removed, NULL, name) FROM emitters WHERE id = ?"
    found: str | None = db.execute(query, (emitter,)).fetchone()[0]
    return found


def rename(db: Connection, old: str, new: str, last_version: int, taken: bool) -> None:
    """`last_version` is the newest that exists. `taken` says that the live model knows `new`."""
    if old == new:
        return
    if taken:
        raise ConflictError(f"An emitter is already named {new!r}. Choose another name.")
    if find_emitter(db, new):
        # Only history knows that name, such as an undone label. It gives the name up.
        remove(db, new, last_version)
    db.execute("UPDATE emitters SET name = ? WHERE id = ?", (new, _retire(db, old, last_version)))


def remove(db: Connection, name: str, last_version: int) -> None:
    db.execute("UPDATE emitters SET removed = 1 WHERE id = ?", (_retire(db, name, last_version),))


def _retire(db: Connection, name: str, last_version: int) -> int:
    if not (emitter := find_emitter(db, name)):
        raise no_emitter(name)
    db.execute("INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)", (name, last_version, emitter))
    return emitter


def no_emitter(name: str) -> NotFoundError:
    return NotFoundError(f"There is no emitter named {name[:200]!r}. See `pulseid gallery list`.")


def word_id(db: Connection, text: str, table: Literal["words", "layouts"] = "words") -> int:
    if row := db.execute(f"SELECT id FROM {table} WHERE text = ?", (text,)).fetchone():
        return int(row[0])
    return db.execute(f"INSERT INTO {table} VALUES (NULL, ?)", (text,)).lastrowid or 0


def word(db: Connection, number: int, table: Literal["words", "layouts"] = "words") -> str:
    return str(db.execute(f"SELECT text FROM {table} WHERE id = ?", (number,)).fetchone()[0])


def source_id(db: Connection, site: str, edge: str, receiver: str) -> int:
    key = (site, edge, receiver)
    query = "SELECT id FROM sources WHERE (site, edge, receiver) = (?, ?, ?)"
    if row := db.execute(query, key).fetchone():
        return int(row[0])
    return db.execute("INSERT INTO sources VALUES (NULL, ?, ?, ?)", key).lastrowid or 0
