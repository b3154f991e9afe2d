"""The registry, as the other services call it. Refusals arrive as pulseid's own errors."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import grpc

from pulseid.core.errors import UnavailableError
from pulseid.core.limits import MIB, check_model_size
from pulseid.wire.status import translated
from pulseid.wire.v1 import registry_pb2 as pb
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.registry_pb2_grpc import RegistryStub
from pulseid.wire.writing import write

CHUNK_BYTES = MIB
_TIMEOUT_S = 30.0
_Reply = TypeVar("_Reply")


class RegistryClient:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = RegistryStub(channel)

    async def publish(self, data: bytes, info: pb.PublishInfo) -> pb.Version:
        check_model_size(len(data))
        call = self._stub.Publish()
        try:
            sent = await write(call, pb.PublishPart(info=info))
            for start in range(0, len(data), CHUNK_BYTES):
                chunk = data[start : start + CHUNK_BYTES]
                sent = sent and await write(call, pb.PublishPart(data=chunk))
            with translated("registry"):
                if sent:
                    await call.done_writing()
                return await call
        finally:
            call.cancel()

    async def download(self, version: int, for_edge: bool = False) -> bytes:
        call = self._stub.Download(pb.DownloadRequest(version=version, for_edge=for_edge))
        try:
            with translated("registry"):
                return b"".join([chunk.data async for chunk in call])
        finally:
            call.cancel()

    async def version(self, version: int) -> pb.Version:
        return await _ask(self._stub.GetVersion, pb.VersionRequest(version=version))

    async def versions(self, limit: int = 0, before: int = 0) -> list[pb.Version]:
        page = await _ask(self._stub.ListVersions, pb.PageRequest(limit=limit, before=before))
        return list(page.versions)

    async def state(self) -> pb.RegistryState:
        return await _ask(self._stub.GetState, Empty())

    async def promote(
        self, version: int, promotion: pb.Promotion | None = None
    ) -> pb.RegistryState:
        request = pb.PromoteRequest(version=version, promotion=promotion)
        return await _ask(self._stub.Promote, request)

    async def rollback(
        self, expected_revision: int | None = None, reason: str = ""
    ) -> pb.RegistryState:
        request = pb.RollbackRequest(expected_revision=expected_revision, reason=reason)
        return await _ask(self._stub.Rollback, request)

    async def release(self) -> pb.RegistryState:
        return await _ask(self._stub.Release, Empty())

    async def pin(self, edge: str, version: int) -> pb.RegistryState:
        """Version 0 lets the edge follow `live` again."""
        return await _ask(self._stub.Pin, pb.PinRequest(edge=edge, version=version))

    async def history(self, limit: int = 0, before: int = 0) -> list[pb.Change]:
        page = await _ask(self._stub.History, pb.PageRequest(limit=limit, before=before))
        return list(page.changes)

    async def watch(self, edge: str = "") -> AsyncIterator[pb.Assignment]:
        """Go on until the link is lost, which is an `UnavailableError`."""
        call = self._stub.Watch(pb.WatchRequest(edge=edge))
        try:
            with translated("registry"):
                async for assignment in call:
                    yield assignment
        finally:
            call.cancel()
        raise UnavailableError("The registry has stopped.")


async def _ask(method: Callable[..., Awaitable[_Reply]], request: object) -> _Reply:
    with translated("registry"):
        return await method(request, timeout=_TIMEOUT_S)
