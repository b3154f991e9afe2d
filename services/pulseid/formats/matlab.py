"""MATLAB files of v5 to v7. Those of v7.3 are HDF5.

SciPy's reader is not used, because one damaged byte can make it crash the whole process.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.errors import InputError
from pulseid.formats.arrays import Stored, from_arrays
from pulseid.formats.bounds import Bounds
from pulseid.formats.options import ReadOptions
from pulseid.formats.sources import Source

# An element's type is how it is stored, and an array's class is what it is: MATLAB stores
# doubles that are all whole numbers in the smallest integers that hold them.
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_MATRIX, _COMPRESSED, _UTF8, _UTF16, _UTF32 = 14, 15, 16, 17, 18
_CELL, _STRUCT, _CHAR = 1, 2, 4
_COMPLEX = 0x800

_Named = Iterator[tuple[str, NDArray[Any]]]


def read_matlab(data: bytes, options: ReadOptions, bounds: Bounds) -> Source:
    order = "<" if data[126:128] == b"IM" else ">"
    arrays, unpacked = {}, 0
    try:
        for kind, content in _elements(memoryview(data)[128:], order):
            if kind == _COMPRESSED:
                room = bounds.unpacked_bytes - unpacked + 1
                inflated = zlib.decompressobj().decompress(content, room)
                bounds.check_unpacked(unpacked := unpacked + len(inflated))
                kind, content = next(_elements(memoryview(inflated), order))
            for path, array in _arrays(content, order, bounds) if kind == _MATRIX else ():
                # A struct's field goes by its own name, unless that is taken.
                name = path.rpartition("/")[2]
                arrays[path if name in arrays else name] = Stored.of(array)
    except (
        ValueError,
        LookupError,
        OverflowError,
        StopIteration,
        RuntimeError,
        struct.error,
        zlib.error,
    ) as error:
        raise InputError("The MATLAB file is damaged or cut. Save it again.") from error
    return from_arrays("MATLAB", arrays, options, bounds)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at + 8 <= len(data):
        kind, length = struct.unpack_from(order + "II", data, at)
        if kind >> 16:
            # Up to four bytes fit into the tag itself.
            yield kind & 0xFFFF, data[at + 4 : at + 4 + min(kind >> 16, 4)]
            at += 8
            continue
        if at + 8 + length > len(data):
            raise ValueError("cut")
        yield kind, data[at + 8 : at + 8 + length]
        at += 8 + length + (0 if kind == _COMPRESSED else -length % 8)


def _arrays(matrix: memoryview, order: str, bounds: Bounds) -> _Named:
    """Numbers, text, cells of text, and the fields of a single struct. All else is passed over."""
    parts = _elements(matrix, order)

    def numbers() -> NDArray[Any]:
        kind, content = next(parts)
        return np.frombuffer(content, order + _TYPES[kind])

    flags = int(numbers()[0]) if len(matrix) else 0
    if (class_ := flags & 0xFF) not in (_CELL, _STRUCT, _CHAR, *_CLASSES):
        return
    shape = tuple(map(int, numbers()[:32]))
    name = bytes(next(parts)[1]).decode(errors="replace")
    bounds.check_cells(math.prod(shape))
    if class_ in _CLASSES:
        with np.errstate(all="ignore"):
            values = numbers().astype(_CLASSES[class_], copy=False)
            if flags & _COMPLEX:
                pairs = np.empty(len(values), [("real", values.dtype), ("imag", values.dtype)])
                pairs["real"], pairs["imag"], values = values, numbers(), pairs
        yield name, values.reshape(shape, order="F")
    elif class_ == _CHAR:
        kind, content = next(parts, (_UTF8, b""))
        wide = {4: "utf-16", _UTF16: "utf-16", _UTF32: "utf-32"}.get(kind)
        text = str(
            content, f"{wide}-{'le' if order == '<' else 'be'}" if wide else "utf-8", "replace"
        )
        rows = min(shape[0], len(text))
        yield name, np.array([text[row::rows] for row in range(rows)], object)
    elif class_ == _CELL:
        inside = [array for _, cell in parts for _, array in _arrays(cell, order, bounds)]
        if len(inside) == math.prod(shape) and all(array.dtype == object for array in inside):
            yield name, np.array(["".join(array.flat) for array in inside], object)
    elif math.prod(shape) == 1:
        width, fields = int(numbers()[0]), bytes(next(parts)[1])
        for at, (_, content) in zip(range(0, len(fields), width), parts, strict=False):
            field = fields[at : at + width].partition(b"\0")[0].decode(errors="replace")
            for inner, array in _arrays(content, order, bounds):
                yield f"{name}/{field}{inner}", array
