"""Pulses and continuous carriers in a stream of samples.

The stream is searched in windows that lie at fixed sample counts and overlap by more than the
longest pulse. So each pulse is whole in one of them, however the stream was cut.
"""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from pulseid.core.arrays import Complex64s
from pulseid.core.errors import InputError
from pulseid.core.pulses import MAX_RF_HZ, MAX_TOA_NS, Pulses, Samples
from pulseid.core.trains import Carrier
from pulseid.dsp.detect_background import Tone, is_near
from pulseid.dsp.detect_floor import SEGMENT
from pulseid.dsp.detect_window import Found, search
from pulseid.dsp.measure import decibels

_CONTEXT_S = 0.03
_CONTEXT_SAMPLES = (1 << 13, 1 << 19)
_FEWEST_SAMPLES = 16
_CLIPPED = (
    "The receiver clipped, so levels read low and weak pulses under strong ones are lost. "
    "Lower its gain."
)


@dataclass(frozen=True, eq=False)
class Detected:
    """Pulses in time order, and the carriers that have ended."""

    pulses: Pulses
    carriers: tuple[Carrier, ...] = ()
    notes: tuple[str, ...] = ()


def context_samples(rate_hz: float) -> int:
    """Samples that a window holds on each side of its own. A pulse may be three quarters of it."""
    wanted = 1 << int(np.ceil(np.log2(max(rate_hz * _CONTEXT_S, 1))))
    return min(max(wanted, _CONTEXT_SAMPLES[0]), _CONTEXT_SAMPLES[1])


class Detector:
    """One for each stream. A run that does not follow on from the last one ends it, as `flush`."""

    def __init__(self) -> None:
        self._run: Samples | None = None
        self._baseband = False
        self._noted: frozenset[str] = frozenset()
        self._restart()

    def _restart(self) -> None:
        self._held = np.empty(0, np.complex64)
        # Sample numbers within the run: the first that is held, the next to arrive, the first of
        # the next window's own, and the first that no pulse has claimed.
        self._first = self._count = self._next = self._resume = 0
        self._open: tuple[Tone, ...] = ()

    def push(self, samples: Samples) -> Detected:
        """Take the next samples, and give what is now settled."""
        _check(samples)
        parts: list[Detected] = []
        context = context_samples(samples.rate_hz)
        if not len(samples.values):
            return self._joined(parts)
        if not self._follows(samples):
            parts.append(self.flush())
            self._run = replace(samples, values=np.empty(0, np.complex64))
            self._baseband = samples.center_hz is None
            self._held = np.empty(6 * context, np.complex64)
        values = samples.values
        try:
            while len(values) >= (missing := self._next + 5 * context - self._count):
                self._hold(values[:missing])
                parts.append(self._search(self._next + 4 * context, final=False))
                values = values[missing:]
        except InputError:
            self._run = None
            self._restart()
            raise
        self._hold(values)
        return self._joined(parts)

    def flush(self) -> Detected:
        """Settle the rest. What comes later starts afresh."""
        try:
            return self._search(self._count, final=True) if self._run else self._joined([])
        finally:
            self._run = None
            self._restart()

    def preview(self) -> Detected:
        """What `flush` would give now, with nothing changed."""
        return copy(self).flush()

    def warm(self) -> None:
        """Compile the kernels, or load them."""
        rng = np.random.default_rng(0)
        values = rng.standard_normal(8 * SEGMENT, np.float32).view(np.complex64)
        values[500:700] += 9 * np.exp(0.005j * np.arange(200) ** 2)
        detector = Detector()
        detector.push(Samples(values, 1e6))
        detector.flush()

    def _hold(self, values: Complex64s) -> None:
        at = self._count - self._first
        with np.errstate(all="ignore"):
            self._held[at : at + len(values)] = values
        self._count += len(values)

    def _follows(self, samples: Samples) -> bool:
        run = self._run
        if run is None or (run.rate_hz, run.center_hz, run.real) != (
            samples.rate_hz,
            samples.center_hz,
            samples.real,
        ):
            return False
        late_ns = samples.start_ns - run.start_ns - self._count * 1e9 / run.rate_hz
        return abs(late_ns) <= 0.5e9 / run.rate_hz + 2

    def _search(self, stop: int, final: bool) -> Detected:
        assert self._run is not None
        run, first, context = self._run, self._first, context_samples(self._run.rate_hz)
        values = self._held[: self._count - first]
        if len(values) < _FEWEST_SAMPLES:
            return self._joined([])
        window = search(
            replace(run, values=values), self._resume - first, stop - first, 3 * context // 4
        )
        tones = [
            replace(t, first=max(t.first + first, self._next), last=min(t.last + first, stop))
            for t in window.carriers
        ]
        ended, begun = self._follow([tone for tone in tones if tone.last > tone.first], final)
        notes = [_CLIPPED] * window.clipped + [_carrier_note(run, tone) for tone in begun]
        notes = [note for note in notes if note not in self._noted]
        if len(self._noted) < 64:
            self._noted |= set(notes)
        if not final:
            self._held[: 2 * context] = values[-2 * context :]
            self._first, self._next, self._resume = stop - context, stop, first + window.resume
        carriers = tuple(_carrier(run, tone) for tone in ended)
        return Detected(_pulses(run, window.pulses, first), carriers, tuple(notes))

    def _follow(self, tones: list[Tone], final: bool) -> tuple[list[Tone], list[Tone]]:
        """Carry carriers over from the last window. Gives those that ended, and the new ones."""
        ended, going, begun = list(self._open), [], []
        for tone in tones:
            earlier = next((t for t in ended if is_near(t.frequency, tone.frequency)), None)
            if earlier is None:
                begun.append(tone)
            else:
                ended.remove(earlier)
                longer = max(earlier, tone, key=lambda each: each.last - each.first)
                tone = replace(longer, first=earlier.first, last=tone.last)
            going.append(tone)
        self._open = tuple(going)
        return ended + going if final else ended, begun

    def _joined(self, parts: list[Detected]) -> Detected:
        none = np.empty(0, np.float32)
        empty = replace(Pulses.empty(), amplitude_db=none, bandwidth_hz=none, snr_db=none)
        empty = replace(empty, iq=np.empty(0, object), baseband=self._baseband)
        return Detected(
            Pulses.concatenate([empty, *(part.pulses for part in parts)]),
            tuple(carrier for part in parts for carrier in part.carriers),
            tuple(note for part in parts for note in part.notes),
        )


