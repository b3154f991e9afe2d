"""The arrays that the deinterleaver's kernels share.

A pulse is a row of six floats. A track is what is known of one source: a record of `TRACK`, and
its latest `HISTORY` rows. Tracks live in slots, and a label is a slot or `NONE`.
"""

import numpy as np
from numpy.typing import NDArray

from pulseid.core.jit import kernel

# Columns of a row. Time is in nanoseconds on the stream's own clock; SERIAL counts pulses.
TIME, RF, PW, LEVEL, BEARING, SERIAL = range(6)
COLUMNS = 6

NONE = -1
SLOTS = 512
HISTORY = 128
MODES = 16
LEAST_PULSES = 5

# A pulse is within a track's gate if no measurement is more standard deviations off than this.
GATE = 5.0
# Intervals below this share of a track's median suggest that it holds a second source.
CLASH = 0.4
TURN_DEG_PER_NS = 1e-9

TRACK = np.dtype(
    [
        ("live", np.int64),  # a track that is not live keeps its slot until its train is closed
        ("train", np.int64),  # 0 until one of its pulses settles
        ("count", np.int64),
        ("written", np.int64),  # rows ever put in the history, which is circular
        ("clashes", np.int64),
        ("first", np.float64),
        ("last", np.float64),
        ("patience", np.float64),  # the silence after which it takes no pulse unexamined
        ("median", np.float64),  # this and the next two describe its intervals
        ("short", np.float64),
        ("long", np.float64),
        ("period", np.float64),  # after which its timing repeats; 0 if it does not
        ("period_sd", np.float64),
        # Level, then bearing: a running value, its gain and error; and the mean and spread.
        ("place", np.float64, 2),
        ("gain", np.float64, 2),
        ("place_sd", np.float64, 2),
        ("level_mean", np.float64),
        ("level_sd", np.float64),
        # Carrier, then width, each a mixture of Gaussian modes.
        ("modes", np.int64, 2),
        ("centre", np.float64, (2, MODES)),
        ("sharpness", np.float64, (2, MODES)),  # 1 / standard deviation
        ("log_peak", np.float64, (2, MODES)),
        # The counts at which it was last fitted, and is next tried for a merge and for a split.
        ("fitted", np.int64),
        ("merge_at", np.int64),
        ("split_at", np.int64),
    ]
)
Tracks = NDArray[np.void]

# The index is (2, SLOTS / 64, BINS): for carrier and width, a bit for each track near each bin.
BINS = 1024
Index = NDArray[np.uint64]


@kernel
def bin_of(column: int, value: float) -> int:
    """A rising number, to be taken modulo `BINS`: steps of 8 MHz, or 32 to an octave of width."""
    if column == RF:
        return int(np.floor(value * 1.25e-7))
    return int(np.float32(max(value, 1.0)).view(np.int32) >> 18)


@kernel
def floor_of(column: int, value: float) -> float:
    """The least standard deviation to believe, however steady a measurement looks.

    Oscillators wander by some parts per million within a burst, and edges, levels and bearings
    with the signal's strength.
    """
    if column == RF:
        return 5e-6 * max(abs(value), 4e8)
    return 5e-3 * value if column == PW else 1.0


@kernel
def ceiling_of(column: int, value: float) -> float:
    """The greatest standard deviation of one mode, with agility and a receiver's errors."""
    if column == RF:
        return max(0.05 * abs(value), 5e7)
    if column == PW:
        return max(0.15 * value, 150.0)
    return 15.0 if column == BEARING else np.inf


@kernel
def is_keyed(track: np.void) -> bool:
    """Whether a track is one steady oscillator that is on for much of the time.

    Remotes and sensors key one so. Their timing carries data, and has no shortest interval to
    rely on; but their pulses are long enough that another source's would overlap them.
    """
    steady = track["sharpness"][0, 0] * floor_of(RF, track["centre"][0, 0]) > 1 / 4
    return bool(steady and track["centre"][1, 0] > 0.05 * track["median"])


@kernel
def wrapped(degrees: float) -> float:
    """The same angle, from -180 to 180."""
    return float(degrees - 360 * np.rint(degrees * (1 / 360)))
