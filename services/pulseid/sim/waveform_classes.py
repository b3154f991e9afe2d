"""Classes of pulses as receivers deliver them, for IRelNet to train and calibrate on."""

from dataclasses import replace

import numpy as np

from pulseid.core.pulses import Snippet
from pulseid.sim.impairments import Reception
from pulseid.sim.waveforms import Waveform


def draw_reception(rng: np.random.Generator, samples: int | None = None) -> Reception:
    """Conditions from barely detectable to clean, with more of the hard ones.

    Pulses are drawn by their energy over the noise density (SNR x samples), because that, and not
    the SNR, decides how much of the waveform shows. 500 samples at -10 dB have 17 dB of it.
    """
    samples = samples or round(np.exp(rng.uniform(np.log(160), np.log(1200))))
    energy_db = rng.uniform(16, 25) if rng.random() < 0.55 else rng.uniform(25, 46)
    snr_db = energy_db - 10 * np.log10(samples)
    fading = rng.random() < 0.15
    return Reception(
        samples,
        snr_db=snr_db,
        offset=0.2,
        timing=rng.choice([0.0, 0.01, rng.uniform(0.01, 0.06)], p=[0.45, 0.25, 0.3]),
        drift=rng.choice([0.0, rng.uniform(0, 1.5)], p=[0.85, 0.15]),
        path_gains_db=(0.0, *rng.uniform(-15, 2, 2)) if fading else (),
        clip_level=rng.uniform(0.5, 1.5) if snr_db > 6 and rng.random() < 0.3 else None,
    )


def receive_class(
    waveform: Waveform, reception: Reception, count: int, rng: np.random.Generator
) -> list[Snippet]:
    """Pulses of one emitter. Some emitters scan, so that their level varies from pulse to pulse."""
    swing_db = rng.choice([0.0, 2.0, 12.0], p=[0.55, 0.25, 0.2])
    levels_db = reception.snr_db + swing_db * rng.uniform(-0.2, 0.8, count)
    return [replace(reception, snr_db=level).receive(waveform, rng) for level in levels_db]
