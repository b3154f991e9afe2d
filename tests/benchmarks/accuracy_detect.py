"""The detector's accuracy, as the tables in docs/detection.md.

python -m tests.benchmarks.accuracy_detect [SEED]
"""

import sys
from dataclasses import replace

import numpy as np

from pulseid.core.pulses import Samples
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.sim.impairments import noise
from pulseid.sim.recording import is_one_pulse
from pulseid.sim.waveforms import draw_waveform
from tests.conftest import SHARED_DATA
from tests.dsp.recordings import RATE_HZ, SHAPES, Sent, detect, detect_chunks, matches, received

PULSES = 500


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |")


def score(sent, seed, **tolerances):
    """The share found whole, and the pulses reported besides for each 100 sent."""
    end = max(each.start + each.length for each in sent) + 500
    pulses = detect(received(sent, end, seed)).pulses
    found = matches(sent, pulses, **tolerances)
    others = len(pulses) - len(set(found[found >= 0]))
    return f"{100 * np.mean(found >= 0):.1f}" + (
        f" (+{100 * others / len(sent):.1f})" * (others > 0)
    )


def spaced(length, snr_db, rng, waveform=lambda: SHAPES["plain"]):
    return [
        Sent(500 + k * (3 * length + 301), length, rng.uniform(-0.2, 0.2), snr_db, waveform())
        for k in range(PULSES)
    ]


def sensitivity(rng, seed):
    levels = (0, 3, 6, 10, 20, 40)
    row("samples", *(f"{level} dB" for level in levels))
    for length in (1, 4, 16, 64, 1024):
        slack = max(0.25, 1 / length)
        off = 0.05 if length > 4 else 0.5
        row(length, *(score(spaced(length, db, rng), seed, slack=slack, off=off) for db in levels))


def waveforms(rng, seed):
    def drawn():
        while not is_one_pulse(waveform := draw_waveform(rng, RATE_HZ)):
            pass
        return waveform

    levels = (3, 10, 20, 40)
    row("500 samples of", *(f"{level} dB" for level in levels))
    makers = {name: lambda shape=shape: shape for name, shape in SHAPES.items()}
    for name, maker in (makers | {"drawn at random": drawn}).items():
        row(name, *(score(spaced(500, db, rng, maker), seed, slack=0.1, off=0.25) for db in levels))


def overlaps(rng, seed):
    levels = ((10, 10), (20, 20), (30, 15), (40, 20))
    row("first pulse", *(f"{a} and {b} dB" for a, b in levels))
    for name, shape in SHAPES.items():
        shape, cells = replace(shape, sweep_hz=(0.1e6, 0.2e6)), []
        for first_db, second_db in levels:
            sent = []
            for k in range(PULSES // 4):
                first = Sent(1000 + 3000 * k, 500, rng.uniform(-0.25, -0.15), first_db, shape)
                length = int(rng.integers(100, 800))
                start = first.start + int(rng.integers(50 - length, 450))
                sent += [first, Sent(start, length, rng.uniform(0.1, 0.3), second_db)]
            cells.append(score(sent, seed, slack=0.1))
        row(name, *cells)


def false_alarms(rng, samples=10**8):
    size = 1 << 20
    chunks = (
        Samples(noise(size, 1.0, rng), 50e6, None, 20 * start) for start in range(0, samples, size)
    )
    print(f"Pulses in {samples:.0e} samples of noise: {len(detect_chunks(chunks).pulses)}")


def real_captures():
    listed = read_path(SHARED_DATA / "ism" / "pulses-test.csv", ReadOptions(label="emitter"))
    options = ReadOptions(sample_rate_hz=250e3, center_hz=433.92e6)
    row("device", "listed", "found", "others", "median width, listed / found (us)", "carrier (Hz)")
    for device in sorted(listed.labels.levels):
        theirs = listed.pulses[listed.labels.codes == listed.labels.levels.index(device)]
        files = sorted((SHARED_DATA / "ism" / device).glob("test*.cu8"))
        ours = detect_chunks(c for file in files for c in read_path(file, options).chunks()).pulses
        own = np.abs(ours.rf_hz - np.median(theirs.rf_hz)) < 10e3
        widths = f"{np.median(theirs.pw_ns) / 1e3:.0f} / {np.median(ours.pw_ns[own]) / 1e3:.0f}"
        error_hz = np.median([abs(_peak_hz(ours.iq[k]) - ours.rf_hz[k]) for k in own.nonzero()[0]])
        row(device, len(theirs), own.sum(), (~own).sum(), widths, f"{error_hz:.0f}")


def _peak_hz(snippet, size=1 << 15):
    peak = np.abs(np.fft.fft(snippet.samples, size)).argmax()
    return snippet.center_hz + np.fft.fftfreq(size, 1 / snippet.rate_hz)[peak]


if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    rng = np.random.default_rng(seed)
    for table in (sensitivity, waveforms, overlaps):
        table(rng, seed)
        print()
    false_alarms(rng)
    if SHARED_DATA.is_dir():
        real_captures()
