"""Coherent correlation with a replica of the pulse, searched over carrier and timing.

The replica is the mean of the examples, aligned in time, frequency and phase. Where an emitter
repeats its waveform exactly this is the matched filter, and it tells apart phase codes whose
time-frequency images look alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pulseid.core.arrays import Complex64s, Float64s
from pulseid.dsp.band import CLEAR, Spectrum

MOST_SAMPLES = 4096

# Errors in cutting the leading and the trailing edge, in steps that suit the bandwidth.
_EDGE_ERRORS = np.array(
    [(a, b) for a in range(-2, 3) for b in range(-2, 3) if abs(a - b) < 4]
    + [(a, a) for a in (-4, -3, 3, 4)]
)
_ONES = np.ones(4, np.complex64)


class ReplicaFit(NamedTuple):
    """`energy` is the part of the pulse's E/N0 that the replica explains."""

    energy: float
    edges: int
    cycles: float


@dataclass(frozen=True, eq=False)
class Replica:
    """`samples` spans the pulse, centred on 0 Hz; `width` is its band in cycles a pulse."""

    samples: Complex64s
    width: float

    def fit(self, spectrum: Spectrum) -> ReplicaFit:
        count = len(self.samples)
        products = self._bank * _pulse(spectrum, count)
        # A clear pulse is nearly centred already, so a quarter of the frequencies will do.
        block = len(_ONES) if spectrum.energy > CLEAR else 1
        if block > 1:
            products = (products.reshape(-1, block) @ _ONES).reshape(len(products), -1)
        bins = 2 * count // block
        size = np.abs(np.fft.fft(products, bins, norm="ortho"))
        edges, peak = divmod(int(size.argmax()), bins)
        low, top, high = (float(size[edges, (peak + i) % bins]) for i in (-1, 0, 1))
        # A parabola through three bins finds the peak between them.
        between = 0.5 * (low - high) / min(low - 2 * top + high, -1e-20)
        top -= 0.25 * (low - high) * between
        return ReplicaFit(bins * top**2, edges, ((peak + between + bins / 2) % bins - bins / 2) / 2)

    def aligned(self, spectrum: Spectrum, fit: ReplicaFit) -> Complex64s:
        """The pulse with the fitted errors undone, in phase with the replica."""
        count = len(self.samples)
        index = np.arange(count)
        pulse = _pulse(spectrum, count) * np.exp(-2j * np.pi * fit.cycles * index / count)
        undone = np.interp(index, _positions(count, self.width)[fit.edges], pulse, 0, 0)
        return np.asarray(
            undone * np.exp(-1j * np.angle(np.vdot(self.samples, undone))), np.complex64
        )

    @cached_property
    def _bank(self) -> Complex64s:
        count = len(self.samples)
        positions = _positions(count, self.width)
        bank = np.interp(positions, np.arange(count), self.samples, 0, 0).astype(np.complex64)
        return np.asarray(bank.conj() / np.float32(np.linalg.norm(self.samples) + 1e-20))


def learn_replica(spectra: Sequence[Spectrum]) -> tuple[Replica, list[ReplicaFit]]:
    """The replica, and how each example fits the replica of the others (nothing, for one)."""
    width = float(np.median([each.width for each in spectra]))
    count = int(np.clip(2 ** np.ceil(np.log2(1.5 * width + 16)), 128, MOST_SAMPLES))
    # Start from the example that is strongest among those whose band is typical.
    order = sorted(spectra, key=lambda s: -s.energy * min(s.width / width, width / s.width))
    cuts = [_pulse(order[0], count)]
    for spectrum in order[1:]:
        replica = _mean_of(cuts, width)
        cuts.append(replica.aligned(spectrum, replica.fit(spectrum)))
    fits = {}
    for i, spectrum in enumerate(order if len(order) > 1 else []):
        others = _mean_of(cuts[:i] + cuts[i + 1 :], width)
        fits[spectrum] = others.fit(spectrum)
        cuts[i] = others.aligned(spectrum, fits[spectrum])
    return _mean_of(cuts, width), [fits[each] for each in spectra if each in fits]


def _mean_of(cuts: list[Complex64s], width: float) -> Replica:
    """The mean, through a Wiener filter that takes out the frequencies that hold only noise."""
    bins = np.fft.fft(np.sum(cuts, axis=0), norm="ortho")
    reach = min(int(2 + width / 8), len(bins) // 4)
    power = np.abs(bins.take(np.arange(-reach, len(bins) + reach), mode="wrap")) ** 2 / len(cuts)
    level = np.convolve(power, np.full(2 * reach + 1, 1 / (2 * reach + 1)), "valid")
    gain = np.maximum(1 - 1.3 / np.maximum(level, 1e-9), 0.02)
    return Replica(np.fft.ifft(bins * gain, norm="ortho").astype(np.complex64), width)


@lru_cache(maxsize=16)
def _pulse(spectrum: Spectrum, count: int) -> Complex64s:
    return spectrum.resampled(count, count)


@lru_cache(maxsize=4)
def _positions(count: int, width: float) -> Float64s:
    """Where in the replica each sample of a pulse falls, for each pair of edge errors."""
    first, last = (_EDGE_ERRORS * min(0.8 / width, 0.025) * count).T[..., None]
    index = np.arange(count)
    return np.asarray(index + first + (last - first) * index / count)
