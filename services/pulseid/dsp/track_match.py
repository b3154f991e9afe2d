"""Correlation of spectrograms, searched over frequency shift and sweep.

A class's `Track` is the mean of its examples' spectrograms, after they have been aligned with each
other. It needs no coherence from pulse to pulse, so it suits frequency modulation whose carrier and
sweep vary. Nor does it need the pulse to be centred, which a weak pulse cannot be.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pulseid.core.arrays import Complex64s, Float32s
from pulseid.core.jit import fast_kernel
from pulseid.dsp.band import CLEAR, Spectrum

# At resolution k a window lasts about 1/k of the pulse. There are 3k frames and a column every k/2
# cycles, so that six cells share one degree of freedom.
RESOLUTIONS = (3, 5, 8, 12, 18, 28, 44)
MOST_COLUMNS = 256

_OVERLAP = 6
_MOST_STRETCH = 0.36  # in natural logarithms, either way
# The weights are the best ones for a pulse of this E/N0. Stronger pulses are easy anyway.
_DESIGN_ENERGY = 60.0
_WIDEST_SEARCH = 640


class TrackFit(NamedTuple):
    """`log_ratio` is the likelihood against noise; `cosine` is corrected for the pulse's noise."""

    log_ratio: float
    cosine: float
    stretch: float
    column: int


@dataclass(frozen=True, eq=False)
class Track:
    """`power` is (frames, columns), above the noise; `width` is the band in cycles a pulse."""

    power: Float32s
    width: float

    @property
    def resolution(self) -> int:
        return len(self.power) // 3

    def fit(self, spectrum: Spectrum) -> TrackFit:
        return self.fit_view(_view(spectrum, self.resolution, self.power.shape[1]))

    def fit_view(self, view: Float32s) -> TrackFit:
        step = min(max(self.resolution / self.width, 0.04), _MOST_STRETCH / 2)
        return TrackFit(*_search(self.power, view, step))


def learn_track(spectra: Sequence[Spectrum]) -> tuple[Track, list[TrackFit]]:
    """The track, and how each example fits the track of the others (nothing, for one example)."""
    widths = np.array([each.width for each in spectra])
    weak = np.median([each.energy for each in spectra]) < CLEAR
    # A weak pulse shows only part of its band.
    width = float(np.quantile(widths, 0.7 if weak else 0.5))
    span = 1.3 * widths.max() if not weak else max(1.6 * widths.max(), 3 * width)
    distance = np.abs(np.log(np.array(RESOLUTIONS) / (0.75 * np.sqrt(width))))
    tried = np.argsort(distance)[: 1 if len(spectra) == 1 else 3 if weak else 2]
    found = [_learn_at(spectra, RESOLUTIONS[index], width, span, weak) for index in tried]
    return max(found, key=lambda each: sum(fit.log_ratio for fit in each[1]))


