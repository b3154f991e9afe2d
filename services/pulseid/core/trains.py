"""Trains, the sightings cut from them, and what the pipeline reports about both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import Any, Self

import numpy as np

from pulseid.core.arrays import SHORT_ROWS, Float32s, Float64s, Int32s, Int64s
from pulseid.core.columns import Columns
from pulseid.core.features import PRI_TYPES, Category, FeatureTable
from pulseid.core.names import UNKNOWN
from pulseid.core.pulses import Pulses, Snippet
from pulseid.core.verdicts import RECOGNIZERS, Verdicts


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

    @classmethod
    def empty(cls) -> Self:
        whole, real, short = np.empty(0, np.int64), np.empty(0), np.empty(0, np.float32)
        codes, verdicts = np.empty(0, np.int32), Verdicts.unknown(0)
        return cls(
            whole, whole, whole, whole, real, real, real, codes, short, short, short, verdicts
        )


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
    second. `snippets` are the few pulses of I/Q newly kept for a train. `pulses` are those that
    `pulse_train` describes, without their I/Q, or empty where the reader has them already.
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
    pulses: Pulses = field(default_factory=Pulses.empty)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The trains as users see them."""
        return as_rows(train_columns(self.trains))

    @classmethod
    def empty(cls) -> Self:
        none, merges = np.empty(0, np.int64), np.empty((0, 2), np.int64)
        return cls(Trains.empty(), Sightings.empty(), Verdicts.unknown(0), none, merges)


def after_merges(train: Int64s, merges: Int64s) -> Int64s:
    """The number that each train has once `merges` have been applied in order."""
    if not len(merges):
        return train
    heirs: dict[int, int] = {}
    for absorbed, kept in reversed(merges.tolist()):
        heirs[absorbed] = heirs.get(kept, kept)
    old, new = np.array(sorted(heirs.items()), np.int64).T
    at = np.minimum(np.searchsorted(old, train), len(old) - 1)
    return np.where(old[at] == train, new[at], train)


def join_reports(reports: Sequence[Report]) -> Report:
    """Successive reports of one stream as one: merges applied, and the newest row of each train."""
    if len(reports) == 1:
        return reports[0]
    merges = np.concatenate([report.merges for report in reports])
    trains = Trains.concatenate([report.trains for report in reports])[::-1]
    trains = trains[np.unique(trains.train, return_index=True)[1]]
    sightings = Sightings.concatenate([report.sightings for report in reports])
    kept = [item for report in reports for item in report.snippets.items()]
    heirs = after_merges(np.array([train for train, _ in kept], np.int64), merges)
    snippets: dict[int, tuple[Snippet, ...]] = {}
    for train, (_, cuts) in zip(heirs.tolist(), kept, strict=True):
        snippets[train] = snippets.get(train, ()) + cuts
    return Report(
        trains[~np.isin(trains.train, merges[:, 0])] if len(merges) else trains,
        replace(sightings, train=after_merges(sightings.train, merges)),
        Verdicts.concatenate([report.verdicts for report in reports]),
        after_merges(np.concatenate([report.pulse_train for report in reports]), merges),
        merges,
        snippets,
        tuple(carrier for report in reports for carrier in report.carriers),
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        any(report.baseband for report in reports),
        Pulses.concatenate([report.pulses for report in reports]),
    )


def verdict_columns(verdicts: Verdicts) -> dict[str, list[Any]]:
    """Verdicts as users see them."""
    best, known = verdicts.best.tolist(), verdicts.known.tolist()
    return {
        "label": [name if sure else UNKNOWN for name, sure in zip(best, known, strict=True)],
        "best_match": best,
        "confidence": _rounded(verdicts.confidence, 4),
    }


def train_columns(trains: Trains) -> dict[str, list[Any]]:
    """Trains as users see them. None is a value that was not measured."""
    # Where widths and intervals both vary, their typical values can give more than the whole.
    duty_cycle = np.minimum(trains.pw_ns / np.where(trains.pri_ns > 0, trains.pri_ns, np.nan), 1)
    return {
        "train": trains.train.tolist(),
        **verdict_columns(trains.verdicts),
        "pulses": trains.pulses.tolist(),
        "rf_mhz": _rounded(trains.rf_hz / 1e6, 6),
        "pw_us": _rounded(trains.pw_ns / 1e3, 4),
        "pri_us": _rounded(trains.pri_ns / 1e3, 3),
        "pri_type": Category(trains.pri_type, PRI_TYPES).tolist(),
        "first_seen_us": _rounded(trains.first_ns / 1e3, 3),
        "last_seen_us": _rounded(trains.last_ns / 1e3, 3),
        "duty_cycle": _rounded(duty_cycle, 6),
        "amplitude_db": _rounded(trains.amplitude_db, 1),
        "aoa_deg": _rounded(trains.aoa_deg, 1),
        "bandwidth_mhz": _rounded(trains.bandwidth_hz / 1e6, 6),
        "recognizer": [RECOGNIZERS[code] for code in trains.verdicts.recognizer.tolist()],
    }


def describe(row: Mapping[str, Any]) -> str:
    """A row of `train_columns` in one line."""
    line = "train {train}: {pulses} pulses, {rf_mhz} MHz, width {pw_us} us, PRI {pri_us} us"
    return line.format(**row)


def as_rows(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _rounded(values: Float32s | Float64s, decimals: int) -> list[float | None]:
    if len(values) <= SHORT_ROWS:
        scale = 10.0**decimals
        return [round(k * scale) / scale if isfinite(k * scale) else None for k in values.tolist()]
    rounded: list[float | None] = values.astype(np.float64).round(decimals).tolist()
    for row in np.flatnonzero(~np.isfinite(values)):
        rounded[row] = None
    return rounded
