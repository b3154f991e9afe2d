"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pulseid.core.errors import InputError
from pulseid.formats.arrays import Stored, from_arrays
from pulseid.formats.bounds import Bounds
from pulseid.formats.options import ReadOptions
from pulseid.formats.samples import Opener, SampleType
from pulseid.formats.sources import Recording, Source


def read_npy(opener: Opener, size: int, options: ReadOptions, bounds: Bounds) -> Source:
    stored, offset = _stored(opener, size)
    source = from_arrays("NumPy", {"": stored}, options, bounds)
    if isinstance(source, Recording) and stored.dtype in (np.complex64, np.complex128):
        kind = SampleType(np.empty(0, stored.dtype).real.dtype, real=False)
        return replace(source, sample_type=kind.name, header_bytes=offset)
    return source


def read_npz(opener: Opener, options: ReadOptions, bounds: Bounds) -> Source:
    arrays = {}
    try:
        with opener() as file, zipfile.ZipFile(file) as zipped:
            bounds.check_unpacked(sum(info.file_size for info in zipped.infolist()))
            for name in zipped.namelist():
                data = zipped.read(name)
                stored, _ = _stored(lambda data=data: io.BytesIO(data), len(data))  # type: ignore[misc]
                arrays[name.removesuffix(".npy")] = stored
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise InputError(f"The .npz file is damaged ({error}). Save it again.") from error
    return from_arrays("NumPy", arrays, options, bounds)


def _stored(opener: Opener, size: int) -> tuple[Stored, int]:
    with opener() as file:
        try:
            first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError, RecursionError) as error:
            raise InputError(f"The .npy header is damaged ({error}). Save it again.") from None
        offset = file.tell()
    if dtype.hasobject:
        raise InputError("The array holds Python objects, which are not loaded. Save numbers.")
    if min(shape, default=0) < 0 or max(shape, default=0) > 1 << 40 or not dtype.itemsize:
        raise InputError(f"The .npy header is damaged: it gives {dtype} in shape {shape}.")
    if offset + math.prod(shape) * dtype.itemsize > size:
        raise InputError(f"The file is cut: it is too short for its array of shape {shape}.")

    @contextmanager
    def opened() -> Iterator[Any]:
        with opener() as file:
            rows = _Rows(file, offset, shape[::-1] if fortran else shape, dtype)
            # Long rows are read whole, since a slice across them lies all over the file.
            along = not fortran and len(shape) > 0 and math.prod(shape[1:]) <= 2
            yield rows if along else rows[...].T if fortran else rows[...]

    return Stored(shape, dtype, opened), offset


@dataclass(frozen=True)
class _Rows:
    """Slices along the first axis. Unlike a memory map, what was read does not stay resident."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        shape, skipped = self.shape, 0
        if isinstance(rows, tuple):
            return self[...][rows]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(shape[0])
            shape, skipped = (stop - start, *shape[1:]), start * math.prod(shape[1:])
        self.file.seek(self.offset + skipped * self.dtype.itemsize)
        data = self.file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)
