"""Redis Streams: the queue of results before the store, and the feed of events after it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from redis.exceptions import RedisError, ResponseError

from pulseid.core.errors import BusyError, PulseidError, UnavailableError
from pulseid.trainer import events, metrics
from pulseid.trainer.ingest import Upload
from pulseid.trainer.store import Connection, Store, count, fact, set_fact
from pulseid.wire.feed import EVENTS, open_redis
from pulseid.wire.v1.edge_pb2 import Records

RESULTS, ACCEPTED, GROUP = "pulseid:results", "pulseid:accepted", "store"
_POSITION = "queue_position"
_MOST_ENTRIES, _FEED_EVENTS = 256, 1_000
_RETRY_S = 0.3

# An entry's id is the count of all records accepted up to its end. The store keeps the count that
# it has reached, so it knows exactly how many it missed if anything else trims the stream.
_PUSH = """
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
local total = math.max(tonumber(redis.call('GET', KEYS[2]) or 0), tonumber(ARGV[2])) + ARGV[3]
total = string.format('%d', total)
redis.call('XADD', KEYS[1], total .. '-0', unpack(ARGV, 4))
redis.call('SET', KEYS[2], total)
return 1
"""
# Lua can pass on only a few thousand arguments.
_UPLOADS_AN_ENTRY = 1_000

_log = logging.getLogger(__name__)


class RedisQueue:
    """`ingest` stores uploads within a transaction."""

    def __init__(
        self, url: str, store: Store, ingest: Callable[[Connection, Sequence[Upload]], None]
    ) -> None:
        self.error = ""
        self._redis: Any = open_redis(url)
        self._store, self._ingest = store, ingest
        self._position = -1

    async def push(self, uploads: Sequence[Upload]) -> None:
        if self._position < 0 or self.error:
            raise UnavailableError(self.error or "The trainer has not reached Redis yet.")
        for start in range(0, len(uploads), _UPLOADS_AN_ENTRY):
            some = uploads[start : start + _UPLOADS_AN_ENTRY]
            records = sum(len(each.records.entries) for each in some)
            fields = [
                part
                for at, each in enumerate(some)
                for part in (f"{at}:{each.edge}", each.records.SerializeToString())
            ]
            with _translated():
                arguments = (_MOST_ENTRIES, self._position, records, *fields)
                if not await self._redis.eval(_PUSH, 2, RESULTS, ACCEPTED, *arguments):
                    raise BusyError("The queue in Redis is full, because the store is behind.")

    async def run(self) -> None:
        try:
            await asyncio.gather(self._keep(self._consume), self._keep(self._relay))
        finally:
            await self._redis.aclose()

    async def _keep(self, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                with _translated():
                    await work()
            except PulseidError as error:
                if work == self._consume:
                    if not self.error:
                        _log.error("cannot store results from Redis: %s", error)
                    self.error = str(error)
            await asyncio.sleep(_RETRY_S)

    async def _consume(self) -> None:
        redis = self._redis
        await self._prepare()
        # What was read and never acknowledged comes first, so that each spool stays in order.
        start = b"0-0"
        while True:
            start, entries, *_ = await redis.xautoclaim(RESULTS, GROUP, "trainer", 0, start, 4)
            await self._take([entry for entry in entries if entry[1]])
            if start == b"0-0":
                break
        self.error = ""
        while True:
            found = await redis.xreadgroup(GROUP, "trainer", {RESULTS: ">"}, count=4, block=1_000)
            await self._take(found[0][1] if found else [])
            queued, accepted = await redis.pipeline().xlen(RESULTS).get(ACCEPTED).execute()
            metrics.QUEUED.set(queued)
            if not queued and int(accepted or 0) > self._position:
                self._position = await self._store.write(_advance, int(accepted), 0)

    async def _prepare(self) -> None:
        try:
            await self._redis.xgroup_create(RESULTS, GROUP, "0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise
        if self._position >= 0:
            return
        await self._check_durability()
        position = await self._store.read(fact, _POSITION, -1)
        if position < 0:
            # A new store has missed nothing of what an earlier one took from this Redis.
            first = await self._redis.xrange(RESULTS, count=1)
            position = int(await self._redis.get(ACCEPTED) or 0)
            if first:
                position = _total(first[0][0]) - _records_in(_uploads(first[0][1]))
            await self._store.write(set_fact, _POSITION, position)
        self._position = position

    async def _check_durability(self) -> None:
        wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
        for name, value in wanted.items():
            with suppress(ResponseError):  # Managed servers do not answer CONFIG.
                if (await self._redis.config_get(name)).get(name) != value:
                    _log.warning("Redis can lose acknowledged results. Set %s %s.", name, value)

    async def _take(self, entries: Sequence[tuple[bytes, dict[bytes, bytes]]]) -> None:
        def commit(db: Connection) -> int:
            everything, position = [], 0
            for key, fields in entries:
                everything += (uploads := _uploads(fields))
                position = _advance(db, _total(key), _records_in(uploads))
            self._ingest(db, everything)
            return position

        if entries:
            self._position = await self._store.write(commit)
            done = self._redis.pipeline().xack(RESULTS, GROUP, *(key for key, _ in entries))
            await done.xtrim(RESULTS, minid=_total(entries[-1][0]) + 1, approximate=False).execute()

    async def _relay(self) -> None:
        """An event keeps its id in the stream, so none is added twice."""
        newest = await self._redis.xrevrange(EVENTS, count=1)
        async for number, data in events.follow(self._store, _total(newest[0][0]) if newest else 0):
            await self._redis.xadd(EVENTS, {"event": data}, f"{number}-0", maxlen=_FEED_EVENTS)


def _advance(db: Connection, total: int, records: int) -> int:
    """Move the position to `total`, of which the last `records` are in hand."""
    position = fact(db, _POSITION)
    if (missed := total - records - position) > 0:
        count(db, "dropped_records", missed)
        _log.error(
            "results were removed from Redis before they were stored", extra={"records": missed}
        )
    set_fact(db, _POSITION, position := max(position, total))
    return position


def _total(key: bytes) -> int:
    return int(key.partition(b"-")[0])


def _uploads(fields: dict[bytes, bytes]) -> list[Upload]:
    return [
        Upload(name.decode().partition(":")[2], Records.FromString(data))
        for name, data in fields.items()
    ]


def _records_in(uploads: Sequence[Upload]) -> int:
    return sum(len(upload.records.entries) for upload in uploads)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnavailableError(
            f"Redis does not answer as it should. Check that it runs, and its URL. ({error})"
        ) from None
