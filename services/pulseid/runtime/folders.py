"""Folders that hold a service's state."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pulseid.core.errors import ConflictError, StorageError

DEFAULT_DATA_DIR = Path("pulseid-data")
ADDRESSES_FILE = "addresses.json"  # in the data folder; `pulseid up` writes it


def private_folder(path: Path) -> Path:
    """Make `path`, if it is not there, for this user alone."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the folder {path}: {error.strerror}.") from error
    return path


@contextmanager
def sole_owner(folder: Path, patience_s: float = 3.0) -> Iterator[None]:
    """Keep other processes out of `folder`. The lock ends with the process, however that ends.

    The wait is for a predecessor that is still stopping.
    """
    handle, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + patience_s
    try:
        while not _locked(handle):
            if time.monotonic() > deadline:
                raise ConflictError(
                    f"Another pulseid is using {folder}. Stop it, or give another --data-dir."
                )
            time.sleep(0.02)
        yield
    finally:
        os.close(handle)


def _locked(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
