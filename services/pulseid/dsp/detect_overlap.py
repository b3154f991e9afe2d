"""Pulses that overlap in time, told apart by frequency.

A burst's spectrum is cut into bands at its valleys, and each band's power over time into pieces.
A piece that takes over from another is the next chip of one frequency code. A piece that lives
only under a stronger one may be its harmonic, image or sidelobe, and must show that it is not.
"""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pulseid.core.arrays import Complex64s, Float32s, Float64s, Int64s
from pulseid.dsp.detect_floor import hann

# Frame lengths to try, by the length of the burst: short frames for edges, long for close tones.
_FRAMES = ((1024, (64, 256)), (256, (64, 128)), (64, (32,)), (0, (16,)))
_HOPS = 8
# A plain pulse fills no more bins than this.
_TONE_BINS = 5
_VALLEY = 6
_RANGE = 10**-3.5
_MOST_PIECES = 200


@dataclass(frozen=True, eq=False)
class Separated:
    """One pulse: the burst filtered to its band, its edges there, and that band's share."""

    samples: Complex64s
    start: int
    stop: int
    share: float


@dataclass(frozen=True, eq=False)
class _Piece:
    bands: frozenset[int]
    start: int
    stop: int
    level: float
    is_tone: bool = False

    def overlap(self, other: "_Piece") -> int:
        return min(self.stop, other.stop) - max(self.start, other.start)

    def is_with(self, other: "_Piece", slack: float) -> bool:
        return abs(self.start - other.start) <= slack and abs(self.stop - other.stop) <= slack


def separate(burst: Complex64s, noise: float, clipped: bool) -> list[Separated]:
    """The pulses in `burst`, or nothing if it is only one."""
    for frame in next(frames for least, frames in _FRAMES if len(burst) >= least):
        if len(pulses := _separate(burst, noise, clipped, frame)) > 1:
            return pulses
    return []


def _separate(burst: Complex64s, noise: float, clipped: bool, frame: int) -> list[Separated]:
    hop, margin = frame // _HOPS, np.zeros(frame, np.complex64)
    frames = sliding_window_view(np.concatenate([margin, burst, margin]), frame)[::hop]
    window = hann(frame) / np.float32(np.sqrt(noise))
    spectrum = (np.abs(np.fft.fft(frames[::2] * window)) ** 2).sum(axis=0) * 2 * hop / len(burst)
    band_of = _bands(spectrum.astype(np.float64))
    if not band_of.any():
        return []
    power = np.abs(np.fft.fft(frames * window)) ** 2
    pieces = _pieces(power, spectrum, band_of, frame)
    if not 1 < len(pieces) <= _MOST_PIECES:
        return []
    slack = 0.3 * frame
    pieces = [piece for piece in pieces if not _is_ghost(piece, pieces, frame, clipped)]
    # Two tones are no code: one that follows another so closely is a second pulse.
    is_pair = len(pieces) == 2 and pieces[0].bands != pieces[1].bands
    is_pair = is_pair and all(
        piece.is_tone and piece.stop - piece.start >= frame for piece in pieces
    )
    groups = pieces if is_pair else _chained(pieces, slack)
    if len(groups) < 2:
        return []

    size = 1 << (len(burst) + frame).bit_length()
    bins = np.fft.fft(burst, size)
    bin_band = band_of[np.rint(np.arange(size) * frame / size).astype(int) % frame]
    kept = {}
    for group in groups:
        inside = np.array([band in group.bands for band in range(band_of.max() + 1)])[bin_band]
        samples = np.asarray(np.fft.ifft(bins * inside)[: len(burst)], np.complex64)
        pulse = _edged(samples, group, frame, float(inside.mean()))
        others = [other for other in groups if other is not group]
        together = sum(group.is_with(other, slack) for other in others)
        if together > 1:
            # Three or more tones that start and stop as one are one pulse.
            return []
        under = _is_under(group, [o for o in others if 2 * o.level > group.level], slack)
        spread = 0.2 if together else 0.45
        if not under or (_is_steady(pulse, noise, spread) and _beats(pulse, burst)):
            kept[pulse] = group.bands
    apart = ((a, b) for a, b in combinations(kept, 2) if not kept[a] & kept[b])
    return list(kept) if is_pair or any(_coincide(a, b, slack) for a, b in apart) else []


def _bands(spectrum: Float64s) -> Int64s:
    """The band of each bin, around the circle. Peaks with no deep valley between share a band."""
    shift = int(spectrum.argmin())
    values = np.roll(spectrum, -shift).tolist()
    least = max(3.0, _RANGE * max(values))
    cuts, peak, valley = [0], 0.0, 0
    for at, value in enumerate(values):
        if value < values[valley]:
            valley = at
        if min(peak, value) > max(least, _VALLEY * values[valley]):
            cuts.append(valley)
            peak, valley = value, at
        elif value > peak:
            peak, valley = value, at
    bands = np.repeat(np.arange(len(cuts)), np.diff([*cuts, len(values)]))
    return np.roll(bands, shift)


