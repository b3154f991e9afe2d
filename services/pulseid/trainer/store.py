"""The database's connections: one that writes, and readers that never hold it up."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from pulseid.core.errors import InputError, NotFoundError
from pulseid.runtime.sqlite import Database, open_database, storage_errors
from pulseid.trainer.schema import MIGRATIONS
from pulseid.wire.scalars import is_number

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

Connection = sqlite3.Connection
LATEST = (1 << 63) - 1
_READERS = 2
_PAGE, _LONGEST_PAGE = 100, 1_000


class Store(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path, MIGRATIONS)
        self._connection.row_factory = sqlite3.Row
        # An upload changes megabytes at once. Its pages and its savepoints stay in memory.
        self._connection.executescript("PRAGMA cache_size=-16384; PRAGMA temp_store=MEMORY")
        self._idle = [open_database(path, MIGRATIONS) for _ in range(_READERS)]
        for reader in self._idle:
            reader.row_factory = sqlite3.Row
        self._readers = ThreadPoolExecutor(_READERS, thread_name_prefix="reader")
        self._written = asyncio.Event()

    async def write(
        self,
        work: Callable[Concatenate[Connection, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Like `run`, and wake whoever waits for `next_write`."""
        try:
            return await self.run(work, *args, **kwargs)
        finally:
            self._written.set()
            self._written = asyncio.Event()

    def next_write(self) -> asyncio.Event:
        """Take this before reading, so that no write falls between the read and the wait."""
        return self._written

    async def read(
        self,
        work: Callable[Concatenate[Connection, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Call `work(connection, ...)` on one snapshot."""

        def on_snapshot() -> _Result:
            db = self._idle.pop()
            try:
                with storage_errors():
                    db.execute("BEGIN")
                    return work(db, *args, **kwargs)
            finally:
                db.rollback()
                self._idle.append(db)

        return await asyncio.get_running_loop().run_in_executor(self._readers, on_snapshot)

    def close(self) -> None:
        self._readers.shutdown()
        for reader in self._idle:
            reader.close()
        super().close()


def fact(db: Connection, name: str, default: int = 0) -> int:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return int(row[0]) if row else default


def set_fact(db: Connection, name: str, value: int) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def count(db: Connection, name: str, more: int) -> None:
    if more:
        set_fact(db, name, fact(db, name) + more)


def number_in(text: str, what: str) -> int:
    """An id that a caller gave as text."""
    if not is_number(text):
        raise NotFoundError(f"There is no {what} {text[:80]!r}. Its id is a number.")
    return int(text)


def page_bounds(page: str, limit: int) -> tuple[int, int]:
    """The id below which a page starts, and its length."""
    if page and not is_number(page):
        raise bad_page()
    return int(page or LATEST), min(limit or _PAGE, _LONGEST_PAGE)


def bad_page() -> InputError:
    return InputError("The page is not one that a reply gave. Use its next_page.")
