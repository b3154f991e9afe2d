"""The figures of docs/deinterleaving.md. `--hdbscan` adds the peer, which takes minutes."""

import sys
from dataclasses import replace

import numpy as np

from pulseid.core.pulses import STRAY, Pulses
from pulseid.sim.emitters import Emitter, Mode, invent_emitters
from pulseid.sim.scene import simulate_scene
from tests.conftest import SHARED_DATA
from tests.dsp.tracking import (
    read_labelled,
    read_pulse_simulator,
    share_right,
    trains_of,
    v_measure,
)

# Seeds that neither the tests nor any tuning use.
FIRST_SEED = 7_000
WITHOUT = ({}, {"aoa_deg": None}, {"aoa_deg": None, "amplitude_db": None})


def hdbscan(pulses):
    """scikit-learn's HDBSCAN, on columns scaled to suit this receiver and hopping carriers."""
    from sklearn.cluster import HDBSCAN

    columns = [pulses.rf_hz / 1e7, pulses.pw_ns / 50]
    if pulses.amplitude_db is not None:
        columns.append(pulses.amplitude_db / 4)
    if pulses.aoa_deg is not None:
        turn = np.radians(pulses.aoa_deg)
        columns += [np.cos(turn) / np.radians(3), np.sin(turn) / np.radians(3)]
    return HDBSCAN(min_cluster_size=30, copy=False).fit_predict(np.column_stack(columns))


def report(name, scenes, method):
    scores = np.array(
        [[v_measure(truth, method(replace(p, **gone))) for gone in WITHOUT] for p, truth in scenes]
    )
    cells = [
        f"{mean:.4f} ({worst:.4f})"
        for mean, worst in zip(scores.mean(0), scores.min(0), strict=True)
    ]
    print(f"{name}, {method.__name__}: " + " | ".join(cells), flush=True)


def simulated(emitters, seed, **options):
    pulses, labels = simulate_scene(emitters, 1.0, seed, **options)
    return pulses, labels.codes


def pri_only():
    shares, exact, rng = [], 0, np.random.default_rng(FIRST_SEED)
    for seed in range(FIRST_SEED, FIRST_SEED + 100):
        pris_ns = np.exp(rng.uniform(np.log(2e5), np.log(3e6), 3))
        emitters = [Emitter(str(pri), (Mode(9.4e9, pri, (2e3,)),)) for pri in pris_ns]
        pulses, truth = simulated(emitters, seed, drift=False, same_place=True)
        train = trains_of(pulses)
        shares.append(share_right(truth, train))
        exact += len(set(train.tolist()) - {STRAY}) == 3
    print(
        f"three emitters that differ only in PRI, 100 scenes: {exact} give three trains; "
        f"pulses right {np.mean(shares):.2%}, worst {min(shares):.2%}"
    )


def outside_files():
    formats = SHARED_DATA / "formats"
    time_ms, rf_mhz, level, pw_us, bearing, truth = np.loadtxt(
        formats / "headerless-pri-only.csv", delimiter=",", unpack=True
    )
    place = level.astype(np.float32), bearing.astype(np.float32)
    headerless = Pulses(np.rint(time_ms * 1e6).astype(np.int64), rf_mhz * 1e6, pw_us * 1e3, *place)
    order = np.argsort(time_ms, kind="stable")
    files = {
        "pulse-simulator.csv": read_pulse_simulator(formats / "pulse-simulator.csv"),
        "headerless-pri-only.csv": (headerless[order], truth[order].astype(int)),
        **{path.name: read_labelled(path) for path in sorted(SHARED_DATA.glob("ism/*.csv"))},
    }
    for name, (pulses, truth) in files.items():
        train = trains_of(pulses)
        print(
            f"{name}: {len(set(truth))} emitters, {len(set(train.tolist()) - {STRAY})} trains, "
            f"pulses right {share_right(truth, train):.2%}, V {v_measure(truth, train):.4f}"
        )


def main():
    print("Mean (worst) V-measure: all columns | no bearing | no bearing or level")
    for count in (6, 16, 40, 100):
        seeds = range(FIRST_SEED + count * 20, FIRST_SEED + count * 20 + 20)
        scenes = [simulated(invent_emitters(count, seed), seed) for seed in seeds]
        report(f"20 scenes of {count} emitters", scenes, trains_of)
    pri_only()
    if not SHARED_DATA.is_dir():
        return
    outside_files()
    scenes = [read_labelled(path) for path in sorted(SHARED_DATA.glob("scenes/scene-*.csv"))]
    for method in [trains_of, hdbscan] if "--hdbscan" in sys.argv else [trains_of]:
        report("independent scenes", scenes, method)


if __name__ == "__main__":
    main()
