"""SigMF recordings: pairs of files, collections, and archives of either."""

import bz2
import gzip
import json
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from pulseid.core.errors import InputError, LimitError
from pulseid.core.pulses import Samples
from pulseid.formats import samples
from pulseid.formats.bounds import Bounds
from pulseid.formats.headers import some
from pulseid.formats.options import ReadOptions
from pulseid.formats.samples import Opener
from pulseid.formats.sigmf_meta import METADATA_BYTES, Metadata, labelled, parse_metadata, runs_of
from pulseid.formats.sources import Recording

META, DATA, COLLECTION = ".sigmf-meta", ".sigmf-data", ".sigmf-collection"
_MEMBERS = 10_000
_INFLATERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open, b"BZ": bz2.open}
_BROKEN = (
    *(tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error),
    *(EOFError, OSError, ValueError, OverflowError, NotImplementedError, RuntimeError),
)


@dataclass(frozen=True)
class Member:
    """A file of samples, in a folder or in an archive."""

    open: Opener
    size: int
    path: Path | None = None


def metadata_beside(path: Path) -> Path | None:
    """The metadata of `path`: itself, or the file of the same stem that describes it."""
    if path.suffix.lower() == META:
        return path
    beside = path.with_suffix(META)
    if not beside.is_file():
        return None
    if path.suffix.lower() == DATA or not path.exists():
        return beside
    try:
        return beside if read_metadata(beside).top.get("core:dataset") == path.name else None
    except InputError:
        return None


def read_pair(path: Path, options: ReadOptions) -> Recording:
    """`path` is the metadata."""

    def member(name: str) -> Member | None:
        data = path.with_name(name)
        return (
            Member(lambda: data.open("rb"), data.stat().st_size, data) if data.is_file() else None
        )

    meta = read_metadata(path)
    data = _data_of(meta, path.stem, member)
    return replace(read_recording(meta, data, options), path=data.path, metadata_path=path)


def read_collection(path: Path, options: ReadOptions) -> Recording:
    try:
        streams = json.loads(path.read_bytes())["collection"]["core:streams"]
        names = [stream["name"] if isinstance(stream, dict) else stream[0] for stream in streams]
        paths = {name: path.with_name(name + META) for name in names}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError("The SigMF collection does not list its core:streams by name.") from None
    name, notes = _chosen(list(paths), options)
    recording = read_pair(paths[name], options)
    return replace(recording, notes=(*notes, *recording.notes))


def read_archive(opener: Opener, options: ReadOptions, bounds: Bounds) -> Recording:
    """A tar or zip file, compressed or not. Nothing is unpacked to disk."""
    with _members(opener, bounds) as (sizes, open_member):
        metas = {name[: -len(META)]: name for name in sizes if name.endswith(META)}
        names = {
            posixpath.basename(stem): stem for stem in sorted(metas) if "/._" not in f"/{stem}"
        }
        name, notes = _chosen(list(names), options)
        with open_member(metas[names[name]]) as file:
            meta = parse_metadata(file.read(METADATA_BYTES + 1))

    def member(data_name: str) -> Member | None:
        inner = posixpath.join(posixpath.dirname(names[name]), data_name)

        @contextmanager
        def opened() -> Iterator[IO[bytes]]:
            with _members(opener, bounds) as (_, open_member), open_member(inner) as file:
                yield file

        return Member(opened, sizes[inner]) if inner in sizes else None

    recording = read_recording(meta, _data_of(meta, name, member), options)
    facts = {**recording.facts, "format": "SigMF archive"}
    return replace(recording, notes=(*notes, *recording.notes), facts=facts)


def read_recording(meta: Metadata, data: Member, options: ReadOptions) -> Recording:
    notes: list[str] = []
    runs = runs_of(meta, data.size, options, notes)
    captures = [run.capture for run in runs]

    def chunks() -> Iterator[Samples]:
        return samples.read_runs(data.open, runs)

    facts = {
        "format": "SigMF",
        "sample type": runs[0].sample_type.name,
        "channels": str(runs[0].channels),
        "annotations": str(len(meta.annotations)),
    }
    return Recording(
        chunks,
        tuple(captures),
        tuple(labelled(meta, captures, options)),
        tuple(dict.fromkeys(notes))[:20],
        facts,
    )


def read_metadata(path: Path) -> Metadata:
    with path.open("rb") as file:
        return parse_metadata(file.read(METADATA_BYTES + 1))


def _data_of(meta: Metadata, stem: str, member: Callable[[str], Member | None]) -> Member:
    name = meta.top.get("core:dataset") or stem + DATA
    if (
        not isinstance(name, str)
        or not name.isprintable()
        or {"/", "\\"} & set(name)
        or not name.strip(".")
    ):
        raise InputError("core:dataset must name a file beside the metadata, with no folder.")
    if data := member(name) or member(stem + DATA):
        return data
    if meta.top.get("core:metadata_only"):
        raise InputError("This SigMF recording is metadata only: it has no samples to read.")
    raise InputError(f"This is SigMF metadata without its samples. Put {name[:200]} beside it.")


def _chosen(names: Sequence[str], options: ReadOptions) -> tuple[str, list[str]]:
    if not names:
        raise InputError("There is no SigMF recording in it. Unpack it, and give the file itself.")
    if options.variable is None:
        note = f"Read {some(names[:1])}, not {some(names[1:])}; --variable NAME reads another."
        return names[0], [note] if names[1:] else []
    if options.variable not in names:
        raise InputError(f"There is no recording {options.variable!r}. There are: {some(names)}.")
    return options.variable, []


@contextmanager
def _members(
    opener: Opener, bounds: Bounds
) -> Iterator[tuple[dict[str, int], Callable[[str], IO[bytes]]]]:
    """Each plain file's size, and a way to open it."""
    try:
        with opener() as file:
            magic = file.read(2)
            file.seek(0)
            if magic == b"PK" and zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as zipped:
                    sizes = {info.filename: info.file_size for info in zipped.infolist()}
                    bounds.check_unpacked(sum(sizes.values()))
                    yield sizes, zipped.open
                return
            file.seek(257)
            plain = file.read(5) == b"ustar" or magic not in _INFLATERS
            file.seek(0)
            inflated: Any = _Metered(file if plain else _INFLATERS[magic](file), bounds)
            with tarfile.open(fileobj=inflated, mode="r:") as tar:
                infos = {}
                for count, info in enumerate(tar):
                    if count > _MEMBERS:
                        raise LimitError(f"The archive has over {_MEMBERS:,} files, the limit.")
                    bounds.check_unpacked(info.offset_data + info.size)
                    if info.isfile():
                        infos[info.name] = info
                open_member: Any = lambda name: tar.extractfile(infos[name])  # noqa: E731
                yield {name: info.size for name, info in infos.items()}, open_member
    except _BROKEN as error:
        raise InputError(
            f"This is not a whole SigMF archive ({error}). If it is another kind of file that was "
            "compressed, unpack it first."
        ) from error


@dataclass(frozen=True)
class _Metered:
    """tarfile reads an extended header whole, at whatever size that header claims."""

    file: IO[bytes]
    bounds: Bounds

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * METADATA_BYTES:
            raise LimitError("A header in the archive is far too large.")
        return self.file.read(size)

    def seek(self, position: int) -> int:
        self.bounds.check_unpacked(position)
        return self.file.seek(position)

    def tell(self) -> int:
        return self.file.tell()

    def seekable(self) -> bool:
        return True
