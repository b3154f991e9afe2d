"""The registry's gRPC service."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from typing import Any, TypeVar

from prometheus_client import Gauge

from pulseid.core import limits
from pulseid.core.errors import ForbiddenError, InputError, LimitError
from pulseid.core.names import checked_name
from pulseid.registry import store
from pulseid.registry.files import ModelFiles
from pulseid.registry.settings import RegistrySettings
from pulseid.runtime.credentials import Credentials, credentials_for
from pulseid.runtime.folders import sole_owner
from pulseid.runtime.sqlite import Database
from pulseid.runtime.tokens import Role
from pulseid.wire.guard import caller, edge_name
from pulseid.wire.server import Service, grpc_server
from pulseid.wire.v1 import registry_pb2 as pb
from pulseid.wire.v1.common_pb2 import Empty

_Result = TypeVar("_Result")
_INFO_BYTES = 4 * limits.MIB
_REASON_CHARACTERS = 4_096

_log = logging.getLogger(__name__)
_LIVE = Gauge("pulseid_registry_live_version", "The version that unpinned edges should serve.")


class Registry:
    def __init__(self, db: Database, files: ModelFiles, credentials: Credentials) -> None:
        self._db = db
        self._files = files
        self._credentials = credentials
        self._assignments: dict[str, pb.Assignment] = {}
        self._changed = asyncio.Event()

    async def Publish(self, parts: AsyncIterator[pb.PublishPart], _: object) -> pb.Version:
        info, chunks, size = None, [], 0
        async for part in parts:
            info = info or part.info
            chunks.append(part.data)
            limits.check_model_size(size := size + len(chunks[-1]))
        info = _checked(info or pb.PublishInfo())
        version, files = await asyncio.to_thread(self._files.add, b"".join(chunks))
        version.created_ns, version.created_by = time.time_ns(), caller().name
        version.note, version.parent = info.note, info.parent
        version.gate_json, version.meta_json = info.gate_json, info.meta_json
        promotion = info.promotion if info.HasField("promotion") else None
        version = await self._change(store.add_version, version, files, promotion)
        _log.info("published", extra={"version": version.version, "by": version.created_by})
        return version

    async def Download(self, request: pb.DownloadRequest, _: object) -> AsyncIterator[pb.Chunk]:
        if caller().role != Role.OPERATOR and not request.for_edge:
            raise ForbiddenError("An edge may only download the copy for edges. Set for_edge.")
        files = await self._db.run(store.files_of, request.version)
        for chunk in self._files.chunks(files[request.for_edge]):
            yield pb.Chunk(data=chunk)

    async def GetVersion(self, request: pb.VersionRequest, _: object) -> pb.Version:
        return await self._db.run(store.get_version, request.version)

    async def ListVersions(self, request: pb.PageRequest, _: object) -> pb.Versions:
        return await self._db.run(store.list_versions, request)

    async def GetState(self, request: Empty, _: object) -> pb.RegistryState:
        return await self._db.run(store.state)

    async def Promote(self, request: pb.PromoteRequest, _: object) -> pb.RegistryState:
        _check_reason(request.promotion.reason)
        return await self._change(store.promote, request.version, request.promotion, caller().name)

    async def Rollback(self, request: pb.RollbackRequest, _: object) -> pb.RegistryState:
        _check_reason(request.reason)
        return await self._change(store.rollback, request, caller().name)

    async def Release(self, request: Empty, _: object) -> pb.RegistryState:
        return await self._change(store.release, caller().name)

    async def Pin(self, request: pb.PinRequest, _: object) -> pb.RegistryState:
        edge = checked_name(request.edge, "edge's name")
        return await self._change(store.pin, edge, request.version, caller().name)

    async def History(self, request: pb.PageRequest, _: object) -> pb.Changes:
        return await self._db.run(store.history, request)

    async def Watch(self, request: pb.WatchRequest, _: object) -> AsyncIterator[pb.Assignment]:
        edge = edge_name(request.edge)
        sent = None
        while True:
            changed = self._changed
            assignment = pb.Assignment(revoked=sorted(self._credentials.revoked))
            assignment.MergeFrom(self._assignments.get(edge, self._assignments[""]))
            if assignment != sent:
                yield (sent := assignment)
            await changed.wait()

    async def announce(self) -> None:
        """Read what edges should serve, once for all of them, and wake their watches."""
        self._assignments = await self._db.run(store.assignments)
        _LIVE.set(self._assignments[""].model.version)
        self._changed.set()
        self._changed = asyncio.Event()

    async def announce_revocations(self) -> None:
        """`pulseid site revoke` only writes a file, so that it needs nothing to be running."""
        known = None
        while True:
            if known != (known := self._credentials.revoked):
                await self.announce()
            await asyncio.sleep(0.5)

    async def _change(self, work: Callable[..., _Result], *args: Any) -> _Result:
        async def commit() -> _Result:
            result = await self._db.run(work, *args)
            await self.announce()
            return result

        # The change is made even if its caller hangs up, so edges must hear of it even then.
        return await asyncio.shield(commit())


def _checked(info: pb.PublishInfo) -> pb.PublishInfo:
    if info.ByteSize() > _INFO_BYTES:
        raise LimitError(
            f"The reports kept with a version may have {_INFO_BYTES // limits.MIB} MiB."
        )
    _check_reason(info.note)
    _check_reason(info.promotion.reason)
    for name in ("gate_json", "meta_json"):
        try:
            json.loads(getattr(info, name) or "{}")
        except (ValueError, RecursionError):
            raise InputError(f"{name} is not JSON. Correct it, or leave it empty.") from None
    return info


def _check_reason(text: str) -> None:
    if len(text) > _REASON_CHARACTERS:
        raise LimitError(f"A note or a reason may have {_REASON_CHARACTERS:,} characters.")


async def serve(settings: RegistrySettings) -> None:
    credentials = credentials_for(settings, "registry")
    folder = settings.folder("registry")
    with sole_owner(folder), closing(Database(folder / "registry.sqlite", store.MIGRATIONS)) as db:
        files = ModelFiles(folder / "models")
        files.keep_only(await db.run(store.all_files))
        registry = Registry(db, files, credentials)
        await registry.announce()
        for_edges = {"Watch": {Role.EDGE}, "Download": {Role.EDGE}}
        service = Service(pb.DESCRIPTOR.services_by_name["Registry"], registry, for_edges)
        async with grpc_server(settings, credentials, [service]) as server:
            await server.set_ready()
            await registry.announce_revocations()
