"""Running totals of the open trains, and the vote that gives a train its verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Float64s, Int64s
from pulseid.core.columns import Columns
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.core.jit import kernel
from pulseid.core.pulses import Pulses
from pulseid.core.trains import Sightings, Trains
from pulseid.core.verdicts import Verdicts
from pulseid.dsp.features import kernel_columns

# A train is judged by its latest sightings, so that a new model's answer shows at once.
_RECENT = 32

# A kept sighting is a row of floats: the standard features, and then these. Serials count from 1.
_NUMBERS, _TYPES, _PRI, _PRI_TYPE = slice(0, 9), slice(9, 12), 4, 10
_AMPLITUDE, _AOA, _BANDWIDTH, _BEST, _KNOWN, _CONFIDENCE, _BY, _PULSES, _SERIAL = range(12, 21)
_VERDICT = slice(_BEST, _BY + 1)
_WIDTH = _SERIAL + 1
_STRAY, _ABSENT = -1, -2
_LATEST = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Ledger(Columns):
    """A row for each open train, in order of `train`. The methods change the arrays in place.

    `span` is (pulses, first_ns, last_ns), `sums` is (carrier, width), and `recent` is
    (trains, `_RECENT`, `_WIDTH`), with zeros where there is no sighting yet.
    """

    train: Int64s
    span: Int64s
    sums: Float64s
    recent: Float64s

    @classmethod
    def of(cls, train: Int64s) -> Self:
        span = np.tile(np.array([0, _LATEST, -_LATEST]), (len(train), 1))
        return cls(train, span, np.zeros((len(train), 2)), np.zeros((len(train), _RECENT, _WIDTH)))

    def copy(self) -> Self:
        return self[np.arange(len(self))]

    def including(self, train: Int64s) -> Self:
        """With a row for each of these trains too."""
        new = train[_rows_of(self.train, train) == _ABSENT]
        if not len(new):
            return self
        both = self.concatenate([self, self.of(np.unique(new))])
        return both[both.train.argsort()]

    def without(self, train: Int64s) -> Self:
        return self[~np.isin(self.train, train)] if len(train) else self

    def merge(self, absorbed: int, kept: int) -> None:
        old, new = self.train.searchsorted([absorbed, kept])
        first, second = self.span[old], self.span[new]
        self.span[new] = first[0] + second[0], min(first[1], second[1]), max(first[2], second[2])
        self.sums[new] += self.sums[old]
        _keep(self.recent, np.full(_RECENT, new), self.recent[old])

    def add(
        self, pulses: Pulses, train: Int64s, sightings: Sightings, verdicts: Verdicts
    ) -> Int64s:
        """Count settled pulses and their sightings. Gives the rows that have changed."""
        before = self.span[:, 0].copy()
        toa_ns, rf_hz, pw_ns, *_ = kernel_columns(pulses)
        _count(self.span, self.sums, _rows_of(self.train, train), toa_ns, rf_hz, pw_ns)
        changed = self.span[:, 0] != before
        if len(sightings):
            rows, fresh = _rows_of(self.train, sightings.train), np.empty((_WIDTH, len(sightings)))
            fresh[_NUMBERS], fresh[_TYPES] = sightings.features.standard_arrays()
            fresh[_AMPLITUDE:_BEST] = (
                sightings.amplitude_db,
                sightings.aoa_deg,
                sightings.bandwidth_hz,
            )
            fresh[_VERDICT], fresh[_PULSES] = _as_floats(verdicts), sightings.pulses
            fresh[_SERIAL] = self.recent[:, :, _SERIAL].max() + np.arange(1, len(sightings) + 1)
            _keep(self.recent, rows, fresh.T.copy())
            changed[rows] = True
        return np.flatnonzero(changed)

    def judge_again(self, judge: Callable[[Int64s, FeatureTable], Verdicts]) -> None:
        kept = self.recent[:, :, _SERIAL] > 0
        if kept.any():
            rows = self.recent[kept].T.copy()
            features = FeatureTable.standard(rows[_NUMBERS], rows[_TYPES].astype(np.int32))
            verdicts = judge(self.train[kept.nonzero()[0]], features)
            self.recent[kept, _VERDICT] = _as_floats(verdicts).T

    def summary(self, rows: Int64s, names: tuple[str, ...]) -> Trains:
        """Those of these rows' trains that have been sighted. The first place fills first."""
        rows = rows[self.recent[rows, 0, _SERIAL] > 0]
        found = np.zeros((_WIDTH, len(rows)))
        _summarise(self.recent, rows, found)
        pulses, first_ns, last_ns = self.span[rows].T
        rf_hz, pw_ns = self.sums[rows].T / pulses
        short, codes = found.astype(np.float32), found[[_PRI_TYPE, _BEST, _BY]].astype(np.int32)
        return Trains(
            *(self.train[rows], pulses, first_ns, last_ns, rf_hz, pw_ns, 1e3 * found[_PRI]),
            *(codes[0], short[_AMPLITUDE], short[_AOA], short[_BANDWIDTH]),
            Verdicts(
                Category(codes[1], names),
                found[_KNOWN] >= 0.5,
                short[_CONFIDENCE],
                codes[2].astype(np.uint8),
            ),
        )


