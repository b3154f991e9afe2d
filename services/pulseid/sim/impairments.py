"""What a channel and a receiver do to a pulse."""

from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Complex64s
from pulseid.core.pulses import Snippet
from pulseid.sim.waveforms import Waveform

PAPER_DELAYS_S = (0.0, 0.25e-6, 0.5e-6)


def noise(samples: int, power: float, rng: np.random.Generator) -> Complex64s:
    """Circular white Gaussian noise."""
    parts = rng.standard_normal(2 * samples, np.float32) * np.float32(np.sqrt(power / 2))
    return parts.view(np.complex64)


def add_noise(pulse: Complex64s, snr_db: float, rng: np.random.Generator) -> Complex64s:
    """`snr_db` is the pulse's mean power over the noise power in the whole sampled band."""
    power = float(np.mean(np.abs(pulse) ** 2))
    return pulse + noise(len(pulse), power * 10 ** (-snr_db / 10), rng)


def shift_carrier(pulse: Complex64s, offset_hz: float, rate_hz: float) -> Complex64s:
    turns = offset_hz / rate_hz * np.arange(len(pulse))
    return np.asarray(pulse * np.exp(2j * np.pi * turns), np.complex64)


def rayleigh(
    pulse: Complex64s,
    rate_hz: float,
    rng: np.random.Generator,
    gains_db: tuple[float, ...] = (-2.0, -1.0, 0.0),
    delays_s: tuple[float, ...] = PAPER_DELAYS_S,
) -> Complex64s:
    """The paper's three-path channel: sum_k h_k x(t - delay_k), h_k ~ CN(0, gain_k).

    The taps hold for the length of the pulse, and delays are rounded to whole samples.
    """
    faded = np.zeros_like(pulse)
    for gain_db, delay_s in zip(gains_db, delays_s, strict=True):
        delay = min(round(delay_s * rate_hz), len(pulse))
        faded[delay:] += noise(1, 10 ** (gain_db / 10), rng) * pulse[: len(pulse) - delay]
    return faded


def clip(pulse: Complex64s, level: float) -> Complex64s:
    """Limit I and Q each to +-`level`, as a converter does."""
    return np.clip(np.array(pulse, np.complex64).view(np.float32), -level, level).view(np.complex64)


def miscut(pulse: Complex64s, early: int, late: int) -> Complex64s:
    """Start `early` samples before the pulse and end `late` after it; negative ones cut into it."""
    kept = pulse[max(0, -early) : len(pulse) - max(0, -late)]
    return np.concatenate(
        [np.zeros(max(0, early), kept.dtype), kept, np.zeros(max(0, late), kept.dtype)]
    )


@dataclass(frozen=True)
class Reception:
    """The conditions under which pulses arrive. Errors are drawn anew for each pulse.

    `offset` bounds the carrier offset as a share of the rate, and `timing` the error of each edge
    as a share of the width. `drift` is the spread, in cycles a pulse, of an oscillator that is
    still settling. `clip_level` is relative to the received RMS.
    """

    samples: int = 500
    rate_hz: float = 50e6
    snr_db: float = 0.0
    offset: float = 0.1
    timing: float = 0.0
    drift: float = 0.0
    path_gains_db: tuple[float, ...] = ()
    clip_level: float | None = None

    def receive(self, waveform: Waveform, rng: np.random.Generator) -> Snippet:
        pulse = waveform.render(self.samples, self.rate_hz, rng)
        if self.drift:
            settling = np.exp(-3 * np.linspace(0, 1, self.samples))
            turns = rng.normal(0, self.drift) * settling / 3
            pulse = pulse * np.exp(2j * np.pi * turns).astype(np.complex64)
        offset_hz = rng.uniform(-self.offset, self.offset) * self.rate_hz
        pulse = shift_carrier(pulse, offset_hz, self.rate_hz)
        if self.path_gains_db:
            pulse = rayleigh(pulse, self.rate_hz, rng, self.path_gains_db)
        noise_power = float(np.mean(np.abs(pulse) ** 2)) * 10 ** (-self.snr_db / 10)
        if self.timing:
            early, late = np.round(rng.uniform(-1, 1, 2) * self.timing * self.samples).astype(int)
            pulse = miscut(pulse, early, late)
        pulse = pulse + noise(len(pulse), noise_power, rng)
        if self.clip_level is not None:
            pulse = clip(pulse, self.clip_level * float(np.sqrt(np.mean(np.abs(pulse) ** 2))))
        return Snippet(pulse, self.rate_hz)
