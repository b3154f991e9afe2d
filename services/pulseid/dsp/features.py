"""Cut trains into sightings: windows of 24 pulses, reduced to the standard features."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Float32s, Float64s, Int32s, Int64s
from pulseid.core.features import FeatureTable
from pulseid.core.jit import kernel
from pulseid.core.pulses import Pulses
from pulseid.core.trains import Sightings
from pulseid.dsp.patterns import WINDOW, describe

_PIECE = 1 << 16
_VALUES = 5
_ABSENT = np.empty(0, np.float32)


def sightings_of(pulses: Pulses, train: Int64s) -> Sightings:
    """The sightings of labelled pulses in time order. A pulse with a negative train is skipped."""
    numbers, slot = np.unique(train, return_inverse=True)
    windows = Windows(len(numbers))
    parts = [
        windows.push(pulses[rows], slot[rows].astype(np.int32), train[rows].astype(np.int64))
        for rows in (slice(start, start + _PIECE) for start in range(0, len(pulses), _PIECE))
    ]
    return Sightings.concatenate([*parts, windows.finish(np.flatnonzero(numbers >= 0))])


class Windows:
    """The latest pulses of each train. A train keeps one slot, which another may take after it."""

    def __init__(self, slots: int) -> None:
        self._toa_ns = np.empty((slots, WINDOW), np.int64)
        self._values = np.empty((slots, _VALUES, WINDOW))
        self._train = np.full(slots, -1, np.int64)
        self._seen = np.zeros(slots, np.int64)

    def copy(self, slots: int) -> Self:
        """An independent copy, in which only the first `slots` keep their pulses."""
        twin = copy(self)
        for name, array in vars(self).items():
            setattr(twin, name, np.empty_like(array))
            getattr(twin, name)[:slots] = array[:slots]
        twin._train[slots:] = -1
        return twin

    def push(self, pulses: Pulses, slot: Int32s, train: Int64s) -> Sightings:
        """The sightings that these pulses complete."""
        most = min(len(train), len(train) // WINDOW + len(self._train))
        toa_ns, values = np.empty((most, WINDOW), np.int64), np.empty((most, _VALUES, WINDOW))
        owner = np.empty(most, np.int64)
        count = _gather(
            *kernel_columns(pulses),
            _optional(pulses.bandwidth_hz),
            slot,
            train,
            self._toa_ns,
            self._values,
            self._train,
            self._seen,
            toa_ns,
            values,
            owner,
        )
        full = np.full(count, WINDOW)
        return _sightings(owner[:count], toa_ns[:count], values[:count], full, full)

    def finish(self, slots: Int64s) -> Sightings:
        """End these slots' trains, each with a sighting of the pulses that are in none yet.

        Its features come from the train's last 24 pulses, so that a short tail is read as well
        as a whole window.
        """
        slots = slots[(self._train[slots] >= 0) & (self._seen[slots] % WINDOW > 0)]
        seen, train = self._seen[slots], self._train[slots]
        counts = np.minimum(seen, WINDOW)
        turn = ((seen - counts)[:, None] + np.arange(WINDOW)) % WINDOW
        toa_ns = self._toa_ns[slots[:, None], turn]
        values = self._values[slots[:, None, None], np.arange(_VALUES)[:, None], turn[:, None]]
        self._train[slots] = -1
        return _sightings(train, toa_ns, values, counts, seen % WINDOW)


def kernel_columns(pulses: Pulses) -> tuple[Int64s, Float64s, Float64s, Float32s, Float32s]:
    """Time, carrier, width, level and bearing in the one form that kernels are compiled for.

    A column that is absent is empty.
    """
    return (
        _plain(pulses.toa_ns, np.int64),
        _plain(pulses.rf_hz, np.float64),
        _plain(pulses.pw_ns, np.float64),
        _optional(pulses.amplitude_db),
        _optional(pulses.aoa_deg),
    )


def _plain(column: NDArray[Any], dtype: type) -> NDArray[Any]:
    return column if column.dtype == dtype and column.flags.carray else column.astype(dtype, "C")


def _optional(column: Float32s | None) -> Float32s:
    return _ABSENT if column is None else _plain(column, np.float32)


def _sightings(
    train: Int64s, toa_ns: Int64s, values: Float64s, counts: Int64s, fresh: Int64s
) -> Sightings:
    size = len(train)
    numbers, types = np.empty((9, size)), np.empty((3, size), np.int32)
    means = np.empty((3, size), np.float32)
    describe(
        np.ascontiguousarray(toa_ns), np.ascontiguousarray(values), counts, numbers, types, means
    )
    rows = np.arange(size)
    first_ns, last_ns = toa_ns[rows, counts - fresh], toa_ns[rows, counts - 1]
    features = FeatureTable.standard(numbers, types)
    return Sightings(train, first_ns, last_ns, fresh.astype(np.int32), features, *means)


@kernel
def _gather(
    toa_ns: Int64s,
    rf_hz: Float64s,
    pw_ns: Float64s,
    amplitude_db: Float32s,
    aoa_deg: Float32s,
    bandwidth_hz: Float32s,
    slot: Int32s,
    train: Int64s,
    open_toa_ns: Int64s,
    open_values: Float64s,
    open_train: Int64s,
    seen: Int64s,
    full_toa_ns: Int64s,
    full_values: Float64s,
    full_train: Int64s,
) -> int:
    """Add pulses to their open windows, copy out each that fills, and return how many did."""
    count = 0
    for i in range(len(toa_ns)):
        if train[i] < 0:
            continue
        s = slot[i]
        if open_train[s] != train[i]:
            open_train[s], seen[s] = train[i], 0
        at = seen[s] % WINDOW
        seen[s] += 1
        open_toa_ns[s, at] = toa_ns[i]
        open_values[s, 0, at], open_values[s, 1, at] = rf_hz[i], pw_ns[i]
        open_values[s, 2, at] = amplitude_db[i] if len(amplitude_db) else np.nan
        open_values[s, 3, at] = aoa_deg[i] if len(aoa_deg) else np.nan
        open_values[s, 4, at] = bandwidth_hz[i] if len(bandwidth_hz) else np.nan
        if at == WINDOW - 1:
            full_train[count] = train[i]
            for j in range(WINDOW):
                full_toa_ns[count, j] = open_toa_ns[s, j]
            for column in range(_VALUES):
                for j in range(WINDOW):
                    full_values[count, column, j] = open_values[s, column, j]
            count += 1
    return count
