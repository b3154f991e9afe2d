"""Arrays as the packed columns of a message."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import SHORT_ROWS
from pulseid.core.errors import InputError

Layout = dict[str, np.dtype[Any]]
INT32, INT64, UINT8 = np.dtype("<i4"), np.dtype("<i8"), np.dtype("u1")
FLOAT32, FLOAT64, COMPLEX64 = np.dtype("<f4"), np.dtype("<f8"), np.dtype("<c8")
_MODEST = bytes([*range(0x46), *range(0x80, 0xC6)])


def packed(values: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    return np.asarray(values, dtype).tobytes()


def unpacked(data: bytes, dtype: np.dtype[Any], name: str, count: int | None = None) -> Any:
    """A writable copy: Numba would compile each kernel a second time for a read-only view."""
    if len(data) % dtype.itemsize:
        raise InputError(
            f"Column {name} has {len(data)} bytes, which is no whole number of {dtype.name} "
            f"values. Pack it as little-endian {dtype.name}."
        )
    if count is not None and len(data) != count * dtype.itemsize:
        raise InputError(
            f"Column {name} has {len(data) // dtype.itemsize} {dtype.name} values where {count} "
            "are needed. Give each row one value in every column."
        )
    return np.frombuffer(data, dtype).copy()


def pack_fields(columns: object, layout: Layout) -> dict[str, Any]:
    """Each attribute that `layout` names, unless it is None."""
    return {
        name: packed(values, dtype)
        for name, dtype in layout.items()
        if (values := getattr(columns, name)) is not None
    }


def unpack_fields(message: object, layout: Layout, rows: int | None = None) -> dict[str, Any]:
    """Each field that `layout` names. All must have `rows` values, or as many as the first."""
    columns = {}
    for name, dtype in layout.items():
        columns[name] = unpacked(getattr(message, name), dtype, name, rows)
        rows = len(columns[name])
    return columns


def check_codes(codes: NDArray[Any], lowest: int, levels: int, name: str) -> None:
    ends = codes.tolist() if len(codes) <= SHORT_ROWS else [codes.min(), codes.max()]
    if ends and not lowest <= min(ends) <= max(ends) < levels:
        row = int(((codes < lowest) | (codes >= levels)).argmax())
        raise InputError(
            f"Row {row + 1}, column {name}: code {codes[row]} names none of the {levels} levels."
        )


def is_modest(numbers: bytes) -> bool:
    """Whether each float64 is below 2^97, and so a possible feature. It may be one even if not.

    A number's last byte holds its sign and the top of its exponent.
    """
    return not numbers[7::8].translate(None, _MODEST)
