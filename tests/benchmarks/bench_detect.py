"""Pulse detection in a cs16 file on one core."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pulseid.dsp.detect import Detector
from pulseid.formats.read import read_path
from pulseid.sim.recording import invent_transmitters, simulate_recording
from tests.benchmarks.harness import Row, race

RATE_HZ = 50e6
SECONDS = 0.5
LARGE_BYTES = 4 * 10**9
# A child of this process would inherit its peak, so the child reports its own.
IDENTIFY = """
import atexit, re, sys
from pulseid.cli.main import main
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
main()
"""


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from _detection(Path(folder))


def _detection(folder):
    transmitters = invent_transmitters(2, seed=7, rate_hz=RATE_HZ)
    scene = simulate_recording(transmitters, SECONDS, seed=7, rate_hz=RATE_HZ)
    path = scene.save(folder / "sparse", "cs16", labelled=False)

    def detect():
        detector = Detector()
        for chunk in read_path(path).chunks():
            detector.push(chunk)
        detector.flush()

    rate = scene.samples / race({"ours": detect}, rounds=3)["ours"] / 1e6
    work = f"detect in a cs16 file, {len(scene.pulses) / SECONDS:,.0f} modulated pulses/s"
    yield Row(work, rate, "MS/s", "50", rate >= 50, higher_is_better=True)

    # The samples go in through a pipe, so that the disk need not hold them.
    data = path.with_suffix(".sigmf-data").read_bytes()
    options = ("--sample-type", "cs16", "--sample-rate", str(RATE_HZ), "--center-freq", "3e9")
    command = [sys.executable, "-c", IDENTIFY, "identify", "-", *options]
    start, repeats = time.perf_counter(), LARGE_BYTES // len(data)
    with (folder / "notes").open("w+") as notes:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": notes}
        with subprocess.Popen(command, **streams) as child:
            for _ in range(repeats):
                child.stdin.write(data)
        notes.seek(0)
        printed = notes.read()
    assert child.returncode == 0, printed
    rate = repeats * scene.samples / (time.perf_counter() - start) / 1e6
    peak_mb = int(printed.split()[-1]) * 1.024e-3
    yield Row("`pulseid identify -`, 4 GB of cs16", rate, "MS/s", higher_is_better=True)
    yield Row("`pulseid identify -`, 4 GB of cs16, peak", peak_mb, "MB", "under 500", peak_mb < 500)
