"""Where a pulse lies in frequency, and how far it stands above the noise.

Frequencies here are in cycles a pulse (hertz x width), and time runs from 0 to 1 over the pulse,
so that nothing made from a `Spectrum` depends on gain, tuning or sample rate.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pulseid.core.arrays import Complex64s, Float32s, Float64s
from pulseid.core.jit import fast_kernel

# The band ends where the density falls to about this share of its mean inside the band.
_EDGE = 0.15
# Standard deviations of noise that a band's energy is marked down by.
_DOUBT = 0.65
# No receiver is cleaner than this. It keeps ratios to the noise finite.
_LEAST_NOISE = 1e-4


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A pulse's transform, two bins a cycle, scaled so that |bins|^2 is 1 on average in noise.

    `energy` is the signal's energy inside the band over the noise density (E/N0).
    `purity` is the share of all the energy that the best single tone explains.
    """

    bins: Complex64s
    centre: float
    width: float
    energy: float
    purity: float

    @property
    def samples(self) -> int:
        return len(self.bins) // 2

    def resampled(self, span: int, samples: int) -> Complex64s:
        """The `span` cycles around the centre, moved to 0 Hz, as `samples` >= `span` samples.

        The sum of |x|^2 is the energy over the noise density.
        """
        half = min(span, self.samples)
        kept = self.bins.take(np.arange(-half, half) + round(2 * self.centre), mode="wrap")
        padded = np.zeros(2 * samples, np.complex64)
        padded[:half], padded[-half:] = kept[half:], kept[:half]
        return np.fft.ifft(padded)[:samples] * np.float32(np.sqrt(samples))


def analyse(samples: Complex64s) -> Spectrum:
    """Measure a pulse of any length. Samples that are not finite count as zero."""
    pulse = _unit_power(samples)
    bins = np.fft.fft(pulse, 2 * len(pulse), norm="ortho") * np.float32(np.sqrt(2))
    if len(pulse) > 3 and not pulse.imag.any():
        # A real signal on a carrier: its negative frequencies are a mirror. At 0 Hz they are not.
        analytic = np.where(np.arange(len(bins)) < len(pulse), bins, 0) * np.float32(np.sqrt(2))
        spectrum = _measure(np.fft.ifft(analytic, norm="ortho")[: len(pulse)] / 2**0.5, analytic)
        if spectrum.centre - 0.6 * spectrum.width > 1:
            return spectrum
    return _measure(pulse, bins)


def _unit_power(samples: Complex64s) -> Complex64s:
    pulse = np.asarray(samples, np.complex128)
    energy = np.vdot(pulse, pulse).real
    if not np.isfinite(energy):
        return _unit_power(np.where(np.abs(pulse) < 1e100, pulse, 0))
    if energy == 0:
        return np.zeros(max(1, len(pulse)), np.complex64)
    return np.asarray(pulse * np.sqrt(len(pulse) / energy), np.complex64)


def _measure(pulse: Complex64s, bins: Complex64s) -> Spectrum:
    noise = max(_noise_density(pulse), _LEAST_NOISE)
    bins = bins * np.float32(noise**-0.5)
    power = bins.real**2 + bins.imag**2
    centre, width, energy = _find_band(power)
    return Spectrum(bins, centre, width, energy, float(power.max()) * noise / len(pulse))


def _noise_density(pulse: Complex64s) -> float:
    """The typical cell of a spectrogram, over the frequencies that a filter has not emptied.

    A sweep may fill the whole spectrum, but it fills little of the time-frequency plane.
    """
    if len(pulse) < 8:
        return 0.01
    length = 2 ** round(np.log2(2 * len(pulse)) / 2)
    hop = length // 2 * max(1, len(pulse) >> 15)
    starts = np.arange(0, len(pulse) - length + 1, hop)
    cells = np.fft.fft(pulse[starts[:, None] + np.arange(length)] * hann(length))
    power = cells.real**2 + cells.imag**2
    level = power.sum(axis=0)
    live = power[:, level >= 1e-3 * level.mean()].ravel()
    rough = np.partition(live, len(live) // 2)[len(live) // 2] / np.log(2)
    # The mean of the quiet cells is steadier than the median. 0.8428 is that of Exp(1) below 3.
    quiet = live[live <= 3 * rough]
    return float(quiet.sum()) / len(quiet) / 0.8428


@lru_cache(maxsize=32)
def hann(length: int) -> Float32s:
    """A window of unit energy."""
    window: Float64s = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
    return np.asarray(window / np.linalg.norm(window), np.float32)


@fast_kernel
def _find_band(power: Float32s) -> tuple[float, float, float]:
    """Centre, width and energy of the best circular interval.

    An interval of L cycles with energy E above the noise scores (E - _DOUBT sqrt(L)) / L^_EDGE.
    Near-best intervals are averaged, so that the answer does not jump between them.
    """
    count = len(power)
    total = np.zeros(2 * count + 1)
    for k in range(2 * count):
        total[k + 1] = total[k] + 0.5 * (power[k if k < count else k - count] - 1.0)
    # Lengths grow, and starts advance, by 4% of the length.
    lengths = [1]
    while lengths[-1] < count:
        lengths.append(min(count, lengths[-1] + 1 + lengths[-1] // 24))

    peaks = np.empty(len(lengths))
    best, best_centre, best_length = -np.inf, 0.0, 1
    for index, length in enumerate(lengths):
        most, where = -np.inf, 0
        for start in range(0, count, 1 + length // 24):
            energy = total[np.uint64(start + length)] - total[np.uint64(start)]
            if energy > most:
                most, where = energy, start
        peaks[index] = (most - _DOUBT * np.sqrt(0.5 * length)) * (0.5 * length) ** -_EDGE
        if peaks[index] > best:
            best, best_centre, best_length = peaks[index], where + 0.5 * (length - 1), length

    softness = 0.01 * abs(best) + 0.2 * (0.5 * best_length) ** (0.5 - _EDGE)
    weights = centres = widths = energies = 0.0
    for index, length in enumerate(lengths):
        if peaks[index] < best - 8 * softness:
            continue
        doubt, scale = _DOUBT * np.sqrt(0.5 * length), (0.5 * length) ** -_EDGE
        for start in range(0, count, 1 + length // 24):
            energy = total[np.uint64(start + length)] - total[np.uint64(start)]
            behind = (best - (energy - doubt) * scale) / softness
            if behind < 8:
                weight, away = np.exp(-behind), start + 0.5 * (length - 1) - best_centre
                weights += weight
                centres += weight * (away - count * np.rint(away / count))
                widths += weight * length
                energies += weight * energy
    centre = (best_centre + centres / weights + count / 2) % count - count / 2
    return centre / 2, widths / weights / 2, max(energies / weights, 0.0)
