"""Whole I/Q recordings of invented emitters, with the truth about every pulse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pulseid.core.errors import InputError
from pulseid.core.features import Category
from pulseid.core.pulses import Pulses, Samples
from pulseid.formats.annotate import write_sigmf
from pulseid.sim.emitters import Emitter, Mode, invent_emitters
from pulseid.sim.impairments import noise, shift_carrier
from pulseid.sim.scene import Noise, simulate_scene
from pulseid.sim.waveforms import Waveform, draw_waveform

_CHUNK_SAMPLES = 1 << 18
_USABLE_BAND = 0.8
_FEWEST_SAMPLES = 200
_NOISE_DB = -45.0


@dataclass(frozen=True)
class Transmitter:
    """An emitter, what its pulses hold, and their power over the noise in the whole band."""

    emitter: Emitter
    waveform: Waveform
    snr_db: float = 20.0


@dataclass(frozen=True, eq=False)
class Scene:
    """A recording that is rendered when it is read. `pulses` and `labels` are its truth."""

    transmitters: tuple[Transmitter, ...]
    pulses: Pulses
    labels: Category
    samples: int
    rate_hz: float
    center_hz: float
    start_ns: int
    seed: int

    def chunks(self) -> Iterator[Samples]:
        """The same samples at each call, with noise 45 dB below full scale."""
        firsts = np.rint((self.pulses.toa_ns - self.start_ns) * (self.rate_hz / 1e9)).astype(int)
        counts = np.rint(self.pulses.pw_ns * (self.rate_hz / 1e9)).astype(int)
        by_name = {each.emitter.name: each for each in self.transmitters}
        rng = np.random.default_rng([self.seed, 4])
        spill = np.zeros(counts.max(initial=0), np.complex64)
        for start in range(0, self.samples, _CHUNK_SAMPLES):
            size = min(_CHUNK_SAMPLES, self.samples - start)
            values = np.pad(spill, (0, size))
            for at in range(*np.searchsorted(firsts, (start, start + size))):
                sender = by_name[self.labels.levels[self.labels.codes[at]]]
                pulse = sender.waveform.render(counts[at], self.rate_hz, rng)
                pulse = shift_carrier(pulse, self.pulses.rf_hz[at] - self.center_hz, self.rate_hz)
                gain = 10 ** ((_NOISE_DB + sender.snr_db) / 20)
                values[firsts[at] - start :][: counts[at]] += gain * pulse
            spill = values[size:]
            values = values[:size] + noise(size, 10 ** (_NOISE_DB / 10), rng)
            start_ns = self.start_ns + round(start * 1e9 / self.rate_hz)
            yield Samples(values, self.rate_hz, self.center_hz, start_ns)

    def save(self, path: Path, sample_type: str = "cs16", labelled: bool = True) -> Path:
        """Write SigMF, with a box for each pulse if `labelled`. Gives the metadata's path."""
        truth = (self.pulses, self.labels) if labelled else None
        description = f"Invented emitters, simulated by pulseid with seed {self.seed}."
        return write_sigmf(path, self.chunks(), sample_type, truth, description)


def invent_transmitters(
    count: int, seed: int, rate_hz: float = 20e6, center_hz: float = 3e9, snr_db: float = 20.0
) -> list[Transmitter]:
    """Invented emitters that one receiver hears, each in a part of the band of its own."""
    if count < 1 or not 1e3 <= rate_hz <= 1e11:
        raise InputError("Give at least one emitter, and a sample rate from 1e3 to 1e11.")
    rng = np.random.default_rng([seed, 3])
    slot_hz = _USABLE_BAND * rate_hz / count
    slots_hz = center_hz + (rng.permutation(count) - (count - 1) / 2) * slot_hz
    transmitters = []
    for emitter, rf_hz in zip(invent_emitters(count, seed), slots_hz.tolist(), strict=True):
        while not is_one_pulse(waveform := draw_waveform(rng, min(slot_hz, 0.5 * rate_hz))):
            pass
        mode = _fitted(emitter.modes[0], rf_hz, slot_hz / 4, rate_hz)
        transmitters.append(Transmitter(Emitter(emitter.name, (mode,)), waveform, snr_db))
    return transmitters


def simulate_recording(
    transmitters: Sequence[Transmitter],
    duration_s: float,
    seed: int,
    rate_hz: float = 20e6,
    center_hz: float = 3e9,
    start_ns: int = 0,
) -> Scene:
    """Every whole pulse that falls within the band and the duration."""
    emitters = [each.emitter for each in transmitters]
    exact = Noise(0, 0, 0, 0, 0)
    pulses, labels = simulate_scene(
        emitters, duration_s, seed, lost=0, stray=0, start_ns=start_ns, noise=exact, drift=False
    )
    heard = np.abs(pulses.rf_hz - center_hz) < rate_hz / 2
    heard &= pulses.toa_ns - start_ns + pulses.pw_ns < duration_s * 1e9
    pulses, labels = pulses[heard], labels[heard]
    bands_hz = {t.emitter.name: _band_hz(t.waveform) for t in transmitters}
    bandwidth_hz = np.array([bands_hz[name] for name in labels.levels], np.float32)[labels.codes]
    truth = Pulses(pulses.toa_ns, pulses.rf_hz, pulses.pw_ns, bandwidth_hz=bandwidth_hz)
    samples = round(duration_s * rate_hz)
    return Scene(tuple(transmitters), truth, labels, samples, rate_hz, center_hz, start_ns, seed)


def is_one_pulse(waveform: Waveform) -> bool:
    """Silent chips, and tones that sound together, are several pulses to a receiver."""
    return 0 not in waveform.amplitudes and (len(waveform.tones_hz) == 1 or bool(waveform.hops))


def _fitted(mode: Mode, rf_hz: float, span_hz: float, rate_hz: float) -> Mode:
    """`mode` on a new carrier, hopping within `span_hz`, with pulses long enough for a shape."""
    shrink = min(1.0, span_hz / (np.ptp(mode.rf_offsets_hz) or span_hz))
    stretch = max(1.0, _FEWEST_SAMPLES * 1e9 / rate_hz / min(mode.pw_ns))
    pw_ns = tuple(width * stretch for width in mode.pw_ns)
    return replace(
        mode,
        rf_hz=rf_hz,
        rf_offsets_hz=tuple(float(offset * shrink) for offset in mode.rf_offsets_hz),
        pw_ns=pw_ns,
        pri_ns=mode.pri_ns * np.ceil(12 * max(pw_ns) / mode.pri_ns),
    )


def _band_hz(waveform: Waveform) -> float:
    return float(waveform.sweep_hz[1] * np.ptp(waveform.track) + np.ptp(waveform.tones_hz))
