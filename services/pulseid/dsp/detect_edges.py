"""Where pulses start and stop, from power over the noise floor (`ratio`)."""

import numpy as np

from pulseid.core.arrays import Bools, Complex64s, Float32s, Float64s, Int64s
from pulseid.core.jit import fast_kernel, kernel

_CHUNK = 32
# A gap shorter than this, in a signal far longer, is the null of a beat or a fade.
_NULL_SAMPLES = 12
# Amplitudes of noise of unit power have this mean and standard deviation.
_NOISE_MEAN, _NOISE_SPREAD = 0.886, 0.463


@fast_kernel
def ratios(samples: Complex64s, noise: Float64s, segment: int) -> Float32s:
    """|samples|^2 over the `noise` of their segment."""
    ratio = np.empty(len(samples), np.float32)
    for at in range(len(noise)):
        parts, out = samples[at * segment :].view(np.float32), ratio[at * segment :]
        scale = np.float32(1 / noise[at])
        for n in range(segment):
            i, q = parts[np.uint64(2 * n)], parts[np.uint64(2 * n + 1)]
            out[n] = (i * i + q * q) * scale
    return ratio


@kernel
def find_bursts(ratio: Float32s, start: int, stop: int, drift: float, threshold: float) -> Int64s:
    """Spans (k, 2) that hold signal.

    Page's test finds them with no window to suit to the pulse. Within a strong span it runs again
    with the drift that is best for that level, ln(1 + s) (1 + 1/s), which shows shorter gaps.
    """
    found = [0][:0]
    outer = _page(ratio, start, stop, drift, threshold, threshold)
    for at in range(0, len(outer), 2):
        first, last = outer[at], outer[at + 1]
        snr = _mean(ratio, first, last) - 1
        if snr < 4:
            found.extend(outer[at : at + 2])
        else:
            finer = min(3.5, np.log1p(snr) * (1 + 1 / snr))
            # Coloured noise needs a high threshold, but cannot cancel a strong pulse for long.
            fall = 0.35 * min(threshold, max(100.0, 800 / snr))
            inner = _page(ratio, first, last, finer, 0.8 * threshold, fall)
            for k in range(0, len(inner), 2):
                gap = inner[k] - inner[k - 1]
                shorter = min(inner[k + 1] - inner[k], inner[k - 1] - inner[k - 2])
                if k and gap < min(_NULL_SAMPLES, shorter / 5):
                    found[-1] = inner[k + 1]
                else:
                    found.extend(inner[k : k + 2])
            if not len(inner):
                found.extend(outer[at : at + 2])
    return np.array(found).reshape(-1, 2)


@kernel
def _page(
    ratio: Float32s, start: int, stop: int, drift: float, rise: float, fall: float
) -> list[int]:
    """Starts and stops of spans where sum(ratio - drift) rises by `rise`, then falls by `fall`."""
    edges = [0][:0]
    n = start
    while n < stop:
        total, first = 0.0, n
        while n < stop and total <= rise:
            first = n = _past_quiet(ratio, n, stop, drift, rise)
            # Run on for a while, so as not to ask again at each return to zero.
            until = n + 4 * _CHUNK
            while n < stop and total <= rise and (n < until or total > 0.0):
                total = max(0.0, total + (ratio[n] - drift))
                n += 1
                first = n if total == 0.0 else first
        if total <= rise:
            break
        total, last = 0.0, n
        while n < stop and total >= -fall:
            total = min(0.0, total + (ratio[n] - drift))
            n += 1
            last = n if total == 0.0 else last
        edges.append(first)
        edges.append(last)
        n = last
    return edges


@fast_kernel
def _past_quiet(ratio: Float32s, start: int, stop: int, drift: float, rise: float) -> int:
    """The last chunk from which Page's test can start again at zero and miss nothing.

    Sums over chunks vectorise where the test itself does not, and they bound it from above.
    """
    bound, restart = 0.0, start
    for first in range(start, stop - _CHUNK, _CHUNK):
        total, gains = np.float32(0), np.float32(0)
        for n in range(_CHUNK):
            step = ratio[np.uint64(first + n)] - np.float32(drift)
            total += step
            gains += step if step > 0 else np.float32(0)
        if bound + gains > rise:
            break
        restart = first if bound + total <= 0 else restart
        bound = max(bound + float(total), float(gains))
    return restart


@kernel
def _mean(ratio: Float32s, start: int, stop: int) -> float:
    total = 0.0
    for n in range(start, stop):
        total += ratio[n]
    return total / (stop - start)


@kernel
def span_means(ratio: Float32s, spans: Int64s) -> Float64s:
    means = np.empty(len(spans))
    for at in range(len(spans)):
        means[at] = _mean(ratio, spans[at, 0], spans[at, 1])
    return means


