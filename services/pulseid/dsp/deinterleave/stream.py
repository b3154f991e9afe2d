"""The deinterleaver's schedule: what is examined, revised and settled, and when.

Known tracks take pulses as they arrive. All else happens in rounds, which fall on pulse counts and
stream time, so the result does not depend on how the stream is cut.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Bools, Int32s, Int64s
from pulseid.core.pulses import STRAY, Pulses
from pulseid.dsp.deinterleave import assign as arrival
from pulseid.dsp.deinterleave.assign import assign
from pulseid.dsp.deinterleave.band import Band
from pulseid.dsp.deinterleave.groups import find_groups
from pulseid.dsp.deinterleave.layout import (
    COLUMNS,
    HISTORY,
    LEAST_PULSES,
    NONE,
    SERIAL,
    SLOTS,
    TIME,
)
from pulseid.dsp.deinterleave.review import review
from pulseid.dsp.features import kernel_columns

# A pulse settles once this many have followed it, or fewer if that has taken a long time.
HORIZON_PULSES = 8192
HORIZON_NS, HORIZON_LEAST_PULSES = 10e9, 64
CLOSE_AFTER_NS = 60e9

_POOL_MOST, _POOL_SETTLED = 768, 256
_EARLY_PULSES = 12
_REFIT_EVERY = 2048
_SPARE_SLOTS = 64


@dataclass(frozen=True, eq=False)
class Settled:
    """The slot and train of the next pulses, and the tracks that ended after them."""

    slot: Int32s
    train: Int64s
    closed_slots: Int64s
    closed: Int64s


class Deinterleaver:
    """The pool holds pulses that no track has taken, among which new tracks are found."""

    def __init__(self, trains: int = 0) -> None:
        self.band = Band()
        self.trains = trains
        self._clock = np.zeros(arrival.CLOCK_CELLS, np.int64)
        self._pool = np.empty((0, COLUMNS))
        self._unsearched = self._decided = 0

    def copy(self) -> Self:
        twin = copy(self)
        twin.band, twin._clock = self.band.copy(), self._clock.copy()
        return twin

    def push(self, pulses: Pulses) -> Iterator[Settled]:
        band, columns, done = self.band, kernel_columns(pulses), 0
        while done < len(pulses.toa_ns):
            room = band.room(arrival.ROUND_PULSES)
            state = self._clock, band.tracks, band.history, band.index
            taken, due = assign(*columns, done, *state, *room)
            band.added(taken)
            done += taken
            if due:
                yield self._round()

    def finish(self) -> Settled:
        """Settle every pulse, and close every track."""
        band, end = self.band, int(self._clock[arrival.COUNT])
        if not end:
            return self._settle(0, everything=True)
        self._fill_pool()
        tracks = band.tracks
        young = (tracks["count"] > tracks["fitted"]) & (tracks["fitted"] < 4 * HISTORY)
        self._refit(young, eager=True)
        # A small group can hide beside a large one until that has gone.
        for _ in range(3):
            if not self._search(end):
                break
        return self._settle(len(band.labels), everything=True)

    def take_jumps(self) -> int:
        """How often time has jumped back since the last call."""
        jumps, self._clock[arrival.JUMPS] = int(self._clock[arrival.JUMPS]), 0
        return jumps

    def _round(self) -> Settled:
        band, now = self.band, int(self._clock[arrival.NOW])
        self._fill_pool()
        tracks = band.tracks
        news = tracks["count"] - tracks["fitted"]
        due = news > np.minimum(tracks["fitted"] // 2, _REFIT_EVERY)
        self._refit(due | (tracks["clashes"] > 3 + news // 100), eager=False)

        waiting = len(band.labels)
        aged = int(band.rows[:, TIME].searchsorted(now - HORIZON_NS))
        count = max(0, waiting - HORIZON_PULSES, min(aged, waiting - HORIZON_LEAST_PULSES))
        boundary = band.settled + count
        if len(self._pool) > _POOL_MOST:
            boundary = max(boundary, int(self._pool[-_POOL_MOST, SERIAL]))
        if self._unsearched >= arrival.ROUND_UNCLAIMED or boundary > self._decided:
            self._search(boundary)
        return self._settle(count, everything=False)

    def _fill_pool(self) -> None:
        clock, band = self._clock, self.band
        if clock[arrival.UNCLAIMED]:
            start = clock[arrival.ROUND_COUNT] - band.settled
            fresh = band.rows.take(start + (band.labels[start:] == NONE).nonzero()[0], axis=0)
            self._pool = np.concatenate((self._pool, fresh))
            self._unsearched += len(fresh)
        clock[arrival.UNCLAIMED] = 0
        clock[arrival.ROUND_COUNT] = clock[arrival.COUNT]
        clock[arrival.ROUND_TIME] = clock[arrival.NOW]

    def _refit(self, due: Bools, eager: bool) -> None:
        band, tracks = self.band, self.band.tracks
        due &= tracks["live"] > 0
        for slot in due.nonzero()[0].tolist():
            band.refit(slot)
        if not eager:
            due &= tracks["count"] >= tracks["merge_at"]
        review(band, due.nonzero()[0].tolist())

    def _search(self, decide_before: int) -> bool:
        """Start tracks from the pool, and return whether any was.

        Pulses below the serial `decide_before` cannot wait for more evidence. Known tracks are
        offered them on easier terms, and then even a few of them make a track.
        """
        band = self.band
        self._unsearched, self._decided = 0, max(self._decided, decide_before)
        pool = self._pool
        if not len(pool):
            return False
        pool = pool[band.offer(pool, 0)]
        groups = find_groups(pool)
        sizes = np.bincount(groups + 1)[1:]
        free, started = np.ones(len(pool), bool), False
        for least, most in ((_EARLY_PULSES, len(pool)), (LEAST_PULSES, _EARLY_PULSES - 1)):
            slots = []
            for group in ((sizes >= least) & (sizes <= most)).nonzero()[0].tolist():
                members = (free & (groups == group)).nonzero()[0]
                if len(members) < least:
                    continue
                if least == _EARLY_PULSES or pool[members[0], SERIAL] < decide_before:
                    slots.append(band.start(pool[members]))
                    free[members] = slots[-1] == NONE
            if slots:
                started = True
                review(band, [slot for slot in slots if slot != NONE])
            if least == _EARLY_PULSES or slots:
                old = int(pool[:, SERIAL].searchsorted(decide_before))
                offered = free[: None if slots else old].nonzero()[0]
                free[offered] = band.offer(pool[offered], decide_before)
        pool = pool[free]
        # Settled pulses stay a while as evidence, so that even a very slow source is found.
        settled = int(pool[:, SERIAL].searchsorted(band.settled))
        stale = int(pool[:, TIME].searchsorted(self._clock[arrival.NOW] - CLOSE_AFTER_NS))
        start = max(min(settled, max(stale, len(pool) - _POOL_SETTLED)), len(pool) - _POOL_MOST)
        self._pool = pool[start:]
        return started

    def _settle(self, count: int, everything: bool) -> Settled:
        band = self.band
        pooled = self._pool[0, SERIAL] if len(self._pool) else np.inf
        # Pulses that the pool had no room for get one more offer.
        unpooled = (band.labels[: int(min(count, max(pooled - band.settled, 0)))] == NONE).nonzero()
        if len(unpooled[0]):
            band.offer(band.rows[unpooled], np.inf)
        slot, tracks = band.settle(count), band.tracks
        numbers = np.append(tracks["train"], STRAY)
        train = numbers[slot]
        if not train.all():
            new, first = np.unique(slot[train == 0], return_index=True)
            new = new[first.argsort()]
            tracks["train"][new] = numbers[new] = self.trains + 1 + np.arange(len(new))
            self.trains += len(new)
            train = numbers[slot]
        ended = (tracks["live"] | tracks["train"]).nonzero()[0]
        if not everything:
            ended = self._silent(ended)
            for each in ended.tolist():
                band.drop(each)
        ended = ended[numbers[ended] > 0]
        return Settled(slot, train, ended, numbers[ended])

    def _silent(self, used: Int64s) -> Int64s:
        """Tracks with nothing unsettled that are dead or long silent, or whose slots are needed."""
        tracks = self.band.tracks
        silence = self._clock[arrival.NOW] - tracks["last"][used]
        patience, shortage = tracks["patience"][used], len(used) - (SLOTS - _SPARE_SLOTS)
        over = (silence > np.maximum(CLOSE_AFTER_NS, patience)) | (tracks["live"][used] == 0)
        if shortage <= 0 and not over.any():
            return used[:0]
        idle = np.bincount(self.band.labels + 1, minlength=len(tracks) + 1)[used + 1] == 0
        stalest = np.argsort(np.where(idle, -silence, np.inf), kind="stable")
        over[stalest[: max(shortage, 0)]] = True
        return used.compress(over & idle)
