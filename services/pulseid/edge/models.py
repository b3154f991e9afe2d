"""The model that an edge serves, and how it follows the registry."""

import asyncio
import hashlib
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pulseid.core.errors import ModelError, PulseidError, StorageError, UnavailableError
from pulseid.core.storage import write_atomically
from pulseid.edge.retry import keep_trying
from pulseid.edge.warming import warmed
from pulseid.model.file import Model
from pulseid.recognize.recognizer import Recognizer
from pulseid.runtime.credentials import Credentials
from pulseid.runtime.site import read_revoked, write_revoked
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.v1.common_pb2 import ModelRef
from pulseid.wire.v1.registry_pb2 import Assignment

_RETRY_S = 3.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Serving:
    """A request takes this once, so its whole answer comes from the version that it names."""

    ref: ModelRef
    recognizer: Recognizer


class Models:
    """The cache is one file, named by its version and digest, that is replaced after each swap."""

    def __init__(self, folder: Path, credentials: Credentials) -> None:
        self.serving: Serving | None = None
        self.error = ""
        self.loaded = asyncio.Event()
        self.swapped = asyncio.Event()
        self._folder = folder
        self._credentials = credentials
        self._wanted = Assignment()
        self._assigned = asyncio.Event()
        for draft in folder.glob(".*.part"):  # left by a crash
            draft.unlink()
        credentials.add_revoked(read_revoked(folder / "revoked"))

    def current(self) -> Serving:
        if self.serving is None:
            cause = self.error or "It is waiting for the registry to give it one."
            raise UnavailableError(f"The edge has no model yet. {cause}")
        return self.serving

    async def start_from(self, fallback: Path | None) -> None:
        """Serve the cached model, or else `fallback`, until the registry says otherwise."""
        for path in sorted(self._cached(), key=lambda path: -path.stat().st_mtime_ns):
            try:
                version, digest = path.stem.split("-")
                ref = ModelRef(version=int(version), digest=digest)
                self._serve(Serving(ref, await warmed(path.read_bytes())))
                return
            except (PulseidError, ValueError, OSError) as error:
                _log.warning("the cached model is unusable: %s", error)
        if fallback is not None:
            model = Model.load(fallback)
            ref = ModelRef(digest=model.digest)
            self._serve(Serving(ref, await warmed(model.for_edge().to_bytes())))

    async def watch(self, registry: RegistryClient) -> None:
        async def listen() -> None:
            async for self._wanted in registry.watch():
                self._assigned.set()
                self._revoke(frozenset(self._wanted.revoked))

        await keep_trying("registry", listen)

    async def reconcile(self, registry: RegistryClient) -> None:
        """Load whatever is wanted and not served. Of a burst of changes, only the last counts."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S if self.error else None):
                    await self._assigned.wait()
            self._assigned.clear()
            wanted, error = self._wanted, ""
            if wanted.model.version and (not self.serving or self.serving.ref != wanted.model):
                try:
                    await self._swap(wanted, registry)
                except Exception as failure:  # whatever it is, the old model must keep serving
                    error = f"Version {wanted.model.version} was not loaded. {failure}"
            if error and error != self.error:
                _log.error(error)
            self.error = error

    def _serve(self, serving: Serving) -> None:
        self.serving, self.error = serving, ""
        self.loaded.set()
        self.swapped.set()
        _log.info("serving", extra={"version": serving.ref.version})

    async def _swap(self, wanted: Assignment, registry: RegistryClient) -> None:
        data = await registry.download(wanted.model.version, for_edge=True)
        if hashlib.sha256(data).hexdigest() != wanted.edge_sha256:
            raise ModelError("The file is cut or altered: its hash is not the one published.")
        recognizer = await warmed(data)
        await asyncio.to_thread(self._cache, wanted.model, data)
        self._serve(Serving(wanted.model, recognizer))

    def _cache(self, ref: ModelRef, data: bytes) -> None:
        path = self._folder / f"{ref.version}-{ref.digest}.safetensors"
        try:
            write_atomically(path, data)
            for stale in set(self._cached()) - {path}:
                stale.unlink()
        except StorageError as error:
            _log.warning("the model is served but not cached: %s", error)

    def _cached(self) -> list[Path]:
        return list(self._folder.glob("*.safetensors"))

    def _revoke(self, ids: frozenset[str]) -> None:
        """Remember them on disk too, for a start while the registry is away."""
        self._credentials.add_revoked(ids)
        known = read_revoked(self._folder / "revoked")
        if not ids <= known:
            try:
                write_revoked(self._folder / "revoked", ids | known)
            except StorageError as error:
                _log.warning("revocations hold only until the next start: %s", error)
