"""What is always there in a window of samples: the DC offset, continuous carriers and noise."""

from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Complex64s, Float64s
from pulseid.dsp import detect_floor
from pulseid.dsp.detect_floor import CELL, CELLS, FRAME, Floor, estimate_floor, widened
from pulseid.dsp.measure import tones

_MOST_CARRIERS = 6
# A carrier's bin is this many times those around it, which one 13 dB below the noise reaches.
_PROMINENCE = 9
# Cells in each of the two running means that follow a carrier's amplitude and phase.
_FOLLOW = 17
# What cancelling may leave of a carrier's power.
_LEAK = 1e-4


@dataclass(frozen=True)
class Tone:
    """A carrier at `frequency` cycles a sample, which is on from sample `first` to `last`."""

    frequency: float
    power: float
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Background:
    """`rest` is the window without DC and carriers; `noise` is its power in each segment."""

    rest: Complex64s
    noise: Float64s
    threshold: float
    carriers: tuple[Tone, ...]


def remove_background(samples: Complex64s, longest: int) -> Background:
    """`samples` are whole segments, and anything that lasts `longest` of them is not a pulse.

    Carriers are followed through the quiet cells and subtracted. A notch filter would ring after
    each strong pulse, and would swallow a pulse on the carrier's own frequency.
    """
    least = _quantisation_floor(samples)
    rest = samples - _offset(samples)
    floor = estimate_floor(rest, longest, least)
    guard = np.zeros(len(floor.level))
    carriers = []
    for _ in range(_MOST_CARRIERS):
        if (frequency := _prominent(floor.spectrum)) is None:
            break
        tone, power = _cancel(rest, frequency, floor.quiet)
        # Where a carrier starts or stops, its estimate lags.
        level, before = widened(floor.level), power.reshape(-1, CELLS)
        stepping = level > 1.5 * -widened(-floor.level)
        guard = np.maximum(guard, np.where(stepping, level, _LEAK * before.max(axis=1)))
        floor = estimate_floor(rest, longest, least)
        is_offset = abs(tone.frequency) * longest < 2
        if not is_offset and not any(is_near(tone.frequency, c.frequency) for c in carriers):
            carriers.append(tone)
    carriers += _modulated_carrier(rest, floor, carriers)
    noise = np.maximum(widened(floor.level), guard)
    return Background(rest, noise, detect_floor.threshold(_smooth(floor)), tuple(carriers))


def is_near(frequency: Float64s | float, other: float) -> Bools:
    near: Bools = np.abs((frequency - other + 0.5) % 1 - 0.5) < 2 / FRAME
    return near


def _smooth(floor: Floor) -> Float64s:
    return (np.roll(floor.spectrum, 1) + floor.spectrum + np.roll(floor.spectrum, -1)) / 3


def _quantisation_floor(samples: Complex64s) -> float:
    """Noise below a converter's step is a rare blip, which must not pass for a pulse."""
    parts = samples[:: max(1, len(samples) // 2048)].copy().view(np.float32) * np.float64(1 << 16)
    if (parts != np.rint(parts)).any() or np.abs(parts).max() > 1 << 40:
        return 0.0
    steps = np.diff(parts.astype(np.int64)[::2])
    step = int(np.gcd.reduce(steps)) or int(np.gcd.reduce(parts.astype(np.int64)))
    return min(step / (1 << 16), 2.0**-7) ** 2 / 4


def _offset(samples: Complex64s) -> np.complex64:
    """The usual mean of a cell, unless pulses on 0 Hz are more usual than the gaps between them."""
    cells = samples.reshape(-1, CELL)[:: max(1, len(samples) // (CELL * 2048))]
    means = cells.mean(axis=1)
    centre = np.median(means.real) + 1j * np.median(means.imag)
    power = (np.abs(cells) ** 2).mean(axis=1)
    lowest = means[power <= np.quantile(power, 0.1)]
    if np.abs(lowest).mean() < abs(centre) / 3:
        centre = lowest.mean()
    distance = (np.abs(cells - np.complex64(centre)) ** 2).mean(axis=1)
    return np.complex64(means[distance <= 3 * np.quantile(distance, 0.1)].mean())


def _prominent(spectrum: Float64s) -> float | None:
    """The frequency of the highest narrow line, if there is one."""
    around = (np.arange(FRAME)[:, None] + np.array([-7, -5, -4, 4, 5, 7])) % FRAME
    lines = np.where(spectrum > _PROMINENCE * np.median(spectrum[around], axis=1), spectrum, 0)
    # A line with under 3% of the power that remains does not matter to detection.
    return float(lines.argmax()) / FRAME if lines.max() > 0.03 * FRAME / 1.5 else None


def _cancel(samples: Complex64s, frequency: float, quiet: Bools) -> tuple[Tone, Float64s]:
    """Subtract the carrier near `frequency` in place, and give its power in each cell."""
    cells, index = samples.reshape(-1, CELL), np.arange(len(quiet))
    kept = np.flatnonzero(quiet)
    for refining in (True, False):
        within = np.exp(2j * np.pi * frequency * np.arange(CELL)).astype(np.complex64)
        across = np.exp(2j * np.pi * (frequency * CELL * index % 1)).astype(np.complex64)
        means = cells @ within.conj() * across.conj() * quiet / np.float32(CELL)
        if refining:
            narrow = _followed(means.astype(np.complex128))[::4].astype(np.complex64)
            frequency += tones(narrow, np.array([[0, len(narrow)]]))[0][0] / (4 * CELL)
    weight = _followed(quiet.astype(np.float64))
    amplitude = np.interp(index, kept, _followed(means.astype(np.complex128))[kept] / weight[kept])
    cells -= (amplitude * across).astype(np.complex64)[:, None] * within
    power = np.abs(amplitude) ** 2
    on = np.flatnonzero(power >= np.quantile(power[kept], 0.95) / 4)
    first, last = CELL * int(on[0]), CELL * int(on[-1] + 1)
    return Tone((frequency + 0.5) % 1 - 0.5, float(np.median(power[on])), first, last), power


def _followed(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        sums = np.cumsum(np.pad(values, (_FOLLOW // 2 + 1, _FOLLOW // 2)))
        values = (sums[_FOLLOW:] - sums[:-_FOLLOW]) / _FOLLOW
    return values


def _modulated_carrier(rest: Complex64s, floor: Floor, known: list[Tone]) -> list[Tone]:
    """A floor of steady envelope is a carrier too wide to cancel: noise would be Rayleigh."""
    cells = np.flatnonzero(floor.quiet)
    cells = cells[:: max(1, len(cells) // 512)]
    if len(cells) < 32 or np.median(floor.spectrum) > 0.5:
        return []
    power = np.abs(rest.reshape(-1, CELL)[cells]) ** 2 / floor.level[cells // CELLS, None]
    # The fourth moment over the squared second is 2 for noise, and 1 for a steady envelope.
    if power.mean() < 0.5 or (power**2).mean() > 1.5 * power.mean() ** 2:
        return []
    turn = np.sum(floor.spectrum * np.exp(2j * np.pi * np.arange(FRAME) / FRAME))
    frequency = float(np.angle(turn)) / (2 * np.pi)
    if any(is_near(frequency, tone.frequency) for tone in known):
        return []
    return [Tone(frequency, float(np.median(floor.level)), 0, len(rest))]
