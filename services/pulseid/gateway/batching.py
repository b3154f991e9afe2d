"""Small feature tables that wait for one edge together, as one message and one commit."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pulseid.core.errors import PulseidError
from pulseid.core.trains import verdict_columns
from pulseid.gateway.answers import rows_body
from pulseid.gateway.packed_rows import PackedRows, merged
from pulseid.wire.answers import answer_from
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.guard import internal_error
from pulseid.wire.v1.edge_pb2 import Reply, Request

# A larger table takes a call of its own, so that it does not hold up the small ones.
SMALL_BYTES = 1 << 18
# The edge works on one group of jobs while the next is gathered. More would each cost it a commit.
_IN_FLIGHT = 2
_GROUP_BYTES = 1 << 20
_GROUP_JOBS = 256

Outcome = bytes | PulseidError | None


class Job(NamedTuple):
    """`pack` is called when the job's turn comes. It gives None for a body that it cannot read."""

    pack: Callable[[], PackedRows | None]
    size_bytes: int
    receiver: str = ""
    site: str = ""
    notes: tuple[str, ...] = ()


class _Packed(NamedTuple):
    rows: PackedRows
    notes: tuple[str, ...]
    done: Callable[[Outcome], None]


class Batcher:
    def __init__(self, client: EdgeClient) -> None:
        self._client = client
        self._waiting: deque[tuple[Job, Callable[[Outcome], None]]] = deque()
        self._in_flight: list[int] = []  # how many jobs each group holds
        self._changed = asyncio.Event()

    def add(self, job: Job, done: Callable[[Outcome], None]) -> None:
        """`done` is given the answer's body or the refusal; or None, if `pack` gave None."""
        self._waiting.append((job, done))
        if self._may_send():
            self._changed.set()

    async def answer(self, job: Job) -> bytes | None:
        outcome: asyncio.Future[Outcome] = asyncio.Future()
        self.add(job, partial(_settle, outcome))
        if isinstance(body := await outcome, PulseidError):
            raise body
        return body

    async def run(self) -> None:
        while True:
            while not self._may_send():
                self._changed.clear()
                await self._changed.wait()
            await self._gather()
            batches, reply = self._take(), None
            for (receiver, site, _), batch in batches.items():
                try:
                    table = merged([each.rows for each in batch])
                    request = Request(features=table, receiver=receiver, site=site)
                    reply = await self._client.send(request)
                except Exception as error:
                    _refuse([each.done for each in batch], error)
                else:
                    reply.add_done_callback(partial(_hand_out, batch))
            if reply is not None:
                self._in_flight.append(jobs := sum(map(len, batches.values())))
                reply.add_done_callback(partial(self._returned, jobs))

    def _returned(self, jobs: int, _: object) -> None:
        self._in_flight.remove(jobs)
        self._changed.set()

    def _may_send(self) -> bool:
        """A group follows another only if it is as full, or the two would shrink each other."""
        fewest = max(sum(self._in_flight), 1)
        return len(self._in_flight) < _IN_FLIGHT and len(self._waiting) >= fewest

    async def _gather(self) -> None:
        """Callers that were answered together come back together: take in all that have."""
        seen = 0
        while seen < len(self._waiting) < _GROUP_JOBS and not self._in_flight:
            seen = len(self._waiting)
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    def _take(self) -> dict[tuple[str, str, object], list[_Packed]]:
        """The oldest jobs, by what they must have in common. Packing them together is quickest."""
        batches: dict[tuple[str, str, object], list[_Packed]] = {}
        share = -(-(len(self._waiting) + sum(self._in_flight)) // _IN_FLIGHT)
        size_bytes = 0
        for _ in range(min(len(self._waiting), share, _GROUP_JOBS)):
            job, done = self._waiting.popleft()
            try:
                rows = job.pack()
            except Exception as error:
                _refuse([done], error)
                continue
            if rows is None:
                asyncio.get_running_loop().call_soon(done, None)
            else:
                kind = job.receiver, job.site, rows.names
                batches.setdefault(kind, []).append(_Packed(rows, job.notes, done))
            if (size_bytes := size_bytes + job.size_bytes) >= _GROUP_BYTES:
                break
        return batches


def _hand_out(batch: list[_Packed], reply: asyncio.Future[Reply]) -> None:
    try:
        answer = answer_from(reply.result())
        assert answer.verdicts is not None
    except Exception as error:
        _refuse([each.done for each in batch], error)
        return
    columns, start = verdict_columns(answer.verdicts).items(), 0
    for rows, notes, done in batch:
        own = slice(start, start := start + rows.rows)
        done(rows_body(answer.version, {name: each[own] for name, each in columns}, notes))


def _refuse(callers: list[Callable[[Outcome], None]], error: Exception) -> None:
    known = error if isinstance(error, PulseidError) else internal_error()
    for done in callers:
        asyncio.get_running_loop().call_soon(done, known)


def _settle(future: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not future.done():
        future.set_result(outcome)
