"""Pulses to trains and sightings, on one core, with 40 emitters."""

import secrets
import time

import numpy as np

from pulseid.dsp.tracker import Tracker
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from tests.benchmarks.accuracy_deinterleave import hdbscan
from tests.benchmarks.harness import Row, race


def track(batches):
    """Seconds that each batch takes, and last the flush."""
    tracker, marks = Tracker(), [time.perf_counter()]
    for batch in batches:
        tracker.push(batch)
        marks.append(time.perf_counter())
    tracker.flush()
    return np.diff([*marks, time.perf_counter()])


def run():
    seed = secrets.randbelow(1 << 32)
    emitters = invent_emitters(40, seed)
    rate_hz = len(simulate_scene(emitters, 2.0, seed)[0]) / 2
    pulses, _ = simulate_scene(emitters, 1.05e7 / rate_hz, seed)
    large, usual, small = pulses[:10_000_000], pulses[:1_000_000], pulses[:60_000]
    cut = {size: [usual[i : i + size] for i in range(0, len(usual), size)] for size in (256, 4096)}
    Tracker().warm()
    seconds = race(
        {
            "large": lambda: track([large]),
            "usual": lambda: track([usual]),
            "small": lambda: track([small]),
            "tiny": lambda: track([small[:300]]),
            **{size: lambda size=size: track(cut[size]) for size in cut},
        },
        rounds=3,
    )
    for work, name in (("one array", "usual"), ("batches of 4096", 4096), ("batches of 256", 256)):
        rate = len(usual) / seconds[name] / 1e6
        yield Row(
            f"deinterleave 1 million pulses, {work}",
            rate,
            "million pulses/s",
            "at least 2",
            rate >= 2,
            higher_is_better=True,
        )
    growth = seconds["large"] / seconds["usual"]
    yield Row(
        "deinterleave ten times the pulses", growth, "times as long", "at most 12", growth <= 12
    )
    yield Row("deinterleave a batch of 256, p99", np.quantile(track(cut[256]), 0.99) * 1e3, "ms")
    yield Row("deinterleave 300 pulses from a fresh start", seconds["tiny"] * 1e3, "ms")
    start = time.perf_counter()
    hdbscan(small)
    peer_ms = (time.perf_counter() - start) * 1e3
    ours_ms = seconds["small"] * 1e3
    yield Row("deinterleave 60,000 pulses", ours_ms, "ms", peer="HDBSCAN", peer_figure=peer_ms)
