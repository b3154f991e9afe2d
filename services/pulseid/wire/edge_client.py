"""An edge, as the gateway calls it. Refusals arrive as pulseid's own errors."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import grpc

from pulseid.core.errors import PulseidError, UnavailableError
from pulseid.core.features import FeatureTable
from pulseid.core.limits import MIB
from pulseid.core.pulses import Pulses, Samples, Snippet
from pulseid.wire.answers import Answer, answer_from
from pulseid.wire.signals import (
    pulses_to_proto,
    samples_to_proto,
    snippets_to_proto,
    table_to_proto,
)
from pulseid.wire.status import translated
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.edge_pb2 import PREVIEW_ALWAYS, EdgeStatus, ModelInfo, Reply, Request
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub
from pulseid.wire.writing import write

_Call = grpc.aio.StreamStreamCall[Request, Reply]
_PART_BYTES = 8 * MIB
_TIMEOUT_S = 10.0
_STOPPED = "The edge has stopped. Try again."


class EdgeClient:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = EdgeStub(channel)
        self._shared: _SharedStream | None = None

    async def classify(self, table: FeatureTable, **fields: Any) -> Answer:
        """`fields` are the request's: receiver, site and idempotency_key."""
        step = _PART_BYTES // 8 // max(len(table.numbers) + len(table.categories), 1)
        if len(table) <= step:
            return await self.ask(Request(features=table_to_proto(table), **fields))
        pieces = (table[start : start + step] for start in range(0, len(table), step))
        return await self._ask_in_parts(
            Request(**fields), (Request(features=table_to_proto(piece)) for piece in pieces)
        )

    async def identify(
        self, signal: Pulses | Iterable[Samples] | None, follow_on: bool = False, **fields: Any
    ) -> Answer:
        """`fields` are the request's: receiver, site, ppm, flush, want_pulses and so on."""
        first = Request(preview=PREVIEW_ALWAYS, **fields)
        if isinstance(signal, Pulses):
            first.pulses.CopyFrom(pulses_to_proto(signal))
        elif signal is not None:
            runs = (Request(samples=samples_to_proto(run, follow_on)) for run in signal)
            return await self._ask_in_parts(first, runs)
        return await self.ask(first)

    async def identify_snippets(
        self, snippets: Sequence[Snippet], baseband: bool = False, **fields: Any
    ) -> Answer:
        return await self.ask(Request(snippets=snippets_to_proto(snippets, baseband), **fields))

    async def describe(self) -> ModelInfo:
        with translated("edge"):
            return await self._stub.Describe(Empty(), timeout=_TIMEOUT_S)

    async def status(self) -> EdgeStatus:
        with translated("edge"):
            return await self._stub.Status(Empty(), timeout=_TIMEOUT_S)

    async def ask(self, request: Request) -> Answer:
        with translated("edge"):
            return answer_from(await self._stub.Identify(request))

    async def send(self, request: Request) -> asyncio.Future[Reply]:
        """Like `ask`, on a stream that stays open, and ahead of the reply. One sender at a time."""
        if self._shared is None or self._shared.ended:
            self._shared = _SharedStream(self._stub.Stream())
        return await self._shared.send(request)

    async def close(self) -> None:
        """End the stream that `send` opened. The channel stays open."""
        if self._shared is not None:
            await self._shared.close()

    async def _ask_in_parts(self, first: Request, parts: Iterator[Request]) -> Answer:
        """Parts are made in a thread, one ahead. If making one fails, the edge stores nothing."""
        part = await asyncio.to_thread(next, parts, None)
        if part is None:
            first.pulses.SetInParent()
            return await self.ask(first)
        part.MergeFrom(first)
        call = self._stub.Stream()
        try:
            while (following := await asyncio.to_thread(next, parts, None)) and not call.done():
                part.more = True
                await write(call, part)
                part = following
            await write(call, part)
            return answer_from(await _read(call))
        finally:
            call.cancel()


class _SharedStream:
    def __init__(self, call: _Call) -> None:
        self._call = call
        self._expected: deque[asyncio.Future[Reply]] = deque()
        self._reading = asyncio.create_task(self._read())

    @property
    def ended(self) -> bool:
        return self._call.done() or self._reading.done()

    async def send(self, request: Request) -> asyncio.Future[Reply]:
        self._expected.append(reply := asyncio.Future[Reply]())
        await write(self._call, request)
        return reply

    async def close(self) -> None:
        self._call.cancel()
        await asyncio.wait([self._reading])

    async def _read(self) -> None:
        failure: Exception = UnavailableError(_STOPPED)
        try:
            while True:
                reply = await _read(self._call)
                self._expected.popleft().set_result(reply)
        except PulseidError as error:
            failure = error
        finally:
            self._call.cancel()
            for each in self._expected:
                each.set_exception(failure)


async def _read(call: _Call) -> Reply:
    with translated("edge"):
        reply = await call.read()
    if not isinstance(reply, Reply):
        raise UnavailableError(_STOPPED)
    return reply
