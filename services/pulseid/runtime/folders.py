"""Folders that hold a service's state."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pulseid.core.errors import ConflictError, StorageError

DEFAULT_DATA_DIR = Path("pulseid-data")


def private_folder(path: Path) -> Path:
    """Make `path`, if it is not there, for this user alone."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the folder {path}: {error.strerror}.") from error
    return path


@contextmanager
def sole_owner(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other processes out of `folder`. The lock ends with the process, however that ends."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise ConflictError(
                f"Another pulseid process is using {folder}. Stop it, or give another --data-dir."
            ) from None
        yield
    finally:
        os.close(handle)