def warm() -> None:
    """Load or compile the kernels."""
    none, ledger = np.empty(0, np.int64), Ledger.of(np.ones(1, np.int64))
    ledger.merge(1, 1)
    ledger.summary(ledger.add(Pulses.empty(), none, Sightings.empty(), Verdicts.unknown(0)), ())


def _as_floats(verdicts: Verdicts) -> Float64s:
    return np.array([verdicts.best.codes, verdicts.known, verdicts.confidence, verdicts.recognizer])


@kernel
def _rows_of(known: Int64s, train: Int64s) -> Int64s:
    rows = np.empty(len(train), np.int64)
    for k in range(len(train)):
        # A search without branches, since neighbouring pulses belong to unrelated trains.
        row, size = 0, len(known)
        while size > 1:
            row += size // 2 * (known[row + size // 2] <= train[k])
            size -= size // 2
        rows[k] = row if size and known[row] == train[k] else _ABSENT if train[k] > 0 else _STRAY
    return rows


@kernel
def _count(
    span: Int64s, sums: Float64s, rows: Int64s, toa_ns: Int64s, rf_hz: Float64s, pw_ns: Float64s
) -> None:
    for k in range(len(rows)):
        row = rows[k]
        if row >= 0:
            span[row, 0] += 1
            span[row, 1] = min(span[row, 1], toa_ns[k])
            span[row, 2] = max(span[row, 2], toa_ns[k])
            sums[row, 0] += rf_hz[k]
            sums[row, 1] += pw_ns[k]


@kernel
def _keep(recent: Float64s, rows: Int64s, fresh: Float64s) -> None:
    """Each fresh sighting takes the place of its train's oldest, if it is newer."""
    for k in range(len(rows)):
        own, oldest = recent[rows[k]], 0
        for place in range(_RECENT):
            if own[place, _SERIAL] < own[oldest, _SERIAL]:
                oldest = place
        if fresh[k, _SERIAL] > own[oldest, _SERIAL]:
            for field in range(_WIDTH):
                own[oldest, field] = fresh[k, field]


@kernel
def _summarise(recent: Float64s, rows: Int64s, found: Float64s) -> None:
    """Fill the zeros of `found` (`_WIDTH`, rows). Every sighting weighs as much as it has pulses.

    The verdict is a vote. `_KNOWN` is the share that accepted the winner, and `_CONFIDENCE` the
    mean confidence in it: a train's sightings err together, so agreement is no further proof.
    """
    for k in range(len(rows)):
        own = recent[rows[k]]
        found[_PRI, k], found[_PRI_TYPE, k] = np.nan, MISSING
        most_votes = most_alike = total = timed = east = north = 0.0
        for place in range(_RECENT):
            total += own[place, _PULSES]
            timed += own[place, _PULSES] * (own[place, _PRI] > 0)
            if not np.isnan(own[place, _AOA]):
                east += own[place, _PULSES] * np.sin(np.deg2rad(own[place, _AOA]))
                north += own[place, _PULSES] * np.cos(np.deg2rad(own[place, _AOA]))
        found[_AOA, k] = np.rad2deg(np.arctan2(east, north)) % 360 if east or north else np.nan
        for field in (_AMPLITUDE, _BANDWIDTH):
            weight = 0.0
            for place in range(_RECENT):
                if not np.isnan(own[place, field]):
                    found[field, k] += own[place, _PULSES] * own[place, field]
                    weight += own[place, _PULSES]
            found[field, k] /= weight
        for one in own:
            known = confidence = votes = alike = below = 0.0
            for place in range(_RECENT if one[_PULSES] else 0):
                weight = own[place, _PULSES]
                agreeing = weight * (own[place, _BEST] == one[_BEST])
                known += agreeing * own[place, _KNOWN]
                confidence += agreeing * own[place, _CONFIDENCE]
                votes += agreeing * (own[place, _KNOWN] + own[place, _CONFIDENCE] + 1e-6)
                alike += weight * (own[place, _PRI_TYPE] == one[_PRI_TYPE] != MISSING)
                below += weight * (own[place, _PRI] <= one[_PRI])
            # Ties go to the newer sighting, so that its place does not matter.
            newer = 1 + 1e-9 * one[_SERIAL] / (1e3 + one[_SERIAL])
            if votes * newer > most_votes:
                most_votes, found[_BEST, k], found[_BY, k] = votes * newer, one[_BEST], one[_BY]
                found[_KNOWN, k], found[_CONFIDENCE, k] = known / total, confidence / total
            if alike * newer > most_alike:
                most_alike, found[_PRI_TYPE, k] = alike * newer, one[_PRI_TYPE]
            if below and 2 * below >= timed and not found[_PRI, k] < one[_PRI]:
                found[_PRI, k] = one[_PRI]  # The median.
