"""Named arrays, from NumPy, MATLAB or HDF5, as a recording, a stack of cut pulses or a table."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core import limits
from pulseid.core.arrays import Complex64s
from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import Category
from pulseid.core.pulses import MAX_RF_HZ, Samples, Snippet
from pulseid.formats import cells, headers, samples
from pulseid.formats.bounds import Bounds
from pulseid.formats.options import ReadOptions, is_sample_rate
from pulseid.formats.pulse_columns import is_pulse_list
from pulseid.formats.sources import PulseStack, Recording, Source
from pulseid.formats.table import table_of
from pulseid.formats.tables import from_table

_RATE_NAMES = ("fs", "samplerate", "samprate", "samplingrate", "sampleratehz", "fshz")
_CENTER_NAMES = ("fc", "centerfreq", "centerfrequency", "centrefrequency", "centerhz", "fchz")
# No pulse is this short, so a table this narrow is a list of pulses.
_TABLE_COLUMNS = 15


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that stays in its file. `open()` gives something that can be sliced."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], AbstractContextManager[Any]]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Stored":
        return cls(array.shape, array.dtype, lambda: nullcontext(array))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c" or self.dtype.names in (("real", "imag"), ("r", "i"))

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1 or (len(self.shape) == 2 and 1 in self.shape)

    def whole(self, bounds: Bounds) -> NDArray[Any]:
        bounds.check_cells(self.size)
        bounds.check_unpacked(self.size * self.dtype.itemsize)
        with self.open() as array:
            return np.asarray(array[...])


def from_arrays(
    format_: str, arrays: Mapping[str, Stored], options: ReadOptions, bounds: Bounds
) -> Source:
    """Columns that name a pulse list are one; otherwise the largest array, complex for choice."""
    vectors = {
        n: a for n, a in arrays.items() if a.is_vector and not a.is_complex and not a.dtype.names
    }
    if (
        options.variable is None
        and len(vectors) > 2
        and is_pulse_list(tuple(vectors), tuple(options.columns))
    ):
        rows = max(array.size for array in vectors.values())
        vectors = {name: array for name, array in vectors.items() if array.size == rows}
        bounds.check_table(rows, len(vectors))
        columns = {name: array.whole(bounds).ravel() for name, array in vectors.items()}
        return from_table(table_of(format_, columns, bounds), options)

    name, notes = _chosen(arrays, options)
    array = arrays[name]
    facts = {"format": format_, "array": f"{name or 'one'}, of shape {array.shape}"}
    if not array.is_complex and (columns := _columns(array, options, bounds)):
        return from_table(table_of(format_, columns, bounds), options)
    if not array.is_complex and array.dtype.kind not in "iuf":
        raise InputError(f"The array holds {array.dtype}, not numbers. Save samples or pulses.")
    rate_hz = _scalar(arrays, _RATE_NAMES, is_sample_rate, bounds, notes)
    center_hz = _scalar(arrays, _CENTER_NAMES, lambda hz: abs(hz) < MAX_RF_HZ / 4, bounds, notes)
    pairs = not array.is_complex and len(array.shape) == 2 and 2 in array.shape
    # NumPy's (1, n) is a stack of one pulse, but MATLAB has no other shape for a recording.
    one_pulse = format_ == "NumPy" and len(array.shape) == 2 and array.shape[0] == 1
    if pairs or (array.is_vector and not one_pulse):
        recording = _recording(array, options, bounds, notes, rate_hz, center_hz)
        return replace(recording, facts=facts)
    stack = pulse_stack(array, options, bounds, notes, rate_hz, center_hz)
    return replace(stack, labels=_labels(arrays, len(stack.snippets), options, bounds), facts=facts)


def pulse_stack(
    array: Stored,
    options: ReadOptions,
    bounds: Bounds,
    notes: list[str],
    rate_hz: float | None,
    center_hz: float | None,
) -> PulseStack:
    """(pulses, samples), or with I and Q along a further axis of two."""
    shape = array.shape
    if len(shape) != 2 and (len(shape) != 3 or array.is_complex or 2 not in shape[1:]):
        raise InputError(
            f"The array has shape {shape}. Give (samples) for a recording, or (pulses, samples) "
            "for pulses that are cut."
        )
    bounds.check_table(shape[0], 0)
    capture = samples.whole_capture(0, options, notes, rate_hz, center_hz)
    if not 0 < (length := math.prod(shape[1:]) // (len(shape) - 1)) <= limits.PULSE_SAMPLES:
        raise LimitError(
            f"Each row has {length:,} samples, where a pulse has 1 to {limits.PULSE_SAMPLES:,}. "
            "Save a recording as one dimension."
        )
    whole = array.whole(bounds)
    whole = whole.transpose(0, 2, 1) if len(shape) == 3 and shape[2] != 2 else whole
    values = _complex(whole, pairs=len(shape) == 3)
    samples.check_finite(values.ravel())
    if len(shape) == 2 and shape[0] > 4 * length:
        notes.append(f"Took each of the {shape[0]:,} rows as a pulse of {length} samples.")
    snippets = tuple(Snippet(row, capture.rate_hz, capture.center_hz or 0.0) for row in values)
    return PulseStack(snippets, None, capture.center_hz is None, tuple(notes))


def _recording(
    array: Stored,
    options: ReadOptions,
    bounds: Bounds,
    notes: list[str],
    rate_hz: float | None,
    center_hz: float | None,
) -> Recording:
    bounds.check_unpacked(array.size * array.dtype.itemsize)
    pairs = not array.is_complex and not array.is_vector
    real = not array.is_complex and not pairs
    across = len(array.shape) == 2 and array.shape[1] != (2 if pairs else 1)
    if not array.is_complex:
        notes.append(f"Took the array as {'I and Q' if pairs else 'a real signal'}.")
    capture = samples.whole_capture(array.shape[across], options, notes, rate_hz, center_hz)

    def chunks() -> Iterator[Samples]:
        with array.open() as opened:
            for done in range(0, capture.count, samples.CHUNK_SAMPLES):
                span = slice(done, done + samples.CHUNK_SAMPLES)
                part = opened[:, span].T if across else opened[span]
                values = samples.check_finite(_complex(part, pairs).ravel(), done)
                start_ns = capture.time_ns(done)
                yield Samples(values, capture.rate_hz, capture.center_hz, start_ns, real)

    return Recording(chunks, (capture,), notes=tuple(notes))


def _complex(array: NDArray[Any], pairs: bool) -> Complex64s:
    if array.dtype.names:
        array, pairs = np.stack([array[name] for name in array.dtype.names], axis=-1), True
    if array.dtype.kind == "c":
        with np.errstate(all="ignore"):
            return array.astype(np.complex64, order="C")
    if array.dtype.kind not in "iuf":
        raise InputError(f"The array holds {array.dtype}, not numbers. Save samples or pulses.")
    # NumPy's default integer is a count, not a converter's word with a full scale.
    return samples.complex_values(array * 1.0 if array.dtype.itemsize == 8 else array, not pairs)


def _chosen(arrays: Mapping[str, Stored], options: ReadOptions) -> tuple[str, list[str]]:
    if not arrays:
        raise InputError("The file holds no array of numbers.")
    if options.variable is not None and "" not in arrays:
        if (name := options.variable.strip("/")) not in arrays:
            raise InputError(f"There is no array {name!r}. There are: {headers.some(arrays)}.")
        return name, []
    name = max(arrays, key=lambda n: arrays[n].size * (1000 if arrays[n].is_complex else 1))
    others = [n for n in arrays if n != name and 100 * arrays[n].size > arrays[name].size]
    note = (
        f"Read {headers.some([name])}, not {headers.some(others)}; --variable NAME reads another."
    )
    return name, [note] if others else []


def _columns(array: Stored, options: ReadOptions, bounds: Bounds) -> dict[str, Any]:
    """The columns of an array of records or of a narrow matrix, and none for any other."""
    if array.dtype.names and array.is_vector:
        records = array.whole(bounds).ravel()
        return {name: records[name] for name in array.dtype.names}
    if len(array.shape) == 2 and (options.columns or 2 < array.shape[1] <= _TABLE_COLUMNS):
        bounds.check_table(*array.shape)
        # Spaces keep the keys apart, and are stripped to "no header".
        return {" " * at: column for at, column in enumerate(array.whole(bounds).T)}
    return {}


def _scalar(
    arrays: Mapping[str, Stored],
    names: tuple[str, ...],
    is_valid: Callable[[float], bool],
    bounds: Bounds,
    notes: list[str],
) -> float | None:
    for name, array in arrays.items():
        if headers.key(name.rpartition("/")[2]) in names and array.size == 1:
            value = float(array.whole(bounds).item()) if array.dtype.kind in "iuf" else math.nan
            if is_valid(value):
                notes.append(
                    f"The file gives {headers.some([name])} = {value:.12g}, taken as hertz."
                )
                return value
    return None


def _labels(
    arrays: Mapping[str, Stored], rows: int, options: ReadOptions, bounds: Bounds
) -> Category | None:
    if options.label is None:
        return None
    fitting = {name: a for name, a in arrays.items() if a.is_vector and a.size == rows}
    if options.label not in fitting:
        raise InputError(
            f"There is no array {options.label!r} with a label for each of the {rows:,} pulses, "
            f"which --label names. Of that length there are: {headers.some(fitting) or 'none'}."
        )
    return label_column(fitting[options.label].whole(bounds))


def label_column(array: NDArray[Any]) -> Category:
    if array.dtype.kind not in "iufSUOb":
        raise InputError(f"The labels are {array.dtype}. Give text or numbers.")
    try:
        return cells.text(list(array.ravel().tolist()))
    except cells.CellError as error:
        raise InputError(f"Label {error.row + 1}: {error}.") from None
