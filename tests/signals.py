"""Small inputs whose right answers are plain."""

import numpy as np

from pulseid.core.pulses import Pulses


def train(rf_mhz, pri_us, pw_us, count=200, seed=0, start_us=0.0, rf_noise_mhz=0.5):
    """One emitter. `rf_mhz`, `pri_us` and `pw_us` may be lists, which are used in turn."""
    rng = np.random.default_rng([seed, int(np.max(rf_mhz)), int(np.max(pri_us))])
    toa_us = start_us + np.cumsum(np.resize(pri_us, count)) + rng.normal(0, 0.02, count)
    return Pulses(
        (toa_us * 1e3).astype(np.int64),
        (np.resize(rf_mhz, count) + rng.normal(0, rf_noise_mhz, count)) * 1e6,
        np.resize(pw_us, count) * rng.normal(1e3, 5, count),
    )


def interleave(*trains):
    """The pulses in time order, and the position in `trains` of each one's emitter."""
    pulses = Pulses.concatenate(trains)
    order = np.argsort(pulses.toa_ns, kind="stable")
    return pulses[order], np.repeat(np.arange(len(trains)), [len(t) for t in trains])[order]


def write_pulses(path, pulses, names=None):
    columns = [pulses.toa_ns / 1e3, pulses.rf_hz / 1e6, pulses.pw_ns / 1e3]
    header = "toa_us,rf_mhz,pw_us"
    if names is not None:
        columns, header = [*columns, names], f"{header},emitter"
    lines = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    path.write_text("\n".join([header, *lines, ""]))
    return path


def chirps(offset_hz, sweep_hz, rate_hz=20e6, count=8, gain=0.3, snr_db=20, seed=0):
    """A recording of 20 us chirps, one every 400 us. A sweep of 0 gives plain pulses."""
    rng = np.random.default_rng(seed)
    width, period = round(20e-6 * rate_hz), round(400e-6 * rate_hz)
    time_s = np.arange(width) / rate_hz
    pulse = np.exp(2j * np.pi * (offset_hz + sweep_hz * (time_s / 40e-6 - 0.5)) * time_s)
    size = (count + 4) * period
    samples = (rng.normal(size=size) + 1j * rng.normal(size=size)) * 10 ** (-snr_db / 20) / 2**0.5
    for k in range(3, count + 3):
        samples[k * period : k * period + width] += pulse * np.exp(2j * np.pi * rng.random())
    return (gain * samples).astype(np.complex64)
