"""Tables for other programs."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from pulseid.core.errors import StorageError
from pulseid.core.features import Category, FeatureTable
from pulseid.core.pulses import Pulses

_BLOCK_ROWS = 1 << 19
# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = r"^([=+\-@\t\r])"


def write_csv(columns: Mapping[str, Any], file: Path | IO[str] | IO[bytes]) -> None:
    """Write columns (arrays, lists, `Category` or Polars series) of one length.

    None and NaN become empty cells. Text that would be a formula gets a leading apostrophe.
    """
    write_frame(table_frame(columns), file)


def table_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """The columns as `write_csv` writes them."""
    names = _safe(pl.Series(list(columns), dtype=pl.String))
    pairs = zip(names, columns.values(), strict=True)
    return pl.DataFrame([_series(column).alias(name) for name, column in pairs])


def write_frame(frame: pl.DataFrame, file: Path | IO[str] | IO[bytes]) -> None:
    if isinstance(file, Path):
        try:
            with file.open("wb") as opened:
                write_frame(frame, opened)
        except OSError as error:
            raise StorageError(f"Cannot write {file}: {error.strerror or error}.") from error
        return
    is_text = hasattr(file, "encoding")
    for start in range(0, max(frame.height, 1), _BLOCK_ROWS):
        text = frame.slice(start, _BLOCK_ROWS).write_csv(include_header=start == 0)
        sink: IO[Any] = file
        sink.write(text if is_text else text.encode())


def pulse_columns(
    pulses: Pulses, labels: Category | None = None, label: str = "emitter"
) -> dict[str, Any]:
    """The columns of a pulse list, under the names that the readers know."""
    # A decimal keeps the nanoseconds of a Unix time, which a float64 would round away.
    toa_us = pl.Series(pulses.toa_ns).cast(pl.Decimal(38, 3)) / 1000
    columns: dict[str, Any] = {
        "toa_us": toa_us.cast(pl.Decimal(38, 3)),
        "offset_mhz" if pulses.baseband else "rf_mhz": np.round(pulses.rf_hz / 1e6, 6),
        "pw_us": np.round(pulses.pw_ns / 1e3, 6),
    }
    for name in ("amplitude_db", "aoa_deg", "snr_db"):
        if (values := getattr(pulses, name)) is not None:
            columns[name] = np.round(values, 3)
    if pulses.bandwidth_hz is not None:
        columns["bandwidth_mhz"] = np.round(pulses.bandwidth_hz.astype(np.float64) / 1e6, 6)
    return columns if labels is None else columns | {label: labels}


def feature_columns(
    table: FeatureTable, labels: Category | None = None, label: str = "emitter"
) -> dict[str, Any]:
    return {**table.categories, **table.numbers} | ({} if labels is None else {label: labels})


def _series(column: Any) -> pl.Series:
    if isinstance(column, Category):
        levels = _safe(pl.Series([*column.levels, None], dtype=pl.String))
        return levels.cast(pl.Categorical).gather(column.codes)
    if isinstance(column, np.ndarray) and column.dtype == object:
        column = column.tolist()
    series = column if isinstance(column, pl.Series) else pl.Series(column, strict=False)
    if series.dtype.is_float():
        return series.fill_nan(None)
    return _safe(series) if series.dtype == pl.String else series


def _safe(text: pl.Series) -> pl.Series:
    return text.str.replace(_FORMULA, "'$1")
