"""HDF5: the Turing data set, gr-pdw's logs, RadChar, MATLAB v7.3, and any other named arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import Category
from pulseid.formats import arrays as array_forms
from pulseid.formats import cells, headers, samples
from pulseid.formats.arrays import Stored
from pulseid.formats.bounds import Bounds
from pulseid.formats.options import ReadOptions, is_sample_rate
from pulseid.formats.pulse_lists import pulse_list
from pulseid.formats.samples import Opener
from pulseid.formats.sources import PulseList, PulseStack, Source
from pulseid.formats.spelling import POINT
from pulseid.formats.table import table_of

_OBJECTS = 10_000
_TURING_COLUMNS = ("toa_us", "rf_mhz", "pw_us", "aoa_deg", "amplitude_db")
_RADCHAR_RATE_HZ = 3.2e6


def read_hdf5(opener: Opener, matlab: bool, options: ReadOptions, bounds: Bounds) -> Source:
    with _opened(opener) as file:
        arrays = _listed(file, opener, matlab, bounds)
    if options.variable is None:
        data, iq, labels = (arrays.get(name) for name in ("data", "iq", "labels"))
        if {"toa_course", "toa_fine"} <= arrays.keys():
            return _gr_pdw(arrays, options, bounds)
        if data and not matlab and data.dtype.kind == "f" and data.shape[1:] == (5,):
            return _turing(data, labels, options, bounds)
        if iq and labels and "signal_type" in (labels.dtype.names or ()):
            return _radchar(iq, labels, options, bounds)
    return array_forms.from_arrays("MATLAB v7.3" if matlab else "HDF5", arrays, options, bounds)


def _turing(data: Stored, labels: Stored | None, options: ReadOptions, bounds: Bounds) -> PulseList:
    bounds.check_table(*data.shape)
    columns = dict(zip(_TURING_COLUMNS, data.whole(bounds).T, strict=True))
    if labels is not None and options.label is not None:
        # There is only the one set of labels, whatever --label calls it.
        columns["labels"], options = labels.whole(bounds).ravel(), replace(options, label="labels")
    return pulse_list(table_of("HDF5, Turing data set", columns, bounds), options)


def _gr_pdw(arrays: Mapping[str, Stored], options: ReadOptions, bounds: Bounds) -> PulseList:
    """Time is whole Unix seconds, and samples into that second. Frequency is an offset."""
    bounds.check_table(arrays["toa_course"].size, 5)

    def column(*names: str) -> Any:
        for name in names:
            if name in arrays and arrays[name].dtype.kind in "iuf":
                return arrays[name].whole(bounds).ravel().astype(np.float64)
        raise InputError(f"The gr-pdw log has no numbers under {names[0]}.")

    notes: list[str] = []
    stated = column("samp_rate") if "samp_rate" in arrays else []
    rate_hz = samples.rate_for(options, next(filter(is_sample_rate, stated), None), notes)
    seconds, fine = column("toa_course"), column("toa_fine")
    if len(seconds) != len(fine) or not (np.abs([seconds, fine / rate_hz]) < 2.3e9).all():
        raise InputError("The gr-pdw log's toa_course and toa_fine are not times. It is damaged.")
    whole_ns = cells.times(seconds, POINT, 1e9, True)
    width = "pulse_width_samps" if "pulse_width_samps" in arrays else "pulse_width"
    columns = {
        "toa_ns": whole_ns + np.rint(fine * (1e9 / rate_hz)).astype(np.int64),
        "offset_hz": column("freq_start"),
    }
    if "pulse_width_secs" in arrays:
        columns["pw_s"] = column("pulse_width_secs")
    else:
        columns["pw_samples"] = column(width)
    if "pulse_power" in arrays:
        columns["amplitude_db"] = power = column("pulse_power")
        if "noise_power" in arrays and len(noise := column("noise_power")) == len(power):
            with np.errstate(invalid="ignore"):
                columns["snr_db"] = np.where(np.isfinite(noise), power - noise, np.nan)
    if options.center_hz is None and "center_freq" in arrays:
        options = replace(options, center_hz=next(iter(column("center_freq").tolist()), None))
    table = replace(table_of("HDF5, gr-pdw log", columns, bounds), notes=tuple(notes))
    return pulse_list(table, replace(options, sample_rate_hz=rate_hz))


def _radchar(iq: Stored, labels: Stored, options: ReadOptions, bounds: Bounds) -> PulseStack:
    notes = ["Each row of RadChar holds several pulses, and is taken as one waveform."]
    stack = array_forms.pulse_stack(iq, options, bounds, notes, _RADCHAR_RATE_HZ, None)
    named: Category | None = None
    if options.label is not None:
        fields = labels.dtype.names or ()
        field = "signal_type" if options.label == "labels" else options.label
        field = fields[headers.find(field, fields, "--label")]
        if len(named := array_forms.label_column(labels.whole(bounds)[field])) != len(
            stack.snippets
        ):
            raise InputError("The file has not one label for each row of iq. It is damaged.")
    return replace(stack, labels=named, facts={"format": "HDF5, RadChar"})


@contextmanager
def _opened(opener: Opener) -> Iterator[Any]:
    try:
        with opener() as stream, h5py.File(stream, "r") as file:
            yield file
    except (OSError, LookupError, ValueError, RuntimeError, TypeError, OverflowError) as error:
        raise InputError(f"The HDF5 file is damaged or cut ({error}).") from error


@contextmanager
def _dataset(opener: Opener, name: str, matlab: bool) -> Iterator[Any]:
    with _opened(opener) as file:
        yield _Transposed(file[name]) if matlab else file[name]


@dataclass(frozen=True)
class _Transposed:
    """MATLAB stores an array by columns, so HDF5 shows its axes in reverse."""

    dataset: Any

    def __getitem__(self, index: Any) -> Any:
        if index is not ...:
            index = index[::-1] if isinstance(index, tuple) else (slice(None), index)
        return np.asarray(self.dataset[index]).T


def _listed(file: Any, opener: Opener, matlab: bool, bounds: Bounds) -> dict[str, Stored]:
    """Every array whose values lie in this file, and the numbers among the root's attributes.

    `visititems` follows no link to another file.
    """
    arrays: dict[str, Stored] = {}

    def visit(name: Any, item: Any) -> None:
        if len(arrays) > _OBJECTS:
            raise LimitError(f"The HDF5 file has over {_OBJECTS:,} arrays, the limit.")
        if not isinstance(item, h5py.Dataset) or item.shape is None or not isinstance(name, str):
            return
        if item.external or item.is_virtual:
            raise InputError(f"Array {name!r} keeps its values in another file, which is not read.")
        bounds.check_unpacked(int(np.prod(item.chunks or 0, dtype=float)) * item.dtype.itemsize)
        if not name.startswith("#"):
            shape = item.shape[::-1] if matlab else item.shape
            arrays[name] = Stored(shape, item.dtype, partial(_dataset, opener, name, matlab))

    file.visititems(visit)
    for name in file.attrs:
        if isinstance(name, str) and file.attrs.get_id(name).dtype.kind in "iuf":
            arrays.setdefault(name, Stored.of(np.asarray(file.attrs[name])))
    return arrays
