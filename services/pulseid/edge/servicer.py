"""The edge's gRPC methods."""

import asyncio
import time
from collections.abc import AsyncIterator
from importlib.metadata import version

from pulseid.core.errors import PulseidError
from pulseid.edge.identifier import Identifier, Pending
from pulseid.edge.models import Models
from pulseid.edge.parts import Parts
from pulseid.edge.spool import Spool
from pulseid.wire.guard import Context, caller, internal_error
from pulseid.wire.status import error_message
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.edge_pb2 import EdgeStatus, ModelInfo, Reply, Request

# How many requests of one stream may be worked on while an earlier one's commit is synced.
_AHEAD = 32


class Edge:
    def __init__(
        self, name: str, site: str, models: Models, spool: Spool, identifier: Identifier
    ) -> None:
        self._models, self._spool, self._identifier = models, spool, identifier
        self._constant = EdgeStatus(
            name=name, site=site, release=version("pulseid"), started_ns=time.time_ns()
        )

    async def Identify(self, request: Request, _: Context) -> bytes:
        return await (await self._identifier.submit(request, Parts(request), caller())).durable()

    async def Stream(self, requests: AsyncIterator[Request], context: Context) -> None:
        replies: asyncio.Queue[Pending | None] = asyncio.Queue(_AHEAD)
        reading = asyncio.create_task(self._read(requests, replies))
        try:
            while pending := await replies.get():
                try:
                    reply = await pending.durable()
                except Exception as error:
                    reply = _refusal(error)
                await context.write(reply)
            await reading
        finally:
            reading.cancel()

    async def Describe(self, request: Empty, _: Context) -> ModelInfo:
        serving = self._models.current()
        info = ModelInfo(model=serving.ref)
        if classifier := serving.recognizer.model.classifier:
            info.numbers.extend(classifier.numbers)
            info.categories.extend(classifier.categories)
        return info

    async def Status(self, request: Empty, _: Context) -> EdgeStatus:
        return self.status()

    def status(self) -> EdgeStatus:
        totals, serving = self._spool.totals, self._models.serving
        status = EdgeStatus(
            time_ns=time.time_ns(),
            model=serving.ref if serving else None,
            model_error=self._models.error,
            last_pulse_ns=self._identifier.last_pulse_ns,
            receivers=[source.status for source in self._identifier.sources.by_name.values()],
            backlog_records=totals.records,
            backlog_bytes=totals.size_bytes,
            dropped_records=totals.dropped_records,
            dropped_sightings=totals.dropped_sightings,
            storage_error=self._spool.error,
        )
        status.MergeFrom(self._constant)
        return status

    async def _read(
        self, requests: AsyncIterator[Request], replies: asyncio.Queue[Pending | None]
    ) -> None:
        who = caller()
        try:
            async for request in requests:
                rest = Parts(request, requests)
                try:
                    pending = await self._identifier.submit(request, rest, who)
                except Exception as error:
                    pending = Pending(_refusal(error))
                    await rest.skip()
                await replies.put(pending)
        except Exception:
            await replies.put(None)
            raise
        await replies.put(None)


def _refusal(error: Exception) -> bytes:
    known = error if isinstance(error, PulseidError) else internal_error()
    return Reply(error=error_message(known)).SerializeToString()
