"""Carrier, bandwidth, level and signal-to-noise ratio of pulses whose edges are known."""

from collections.abc import Sequence

import numpy as np

from pulseid.core.arrays import Complex64s, Float64s, Int64s, Objects
from pulseid.core.jit import fast_kernel
from pulseid.core.pulses import Pulses, Snippet
from pulseid.dsp.band import EDGE, spectrum_of

# A pulse is plain if one tone explains this share of its power above the noise. Hard clipping
# leaves a tone 0.81.
_PLAIN_SHARE = 0.78
# The bandwidth that `analyse` finds for a plain pulse, in cycles a pulse.
PLAIN_CYCLES = 1.54
# A shorter pulse shows no modulation, and its carrier needs the samples around it.
_FEWEST_SAMPLES = 4
_AROUND = 12
_LEAST_POWER = 1e-30
_LONGEST_SNIPPET = 4096


def measure_snippets(snippets: Sequence[Snippet]) -> Pulses:
    """Measure pulses that are already cut, each against the noise within it. All arrive at 0."""
    columns = np.zeros((5, len(snippets)))
    for at, snippet in enumerate(snippets):
        count = max(len(snippet.samples), 1)
        spectrum = spectrum_of(snippet)
        snr = spectrum.energy / count
        power = np.sum(np.abs(snippet.samples.astype(np.complex128)) ** 2) / count
        columns[:, at] = (
            snippet.center_hz + spectrum.centre / count * snippet.rate_hz,
            count / snippet.rate_hz * 1e9,
            spectrum.width / count * snippet.rate_hz,
            np.nan_to_num(power) * snr / (1 + snr),
            snr,
        )
    rf_hz, pw_ns, bandwidth_hz, powers, snrs = columns
    return Pulses(
        np.zeros(len(snippets), np.int64),
        rf_hz,
        pw_ns,
        amplitude_db=decibels(powers).astype(np.float32),
        bandwidth_hz=bandwidth_hz.astype(np.float32),
        snr_db=decibels(snrs).astype(np.float32),
        iq=as_objects(snippets),
    )


def measure_spans(
    samples: Complex64s, spans: Int64s, density: Float64s, share: float
) -> tuple[Float64s, Float64s, Float64s]:
    """Centre and bandwidth in cycles a sample, and power above the noise, of each (start, stop).

    The noise has the power `density` over the whole band, and `samples` keep a `share` of it.
    A plain pulse's centre is its tone; a modulated pulse's is the middle of its band.
    """
    centre, tone_power, power = tones(samples, spans)
    lengths = spans[:, 1] - spans[:, 0]
    power = np.maximum(power - density * share, 0.05 * density * share)
    width = np.minimum(PLAIN_CYCLES / lengths, 1.0)
    modulated = (tone_power < _PLAIN_SHARE * power) & (lengths >= 2 * _FEWEST_SAMPLES)
    sizes = 1 << np.ceil(np.log2(1.5 * lengths)).astype(np.int64)
    for size in np.unique(sizes[modulated]).tolist():
        rows = np.flatnonzero(modulated & (sizes == size))
        padded = np.zeros((len(rows), size), np.complex64)
        for row, (start, stop) in zip(padded, spans[rows].tolist(), strict=True):
            row[: stop - start] = samples[start:stop]
        bins = np.asarray(np.fft.fft(padded), np.complex64)
        centre[rows], width[rows] = _bands(bins, density[rows] * lengths[rows])
    return centre, width, power


