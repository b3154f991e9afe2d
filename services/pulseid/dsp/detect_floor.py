"""The noise floor of a window of samples, and the threshold that its spectrum calls for."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pulseid.core.arrays import Bools, Complex64s, Float32s, Float64s
from pulseid.core.jit import fast_kernel

CELL = 16
SEGMENT = 1024
CELLS = SEGMENT // CELL
FRAME = 256

# Noise alone starts a pulse less often than this, for each sample.
FALSE_ALARMS = 1e-9
# Power counts towards a pulse as far as it is above this many times the floor.
DRIFT = 1.6
# The stated false-alarm rate still holds where the floor is estimated this much too low.
_FLOOR_MARGIN = 1.1
_FRAMES = 96
# A recording with no noise still needs a floor: this share of its strongest cell.
_LEAST_SHARE = 1e-7


@dataclass(frozen=True, eq=False)
class Floor:
    """`level` is the noise power in each segment; `quiet` marks the cells with nothing more.

    `spectrum` is that of the quiet cells, with a mean of 1.
    """

    level: Float64s
    quiet: Bools
    spectrum: Float64s


def estimate_floor(samples: Complex64s, longest: int, least: float, cut: float = 2.0) -> Floor:
    """Whatever lasts `longest` samples or more is floor. `samples` are whole segments.

    Each segment's quiet level goes through a morphological opening (a running minimum, then a
    running maximum). That removes what is shorter and keeps steps, such as a change of gain,
    exactly where they are. A cell above `cut` times the level does not count towards it.
    """
    cells = cell_powers(samples)
    least = max(least, _LEAST_SHARE * float(cells.max()), 1e-30)
    level = np.maximum(_levels(cells, max(1, min(longest, len(samples)) // SEGMENT), cut), least)
    ratio = cells.reshape(-1, CELLS)
    ratio /= level[:, None].astype(np.float32)
    # The levels leave out the high cells, and so more of the noise the fewer samples in a cell
    # are independent. A wider cut, which the cells beside a pulse do not pass, puts that back.
    wide = ratio.ravel()[_eroded(ratio.ravel() < 2.5 * cut)]
    if len(wide):
        fair = _fair_share(wide)
        level, ratio = level * fair, ratio / np.float32(fair)
    quiet = _eroded(ratio.ravel() < 1.25 * cut)
    return Floor(level, quiet, _quiet_spectrum(samples, quiet, level))


def threshold(spectrum: Float64s) -> float:
    """The h at which a running sum of (power / floor - DRIFT) is a pulse.

    For Gaussian noise of spectrum S, the sum passes h with probability below exp(-t h) for each
    sample, where t > 0 solves mean(-ln(1 - t S)) = t DRIFT (Lundberg's bound, with Szego's limit
    for the determinant). White noise has t = 0.55, and h = 37.
    """
    low, high = 0.0, 1 / float(spectrum.max())
    for _ in range(12):
        middle = (low + high) / 2
        below = -np.log1p(-middle * spectrum).mean() < middle * DRIFT / _FLOOR_MARGIN
        low, high = (middle, high) if below else (low, middle)
    return float(-np.log(FALSE_ALARMS) * _FLOOR_MARGIN / high)


def widened(level: Float64s) -> Float64s:
    """Each segment's level, or a neighbour's if higher, since a step lies within a segment."""
    padded = np.pad(level, 1, mode="edge")
    return np.maximum(np.maximum(padded[:-2], padded[2:]), level)


@cache
def hann(length: int) -> Float32s:
    """A window of unit energy."""
    window = np.hanning(length + 2)[1:-1]
    return np.asarray(window / np.linalg.norm(window), np.float32)


def _fair_share(ratios: Float32s) -> float:
    """The mean of the cells, unless weak pulses among them skew it more than noise can."""
    some = ratios[:: max(1, len(ratios) // 4096)]
    low, median = np.quantile(some, (0.16, 0.5))
    # For gamma noise, mean / median is about 1 + spread^2 / 3.
    spread = 1.3 * (median - low) / median if median else 0.0
    return float(np.clip(min(some.mean(), median * (1.02 + spread**2)), 1, 3))


def _eroded(mask: Bools) -> Bools:
    eroded = mask.copy()
    eroded[1:] &= mask[:-1]
    eroded[:-1] &= mask[1:]
    return eroded


def _quiet_spectrum(samples: Complex64s, quiet: Bools, level: Float64s) -> Float64s:
    masks = quiet.reshape(-1, FRAME // CELL)
    counts = masks.sum(axis=1)
    frames = np.flatnonzero(counts >= max(1, np.quantile(counts, 0.5)))
    frames = frames[:: -(-len(frames) // _FRAMES) or 1]
    scale = level[frames * FRAME // SEGMENT, None] ** -0.5 * masks[frames]
    tapered = samples.reshape(-1, FRAME)[frames] * np.repeat(scale, CELL, axis=1) * hann(FRAME)
    spectrum: Float64s = (np.abs(np.fft.fft(tapered)) ** 2).sum(axis=0)
    if len(frames) < 16:
        # Too few frames to tell a bin's chance height from a peak.
        spectrum = spectrum + (16 - len(frames)) / 4 * np.median(spectrum) / max(len(frames), 1)
    return spectrum / spectrum.mean() if spectrum.any() else np.ones(FRAME)


@fast_kernel
def cell_powers(samples: Complex64s) -> Float32s:
    parts = samples.view(np.float32).reshape(-1, 2 * CELL)
    cells = np.empty(len(samples) // CELL, np.float32)
    for cell in range(len(cells)):
        total = np.float32(0)
        for n in range(2 * CELL):
            total += parts[cell, n] * parts[cell, n]
        cells[cell] = total / CELL
    return cells


@fast_kernel
def _levels(cells: Float32s, length: int, cut: float) -> Float64s:
    count = len(cells) // CELLS
    own = np.empty(count)
    for segment in range(count):
        part = cells[segment * CELLS : (segment + 1) * CELLS]
        # Start from the third lowest cell, and take in all that are below the cut so far.
        first = second = third = np.inf
        for value in part:
            third = min(third, max(second, value))
            second = min(second, max(first, value))
            first = min(first, value)
        mean = np.float32(third)
        for _ in range(int(3 * cut)):
            limit, total, members = np.float32(cut * mean), np.float32(0), np.float32(0)
            for value in part:
                total += value if value <= limit else np.float32(0)
                members += np.float32(value <= limit)
            mean = total / members
        own[segment] = mean

    opened = np.zeros(count)
    for start in range(count - length + 1):
        lowest = np.inf
        for segment in range(length):
            lowest = min(lowest, own[start + segment])
        for segment in range(length):
            opened[start + segment] = max(opened[start + segment], lowest)

    # A minimum is biased low, so each segment takes the mean of those near it that are like it.
    level = opened.copy()
    for segment in range(count):
        alike, peers = 0.0, 0
        for other in range(max(0, segment - 8), min(count, segment + 9)):
            if 0.8 * opened[segment] <= own[other] <= 1.6 * opened[segment]:
                alike, peers = alike + own[other], peers + 1
        if peers:
            level[segment] = alike / peers
    return level
