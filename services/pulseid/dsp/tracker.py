"""Interleaved pulses in; each pulse's train, and the trains' sightings, out."""

from collections import deque
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pulseid.core.arrays import Int64s
from pulseid.core.pulses import Pulses
from pulseid.core.trains import Sightings
from pulseid.dsp.deinterleave.layout import SLOTS
from pulseid.dsp.deinterleave.stream import Deinterleaver, Settled
from pulseid.dsp.features import Windows

_PIECE = 1 << 16
_NO_TRAINS = np.empty(0, np.int64)
_NO_MERGES = np.empty((0, 2), np.int64)
_NO_SIGHTINGS = Sightings.empty()


@dataclass(frozen=True, eq=False)
class Step:
    """What one call settled.

    `pulses` follow on from the last step's, in order of arrival, and `train` is each one's train
    (from 1) or `STRAY`. Each row of `merges` is (absorbed, kept), in order; it covers this step's
    pulses and sightings too. `closed` trains will never be named again.
    """

    pulses: Pulses
    train: Int64s
    sightings: Sightings
    merges: Int64s
    closed: Int64s
    notes: tuple[str, ...] = ()


class Tracker:
    """The trains of one stream. After a flush, the steps add up the same however it was cut."""

    def __init__(self) -> None:
        self._deinterleaver = Deinterleaver()
        self._windows = Windows(SLOTS)
        self._waiting: deque[Pulses] = deque()
        self._nothing = Pulses.empty()

    def push(self, pulses: Pulses) -> Step:
        """Take the next pulses. They settle later, once enough have followed them."""
        step = self._step(self._feed(pulses))
        if len(pulses.toa_ns):
            # The caller may reuse its arrays, and a view would keep all of them alive.
            self._waiting[-1] = _copied(self._waiting[-1])
        return step

    def preview(self, more: Pulses | None = None) -> Step:
        """What pushing `more`, then flushing, would give. The tracker stays as it is."""
        if self._waiting:
            self._waiting = deque([Pulses.concatenate(list(self._waiting))])
        twin = copy(self)
        twin._deinterleaver = self._deinterleaver.copy()
        twin._windows = self._windows.copy(len(self._deinterleaver.band.tracks))
        twin._waiting = self._waiting.copy()
        rounds = [] if more is None else list(twin._feed(more))
        return twin._step([*rounds, twin._deinterleaver.finish()])

    def flush(self) -> Step:
        """Settle every pulse and close every train. Later pulses start new trains."""
        step = self._step([self._deinterleaver.finish()])
        self._deinterleaver = Deinterleaver(self._deinterleaver.trains)
        return step

    def warm(self) -> None:
        """Compile or load every kernel, on a tracker of its own."""
        turn = np.arange(200)
        toa_ns = np.concatenate([turn * 1_000_000, turn * 1_370_000, turn * 710_000])
        rf_hz = np.concatenate([np.full(400, 3e9), 9e9 + turn % 2 * 2e7])
        tracker = Tracker()
        tracker.push(Pulses(toa_ns, rf_hz, np.full(600, 1e3))[toa_ns.argsort()])
        tracker.flush()

    def _feed(self, pulses: Pulses) -> Iterable[Settled]:
        if len(pulses.toa_ns):
            self._waiting.append(pulses)
            if pulses.baseband != self._nothing.baseband:
                self._nothing = replace(self._nothing, baseband=pulses.baseband)
        return self._deinterleaver.push(pulses)

    def _step(self, rounds: Iterable[Settled]) -> Step:
        # Only the labels are kept of each round; the pulses are then taken as one slice.
        settled = [each for each in rounds if len(each.train) or len(each.closed)]
        band, jumps = self._deinterleaver.band, self._deinterleaver.take_jumps()
        merges = np.array(band.merges, np.int64) if band.merges else _NO_MERGES
        band.merges.clear()
        notes = (
            (f"Backward jumps in time: {jumps:,}. Trains carry on across them.",) if jumps else ()
        )
        if not settled:
            return Step(self._nothing, _NO_TRAINS, _NO_SIGHTINGS, merges, _NO_TRAINS, notes)
        train = np.concatenate([each.train for each in settled])
        pulses, sightings, slots, start, end = self._take(len(train)), [], [], 0, 0
        for each in settled:
            slots.append(each.slot)
            end += len(each.slot)
            # A closed train's slot may be reused in the next round.
            if len(each.closed) or end - start >= _PIECE or each is settled[-1]:
                rows = slice(start, end)
                sightings.append(
                    self._windows.push(pulses[rows], np.concatenate(slots), train[rows])
                )
                slots, start = [], end
            if len(each.closed):
                sightings.append(self._windows.finish(each.closed_slots))
        closed = np.concatenate([each.closed for each in settled])
        return Step(pulses, train, Sightings.concatenate(sightings), merges, closed, notes)

    def _take(self, count: int) -> Pulses:
        parts = [self._nothing]
        while count:
            part = self._waiting.popleft()
            if len(part.toa_ns) > count:
                self._waiting.appendleft(part[count:])
                part = part[:count]
            parts.append(part)
            count -= len(part.toa_ns)
        return Pulses.concatenate(parts)


def _copied(pulses: Pulses) -> Pulses:
    columns: list[Any] = [
        v.copy() if isinstance(v, np.ndarray) else v for v in vars(pulses).values()
    ]
    return Pulses(*columns)
