"""Any file or request body, as one of the four kinds of source."""

import io
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, cast

from pulseid.core import limits
from pulseid.core.errors import InputError, LimitError
from pulseid.formats import raw
from pulseid.formats.bounds import FILE, REQUEST, Bounds
from pulseid.formats.delimited import read_delimited
from pulseid.formats.feature_tables import feature_rows
from pulseid.formats.json_tables import read_json
from pulseid.formats.options import ReadOptions
from pulseid.formats.pulse_lists import pulse_list
from pulseid.formats.samples import Opener
from pulseid.formats.sources import FeatureRows, PulseList, Recording, Source
from pulseid.formats.table import table_of
from pulseid.formats.tables import from_table

_DEFAULTS = ReadOptions()


def read_path(path: Path | str, options: ReadOptions = _DEFAULTS) -> Source:
    """Read a file, or standard input for "-". An error starts with the file's name."""
    if str(path) == "-":
        return _read_stream(cast(io.BufferedReader, sys.stdin.buffer), options)
    path = Path(path)
    try:
        if path.is_fifo():
            return _read_stream(path.open("rb"), options)
        source = _read(lambda: path.open("rb"), path.stat().st_size, path.name, options, FILE)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    return replace(source, path=path) if isinstance(source, Recording) else source


def read_bytes(
    data: bytes, options: ReadOptions = _DEFAULTS, *, filename: str = "", media_type: str = ""
) -> Source:
    """Read a request's body or an upload. No path that the data names is ever opened."""
    if len(data) > limits.BODY_BYTES:
        raise LimitError(
            f"The data is over {limits.BODY_BYTES // limits.MIB} MiB, the limit. Split it."
        )
    if "json" in media_type and not filename:
        return read_json(data, options, REQUEST)
    return _read(lambda: io.BytesIO(data), len(data), filename, options, REQUEST)


def pulses_from_columns(columns: Mapping[str, Any], options: ReadOptions = _DEFAULTS) -> PulseList:
    """Arrays, lists or series under the names that a file's header would have. NaN is empty."""
    return pulse_list(table_of("columns", columns, FILE), options)


def features_from_columns(
    columns: Mapping[str, Any], options: ReadOptions = _DEFAULTS
) -> FeatureRows:
    return feature_rows(table_of("columns", columns, FILE), options)


def source_from_columns(
    columns: Mapping[str, Any], options: ReadOptions = _DEFAULTS
) -> PulseList | FeatureRows:
    return from_table(table_of("columns", columns, FILE), options)


def _read_stream(pipe: io.BufferedReader, options: ReadOptions) -> Source:
    if options.sample_type is not None:
        return raw.read_pipe(pipe, options)
    data = pipe.read()
    return _read(lambda: io.BytesIO(data), len(data), "", options, FILE)


def _read(opener: Opener, size: int, name: str, options: ReadOptions, bounds: Bounds) -> Source:
    if raw.named(name).sample_type or options.sample_type:
        return raw.read_raw(opener, size, name, options)
    with opener() as file:
        head = file.read(512)
        file.seek(0)
        if head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] in (b"{", b"["):
            return read_json(file.read(), options, bounds)
        return from_table(read_delimited(cast(BinaryIO, file), options, bounds), options)