def _learn_at(
    spectra: Sequence[Spectrum], resolution: int, width: float, span: float, weak: bool
) -> tuple[Track, list[TrackFit]]:
    columns = min(2 * int(span / resolution + 4) + 1, MOST_COLUMNS - 1)
    views = [_view(each, resolution, columns) for each in spectra]
    alone = [_cut(view, columns, view.shape[1] // 2, 0.0) for view in views]
    count = len(views)
    if count == 1:
        return Track(_denoised(alone[0], 1), width), []

    def fits_to(anchor: int) -> list[TrackFit]:
        track = Track(_denoised(alone[anchor], 1), width)
        own = TrackFit(0.0, 1.0, 0.0, views[anchor].shape[1] // 2)
        return [own if i == anchor else track.fit_view(view) for i, view in enumerate(views)]

    typical = np.argsort([abs(np.log(each.width / width)) for each in spectra])
    starts = map(fits_to, typical[: 4 if weak else 1].tolist())
    fits = max(starts, key=lambda fits: sum(fit.log_ratio for fit in fits))
    middle = float(np.median([fit.stretch for fit in fits]))
    cuts = [
        _cut(v, columns, f.column, f.stretch - middle) for v, f in zip(views, fits, strict=True)
    ]
    whole = np.sum(cuts, axis=0)
    for _ in range(3 if weak else 1):
        for i, view in enumerate(views):
            whole -= cuts[i]
            fits[i] = Track(_denoised(whole / (count - 1), count - 1), width).fit_view(view)
            cuts[i] = _cut(view, columns, fits[i].column, fits[i].stretch)
            whole += cuts[i]
    return Track(_denoised(whole / count, count), width), fits


def _view(spectrum: Spectrum, resolution: int, columns: int) -> Float32s:
    """The spectrogram less the noise's mean of 1, wide enough to search with `columns` columns."""
    searched = spectrum.width
    if spectrum.energy < CLEAR:
        searched = max(searched, min(spectrum.samples, _WIDEST_SEARCH))
    half = int(0.72 * columns + min(searched / resolution, MOST_COLUMNS)) + 3
    return _spectrogram(spectrum, resolution, half)


@lru_cache(maxsize=16)
def _spectrogram(spectrum: Spectrum, resolution: int, half: int) -> Float32s:
    filters = _filters(resolution)
    reach = half * resolution + filters.shape[1] // 2
    bins = spectrum.bins.take(
        np.arange(-reach, reach + 1) + round(2 * spectrum.centre), mode="wrap"
    )
    shape, strides = (filters.shape[1], 2 * half + 1), (bins.itemsize, resolution * bins.itemsize)
    cells = filters @ np.ndarray(shape, np.complex64, bins, 0, strides).copy()
    return np.asarray(cells.real**2 + cells.imag**2 - 1)


@lru_cache(maxsize=len(RESOLUTIONS))
def _filters(resolution: int) -> Complex64s:
    """Gaussian windows at 3k times, as weights on the bins around one frequency."""
    cycles = np.arange(-4 * resolution, 4 * resolution + 1) / 2
    gaussian = np.exp(-0.5 * (cycles / (0.8 * resolution)) ** 2)
    times = (np.arange(3 * resolution)[:, None] + 0.5) / (3 * resolution)
    weights = gaussian * np.exp(2j * np.pi * cycles * times)
    # Neighbouring bins of the padded transform share their noise.
    apart = np.subtract.outer(cycles, cycles)
    noise = (weights @ (np.sinc(apart) * np.exp(-1j * np.pi * apart)) * weights.conj()).sum(axis=1)
    return np.asarray(weights / np.sqrt(noise.real)[:, None], np.complex64)


def _cut(view: Float32s, columns: int, centre: int, stretch: float) -> Float32s:
    """An example on the track's columns, no louder than it takes to drown the noise."""
    at = np.rint((np.arange(columns) - columns // 2) * np.exp(stretch)).astype(int) + centre
    cut = view.take(at, axis=1, mode="clip")
    return np.asarray(cut / max(1.0, float(cut.sum()) / _OVERLAP / 1000), np.float32)


def _denoised(mean: Float32s, count: int) -> Float32s:
    """Shrink cells by their chance of being noise, whose deviation is 1 / sqrt(count)."""
    above = np.maximum(mean - np.float32(0.8 / np.sqrt(count)), 0) ** 2
    kept = mean * above / (above + np.float32(2.5 / count))
    return np.where(kept > max(0.35 / np.sqrt(count), 0.02 * kept.max()), kept, np.float32(0))


@fast_kernel
def _search(power: Float32s, view: Float32s, step: float) -> tuple[float, float, float, int]:
    """The best over shift and stretch of sum[P s / (1 + s) - log(1 + s)] / _OVERLAP.

    That is the log-likelihood ratio of exponential cells P with signal s against noise alone.
    """
    frames, middle = len(power), power.shape[1] // 2
    rows, offsets = np.empty(power.size, np.int64), np.empty(power.size, np.float32)
    signal, weights = np.empty(power.size, np.float32), np.empty(power.size, np.float32)
    cells, whole, squares = 0, 0.0, 0.0
    for frame in range(frames):
        for column in range(power.shape[1]):
            if power[frame, column] > 0:
                rows[cells], offsets[cells] = frame, column - middle
                signal[cells] = power[frame, column]
                whole += signal[cells]
                squares += signal[cells] ** 2
                cells += 1
    if cells == 0:
        return 0.0, 0.0, 0.0, view.shape[1] // 2
    constant = 0.0
    for cell in range(cells):
        level = signal[cell] * _OVERLAP * _DESIGN_ENERGY / whole
        weights[cell] = level / (1 + level)
        constant += weights[cell] - np.log1p(level)

    margin = int(middle * np.exp(_MOST_STRETCH)) + 2
    shifts = view.shape[1] - 2 * margin
    sums = np.empty(shifts, np.float32)
    best, best_stretch, best_shift = -np.inf, 0.0, 0
    steps = int(_MOST_STRETCH / step + 1e-6)
    for index in range(-steps, steps + 1):
        factor = np.exp(index * step)
        # A squeezed track counts cells twice, and a stretched one skips some.
        norm = np.sqrt(factor)
        sums[:] = 0
        for cell in range(cells):
            line, weight = view[rows[cell], margin + round(offsets[cell] * factor) :], weights[cell]
            for shift in range(shifts):
                sums[shift] += weight * line[shift]
        for shift in range(shifts):
            value = (sums[shift] * norm + constant) / _OVERLAP - 0.02 * index**2
            if value > best:
                best, best_stretch, best_shift = value, index * step, shift

    product = own = 0.0
    for cell in range(cells):
        column = margin + best_shift + round(offsets[cell] * np.exp(best_stretch))
        product += signal[cell] * view[rows[cell], column]
    first, last = max(0, margin + best_shift - 2 * middle), margin + best_shift + 2 * middle
    for frame in range(frames):
        for excess in view[frame, first:last]:
            # For an exponential cell with signal s, this has the mean s^2.
            own += excess * excess - 2 * excess - 1
    doubt = 6 * np.sqrt(frames * middle)
    return best, product / np.sqrt(squares * max(own, doubt)), best_stretch, margin + best_shift
