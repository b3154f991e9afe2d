"""Carrier, bandwidth, level and signal-to-noise ratio of pulses whose edges are known."""

from collections.abc import Sequence

import numpy as np

from pulseid.core.arrays import Complex64s, Float64s, Int64s, Objects
from pulseid.core.jit import fast_kernel
from pulseid.core.pulses import Pulses, Snippet
from pulseid.dsp.band import analyse

# A pulse is plain if one tone explains this share of its power above the noise.
_PLAIN_SHARE = 0.85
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
        spectrum = analyse(snippet.samples)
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
    samples: Complex64s, spans: Int64s, noise: Float64s
) -> tuple[Float64s, Float64s, Float64s]:
    """Centre and bandwidth in cycles a sample, and power above `noise`, of each (start, stop).

    A plain pulse's centre is its tone; a modulated pulse's is the middle of its band.
    """
    centre, tone_power, power = tones(samples, spans)
    lengths = spans[:, 1] - spans[:, 0]
    power = np.maximum(power - noise, 0.05 * noise)
    width = np.minimum(PLAIN_CYCLES / lengths, 1.0)
    modulated = (tone_power < _PLAIN_SHARE * power) & (lengths >= 2 * _FEWEST_SAMPLES)
    for at in np.flatnonzero(modulated):
        spectrum = analyse(samples[spans[at, 0] : spans[at, 1]])
        centre[at], width[at] = spectrum.centre / lengths[at], spectrum.width / lengths[at]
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
