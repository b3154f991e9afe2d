"""Pulse descriptor words, and the samples that they may come with."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Complex64s, Float32s, Float64s, Int64s, Objects
from pulseid.core.columns import Columns
from pulseid.core.errors import InputError

# No radio pulse comes near these. They keep every later sum and logarithm finite.
MAX_RF_HZ = 1e13
MAX_PW_NS = 1e12
MAX_TOA_NS = 1 << 62
MAX_DECIBELS = 1e6
MAX_SAMPLE = 1e12

STRAY = -1

_MEASUREMENT = "a possible measurement"
_RANGES = {
    "toa_ns": (1 - MAX_TOA_NS, MAX_TOA_NS - 1, "a time"),
    "rf_hz": (-MAX_RF_HZ, MAX_RF_HZ, "a radio frequency"),
    "pw_ns": (1e-30, MAX_PW_NS, "a positive pulse width"),
    "amplitude_db": (-MAX_DECIBELS, MAX_DECIBELS, _MEASUREMENT),
    "aoa_deg": (-720.0, 720.0, _MEASUREMENT),
    "bandwidth_hz": (-MAX_RF_HZ, MAX_RF_HZ, _MEASUREMENT),
    "snr_db": (-MAX_DECIBELS, MAX_DECIBELS, _MEASUREMENT),
}


@dataclass(frozen=True, eq=False)
class Snippet:
    """The samples of one pulse, from its leading edge to its trailing edge.

    `center_hz` is the frequency that 0 Hz in `samples` stands for.
    """

    samples: Complex64s
    rate_hz: float
    center_hz: float = 0.0


@dataclass(frozen=True, eq=False)
class Samples:
    """A run of a recording, with full scale at 1.

    `center_hz` is None where the tuning is not known. `start_ns` is the time of the first sample;
    a run that does not follow on from the one before, in time, rate and tuning, starts afresh.
    `real` marks a real-valued signal, whose negative frequencies only mirror the positive ones.
    """

    values: Complex64s
    rate_hz: float
    center_hz: float | None = None
    start_ns: int = 0
    real: bool = False


@dataclass(frozen=True, eq=False)
class Pulses(Columns):
    """Pulses as columns. `iq` holds a `Snippet` or None for each.

    With `baseband`, the tuning is not known and `rf_hz` is only an offset from it.
    """

    toa_ns: Int64s
    rf_hz: Float64s
    pw_ns: Float64s
    amplitude_db: Float32s | None = None
    aoa_deg: Float32s | None = None
    bandwidth_hz: Float32s | None = None
    snr_db: Float32s | None = None
    iq: Objects | None = None
    baseband: bool = False

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0))

    def check(self) -> Self:
        """Refuse columns of unequal length and impossible values, naming the row (from 1)."""
        rows = len(self)
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray) and column.shape != (rows,):
                raise InputError(
                    f"Column {name} has {column.size} values for {rows} arrival times. "
                    "Give each pulse one value in every column."
                )
        for name, (least, most, expected) in _RANGES.items():
            if not rows or (column := getattr(self, name)) is None:
                continue
            # fmin and fmax pass over NaN, which only an optional column may hold.
            low, high = (np.fmin, np.fmax) if expected == _MEASUREMENT else (np.minimum, np.maximum)
            if least <= low.reduce(column) and high.reduce(column) <= most:
                continue
            wrong = (column < least) | (column > most) | (np.isnan(column) & (low is np.minimum))
            if wrong.any():
                row = int(wrong.argmax())
                raise InputError(
                    f"Row {row + 1}, column {name}: {column[row]} is not {expected}. "
                    "Correct the value or its unit."
                )
        return self
