"""An edge, as the gateway calls it. Refusals arrive as pulseid's own errors."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc

from pulseid.core.errors import InputError, UnavailableError
from pulseid.core.features import FeatureTable
from pulseid.core.limits import MIB
from pulseid.core.pulses import Pulses, Samples, Snippet
from pulseid.wire.answers import Answer as Answer
from pulseid.wire.answers import answer_from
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

_Call = grpc.aio.StreamStreamCall[Request, Reply]
# A larger table takes a stream of its own, so that it does not hold up the small ones.
_SHARED_CELLS = 1 << 16
_MERGED_REQUESTS = 256
_PART_BYTES = 8 * MIB
_TIMEOUT_S = 10.0


@dataclass(slots=True)
class _Waiting:
    table: FeatureTable
    answer: asyncio.Future[Answer]


class EdgeClient:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = EdgeStub(channel)
        self._shared: _Call | None = None
        self._pump: asyncio.Task[None] | None = None
        # By receiver, site and columns: what may be merged.
        self._waiting: dict[tuple[str, str, tuple[str, ...], tuple[str, ...]], list[_Waiting]] = {}

    async def classify(
        self, table: FeatureTable, *, receiver: str = "", site: str = "", idempotency_key: str = ""
    ) -> Answer:
        """Small tables that arrive while one is in flight go as one request, and one commit."""
        width = len(table.numbers) + len(table.categories)
        if idempotency_key or len(table) * width > _SHARED_CELLS:
            first = Request(receiver=receiver, site=site, idempotency_key=idempotency_key)
            step = _PART_BYTES // 8 // max(width, 1)
            if len(table) <= step:
                first.features.CopyFrom(table_to_proto(table))
                return await self._ask(first)
            pieces = (table[start : start + step] for start in range(0, len(table), step))
            return await self._ask_in_parts(
                first, (Request(features=table_to_proto(piece)) for piece in pieces)
            )
        waiting = _Waiting(table, asyncio.get_running_loop().create_future())
        kind = (receiver, site, tuple(table.numbers), tuple(table.categories))
        self._waiting.setdefault(kind, []).append(waiting)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._send_waiting())
        return await waiting.answer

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
        return await self._ask(first)

    async def identify_snippets(
        self, snippets: Sequence[Snippet], baseband: bool = False, **fields: Any
    ) -> Answer:
        return await self._ask(Request(snippets=snippets_to_proto(snippets, baseband), **fields))

    async def describe(self) -> ModelInfo:
        with translated("edge"):
            return await self._stub.Describe(Empty(), timeout=_TIMEOUT_S)

    async def status(self) -> EdgeStatus:
        with translated("edge"):
            return await self._stub.Status(Empty(), timeout=_TIMEOUT_S)

    async def close(self) -> None:
        """End the shared stream, once what waits has been answered. The channel stays open."""
        if self._pump is not None:
            await self._pump
        if self._shared is not None:
            self._shared.cancel()

    async def _ask(self, request: Request) -> Answer:
        with translated("edge"):
            return answer_from(await self._stub.Identify(request))

    async def _ask_in_parts(self, first: Request, parts: Iterator[Request]) -> Answer:
        """Parts are made in a thread, one ahead. If making one fails, the edge stores nothing."""
        part = await asyncio.to_thread(next, parts, None)
        if part is None:
            first.pulses.SetInParent()
            return await self._ask(first)
        part.MergeFrom(first)
        call = self._stub.Stream()
        try:
            while (following := await asyncio.to_thread(next, parts, None)) and not call.done():
                part.more = True
                await _write(call, part)
                part = following
            return answer_from(await _exchange(call, part))
        finally:
            call.cancel()

    async def _send_waiting(self) -> None:
        while self._waiting:
            kind = next(iter(self._waiting))
            batch = self._waiting.pop(kind)
            if len(batch) > _MERGED_REQUESTS:
                batch, self._waiting[kind] = batch[:_MERGED_REQUESTS], batch[_MERGED_REQUESTS:]
            await self._send_merged(batch, receiver=kind[0], site=kind[1])

    async def _send_merged(self, batch: list[_Waiting], receiver: str, site: str) -> None:
        try:
            table = table_to_proto(FeatureTable.concatenate([each.table for each in batch]))
            if self._shared is None or self._shared.done():
                self._shared = self._stub.Stream()
            request = Request(features=table, receiver=receiver, site=site)
            answer = answer_from(await _exchange(self._shared, request))
        except Exception as error:
            if isinstance(error, InputError) and len(batch) > 1:
                # A refused request stores nothing, so each can be tried again alone.
                for each in batch:
                    await self._send_merged([each], receiver, site)
            else:
                for each in batch:
                    if not each.answer.done():
                        each.answer.set_exception(error)
            return
        assert answer.verdicts is not None
        start = 0
        for each in batch:
            rows = slice(start, start := start + len(each.table))
            if not each.answer.done():
                verdicts = answer.verdicts[rows] if len(batch) > 1 else answer.verdicts
                each.answer.set_result(Answer(answer.version, answer.digest, verdicts=verdicts))


async def _write(call: _Call, request: Request) -> None:
    # If the call has ended, reading it gives the reason.
    with suppress(asyncio.InvalidStateError, grpc.RpcError):
        await call.write(request)


async def _exchange(call: _Call, request: Request) -> Reply:
    await _write(call, request)
    with translated("edge"):
        reply = await call.read()
    if not isinstance(reply, Reply):
        raise UnavailableError("The edge has stopped. Try again.")
    return reply
