"""Trains, the sightings cut from them, and what the pipeline reports about both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int32s, Int64s
from pulseid.core.columns import Columns
from pulseid.core.features import FeatureTable
from pulseid.core.pulses import Snippet
from pulseid.core.verdicts import Verdicts


@dataclass(frozen=True, eq=False)
class Sightings(Columns):
    """Short windows of trains, as the standard features. NaN is a value that was not measured."""

    train: Int64s
    first_ns: Int64s
    last_ns: Int64s
    pulses: Int32s
    features: FeatureTable
    amplitude_db: Float32s
    aoa_deg: Float32s
    bandwidth_hz: Float32s

    @classmethod
    def empty(cls) -> Self:
        whole, real = np.empty(0, np.int64), np.empty(0, np.float32)
        features = FeatureTable.standard(np.empty((9, 0)), np.empty((3, 0), np.int32))
        return cls(whole, whole, whole, np.empty(0, np.int32), features, real, real, real)


@dataclass(frozen=True, eq=False)
class Trains(Columns):
    """Each train from its first pulse until now. Trains are numbered from 1 within a stream."""

    train: Int64s
    pulses: Int64s
    first_ns: Int64s
    last_ns: Int64s
    rf_hz: Float64s
    pw_ns: Float64s
    pri_ns: Float64s
    pri_type: Int32s
    amplitude_db: Float32s
    aoa_deg: Float32s
    bandwidth_hz: Float32s
    verdicts: Verdicts


@dataclass(frozen=True, eq=False)
class Carrier:
    """A signal that stayed on for too long to be a pulse."""

    rf_hz: float
    first_ns: int
    last_ns: int
    amplitude_db: float


@dataclass(frozen=True, eq=False)
class Report:
    """What one step of a stream settled.

    `trains` are those that changed. `pulse_train` continues the list of each pulse's train
    (`STRAY` for none), in the order of arrival, from where the last report ended. Each row of
    `merges` is (absorbed, kept): whatever was reported under the first train now belongs to the
    second. `snippets` are the few pulses of I/Q newly kept for a train.
    """

    trains: Trains
    sightings: Sightings
    verdicts: Verdicts
    pulse_train: Int64s
    merges: Int64s
    snippets: Mapping[int, tuple[Snippet, ...]] = field(default_factory=dict)
    carriers: tuple[Carrier, ...] = ()
    notes: tuple[str, ...] = ()
    baseband: bool = False