def _pieces(power: Float64s, spectrum: Float64s, band_of: Int64s, frame: int) -> list[_Piece]:
    """Runs of frames in which a band is on, from half its power to half its power."""
    hop, pieces = frame // _HOPS, []
    for band in range(band_of.max() + 1):
        own = np.where(band_of == band, spectrum, 0)
        core = own >= 1 + (own.max() - 1) / 100
        bins = int(core.sum())
        level = power[:, core].sum(axis=1) - bins
        least = max(14 + 6 * np.sqrt(2 * bins), level.max() / 30)
        on = np.flatnonzero(level > least / 2)
        cuts = [0, *(np.flatnonzero(np.diff(on) > 2) + 1), len(on)]
        for a, b in pairwise(cuts if len(on) > 0 and len(cuts) <= _MOST_PIECES else []):
            run = level[on[a] : on[b - 1] + 1]
            if run.max() > least:
                # Weighting by power finds the level of the run's body, not of its slopes.
                height = float((run**2).sum() / run.sum())
                high = on[a] + np.flatnonzero(run >= 0.55 * height)
                start, stop = (high[[0, -1]] * hop - frame // 2 + (-hop // 2, hop // 2)).tolist()
                pieces.append(_Piece(frozenset({band}), start, stop, height, bins <= _TONE_BINS))
    return pieces


def _is_under(piece: _Piece, others: list[_Piece], slack: float) -> bool:
    """Whether `others` between them cover the whole of `piece`."""
    reached = piece.start
    for other in sorted(others, key=lambda other: other.start):
        if other.start - slack <= reached:
            reached = max(reached, other.stop)
    return (
        reached > piece.start - slack
        and reached + slack >= piece.stop
        and any(other.overlap(piece) > -slack for other in others)
    )


def _is_ghost(piece: _Piece, pieces: list[_Piece], frame: int, clipped: bool) -> bool:
    stronger = [other for other in pieces if other.level > (3 if clipped else 7) * piece.level]
    if not _is_under(piece, stronger, 0.5 * frame):
        return False
    brief = piece.stop - piece.start < 0.8 * frame
    return clipped or brief or any(piece.is_with(other, 0.3 * frame) for other in stronger)


def _chained(pieces: list[_Piece], slack: float) -> list[_Piece]:
    """Join pieces that take over from each other, the best matched first."""
    links = []
    for a in pieces:
        for b in pieces:
            gap, step = abs(b.start - a.stop) / slack, abs(np.log(a.level / b.level)) / np.log(4)
            if a.start < b.start and a.bands != b.bands and max(gap, step) <= 1:
                links.append((gap + 2 * step, a, b))
    chain_of = {piece: [piece] for piece in pieces}
    for _, a, b in sorted(links, key=lambda link: link[0]):
        if chain_of[a][-1] is a and chain_of[b][0] is b:
            joined = chain_of[a] + chain_of[b]
            chain_of.update(dict.fromkeys(joined, joined))
    return [
        _Piece(
            frozenset().union(*(piece.bands for piece in chain)),
            chain[0].start,
            chain[-1].stop,
            max(piece.level for piece in chain),
        )
        for first, chain in chain_of.items()
        if chain[0] is first
    ]


def _edged(samples: Complex64s, piece: _Piece, frame: int, share: float) -> Separated:
    """Move a piece's edges to where the filtered amplitude crosses its half."""
    amplitude = np.abs(samples)
    start = min(max(piece.start, 0), len(samples) - 1)
    stop = max(min(piece.stop, len(samples)), start + 1)
    half, middle = _quantile(amplitude[start:stop]) / 2, (start + stop) // 2
    # Clipping the excess keeps the splash of another pulse's edge from pulling this one's.
    sums = np.concatenate([[0], np.cumsum(np.minimum(amplitude - half, half))])
    early, late = max(0, start - frame // 2), max(middle + 1, stop - frame // 2)
    first = early + int(sums[early : min(middle, start + frame // 2) + 1].argmin())
    last = late + int(sums[late : stop + frame // 2 + 1].argmax())
    return Separated(samples, first, last, share)


def _is_steady(pulse: Separated, noise: float, spread: float) -> bool:
    """A pulse of its own has a steady envelope; a slice of another's spectrum has not."""
    amplitude = np.abs(pulse.samples[pulse.start : pulse.stop])
    low, middle, high = (_quantile(amplitude, share) for share in (0.2, 0.5, 0.8))
    explained = 1.5 * np.sqrt(noise * pulse.share)
    return bool(high - low <= min(np.hypot(spread * middle, explained), 0.65 * middle))


def _beats(pulse: Separated, burst: Complex64s) -> bool:
    """Taking a pulse away calms the envelope. Taking another's sidelobe away ripples it."""
    whole = burst[pulse.start : pulse.stop]
    rest = whole - pulse.samples[pulse.start : pulse.stop]
    return bool(_ripple(rest) < _ripple(whole))


def _ripple(samples: Complex64s) -> float:
    # Differences and a median leave out the steps at other pulses' edges.
    power = np.abs(samples) ** 2
    return _quantile(np.abs(power[3:] - power[:-3]) + np.abs(np.diff(power)[2:]))


def _coincide(a: Separated, b: Separated, slack: float) -> bool:
    """Whether both are on at once. The chips of a frequency code only take turns."""
    start, stop = max(a.start, b.start), min(a.stop, b.stop)
    return stop - start > slack and all(
        _quantile(np.abs(each.samples[start:stop]))
        > 0.7 * _quantile(np.abs(each.samples[each.start : each.stop]))
        for each in (a, b)
    )


def _quantile(values: Float32s, share: float = 0.5) -> float:
    """NumPy's own takes many times as long on so few values."""
    return float(np.sort(values)[int(share * len(values))]) if len(values) else 0.0