@kernel
def is_uneven(ratio: Float32s, bursts: Int64s) -> Bools:
    """Whether a burst's power varies more than noise explains, as it does where two pulses beat.

    A steady signal of mean ratio m has variance 2m - 1, whatever its phase or frequency does.
    """
    uneven = np.zeros(len(bursts), np.bool_)
    for at in range(len(bursts)):
        for start in range(bursts[at, 0] + 4, bursts[at, 1] - 4 - _CHUNK // 2, _CHUNK // 2):
            stop = min(start + _CHUNK, bursts[at, 1] - 4)
            mean, variance = _mean(ratio, start, stop), 0.0
            for n in range(start, stop):
                variance += (ratio[n] - mean) ** 2 / (stop - start)
            if variance > 2.6 * 2 * mean + 0.004 * mean * mean:
                uneven[at] = True
                break
    return uneven


@kernel
def find_edges(ratio: Float32s, bursts: Int64s, threshold: float) -> Float64s:
    """(k, 2) half-amplitude edges, in samples and parts of a sample, of the pulses in `bursts`.

    A burst is one pulse unless it is keyed: a fifth of it or more lies 12 dB below the rest, and
    well below. The dips of a phase code, a fade or a beat are too brief or too shallow for that.
    """
    edges = [0.0][:0]
    for at in range(len(bursts)):
        first, last, level = _trimmed(ratio, bursts[at, 0], bursts[at, 1])
        deep, low, runs, left = level / 16, 0, 1, 0.0
        for n in range(first + 1, last):
            low += ratio[n] < deep
            left += ratio[n] - 1 if ratio[n] < deep else 0.0
            runs += ratio[n] < deep <= ratio[n - 1]
        parts = [first, last]
        if level > 30 and low >= 0.2 * (last - first) and left < 0.3 * deep * low:
            on = (last - first - low) / runs
            parts = _keyed(ratio, first, last, deep, 1 if on <= 6 else max(2, int(on / 10)))
        for k in range(0, len(parts), 2):
            if len(parts) > 2:
                if (_mean(ratio, parts[k], parts[k + 1]) - 1) * (
                    parts[k + 1] - parts[k]
                ) < threshold:
                    continue
                first, last, level = _trimmed(ratio, parts[k], parts[k + 1])
            edges.append(first + _between(ratio, first - 1, first, level))
            edges.append(last - _between(ratio, last, last - 1, level))
    return np.array(edges).reshape(-1, 2)


@kernel
def _keyed(ratio: Float32s, start: int, stop: int, deep: float, gap: int) -> list[int]:
    parts, low = [start], 0
    for n in range(start, stop):
        if ratio[n] < deep:
            low += 1
            continue
        if low >= gap and n - low > start:
            parts.append(n - low)
            parts.append(n)
        low = 0
    parts.append(stop)
    return parts


@kernel
def _trimmed(ratio: Float32s, start: int, stop: int) -> tuple[int, int, float]:
    """The span without its tails, and the mean ratio where it is on."""
    level = _mean(ratio, start, stop)
    for _ in range(3 if level > 20 else 0):
        total, members = 0.0, 0
        for n in range(start, stop):
            if 4 * ratio[n] >= level:
                total, members = total + ratio[n], members + 1
        level = total / members
    # Halfway from the noise to the signal is where an edge is most likely, at any level.
    amplitude = np.sqrt(max(level - 0.5, 1.0))
    half = (amplitude + _NOISE_MEAN * min(1.0, 4 / amplitude)) / 2
    sure = 10 * _NOISE_SPREAD**2 / max(half - _NOISE_MEAN, 0.1) + 1
    first = _edge(ratio, start, stop, 1, half, sure)
    last = _edge(ratio, stop - 1, first - 1, -1, half, sure) + 1
    return first, last, level


@kernel
def _edge(ratio: Float32s, start: int, stop: int, step: int, half: float, sure: float) -> int:
    """Coming from `start`, where the amplitude first stays above `half`."""
    total, best, edge, candidate = 0.0, 0.0, start, start
    for n in range(start, stop, step):
        total += np.sqrt(ratio[n]) - half
        if total <= 0:
            total, candidate = 0.0, n + step
        elif total > best:
            best, edge = total, candidate
            if total > sure:
                break
    return edge


@kernel
def _between(ratio: Float32s, outside: int, inside: int, level: float) -> float:
    """How far inwards of the boundary between two samples the amplitude crosses its half."""
    if level < 100 or not 0 <= outside < len(ratio):
        return 0.0
    low, high = np.sqrt(max(ratio[outside] - 3, 0.0)), np.sqrt(ratio[inside])
    crossing: float = (np.sqrt(level) / 2 - low) / max(high - low, 1e-9)
    return min(max(crossing - 0.5, -0.45), 0.45)


@fast_kernel
def is_noise(samples: Complex64s, spans: Int64s, colour: complex) -> Bools:
    """Whether each span is only more noise, as a gain control or mains interference makes.

    Noise has (mean |x|)^2 / mean |x|^2 = pi / 4, and neighbouring samples correlate by `colour`.
    A pulse has a steadier envelope than that, or a narrower band.
    """
    noisy = np.zeros(len(spans), np.bool_)
    for at in range(len(spans)):
        span = samples[spans[at, 0] : spans[at, 1]]
        amplitude, power, product = 0.0, 0.0, 0j
        for n in range(len(span)):
            square = span[n].real * span[n].real + span[n].imag * span[n].imag
            amplitude, power = amplitude + np.sqrt(square), power + square
            product += span[n] * np.conj(span[n - 1]) if n else 0j
        chance = len(span) ** -0.5
        steady = amplitude**2 / (len(span) * power) - np.pi / 4 > max(0.65 * chance, 0.02)
        narrow = abs(product / power - colour) > max(2.5 * chance, 0.15)
        noisy[at] = not (steady or narrow)
    return noisy
