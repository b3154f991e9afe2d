"""A copy of a data folder, taken while its services run."""

import gzip
import io
import os
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, cast

from pulseid.core.errors import InputError, StorageError
from pulseid.runtime.folders import private_folder
from pulseid.runtime.sqlite import storage_errors

_MARK, _FORMAT = "pulseid-backup", b"1"
# Results flow from edge to trainer, and the trainer names the registry's versions. Copied in this
# order, nothing is missed on its way, and nothing names what the backup lacks.
_ORDER = ("edge", "trainer", "registry")
_PASSING = ("-wal", "-shm", "-journal", ".part")


def back_up(data_dir: Path, archive: Path) -> None:
    """Write a .tar.gz that only this user can read: it holds the site's keys."""
    if not data_dir.is_dir():
        raise InputError(f"There is no data folder at {data_dir}. Give --data-dir.")
    if archive.resolve().is_relative_to(data_dir.resolve()):
        raise InputError("The backup would be inside the data folder. Put it elsewhere.")
    try:
        with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".backup-") as scratch:
            draft = Path(scratch, "draft")
            draft.touch(0o600)
            with draft.open("wb") as file:
                with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
                    _fill(tar, data_dir, Path(scratch, "snapshot"))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(archive)
    except OSError as error:
        raise StorageError(f"Cannot write the backup {archive}: {error}.") from error


def restore(archive: Path, data_dir: Path) -> None:
    """Unpack into a folder that is new or empty. A damaged backup leaves it empty."""
    if any(private_folder(data_dir).iterdir()):
        raise InputError(f"{data_dir} is not empty. Move it aside, or give another --data-dir.")
    try:
        with tempfile.TemporaryDirectory(dir=data_dir) as scratch, gzip.open(archive) as stream:
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                for member in tar:
                    _extract(tar, member, Path(scratch))
            stream.read()  # gzip checks its checksum only on reaching the end
            mark = Path(scratch, _MARK)
            if not mark.is_file() or mark.read_bytes() != _FORMAT:
                raise InputError(f"{archive} is not a backup, or is from a newer pulseid.")
            mark.unlink()
            for path in Path(scratch).iterdir():
                path.rename(data_dir / path.name)
        os.sync()
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, FileNotFoundError) as error:
        raise InputError(f"Cannot read the backup {archive}: {error}. Use another.") from None
    except OSError as error:
        raise StorageError(f"Cannot restore into {data_dir}: {error}.") from error


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Only plain files inside `folder`. tarfile's own filter for this needs Python 3.11.4."""
    path = folder / member.name
    if not (member.isfile() and path.resolve().is_relative_to(folder.resolve())):
        raise tarfile.TarError(f"{member.name!r} does not belong in a data folder")
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.touch(member.mode & 0o644 | 0o600)
    with path.open("wb") as file:
        shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), file)


def _fill(tar: tarfile.TarFile, data_dir: Path, snapshot: Path) -> None:
    mark = tarfile.TarInfo(_MARK)
    mark.size = len(_FORMAT)
    tar.addfile(mark, io.BytesIO(_FORMAT))
    others = sorted({path.name for path in data_dir.iterdir()} - set(_ORDER))
    for top in (*_ORDER, *others):
        for path in _files(data_dir / top):
            name = str(path.relative_to(data_dir))
            if path.suffix == ".sqlite":
                _snapshot(path, snapshot)
                tar.add(snapshot, name)
                snapshot.unlink()
            elif not name.endswith(_PASSING):
                with suppress(FileNotFoundError):  # replaced since it was listed
                    tar.add(path.resolve(), name)


def _files(top: Path) -> Iterator[Path]:
    """Databases first. The rest is listed afterwards, so it has every file that they name."""
    if top.is_file():
        yield top
    yield from sorted(top.rglob("*.sqlite"))
    yield from sorted(
        path for path in top.rglob("*") if path.is_file() and path.suffix != ".sqlite"
    )


def _snapshot(path: Path, copy: Path) -> None:
    with (
        storage_errors(path),
        closing(sqlite3.connect(path, timeout=30)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
