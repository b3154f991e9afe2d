"""What is always there in a window of samples: the DC offset, continuous carriers and noise."""

from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Complex64s, Float64s, Int64s
from pulseid.dsp import detect_floor
from pulseid.dsp.detect_floor import CELL, CELLS, FRAME, Floor, cell_powers, estimate_floor, widened
from pulseid.dsp.measure import tones

_MOST_CARRIERS = 6
# A carrier's bin is this many times those around it, which one 13 dB below the noise reaches.
_PROMINENCE = 9
# Cells in each of the two running means that follow a carrier's amplitude and phase.
_FOLLOW = 17
# What cancelling may leave of a carrier's power.
_LEAK = 1e-4
# The share of what is left that may lie on the carrier's frequency. For white noise it is 0.04.
_MISSED = 0.3


@dataclass(frozen=True)
class Tone:
    """A carrier at `frequency` cycles a sample, which is on from sample `first` to `last`."""

    frequency: float
    power: float
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Background:
    """`rest` is the window without DC and carriers; `noise` is its power in each segment.

    `colour` is the correlation of neighbouring noise samples, and `offset` the power at DC.
    """

    rest: Complex64s
    noise: Float64s
    threshold: float
    colour: complex
    offset: float
    carriers: tuple[Tone, ...]


def remove_background(samples: Complex64s, longest: int) -> Background:
    """`samples` are whole segments, and anything that lasts `longest` of them is not a pulse.

    Carriers are followed through the quiet cells and subtracted. A notch filter would ring after
    each strong pulse, and would swallow a pulse on the carrier's own frequency.
    """
    least = _quantisation_floor(samples)
    offset = _offset(samples)
    rest = samples - offset
    floor = estimate_floor(rest, longest, least)
    guard = np.zeros(len(floor.level))
    carriers: list[Tone] = []
    for _ in range(_MOST_CARRIERS):
        if (frequency := _prominent(floor.spectrum)) is None:
            break
        if _share(floor.spectrum, frequency) < 0.6 and _modulated_carrier(rest, floor):
            break
        if (floor.level < guard).all() or (cancelled := _cancel(rest, frequency, floor)) is None:
            break
        tone, power = cancelled
        # Where a carrier starts or stops, its estimate lags.
        level, before = widened(floor.level), power.reshape(-1, CELLS)
        stepping = level > 1.5 * -widened(-floor.level)
        guard = np.maximum(guard, np.where(stepping, level, _LEAK * before.max(axis=1)))
        floor = estimate_floor(rest, longest, least)
        is_offset = abs(tone.frequency) * longest < 2
        if not is_offset and not any(is_near(tone.frequency, c.frequency) for c in carriers):
            carriers.append(tone)
    if np.mean(floor.spectrum**2) > 2.5:
        # Noise in a narrow band has few independent samples in a cell, so cells vary widely.
        floor = estimate_floor(rest, longest, least, cut=4.5)
    modulated = _modulated_carrier(rest, floor) if (floor.level > guard).any() else []
    noise = np.maximum(widened(floor.level), guard)
    # A steady envelope varies no more than white noise does, however narrow its band.
    threshold = detect_floor.threshold(np.ones(FRAME) if modulated else _smooth(floor))
    power_at_dc = float(abs(offset)) ** 2
    return Background(rest, noise, threshold, _colour(floor), power_at_dc, (*carriers, *modulated))


def is_near(frequency: Float64s | float, other: float) -> Bools:
    near: Bools = np.abs((frequency - other + 0.5) % 1 - 0.5) < 2 / FRAME
    return near


def _colour(floor: Floor) -> complex:
    return complex(np.mean(floor.spectrum * np.exp(2j * np.pi * np.arange(FRAME) / FRAME)))


def _smooth(floor: Floor) -> Float64s:
    """The spectrum without faint lines, which are steady, and so raise no false alarm."""
    smooth: Float64s = np.sort(floor.spectrum[_around(np.arange(-2, 3))], axis=1)[:, 2]
    return smooth / smooth.mean() if smooth.any() else floor.spectrum


def _around(offsets: Int64s) -> Int64s:
    return (np.arange(FRAME)[:, None] + offsets) % FRAME


def _quantisation_floor(samples: Complex64s) -> float:
    """Noise below a converter's step is a rare blip, which must not pass for a pulse."""
    some = samples[:: max(1, len(samples) // 512)].real
    values, counts = np.unique(some, return_counts=True)
    if counts.max() < len(some) / 4:
        return 0.0
    away = np.abs(samples.real - values[counts.argmax()])
    # With no noise at all, the nearest other value is a pulse's. No converter is that coarse.
    coarsest = max(1.0, float(away.max())) / 127
    return float(away.min(where=away > 0, initial=coarsest)) ** 2 / 4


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
    around = _around(np.array([-7, -5, -4, 4, 5, 7]))
    lines = np.where(spectrum > _PROMINENCE * np.median(spectrum[around], axis=1), spectrum, 0)
    # A line with under 3% of the power that remains does not matter to detection.
    return float(lines.argmax()) / FRAME if lines.max() > 0.03 * FRAME / 1.5 else None


def _share(spectrum: Float64s, frequency: float) -> float:
    return (
        float(spectrum.take(round(frequency * FRAME) + np.arange(-2, 3), mode="wrap").sum()) / FRAME
    )


def _cancel(samples: Complex64s, frequency: float, floor: Floor) -> tuple[Tone, Float64s] | None:
    """Subtract the carrier near `frequency` in place, and give its power in each cell.

    One that is modulated too fast to follow is left alone: what remained would come in bursts.
    """
    quiet = floor.quiet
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
    power = np.abs(amplitude) ** 2
    missed = np.median(np.abs(means[kept] - amplitude[kept]) ** 2)
    left = np.median(cell_powers(samples)[kept] - power[kept])
    if missed > _MISSED * left > _LEAK * np.median(power[kept]):
        return None
    cells -= (amplitude * across).astype(np.complex64)[:, None] * within
    on = np.flatnonzero(power >= np.quantile(power[kept], 0.95) / 4)
    first, last = CELL * int(on[0]), CELL * int(on[-1] + 1)
    return Tone(float(frequency + 0.5) % 1 - 0.5, float(np.median(power[on])), first, last), power


def _followed(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        sums = np.cumsum(np.pad(values, (_FOLLOW // 2 + 1, _FOLLOW // 2)))
        values = (sums[_FOLLOW:] - sums[:-_FOLLOW]) / _FOLLOW
    return values


def _modulated_carrier(rest: Complex64s, floor: Floor) -> list[Tone]:
    """A floor of steady envelope is a carrier too wide to cancel: noise would be Rayleigh."""
    cells = np.flatnonzero(floor.quiet)
    cells = cells[:: max(1, len(cells) // 512)]
    if len(cells) < 32 or np.median(floor.spectrum) > 0.5:
        return []
    power = np.abs(rest.reshape(-1, CELL)[cells]) ** 2 / floor.level[cells // CELLS, None]
    # The fourth moment over the squared second is 2 for noise, and 1 for a steady envelope.
    if power.mean() < 0.5 or (power**2).mean() > 1.35 * power.mean() ** 2:
        return []
    frequency = float(np.angle(_colour(floor))) / (2 * np.pi)
    return [Tone(frequency, float(np.median(floor.level)), 0, len(rest))]
