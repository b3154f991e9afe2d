"""Results wait here, on disk, from before their answer until the trainer has them."""

import asyncio
import logging
import secrets
import shutil
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from pulseid.core.errors import StorageError
from pulseid.core.limits import MIB
from pulseid.edge import spool_store as store
from pulseid.edge.spool_store import Remembered, Spooled
from pulseid.runtime.sqlite import Database
from pulseid.wire.v1.edge_pb2 import Records

_RESERVE_BYTES = 32 * MIB
# While the disk has this much room, it is not asked again for each commit.
_AMPLE_BYTES, _RECHECK_S = 1024 * MIB, 0.1
_SMALL_BYTES = 1 << 16
_log = logging.getLogger(__name__)


@dataclass
class _Group:
    committed: asyncio.Future[None]
    records: list[Spooled] = field(default_factory=list)
    replies: list[Remembered] = field(default_factory=list)


class Spool:
    """Whatever is appended while one commit is being synced shares the next."""

    def __init__(self, db: Database, totals: store.Totals, limit_bytes: int) -> None:
        self.totals = totals
        self.error = ""
        self.grown = asyncio.Event()
        self.largest_batch_bytes = limit_bytes // 4
        self._db = db
        self._limit_bytes = limit_bytes
        self._id = secrets.token_hex(16)
        self._acknowledged = 0
        self._reply_limit_bytes = 0
        self._room_known_until = 0.0
        self._next: _Group | None = None
        self._writer: asyncio.Task[None] | None = None

    def append(
        self, records: Sequence[Spooled], reply: Remembered | None = None
    ) -> asyncio.Future[None]:
        """Done once all of it is on disk, or none. Others share the future: never cancel it."""
        if self._next is None:
            self._next = _Group(asyncio.get_running_loop().create_future())
        self._next.records += records
        if reply is not None:
            self._next.replies.append(reply)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return self._next.committed

    async def recall(self, key: bytes) -> Remembered | None:
        return await self._db.run(store.recall, key)

    def acknowledge(self, sequence: int) -> None:
        self._acknowledged = sequence

    async def take(self, most_bytes: int) -> Records:
        """The oldest records that are not acknowledged. They are now safe from being dropped."""
        try:
            batch, self.totals = await self._db.run(store.take, self._acknowledged, most_bytes)
        except StorageError:
            # On a full disk, sending what is there matters more than the book-keeping.
            batch = await self._db.run(store.oldest, self._acknowledged, most_bytes)
        return batch

    async def drain(self) -> None:
        if self._writer is not None:
            await self._writer

    def _room(self) -> int:
        """Deleting takes space too, so a spool that had filled the disk could never be emptied.

        What is written lies in SQLite's log as well as in its file, for a while; hence the half.
        """
        disk = shutil.disk_usage(self._db.path.parent)
        return max(0, disk.free - min(_RESERVE_BYTES, disk.total // 2)) // 2

    def _append(self, group: _Group, db: sqlite3.Connection) -> store.Totals:
        if self.error or time.monotonic() > self._room_known_until:
            room_bytes = self._room()
            self._reply_limit_bytes = (
                min(self._limit_bytes, store.limit_growth(db, room_bytes)) // 4
            )
            self._room_known_until = time.monotonic() + _RECHECK_S * (room_bytes > _AMPLE_BYTES)
        return store.append(
            db, self._id, group.records, group.replies, self._limit_bytes, self._reply_limit_bytes
        )

    async def _write(self) -> None:
        while group := self._next:
            self._next = None
            small = not group.replies and sum(len(k.record) for k in group.records) < _SMALL_BYTES
            try:
                totals = await (self._db.run_small if small else self._db.run)(
                    partial(self._append, group)
                )
            except Exception as error:
                if not self.error:
                    _log.error("cannot spool results, so requests are refused: %s", error)
                self.error = str(error)
                group.committed.set_exception(error)
                group.committed.exception()  # so that it is not logged again if its callers left
            else:
                self.totals, self.error = totals, ""
                group.committed.set_result(None)
                self.grown.set()
