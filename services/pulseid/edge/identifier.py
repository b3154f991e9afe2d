"""What happens to a request: it is checked, takes its turn, is worked on, and is spooled."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from prometheus_client import Counter

from pulseid.core.errors import ConflictError, ForbiddenError, InputError, PulseidError
from pulseid.core.names import checked_name
from pulseid.edge.jobs import RowsJob, SignalJob
from pulseid.edge.models import Models
from pulseid.edge.parts import Parts
from pulseid.edge.spool import Spool
from pulseid.edge.spool_store import Remembered, Spooled
from pulseid.edge.streams import Source, Sources, Stream
from pulseid.formats.options import MAX_PPM
from pulseid.recognize.pipeline import Pipeline
from pulseid.runtime.tokens import Identity, Role
from pulseid.wire.guard import internal_error
from pulseid.wire.status import error_message
from pulseid.wire.v1.edge_pb2 import (
    PREVIEW_ALWAYS,
    PREVIEW_WHEN_IDLE,
    Record,
    Reply,
    Request,
    SelfTest,
    SelfTestResult,
)

_Result = TypeVar("_Result")
_IDLE_S = 0.05
_KEY_CHARACTERS = 255
# Less than this is worked on at once: handing it to a thread would cost more than it does.
_INLINE_BYTES = 1 << 18
_REPLAYED = Reply(replayed=True).SerializeToString()

_log = logging.getLogger(__name__)
_HEARD = Counter("pulseid_edge_heard", "Pulses and feature rows worked on.", ["kind"])
_PULSES, _ROWS = _HEARD.labels("pulses"), _HEARD.labels("rows")


@dataclass(frozen=True, slots=True)
class Pending:
    """A serialized reply, which may be sent once its results are on disk."""

    reply: bytes
    committed: asyncio.Future[None] | None = None

    async def durable(self) -> bytes:
        if self.committed is not None:
            await (self.committed if self.committed.done() else asyncio.shield(self.committed))
        return self.reply


class Identifier:
    def __init__(self, models: Models, spool: Spool, site: str) -> None:
        self.sources = Sources()
        self.last_pulse_ns = 0
        self._models, self._spool, self._site = models, spool, site
        self._keys_in_use: dict[bytes, asyncio.Event] = {}
        # Each large request needs memory several times its size.
        self._threads = asyncio.Semaphore(2)

    async def submit(self, first: Request, rest: Parts, who: Identity) -> Pending:
        """Work on a request. `rest` gives its further messages, if it has any."""
        _check(first, who)
        if first.idempotency_key:
            key = f"{who.name}\n{first.receiver}\n{first.idempotency_key}"
            work = self._once(first, rest, hashlib.sha256(key.encode()).digest())
        else:
            work = self._in_turn(first, rest, None)
        # A thread cannot be stopped. If its caller hangs up, the work must still hold its
        # receiver's turn until it ends; and it is spooled, for a retry with the same key.
        return await (work if _is_small(first) else asyncio.shield(work))

    async def self_test(self, test: SelfTest) -> SelfTestResult:
        """Answer as usual, but store and count nothing."""
        result = SelfTestResult(id=test.id)
        for request in test.requests:
            request.receiver = ""
            try:
                job = self._job(request, None)
                result.replies.append((await self._work(request, _last, job, request))[0])
            except Exception as error:
                known = error if isinstance(error, PulseidError) else internal_error()
                result.replies.add(error=error_message(known))
        return result

    async def retire(self, idle_s: float) -> None:
        """Flush the streams of receivers that have been silent for so long; with 0, all."""
        for source in self.sources.idle(idle_s):
            if (source.users and idle_s) or not source.stream:
                continue
            flush = Request(receiver=source.status.name, site=source.status.site, flush=True)
            try:
                await (await self._in_turn(flush, Parts(flush), None, heard=False)).durable()
            except Exception as error:
                _log.warning("the end of a stream is lost: %s", error)

    async def _once(self, first: Request, rest: Parts, key: bytes) -> Pending:
        """The key is held until the commit, so a repeat that races the first waits for it."""
        while key in self._keys_in_use:
            await self._keys_in_use[key].wait()
        self._keys_in_use[key] = asyncio.Event()

        def free(_: object = None) -> None:
            self._keys_in_use.pop(key).set()

        pending = None
        try:
            if (known := await self._spool.recall(key)) is None:
                pending = await self._in_turn(first, rest, key)
                return pending
            digest = hashlib.sha256(_content(first))
            while rest.more:
                digest.update(_content(await rest.next()))
            if digest.digest() != known.digest:
                raise ConflictError(
                    "This idempotency key was used for a different request. Give each its own."
                )
            return Pending(known.reply + _REPLAYED)
        finally:
            if pending and pending.committed:
                pending.committed.add_done_callback(free)
            else:
                free()

    async def _in_turn(
        self, first: Request, rest: Parts, key: bytes | None, heard: bool = True
    ) -> Pending:
        if not first.receiver:
            return await self._run(self._job(first, None), first, rest, key)
        self._models.current()
        source = self.sources.get(first.receiver)
        source.users += 1
        try:
            # Rows are no part of the stream, and a gateway has others' waiting behind them.
            async with nullcontext() if _is_rows(first) else source.turn:
                return await self._run_for(source, first, rest, key, heard)
        finally:
            source.users -= 1

    async def _run_for(
        self,
        source: Source,
        first: Request,
        rest: Parts,
        key: bytes | None,
        heard: bool,
    ) -> Pending:
        """A stream that has got ahead of the spool is abandoned, exactly as in a crash."""
        job = self._job(first, source)
        try:
            pending = await self._run(job, first, rest, key)
        except BaseException:
            if isinstance(job, SignalJob) and job.advanced:
                source.stream = None
            raise
        if heard:
            source.heard_at = time.monotonic()
            source.status.site, source.status.last_contact_ns = job.head.site, job.head.time_ns
            if job.count:
                source.status.last_pulse_ns = job.head.time_ns
                source.status.pulses += job.count
        if isinstance(job, SignalJob):
            source.stream = None if job.final else job.stream

            def abandon(committed: asyncio.Future[None]) -> None:
                if committed.exception() and source.stream is job.stream:
                    source.stream = None

            if pending.committed:
                pending.committed.add_done_callback(abandon)
        return pending

    def _job(self, first: Request, source: Source | None) -> RowsJob | SignalJob:
        serving = self._models.current()
        head = Record(
            time_ns=time.time_ns(),
            model=serving.ref,
            receiver=first.receiver,
            site=first.site or self._site,
        )
        if _is_rows(first):
            return RowsJob(first, serving, head)
        stream = (source and source.stream) or Stream(Pipeline(serving.recognizer))
        idle = source is not None and time.monotonic() - source.heard_at > _IDLE_S
        preview = first.preview == PREVIEW_ALWAYS or (first.preview == PREVIEW_WHEN_IDLE and idle)
        return SignalJob(first, serving, head, stream, preview)

    async def _run(
        self,
        job: RowsJob | SignalJob,
        first: Request,
        rest: Parts,
        key: bytes | None,
    ) -> Pending:
        digest, part = key and hashlib.sha256(), first
        while True:
            if digest:
                digest.update(_content(part))
            if not part.more:
                break
            await self._work(part, job.add, part)
            part = await rest.next()
        reply, records = await self._work(part if part is first else None, _last, job, part)
        (_ROWS if isinstance(job, RowsJob) else _PULSES).inc(job.count)
        if job.count:
            self.last_pulse_ns = job.head.time_ns
        data = reply.SerializeToString()
        if not records and not key:
            return Pending(data)
        remembered = Remembered(key, digest.digest(), data) if key and digest else None
        return Pending(data, self._spool.append(records, remembered))

    async def _work(
        self, part: Request | None, work: Callable[..., _Result], *args: Any
    ) -> _Result:
        if part is not None and _is_small(part):
            return work(*args)
        async with self._threads:
            return await asyncio.to_thread(work, *args)


def _last(job: RowsJob | SignalJob, part: Request) -> tuple[Reply, list[Spooled]]:
    job.add(part)
    return job.finish()


def _is_rows(request: Request) -> bool:
    return request.WhichOneof("signal") in {"features", "snippets"}


def _is_small(part: Request) -> bool:
    """I/Q never is: a few pulses of it may each need a network's verdict."""
    with_iq = part.WhichOneof("signal") in {"samples", "snippets"} or len(part.pulses.iq)
    return not (with_iq or part.more) and part.ByteSize() <= _INLINE_BYTES


def _content(part: Request) -> bytes:
    return part.SerializeToString(deterministic=True)


def _check(request: Request, who: Identity) -> None:
    """Refuse what is wrong with a request's own fields, and tidy its names."""
    if request.receiver:
        request.receiver = checked_name(request.receiver, "receiver's name")
    if request.site:
        request.site = checked_name(request.site, "site's name")
    if who.role == Role.RECEIVER and request.receiver not in {"", who.name}:
        raise ForbiddenError(f"This credential is for the receiver {who.name!r}, and no other.")
    if not request.HasField("signal") and not request.receiver:
        raise InputError("The request is empty. Give pulses, samples, features or snippets.")
    if not abs(request.ppm) <= MAX_PPM:
        raise InputError(f"ppm is {request.ppm}. Give a correction within {MAX_PPM:,} either way.")
    if len(request.idempotency_key) > _KEY_CHARACTERS:
        raise InputError(f"An idempotency key may have {_KEY_CHARACTERS} characters.")
