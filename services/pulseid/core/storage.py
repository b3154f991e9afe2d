"""Files that are either whole or absent, whenever the power fails."""

import os
import secrets
from pathlib import Path

from pulseid.core.errors import StorageError


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace `path` with `data`, and sync both the file and its folder. The umask applies."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
