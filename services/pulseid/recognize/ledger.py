"""Running totals of the open trains, and the vote that gives a train its verdict."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Bools, Float32s, Float64s, Int64s
from pulseid.core.columns import Columns
from pulseid.core.features import MISSING, PRI_TYPES, Category
from pulseid.core.pulses import Pulses
from pulseid.core.trains import Sightings, Trains
from pulseid.core.verdicts import Verdicts

# A train is judged by its latest sightings, so that a new model's answer shows at once.
_RECENT = 32


@dataclass(frozen=True, eq=False)
class Totals(Columns):
    """Sums over the pulses of each train, in order of `train`."""

    train: Int64s
    pulses: Int64s
    first_ns: Int64s
    last_ns: Int64s
    rf_sum_hz: Float64s
    pw_sum_ns: Float64s

    @classmethod
    def of(cls, pulses: Pulses, train: Int64s) -> Self:
        ones = np.ones(len(train), np.int64)
        return cls(train, ones, pulses.toa_ns, pulses.toa_ns, pulses.rf_hz, pulses.pw_ns).summed()

    def summed(self) -> Self:
        """Fold rows of one train together, and drop strays."""
        train = np.unique(self.train)
        row = np.searchsorted(train, self.train)
        first_ns, last_ns = np.empty((2, len(train)), np.int64)
        first_ns[row] = last_ns[row] = self.first_ns
        np.minimum.at(first_ns, row, self.first_ns)
        np.maximum.at(last_ns, row, self.last_ns)
        columns = (self.pulses, self.rf_sum_hz, self.pw_sum_ns)
        count, rf, pw = np.array([np.bincount(row, column) for column in columns], np.float64)
        return type(self)(train, count.astype(np.int64), first_ns, last_ns, rf, pw)[train > 0]


@dataclass(frozen=True, eq=False)
class Judged(Columns):
    """Sightings with their verdicts."""

    sightings: Sightings
    verdicts: Verdicts

    def recent(self) -> Self:
        """The latest sightings of each train, in order of train."""
        order = np.argsort(self.sightings.train, kind="stable")
        train = self.sightings.train[order]
        return self[
            order[np.searchsorted(train, train, "right") - np.arange(len(train)) <= _RECENT]
        ]


def summarise(totals: Totals, recent: Judged) -> Trains:
    """A row for each train in `recent`, which is in order of train."""
    sightings = recent.sightings
    train, row = np.unique(sightings.train, return_inverse=True)
    totals = totals[np.searchsorted(totals.train, train)]
    weight = sightings.pulses.astype(np.float64)
    bearing = np.deg2rad(sightings.aoa_deg)
    aoa_rad = np.arctan2(_mean(row, np.sin(bearing), weight), _mean(row, np.cos(bearing), weight))
    pri_type = sightings.features.categories["pri_type"].codes_in(PRI_TYPES)
    return Trains(
        train,
        totals.pulses,
        totals.first_ns,
        totals.last_ns,
        totals.rf_sum_hz / totals.pulses,
        totals.pw_sum_ns / totals.pulses,
        1e3 * _median(row, sightings.features.numbers["pri_mean_us"], weight),
        pri_type[_winners(row, pri_type.astype(np.int64), weight * (pri_type != MISSING))],
        _mean(row, sightings.amplitude_db, weight),
        np.rad2deg(aoa_rad) % np.float32(360),
        _mean(row, sightings.bandwidth_hz, weight),
        _vote(row, recent.verdicts, weight),
    )


def _vote(row: Int64s, verdicts: Verdicts, weight: Float64s) -> Verdicts:
    """A train gets the name that sightings of at least half its pulses were given.

    Its confidence is the mean of its sightings' confidence in that name. Sightings of one train
    err together, so their agreement is not counted as further proof.
    """
    codes = verdicts.best.codes
    votes = weight * (verdicts.known + verdicts.confidence + 1e-6)
    winner = _winners(row, codes.astype(np.int64), votes)
    agrees: Bools = codes == codes[winner][row]
    return Verdicts(
        Category(codes[winner], verdicts.best.levels),
        _mean(row, (agrees & verdicts.known).astype(np.float32), weight) >= 0.5,
        _mean(row, agrees * verdicts.confidence, weight),
        verdicts.recognizer[winner],
    )


def _winners(row: Int64s, code: Int64s, weight: Float64s) -> Int64s:
    """For each train, a sighting that has the code with the most weight."""
    _, first, pair = np.unique((row << 32) + code + 1, return_index=True, return_inverse=True)
    order = np.lexsort((-np.bincount(pair, weight), row[first]))
    return first[order[np.flatnonzero(np.diff(row[first], prepend=-1))]]


def _mean(row: Int64s, values: Float32s, weight: Float64s) -> Float32s:
    seen = ~np.isnan(values)
    total = np.bincount(row, weight * seen)
    sums = np.bincount(row, np.where(seen, values * weight, 0))
    return (sums / np.where(total > 0, total, np.nan)).astype(np.float32)


def _median(row: Int64s, values: Float64s, weight: Float64s) -> Float64s:
    order = np.lexsort((values, row))
    weight = np.where(np.isnan(values), 1e-3, weight)
    total = np.bincount(row, weight)
    middle: Int64s = order[np.searchsorted(weight[order].cumsum(), total.cumsum() - total / 2)]
    return values[middle]
