"""Model files, each stored once under its SHA-256."""

import hashlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from pulseid.core.errors import StorageError
from pulseid.core.storage import write_atomically
from pulseid.model.file import Model
from pulseid.runtime.folders import private_folder
from pulseid.wire.registry_client import CHUNK_BYTES
from pulseid.wire.v1.registry_pb2 import Version


class ModelFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = private_folder(folder)

    def add(self, data: bytes) -> tuple[Version, tuple[str, str]]:
        """Check a model, and keep it and its copy for edges. Gives their names."""
        model = Model.from_bytes(data)
        version = Version(
            digest=model.digest,
            size_bytes=len(data),
            emitters=model.names,
            metrics_json=json.dumps(dict(model.metrics)),
        )
        return version, (self._keep(data), self._keep(model.for_edge().to_bytes()))

    def chunks(self, name: str) -> Iterator[bytes]:
        try:
            with self._path(name).open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise StorageError(
                f"The registry cannot read this version: {error.strerror}. Restore a backup."
            ) from error

    def keep_only(self, names: Collection[str]) -> None:
        """Remove what a crash or a refused promotion left behind."""
        for path in self._folder.iterdir():
            if path.stem not in names:
                path.unlink()

    def _keep(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        write_atomically(self._path(name), data)
        return name

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"
