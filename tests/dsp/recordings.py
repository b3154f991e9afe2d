"""Recordings with pulses at known places, for the detector's tests and measurements."""

from dataclasses import dataclass

import numpy as np

from pulseid.core.pulses import Pulses, Samples
from pulseid.dsp.detect import Detected, Detector
from pulseid.sim.impairments import noise
from pulseid.sim.waveforms import Waveform, binary_phases, frank_phases

# At this rate a nanosecond figure over 1000 is a count of samples.
RATE_HZ = 1e6

COSTAS = tuple((step - 3.5) / 5 for step in (3, 2, 6, 4, 5, 1))
SHAPES = {
    "plain": Waveform("plain"),
    "chirp": Waveform("chirp", (-0.5, 0.5), sweep_hz=(0.1e6, 0.3e6)),
    "barker": Waveform("barker", phases_rad=binary_phases("1111100110101")),
    "frank": Waveform("frank", phases_rad=frank_phases(6)),
    "costas": Waveform("costas", COSTAS, stepped=True, sweep_hz=(0.1e6, 0.3e6)),
}


@dataclass(frozen=True)
class Sent:
    """`frequency` is in cycles a sample."""

    start: int
    length: int
    frequency: float = 0.1
    snr_db: float = 20.0
    waveform: Waveform = SHAPES["plain"]


def received(sent, samples, seed=0, noise_power=1.0):
    """`snr_db` is over a noise power of 1."""
    rng = np.random.default_rng(seed)
    values = noise(samples, noise_power, rng)
    for each in sent:
        turns = each.frequency * np.arange(each.length)
        pulse = each.waveform.render(each.length, RATE_HZ, rng) * np.exp(2j * np.pi * turns)
        values[each.start : each.start + each.length] += 10 ** (each.snr_db / 20) * pulse
    return values


def detect_chunks(chunks):
    detector = Detector()
    parts = [*map(detector.push, chunks), detector.flush()]
    return Detected(
        Pulses.concatenate([part.pulses for part in parts]),
        tuple(carrier for part in parts for carrier in part.carriers),
        tuple(note for part in parts for note in part.notes),
    )


def detect(values, rate_hz=RATE_HZ, **fields):
    return detect_chunks([Samples(np.asarray(values, np.complex64), rate_hz, **fields)])


def matches(sent, pulses, slack=0.25, off=0.05):
    """For each pulse sent, the one found with its edges (within `slack` of its length), or -1."""
    starts, stops = pulses.toa_ns / 1000, (pulses.toa_ns + pulses.pw_ns) / 1000
    found = []
    for each in sent:
        error = np.maximum(np.abs(starts - each.start), np.abs(stops - each.start - each.length))
        detuned = np.abs((pulses.rf_hz / RATE_HZ - each.frequency + 0.5) % 1 - 0.5)
        near = np.flatnonzero((error <= slack * each.length) & (detuned <= off))
        found.append(near[0] if len(near) else -1)
    return np.array(found, int)
