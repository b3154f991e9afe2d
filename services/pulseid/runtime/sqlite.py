"""SQLite, set up so that a commit survives a power cut."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from pulseid.core.errors import StorageError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_QUICK_S = 3e-3
# Results are blobs of many pages, and each page is a system call; an older file keeps its own page
# size. A checkpoint delays the commit that makes it, so one is made every 6 MiB.
_SETTINGS = f"""
    PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
    PRAGMA wal_autocheckpoint=384; PRAGMA journal_size_limit={16 << 20};
    PRAGMA foreign_keys=ON; PRAGMA secure_delete=FAST;
"""
_REMEDIES = {
    sqlite3.SQLITE_FULL: "The disk is full. Free some space; nothing stored is harmed.",
    sqlite3.SQLITE_IOERR: "The disk is full or failing. Free some space; nothing stored is harmed.",
    sqlite3.SQLITE_READONLY: "The database cannot be written. Check the data folder's owner.",
    sqlite3.SQLITE_CANTOPEN: "The database cannot be opened. Check the data folder's owner.",
    sqlite3.SQLITE_BUSY: "Another program holds the database. Close it.",
    sqlite3.SQLITE_CORRUPT: "The database is damaged. Restore a backup.",
    sqlite3.SQLITE_NOTADB: "The database is damaged. Restore a backup.",
}


@contextmanager
def storage_errors(path: Path | None = None) -> Iterator[None]:
    """Turn the disk's failures into `StorageError`. Mistakes in SQL pass through."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        remedy = _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        if remedy is None:
            raise
        raise StorageError(f"{path}: {remedy}" if path else remedy) from error


def open_database(path: Path, migrations: Sequence[str]) -> sqlite3.Connection:
    """Open or make a database. Script i brings it to version i + 1; a newer one is refused."""
    with storage_errors(path):
        db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        try:
            db.executescript(_SETTINGS)
            (present,) = db.execute("PRAGMA user_version").fetchone()
            if present > len(migrations):
                raise StorageError(f"{path} was written by a newer pulseid. Upgrade this one.")
            for version, script in enumerate(migrations[present:], present + 1):
                db.executescript(
                    f"BEGIN IMMEDIATE; {script}; PRAGMA user_version={version}; COMMIT"
                )
        except BaseException:
            db.close()
            raise
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """All or nothing."""
    with storage_errors():
        db.execute("BEGIN IMMEDIATE")
        try:
            yield
            db.execute("COMMIT")
        except BaseException:
            db.rollback()
            raise


class Database:
    """A connection with a thread of its own, so that a slow disk does not stall the event loop."""

    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self.path = path
        self._connection = open_database(path, migrations)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=path.stem)
        self._queued: set[Future[Any]] = set()
        self._last_s = 0.0

    async def run(
        self,
        work: Callable[Concatenate[sqlite3.Connection, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Call `work(connection, ...)` as one transaction. Calls run in the order they are made."""
        call = self._thread.submit(self._commit, partial(work, self._connection, *args, **kwargs))
        # The thread's own future, which a caller that gives up cannot end while it runs.
        self._queued.add(call)
        call.add_done_callback(self._queued.discard)
        return await asyncio.wrap_future(call)

    async def run_small(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        """Like `run`; but on a quick disk, waking the thread would cost more than waiting."""
        if self._last_s < _QUICK_S and not self._queued:
            return self._commit(partial(work, self._connection))
        return await self.run(work)

    def _commit(self, work: Callable[[], _Result]) -> _Result:
        began = time.perf_counter()
        try:
            with transaction(self._connection):
                return work()
        finally:
            self._last_s = time.perf_counter() - began

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()