def cut_snippet(
    pulse: Complex64s, rate_hz: float, center_hz: float, centre: float, width: float
) -> Snippet:
    """A copy of `pulse`. A long one keeps only three times its band, at a rate to suit."""
    count = len(pulse)
    kept = max(_LONGEST_SNIPPET // 4, 2 * round(1.5 * width * count))
    if count <= _LONGEST_SNIPPET or 2 * kept > count:
        return Snippet(pulse.copy(), rate_hz, center_hz)
    middle = round(centre * count)
    bins = np.fft.fft(pulse).take(middle + np.arange(-kept // 2, kept // 2), mode="wrap")
    narrow = np.asarray(np.fft.ifft(np.fft.ifftshift(bins)) * (kept / count), np.complex64)
    return Snippet(narrow, rate_hz * kept / count, center_hz + middle / count * rate_hz)


def decibels(power: Float64s) -> Float64s:
    return 10 * np.log10(np.maximum(power, _LEAST_POWER))


def as_objects(snippets: Sequence[Snippet]) -> Objects:
    return np.fromiter(snippets, object, len(snippets))


@fast_kernel
def _bands(bins: Complex64s, noise: Float64s) -> tuple[Float64s, Float64s]:
    """Centre and width, in cycles a sample, of the band in each row of a transform.

    As in `analyse`, the band of L bins and energy E has the highest E / L^EDGE, but knowing the
    noise in a bin makes the search linear. Its centre is that of the power, with peaks cut off so
    that it lies near the middle.
    """
    rows, size = bins.shape
    centre, width, excess = np.empty(rows), np.empty(rows), np.empty(2 * size)
    for row in range(rows):
        for k in range(size):
            value = bins[row, k]
            excess[k] = excess[k + size] = value.real**2 + value.imag**2 - noise[row]
        peak = int(excess[:size].argmax())
        first, last, mean = _run(excess, peak, excess[:size].sum() / size, noise[row])
        # From above, the search may settle on a strong line without its harmonics.
        low, high, height = _run(excess, peak, excess[peak], noise[row])
        if height * (high - low) ** (1 - EDGE) > mean * (last - first) ** (1 - EDGE):
            first, last, mean = low, high, height
        weights, moment = 1e-300, 0.0
        for k in range(first, last):
            weight = min(max(excess[k], 0.0), mean)
            weights, moment = weights + weight, moment + weight * (k - first)
        centre[row] = ((first + moment / weights) / size + 0.5) % 1 - 0.5
        width[row] = (last - first) / size
    return centre, width


@fast_kernel
def _run(excess: Float64s, middle: int, mean: float, noise: float) -> tuple[int, int, float]:
    """The bins with the most power above the edge that their own mean sets, and that mean.

    `excess` goes twice around the circle, which is cut opposite the `middle` found so far.
    """
    size, first, last = len(excess) // 2, middle, middle + 1
    for _ in range(3):
        edge, start = EDGE * mean + 0.2 * noise, (middle + size // 2) % size
        total, best, begun = 0.0, -np.inf, start
        for k in range(start, start + size):
            if total <= 0:
                total, begun = 0.0, k
            total += excess[k] - edge
            if total > best:
                best, first, last = total, begun, k + 1
        mean, middle = best / (last - first) + edge, (first + last) // 2
    return first, last, mean


@fast_kernel
def tones(samples: Complex64s, spans: Int64s) -> tuple[Float64s, Float64s, Float64s]:
    """For each span, the best tone's frequency (cycles a sample) and power, and all the power.

    The phase of sum x[n + L] x*[n] is 2 pi f L. Each lag L is four times the last, which tells its
    whole turns; the last is two thirds of the span, where the variance is near its bound.
    """
    frequency, tone_power, power = np.zeros(len(spans)), np.zeros(len(spans)), np.zeros(len(spans))
    for at in range(len(spans)):
        start, stop = spans[at, 0], spans[at, 1]
        pulse = samples[start:stop]
        last_lag = max(1, 2 * len(pulse) // 3)
        around = pulse
        if len(pulse) < _FEWEST_SAMPLES:
            around, last_lag = samples[max(0, start - _AROUND) : stop + _AROUND], 1
        turn, lag = 0.0, 1
        while True:
            product = 0j
            for n in range(len(around) - lag):
                product += np.complex128(around[n + lag]) * np.conj(around[n])
            error = np.arctan2(product.imag, product.real) / (2 * np.pi) - turn * lag
            turn += (error - np.rint(error)) / lag
            if lag == last_lag:
                break
            lag = min(4 * lag, last_lag)
        step = complex(np.cos(2 * np.pi * turn), -np.sin(2 * np.pi * turn))
        total, phasor, energy = 0j, 1 + 0j, 0.0
        for value in pulse:
            total += value * phasor
            phasor *= step
            energy += value.real * value.real + value.imag * value.imag
        frequency[at] = turn - np.rint(turn)
        tone_power[at] = (total.real**2 + total.imag**2) / len(pulse) ** 2
        power[at] = energy / len(pulse)
    return frequency, tone_power, power
