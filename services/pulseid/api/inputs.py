"""Files, tables and arrays, as the sources that the pipeline takes."""

from collections.abc import Mapping
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.errors import InputError
from pulseid.core.pulses import Pulses
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path, source_from_array, source_from_columns
from pulseid.formats.samples import corrected
from pulseid.formats.sources import PulseList, Source
from pulseid.model.file import Model

# A data frame of Polars or pandas is taken as a mapping of columns.
Data = str | PathLike[str] | Mapping[str, Any] | NDArray[Any] | Pulses


def read(data: Data, model: Model, options: Mapping[str, Any]) -> Source:
    """Read a table's columns as `model` was trained on them. `options` are `ReadOptions`."""
    if unknown := options.keys() - {field.name for field in fields(ReadOptions)}:
        raise TypeError(f"Unknown option {min(unknown)!r}. Pass columns in a dict, as the data.")
    chosen = ReadOptions(**options)
    if model.classifier and chosen.features is None:
        columns = (*model.classifier.numbers, *model.classifier.categories)
        chosen = replace(chosen, features=columns, categories=model.classifier.categories)
    if isinstance(data, str | PathLike):
        return read_path(Path(data), chosen)
    if isinstance(data, Pulses):
        unused = [k for k in ("center_hz", "start_time_ns") if getattr(chosen, k) is not None]
        notes = tuple(f"Left {name} unused: Pulses hold their own." for name in unused)
        return PulseList(corrected(data.check(), chosen.ppm), row_count=len(data), notes=notes)
    if isinstance(data, np.ndarray):
        return source_from_array(data, chosen)
    names = getattr(data, "columns", data if isinstance(data, Mapping) else None)
    if names is None:
        raise InputError(
            f"Cannot read a {type(data).__name__}. Give a path, a dict of columns, a data frame "
            "or an array of samples."
        )
    return source_from_columns({str(name): data[name] for name in names}, chosen)
