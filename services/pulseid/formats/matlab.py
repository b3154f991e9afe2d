"""MATLAB files up to v7. Those of v7.3 are HDF5."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.io import loadmat, whosmat

from pulseid.core.errors import InputError, PulseidError
from pulseid.core.limits import MIB
from pulseid.formats.arrays import Stored, from_arrays
from pulseid.formats.bounds import Bounds
from pulseid.formats.options import ReadOptions
from pulseid.formats.sources import Source

_COMPRESSED = 15


def read_matlab(data: bytes, options: ReadOptions, bounds: Bounds) -> Source:
    try:
        unpacked = 0
        for size in _inflated_sizes(data):
            bounds.check_unpacked(unpacked := unpacked + size)
        listed = whosmat(io.BytesIO(data))
        bounds.check_cells(sum(math.prod(shape) for _, shape, _ in listed))
        variables = loadmat(io.BytesIO(data))
    except PulseidError:
        raise
    except Exception as error:  # SciPy's reader fails in many ways on a damaged file.
        raise InputError(f"The MATLAB file is damaged or cut ({error}).") from error
    arrays = {name: Stored.of(array) for name, array in _flattened(variables, "")}
    return from_arrays("MATLAB", arrays, options, bounds)


def _inflated_sizes(data: bytes) -> Iterator[int]:
    """The sizes of the compressed variables, a piece at a time and with none of them kept."""
    tag = struct.Struct("<II" if data[126:128] == b"IM" else ">II")
    offset = 128
    while offset + tag.size <= len(data):
        kind, length = tag.unpack_from(data, offset)
        offset += tag.size
        inflater = zlib.decompressobj()
        for start in range(
            offset, min(offset + length, len(data)) * (kind == _COMPRESSED), MIB // 64
        ):
            yield len(inflater.decompress(data[start : min(start + MIB // 64, offset + length)]))
        offset += length


def _flattened(variables: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Arrays, with those in a single struct under their own names, and cells of text as text."""
    for name, value in variables.items():
        if not isinstance(value, np.ndarray) or name.startswith("__"):
            continue
        if value.dtype.names and value.size == 1:
            fields = {field: value[field].item() for field in value.dtype.names}
            yield from _flattened(fields, f"{prefix}{name}/" if len(variables) > 4 else prefix)
        elif value.dtype.kind in "iufcU":
            yield prefix + name, value
        elif value.dtype == object and all(_is_text(cell) for cell in value.flat):
            yield prefix + name, np.array(["".join(cell.flat) for cell in value.flat], str)


def _is_text(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U"
