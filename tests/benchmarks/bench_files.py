"""Files through the command line and the Python interface, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pulseid
from pulseid.formats.write import pulse_columns, write_csv
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from tests.benchmarks.harness import Row, race

SEED = 8101
# A process of its own reports the peak, because a child's starts from its parent's.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=-3); "
PEAK += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss / 1024)"


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, check=True, capture_output=True).stdout


def write_scene(path, emitters, count, seed):
    per_second = len(simulate_scene(emitters, 1.0, seed, mode=0)[0])
    pulses, labels = simulate_scene(emitters, 1.1 * count / per_second, seed, mode=0)
    write_csv(pulse_columns(pulses[:count], labels[:count]), path)
    return path


def run():
    os.environ.pop("POLARS_MAX_THREADS", None)
    emitters = invent_emitters(40, SEED)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        survey = write_scene(folder / "survey.csv", emitters, 200_000, SEED)
        start = time.perf_counter()
        python("-m", "pulseid", "train", survey, "--label", "emitter", "--out", folder / "m")()
        yield Row("`pulseid train`, 200,000 pulses, 40 emitters", time.perf_counter() - start, "s")
        identify = ("-m", "pulseid", "identify", "--model", folder / "m", "--format", "csv")

        small = write_scene(folder / "small.csv", emitters[:6], 2_000, SEED + 1)
        peer = python("-c", "import numba, polars")
        times = race({"ours": python(*identify, small), "peer": peer}, rounds=5)
        yield slower_row("`pulseid identify`, 2,000 pulses", times, "import numba, polars", 2.5)

        enroll = (
            "-m",
            "pulseid",
            "enroll",
            "x",
            small,
            "--train",
            "largest",
            "--out",
            folder / "e",
        )
        times = race({"ours": python(*enroll)}, rounds=3)
        yield Row("`pulseid enroll`, 2,000 pulses", times["ours"], "s")

        large = write_scene(folder / "large.csv", emitters, 10_000_000, SEED + 2)
        peer = python("-c", f"import polars; polars.read_csv({str(large)!r})")
        times = race({"ours": python(*identify, large), "peer": peer}, rounds=2)
        yield slower_row("`pulseid identify`, 10 million pulses", times, "Polars reading it", 5)
        peak_mb = float(python("-c", PEAK, sys.executable, *identify, large)())
        work = "`pulseid identify`, 10 million pulses, peak memory"
        yield Row(work, peak_mb, "MB", "under 1,000", peak_mb < 1000)

        model = pulseid.load(folder / "m")
        medium = write_scene(folder / "medium.csv", emitters, 60_000, SEED + 3)
        for count, path in {"2,000": small, "60,000": medium}.items():
            seconds = race({"ours": lambda path=path: model.identify(path).rows})["ours"]
            yield Row(f"Python `identify`, CSV of {count} pulses", seconds * 1e3, "ms")


def slower_row(work, times, peer, factor):
    met = times["ours"] <= factor * times["peer"]
    return Row(work, times["ours"], "s", f"at most {factor}x its time", met, peer, times["peer"])
