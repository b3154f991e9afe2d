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

STRAY = -1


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
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray) and column.shape != (len(self),):
                raise InputError(
                    f"Column {name} has {column.size} values for {len(self)} arrival times. "
                    "Give each pulse one value in every column."
                )
        rules = [
            ("toa_ns", (self.toa_ns > -MAX_TOA_NS) & (self.toa_ns < MAX_TOA_NS), "a time"),
            ("rf_hz", np.abs(self.rf_hz) <= MAX_RF_HZ, "a radio frequency"),
            ("pw_ns", (self.pw_ns > 0) & (self.pw_ns <= MAX_PW_NS), "a positive pulse width"),
        ]
        optional = {"amplitude_db": MAX_DECIBELS, "snr_db": MAX_DECIBELS}
        for name, most in (optional | {"aoa_deg": 720.0, "bandwidth_hz": MAX_RF_HZ}).items():
            if (column := getattr(self, name)) is not None:
                rules.append((name, ~(np.abs(column) > most), "a possible measurement"))
        for name, valid, expected in rules:
            if not valid.all():
                row = int(valid.argmin())
                raise InputError(
                    f"Row {row + 1}, column {name}: {getattr(self, name)[row]} is not {expected}. "
                    "Correct the value or its unit."
                )
        return self
