"""Any file or request body, as one of the four kinds of source."""

import io
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, Any, cast

from numpy.typing import NDArray

from pulseid.core import limits
from pulseid.core.errors import InputError, LimitError
from pulseid.formats import raw
from pulseid.formats.bounds import FILE, REQUEST, Bounds
from pulseid.formats.delimited import read_delimited
from pulseid.formats.json_tables import read_json
from pulseid.formats.options import ReadOptions
from pulseid.formats.samples import Opener
from pulseid.formats.sources import FeatureRows, PulseList, Recording, Source
from pulseid.formats.table import table_of
from pulseid.formats.tables import from_table

_DEFAULTS = ReadOptions()
_HEAD_BYTES = 520
_SIGNATURES = (
    (0, b"\x89HDF\r\n\x1a\n", "hdf5"),
    (512, b"\x89HDF\r\n\x1a\n", "hdf5"),
    (0, b"MATLAB 5.0 MAT", "matlab"),
    (0, b"\x93NUMPY", "npy"),
    (0, b"PAR1", "parquet"),
    (0, b"PK\x03\x04", "zip"),
    (8, b"WAVE", "wav"),
    (257, b"ustar", "archive"),
    (0, b"\xfd7zXZ\0", "archive"),
    (0, b"\xd0\xcf\x11\xe0\xa1\xb1", "xls"),
)
_RAW_SUFFIXES = (".raw", ".iq", ".bin", ".sigmf-data")
# A header may start with a bracket too, as in "[us] TOA".
_JSON_START = re.compile(rb'{|\[\s*([\[{\]"\d-]|$)')


def read_path(path: Path | str, options: ReadOptions = _DEFAULTS) -> Source:
    """Read a file, or standard input for "-". An error starts with the file's name."""
    if str(path) == "-":
        return _read_stream(cast(io.BufferedReader, sys.stdin.buffer), options)
    try:
        source = _read_file(Path(path), options)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    if isinstance(source, Recording):
        return replace(source, frequency_factor=options.frequency_factor)
    return source


def read_bytes(
    data: bytes,
    options: ReadOptions = _DEFAULTS,
    *,
    filename: str = "",
    media_type: str = "",
    metadata: bytes | None = None,
) -> Source:
    """Read a request's body or an upload. No path that the data names is ever opened.

    With SigMF `metadata`, `data` is the samples that it describes.
    """
    if len(data) > limits.BODY_BYTES:
        raise LimitError(
            f"The data is over {limits.BODY_BYTES // limits.MIB} MiB, the limit. Split it."
        )
    if metadata is not None:
        from pulseid.formats.sigmf import Member, read_recording
        from pulseid.formats.sigmf_meta import parse_metadata

        member = Member(lambda: io.BytesIO(data), len(data))
        return read_recording(parse_metadata(metadata), member, options)
    if not filename and not options.sample_type and (data[:2] == b'{"' or "json" in media_type):
        return read_json(data, options, REQUEST)
    return _read(lambda: io.BytesIO(data), len(data), filename, options, REQUEST)


def source_from_columns(
    columns: Mapping[str, Any], options: ReadOptions = _DEFAULTS
) -> PulseList | FeatureRows:
    """Arrays, lists or series under the names that a file's header would have. NaN is empty."""
    return from_table(table_of("columns", columns, FILE), options)


def source_from_array(array: NDArray[Any], options: ReadOptions = _DEFAULTS) -> Source:
    """An array in memory, read as a .npy file of it would be."""
    from pulseid.formats.arrays import Stored, from_arrays

    return from_arrays("NumPy", {"": Stored.of(array)}, options, FILE)


def _read_file(path: Path, options: ReadOptions) -> Source:
    if path.is_fifo():
        return _read_stream(path.open("rb"), options)
    if path.is_dir():
        raise InputError("This is a folder. Give the files in it.")
    if ".sigmf-" in path.suffix.lower() or path.with_suffix(".sigmf-meta").is_file():
        from pulseid.formats import sigmf

        if path.suffix.lower() == sigmf.COLLECTION:
            return sigmf.read_collection(path, options)
        if metadata := sigmf.metadata_beside(path):
            return sigmf.read_pair(metadata, options)
    source = _read(lambda: path.open("rb"), path.stat().st_size, path.name, options, FILE, path)
    return replace(source, path=path) if isinstance(source, Recording) else source


def _read_stream(pipe: io.BufferedReader, options: ReadOptions) -> Source:
    if options.sample_type is not None:
        return raw.read_pipe(pipe, options)
    if _kind(pipe.peek(_HEAD_BYTES)[:_HEAD_BYTES], "", options) == "text":
        return from_table(read_delimited(pipe, options, FILE), options)
    data = pipe.read()
    return _read(lambda: io.BytesIO(data), len(data), "", options, FILE)


def _read(
    opener: Opener,
    size: int,
    name: str,
    options: ReadOptions,
    bounds: Bounds,
    path: Path | None = None,
) -> Source:
    """A format's module is imported only when it is needed: some take longer than a small file."""
    with opener() as file:
        kind = _kind(head := file.read(_HEAD_BYTES), name, options)
        file.seek(0)
        if kind == "zip":
            kind = _zip_kind(file)
            file.seek(0)
        match kind:
            case "text":
                return from_table(read_delimited(file, options, bounds), options)
            case "json":
                return read_json(file.read(), options, bounds)
            case "parquet":
                from pulseid.formats.parquet import read_parquet

                return from_table(read_parquet(path or file.read(), bounds), options)
            case "xlsx":
                from pulseid.formats.xlsx import read_xlsx

                return from_table(read_xlsx(file.read(), options, bounds), options)
            case "hdf5":
                from pulseid.formats.hdf5 import read_hdf5

                return read_hdf5(opener, head.startswith(b"MATLAB"), options, bounds)
            case "matlab":
                from pulseid.formats.matlab import read_matlab

                return read_matlab(file.read(), options, bounds)
            case "npy":
                from pulseid.formats.numpy_files import read_npy

                return read_npy(opener, size, options, bounds)
            case "npz":
                from pulseid.formats.numpy_files import read_npz

                return read_npz(opener, options, bounds)
            case "wav":
                from pulseid.formats.wav import read_wav

                return read_wav(opener, size, name, options)
            case "archive":
                from pulseid.formats.sigmf import read_archive

                return read_archive(opener, options, bounds)
            case "xls":
                raise InputError("This is an old Excel workbook. Save it as .xlsx or as CSV.")
    return raw.read_raw(opener, size, name, options)


def _kind(head: bytes, name: str, options: ReadOptions) -> str:
    """A signature decides, then a sample type. Short signatures also occur in samples."""
    for offset, signature, kind in _SIGNATURES:
        if head.startswith(signature, offset):
            return kind
    suffix = PurePath(name).suffix.lower() if name else ""
    compressed = head.startswith((b"\x1f\x8b\x08", b"BZh"))
    if compressed and suffix in (".gz", ".bz2", ".tgz", ".sigmf"):
        return "archive"
    if options.sample_type or suffix in _RAW_SUFFIXES or (name and raw.named(name).sample_type):
        return "raw"
    if compressed:
        return "archive"
    start = head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").replace(b"\0", b"")
    return "json" if _JSON_START.match(start) else "text"


def _zip_kind(file: IO[bytes]) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(file) as zipped:
            names = zipped.namelist()
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError) as error:
        raise InputError(f"The zip file or workbook is damaged or cut ({error}).") from error
    if any(name.startswith("xl/") for name in names):
        return "xlsx"
    return "npz" if all(name.endswith(".npy") for name in names) else "archive"