def _check(samples: Samples) -> None:
    if not 1 <= samples.rate_hz <= 1e12:
        raise InputError(f"{samples.rate_hz:g} is not a sample rate. Give it in samples a second.")
    if not abs(samples.center_hz or 0) <= MAX_RF_HZ / 2:
        raise InputError(f"{samples.center_hz:g} is not a centre frequency. Give it in hertz.")
    if np.ndim(samples.values) != 1:
        raise InputError("The samples have more than one dimension. Give one channel.")
    if abs(samples.start_ns) + len(samples.values) * 1e9 / samples.rate_hz >= MAX_TOA_NS:
        raise InputError("The samples' time is out of range. Give nanoseconds since 1970.")


def _pulses(run: Samples, found: Found, first: int) -> Pulses:
    sample_ns = 1e9 / run.rate_hz
    return Pulses(
        run.start_ns + np.rint((first + found.start) * sample_ns).astype(np.int64),
        (run.center_hz or 0.0) + found.centre * run.rate_hz,
        (found.stop - found.start) * sample_ns,
        amplitude_db=decibels(found.power).astype(np.float32),
        bandwidth_hz=(found.width * run.rate_hz).astype(np.float32),
        snr_db=decibels(found.power / found.noise).astype(np.float32),
        iq=found.iq,
        baseband=run.center_hz is None,
    )


def _carrier(run: Samples, tone: Tone) -> Carrier:
    first_ns, last_ns = (
        run.start_ns + round(n * 1e9 / run.rate_hz) for n in (tone.first, tone.last)
    )
    rf_hz = (run.center_hz or 0.0) + tone.frequency * run.rate_hz
    return Carrier(rf_hz, first_ns, last_ns, float(decibels(np.array(tone.power))))


def _carrier_note(run: Samples, tone: Tone) -> str:
    rf_mhz = _carrier(run, tone).rf_hz / 1e6
    return f"A continuous carrier at {rf_mhz:.3f} MHz is not counted as pulses."
