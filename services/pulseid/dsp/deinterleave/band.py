"""The tracks of one stream and its unsettled pulses, with the ways that both are revised."""

from copy import copy
from typing import Self

import numpy as np

from pulseid.core.arrays import Bools, Float64s, Int32s
from pulseid.dsp.deinterleave.assign import claim
from pulseid.dsp.deinterleave.fit import BACKGROUND, CROWDED, fit
from pulseid.dsp.deinterleave.kinship import united
from pulseid.dsp.deinterleave.layout import (
    BINS,
    COLUMNS,
    HISTORY,
    NONE,
    SERIAL,
    SLOTS,
    TIME,
    TRACK,
    Tracks,
)

_CAPACITY = 1 << 15


class Band:
    """`rows` and `labels` are the pulses that may still change track; `settled` came before."""

    def __init__(self) -> None:
        self._tracks: Tracks = np.empty(SLOTS, TRACK)
        self.tracks = self._tracks[:0]
        self.history = np.empty((SLOTS, HISTORY, COLUMNS))
        self.index = np.zeros((2, SLOTS // 64, BINS), np.uint64)
        self._rows, self._labels = np.empty((_CAPACITY, COLUMNS)), np.empty(_CAPACITY, np.int32)
        self._start = self._end = self.settled = 0
        self.crowded: set[int] = set()
        self.merges: list[tuple[int, int]] = []

    def copy(self) -> Self:
        twin, used = copy(self), len(self.tracks)
        twin._tracks, twin.history = np.empty_like(self._tracks), np.empty_like(self.history)
        twin.tracks = twin._tracks[:used]
        twin.tracks.view(np.uint8)[:] = self.tracks.view(np.uint8)
        twin.history[:used] = self.history[:used]
        twin.index = self.index.copy()
        twin._rows, twin._labels = np.empty_like(self._rows), np.empty_like(self._labels)
        twin.rows[:], twin.labels[:] = self.rows, self.labels
        twin.crowded, twin.merges = set(self.crowded), list(self.merges)
        return twin

    @property
    def rows(self) -> Float64s:
        return self._rows[self._start : self._end]

    @property
    def labels(self) -> Int32s:
        return self._labels[self._start : self._end]

    def room(self, count: int) -> tuple[Float64s, Int32s]:
        """Space for at least `count` more rows and labels, to be followed by `added`."""
        if self._end + count > _CAPACITY:
            waiting = self._end - self._start
            self._rows[:waiting], self._labels[:waiting] = self.rows, self.labels
            self._start, self._end = 0, waiting
        return self._rows[self._end :], self._labels[self._end :]

    def added(self, count: int) -> None:
        self._end += count

    def settle(self, count: int) -> Int32s:
        """Give up the oldest `count` pulses, and return their labels."""
        labels = self.labels[:count].copy()
        self._start += count
        self.settled += count
        return labels

    def rows_of(self, slot: int) -> Float64s:
        """A track's unsettled pulses, after those in its history that have settled."""
        older = self._latest(slot)
        waiting = self.rows.take((self.labels == slot).nonzero()[0], axis=0)
        return np.concatenate((older[: older[:, SERIAL].searchsorted(self.settled)], waiting))

    def label(self, rows: Float64s, slot: int) -> None:
        at = rows[:, SERIAL].astype(np.int64) - self.settled
        self.labels[at[at >= 0]] = slot

    def offer(self, rows: Float64s, last_chance: float) -> Bools:
        """Offer unlabelled rows to the tracks (see `claim`), and return which are still free."""
        found = claim(rows, float(last_chance), self.tracks, self.index, self.rows, self.labels)
        return np.equal(found, NONE)

    def _vacancy(self) -> int:
        """A free slot, or `NONE`."""
        free = ((self.tracks["live"] | self.tracks["train"]) == 0).nonzero()[0]
        if len(free):
            return int(free[0])
        return len(self.tracks) if len(self.tracks) < SLOTS else NONE

    def start(self, rows: Float64s) -> int:
        """Make a track of these rows and return its slot, or `NONE` if all are taken."""
        slot = self._vacancy()
        if slot != NONE:
            self.tracks = self._tracks[: max(slot + 1, len(self.tracks))]
            self.tracks[slot : slot + 1].view(np.uint8)[:] = 0
            track = self.tracks[slot]
            track["live"], track["count"], track["first"] = 1, len(rows), rows[0, TIME]
            self.label(rows, slot)
            self.rewrite(slot, rows)
        return slot

    def rewrite(self, slot: int, rows: Float64s) -> None:
        """Replace a track's history, and fit it again."""
        rows = rows[-HISTORY:]
        self.history[slot, : len(rows)] = rows
        self.tracks[slot]["written"] = len(rows)
        self.refit(slot)

    def refit(self, slot: int) -> None:
        """Fit a track to its history. One that turns out to be strays gives up its pulses."""
        looks = fit(self.tracks, self.history, self.index, slot)
        (self.crowded.add if looks == CROWDED else self.crowded.discard)(slot)
        if looks == BACKGROUND:
            np.putmask(self.labels, self.labels == slot, NONE)
            self.tracks[slot]["live"] = 0

    def join(self, slots: list[int]) -> int:
        """Merge tracks into the one that was numbered first, and return its slot."""
        parts = self.tracks[slots]
        numbers = parts["train"]
        kept = slots[int(np.where(numbers > 0, numbers, np.iinfo(np.int64).max).argmin())]
        track, rows, labels = self.tracks[kept], self._latest(kept), self.labels
        for slot, number in zip(slots, numbers.tolist(), strict=True):
            if slot != kept:
                rows = united(rows, self._latest(slot))
                np.putmask(labels, labels == slot, kept)
                self.drop(slot)
                if number:
                    self.merges.append((number, int(track["train"])))
        track["count"], track["first"] = parts["count"].sum(), parts["first"].min()
        track["split_at"] = parts["split_at"].max()
        self.rewrite(kept, rows)
        return kept

    def drop(self, slot: int) -> None:
        track = self.tracks[slot]
        track["live"] = track["train"] = 0
        self.crowded.discard(slot)

    def _latest(self, slot: int) -> Float64s:
        written, history = int(self.tracks[slot]["written"]), self.history[slot]
        if written <= HISTORY:
            return self.history[slot, :written]
        return np.concatenate((history[written % HISTORY :], history[: written % HISTORY]))
