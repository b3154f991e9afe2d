"""Where a pulse lies in frequency, and how far it stands above the noise.

Frequencies here are in cycles a pulse (hertz x width), and time runs from 0 to 1 over the pulse,
so that nothing made from a `Spectrum` depends on gain, tuning or sample rate.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pulseid.core.arrays import Complex64s, Float32s, Float64s
from pulseid.core.jit import fast_kernel
from pulseid.core.pulses import Snippet

# Above this E/N0 a pulse's band is measured rightly, and its image shows its waveform.
CLEAR = 150.0

# The band ends where the density falls to about this share of its mean inside the band.
EDGE = 0.15
# Standard deviations of noise that a band's energy is marked down by.
_DOUBT = 0.65
# Intervals that score more than this many units of softness below the best are left out.
_REACH = 5
# Lengths grow, and starts advance, by one part in this many.
_FINE = 24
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

    def narrowed(self, span: int) -> "Spectrum":
        """At most `span` cycles around the centre, as if the pulse had been sampled more slowly."""
        if self.samples <= span:
            return self
        middle = round(2 * self.centre)
        bins = self.bins.take(np.r_[:span, -span:0] + middle, mode="wrap")
        return replace(self, bins=bins, centre=self.centre - middle / 2)

    def resampled(self, span: int, samples: int) -> Complex64s:
        """The `span` cycles around the centre, moved to 0 Hz, as `samples` >= `span` samples.

        The sum of |x|^2 is the energy over the noise density.
        """
        half = min(span, self.samples)
        kept = self.bins.take(np.arange(-half, half) + round(2 * self.centre), mode="wrap")
        padded = np.zeros(2 * samples, np.complex64)
        padded[:half], padded[-half:] = kept[half:], kept[:half]
        return np.asarray(np.fft.ifft(padded)[:samples] * samples**0.5, np.complex64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysed(Snippet):
    """A snippet that keeps its spectrum, which is twice its size, for several steps to share."""

    spectrum: Spectrum

    @classmethod
    def of(cls, snippet: Snippet) -> "Analysed":
        return cls(
            snippet.samples, snippet.rate_hz, snippet.center_hz, spectrum=spectrum_of(snippet)
        )


def spectrum_of(snippet: Snippet) -> Spectrum:
    return snippet.spectrum if isinstance(snippet, Analysed) else analyse(snippet.samples)


def analyse(samples: Complex64s) -> Spectrum:
    """Measure a pulse of any length. Samples that are not finite count as zero."""
    pulse = _unit_power(samples)
    bins = np.asarray(np.fft.fft(pulse, 2 * len(pulse), norm="ortho") * 2**0.5, np.complex64)
    if len(pulse) > 3 and not pulse.imag.any():
        # A real signal on a carrier: its negative frequencies are a mirror. At 0 Hz they are not.
        analytic = np.zeros_like(bins)
        analytic[: len(pulse)] = bins[: len(pulse)] * 2**0.5
        in_time = np.fft.ifft(analytic, norm="ortho")[: len(pulse)] / 2**0.5
        spectrum = _measure(in_time.astype(np.complex64), analytic)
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
    cells = np.fft.fft(pulse[starts[:, None] + np.arange(length)] * _hann(length), norm="ortho")
    power = np.asarray(cells.real**2 + cells.imag**2, np.float32)
    level = power.sum(axis=0) / len(power)
    live = level >= 1e-3 * level.mean()
    if live.all():
        return _typical(power.ravel())
    # The filter's skirts are neither empty nor full.
    live &= level >= 0.5 * min(_typical(power[:, live].ravel()), level.max())
    # What is left may be all signal. Noise makes the envelope vary, which bounds its share.
    steady = np.sqrt(max(2 - float(np.mean(np.abs(pulse) ** 4)), 0))
    return min(_typical(power[:, live].ravel()), float(1.5 * (1 - steady) / live.mean()))


def _typical(cells: Float32s) -> float:
    """The mean of the exponential variable that most of the cells are drawn from."""
    rough = np.partition(cells, len(cells) // 2)[len(cells) // 2] / np.log(2)
    # The mean of the quiet cells is steadier than the median. 0.8428 is that of Exp(1) below 3.
    quiet = cells[cells <= 3 * rough]
    return float(quiet.sum()) / len(quiet) / 0.8428


@lru_cache(maxsize=32)
def _hann(length: int) -> Float32s:
    """A window of mean power 1."""
    window: Float64s = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2
    return np.asarray(window / np.sqrt(np.mean(window**2)), np.float32)


@fast_kernel
def _exp(power: float) -> float:
    """From -_REACH to 0, within 2 parts in a million of `np.exp`, which costs far more."""
    x = power / 16
    return (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))) ** 16


@fast_kernel
def _find_band(power: Float32s) -> tuple[float, float, float]:
    """Centre, width and energy of the best circular interval.

    An interval of L cycles with energy E above the noise scores (E - _DOUBT sqrt(L)) / L^EDGE.
    Near-best intervals are averaged, so that the answer does not jump between them.
    """
    count = len(power)
    # Running sums in fixed point, because a maximum of integers vectorises.
    total, unit = np.zeros(2 * count + 1, np.int64), 2.0**-16
    for k in range(count):
        total[k + 1] = total[k] + int((power[k] - 1.0) * (0.5 / unit))
    for k in range(count + 1, 2 * count + 1):
        total[k] = total[count] + total[k - count]
    lengths = [1]
    while lengths[-1] < count:
        lengths.append(min(count, lengths[-1] + 1 + lengths[-1] // _FINE))

    peaks, best, best_length = np.empty(len(lengths)), -np.inf, 1
    for index, length in enumerate(lengths):
        ends, most = total[length:], total[length]
        if length < _FINE:
            for start in range(count):
                most = max(most, ends[start] - total[start])
        else:
            for start in range(0, count, 1 + length // _FINE):
                most = max(most, ends[np.uint64(start)] - total[np.uint64(start)])
        peaks[index] = (most * unit - _DOUBT * np.sqrt(0.5 * length)) * (0.5 * length) ** -EDGE
        if peaks[index] > best:
            best, best_length = peaks[index], length

    softness = 0.01 * abs(best) + 0.2 * (0.5 * best_length) ** (0.5 - EDGE)
    reference = np.argmax(total[best_length:][:count] - total[:count]) + 0.5 * (best_length - 1)
    weights = centres = widths = energies = 0.0
    for index, length in enumerate(lengths):
        if peaks[index] < best - _REACH * softness:
            continue
        doubt, scale = _DOUBT * np.sqrt(0.5 * length), (0.5 * length) ** -EDGE
        ends, least = total[length:], int(((best - _REACH * softness) / scale + doubt) / unit)
        for start in range(0, count, 1 + length // _FINE):
            whole = ends[np.uint64(start)] - total[np.uint64(start)]
            if whole > least:
                weight = _exp(((whole * unit - doubt) * scale - best) / softness)
                away = start + 0.5 * (length - 1) - reference
                weights += weight
                centres += weight * (away - count * np.rint(away / count))
                widths += weight * length
                energies += weight * whole * unit
    centre = (reference + centres / weights + count / 2) % count - count / 2
    return centre / 2, widths / weights / 2, max(energies / weights, 0.0)
