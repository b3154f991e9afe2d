"""The pulses in one window of samples. Nothing here remembers an earlier window."""

from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Complex64s, Float32s, Float64s, Int64s, Objects
from pulseid.core.columns import Columns
from pulseid.core.errors import InputError
from pulseid.core.pulses import MAX_SAMPLE, Samples
from pulseid.dsp.detect_background import Background, Tone, is_near, remove_background
from pulseid.dsp.detect_edges import (
    find_bursts,
    find_edges,
    is_noise,
    is_uneven,
    ratios,
    span_means,
)
from pulseid.dsp.detect_floor import DRIFT, SEGMENT
from pulseid.dsp.detect_overlap import separate
from pulseid.dsp.measure import as_objects, cut_snippet, measure_spans

# The next window looks again at this many samples, in case it sees an edge a little earlier.
_SEAM = 256
_RAIL_BLOCK = 1 << 15
_OFFSET_WANDER = 0.01


@dataclass(frozen=True, eq=False)
class Found(Columns):
    """Edges in samples of the window, and frequencies in cycles a sample."""

    start: Float64s
    stop: Float64s
    centre: Float64s
    width: Float64s
    power: Float64s
    noise: Float64s
    iq: Objects


@dataclass(frozen=True, eq=False)
class Window:
    """`resume` is the first sample that the next window may put in a pulse."""

    pulses: Found
    carriers: tuple[Tone, ...]
    clipped: bool
    resume: int


def search(run: Samples, start: int, stop: int, longest: int) -> Window:
    """Find the pulses that begin from sample `start` to `stop`. The rest of `run` is context."""
    count = len(run.values)
    rails = _rails(run.values)
    whole = run.values if count % SEGMENT == 0 else np.resize(run.values, count + -count % SEGMENT)
    background = remove_background(_analytic(whole) if run.real else whole, longest)
    rest, threshold = background.rest, background.threshold
    ratio = ratios(rest, background.noise, SEGMENT)
    bursts = find_bursts(ratio, start, count, DRIFT, threshold)
    bursts = bursts[bursts[:, 0] < stop]

    resume = max(stop - _SEAM, int(bursts[-1, 1]) if len(bursts) else start)
    bursts = bursts[~_only_noise(background, ratio, bursts)]

    parts, single = [], np.ones(len(bursts), bool)
    for at in np.flatnonzero(is_uneven(ratio, bursts)):
        first, last = bursts[at].tolist()
        clipped = _at_rail(run.values[first:last], rails).mean() if rails else 0.0
        noise = background.noise[first // SEGMENT]
        # Whatever else a mostly clipped burst held is lost among its harmonics.
        for pulse in separate(rest[first:last], noise, clipped > 0.01) if clipped < 0.4 else ():
            single[at] = False
            edges = np.array([[pulse.start, pulse.stop]], np.float64)
            parts.append(
                _measured(run, pulse.samples, edges, np.array([noise]), pulse.share, first)
            )
    edges = find_edges(ratio, bursts[single], threshold)
    noises = background.noise[np.rint(edges[:, 0]).astype(np.int64) // SEGMENT]
    found = Found.concatenate([_measured(run, rest, edges, noises, 1.0, 0), *parts])

    # A receiver's DC offset moves a little when a strong pulse has passed.
    real = ~(is_near(found.centre, 0.0) & (found.power < _OFFSET_WANDER * background.offset))
    for tone in background.carriers:
        # What is left of a carrier that wanders, or that a strong pulse suppressed.
        during = (found.stop > tone.first - SEGMENT) & (found.start < tone.last + SEGMENT)
        real &= ~(during & is_near(found.centre, tone.frequency) & (found.power < 1.5 * tone.power))
    order = np.argsort(found.start, kind="stable")
    return Window(found[order[real[order]]], background.carriers, rails is not None, resume)


def _only_noise(background: Background, ratio: Float32s, spans: Int64s) -> Bools:
    """A short span cannot show that it is more than noise, and a strong one need not."""
    doubtful = (spans[:, 1] - spans[:, 0] >= 8) & (span_means(ratio, spans) < 8)
    doubtful[doubtful] = is_noise(background.rest, spans[doubtful], background.colour)
    return doubtful


def _measured(
    run: Samples, samples: Complex64s, edges: Float64s, noise: Float64s, share: float, offset: int
) -> Found:
    """`samples` start `offset` into the window, and hold a `share` of the band's noise."""
    spans: Int64s = np.rint(edges).astype(np.int64)
    centre, width, power = measure_spans(samples, spans, noise, share)
    snippets = [
        cut_snippet(samples[first:last], run.rate_hz, run.center_hz or 0.0, middle, band)
        for (first, last), middle, band in zip(
            spans.tolist(), centre.tolist(), width.tolist(), strict=True
        )
    ]
    start, stop = edges.T + offset
    return Found(start, stop, centre, width, power, noise, as_objects(snippets))


def _analytic(samples: Complex64s) -> Complex64s:
    """A real signal without its mirror image."""
    half = np.fft.rfft(samples.real)
    half[1:-1] *= 2
    return np.fft.ifft(half, len(samples)).astype(np.complex64)


def _rails(samples: Complex64s) -> tuple[float, float] | None:
    """The lowest and the highest value of I and Q, if a converter clipped them there."""
    parts = samples.view(np.float32)
    starts = np.arange(0, len(parts), _RAIL_BLOCK)
    lows, highs = np.minimum.reduceat(parts, starts), np.maximum.reduceat(parts, starts)
    low, high = float(lows.min()), float(highs.max())
    if not -MAX_SAMPLE <= low <= high <= MAX_SAMPLE:
        raise InputError(
            "Some samples are NaN, infinite or beyond 1e12. Check the sample type and byte order."
        )
    peak = max(high, -low)
    extreme, extremes = (high, highs) if high > -low else (low, lows)
    blocks = (parts[start : start + _RAIL_BLOCK] for start in starts[extremes == extreme])
    stuck = sum(np.count_nonzero(block == extreme) for block in blocks)
    # A tone that only touches the extreme is never larger than it; a clipped one is, diagonally.
    if stuck < 4 or np.abs(samples).max() <= 1.02 * peak:
        return None
    if not 0.99 <= peak <= 1:
        # Short of full scale, only a pile of values on both extremes shows a limit.
        near = np.count_nonzero(np.abs(parts) > 0.95 * peak)
        both = np.count_nonzero(_at_rail(samples, (low, high)))
        if abs(high + low) > 0.02 * peak or stuck < 16 or not both < near < 3 * both:
            return None
    return min(low, -0.99 * peak), max(high, 0.99 * peak)


def _at_rail(samples: Complex64s, rails: tuple[float, float]) -> Bools:
    parts = samples.view(np.float32)
    return (parts <= rails[0]) | (parts >= rails[1])
