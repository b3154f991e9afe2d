"""The tables and the plot of docs/irelnet.md.

The first run trains the two baselines and the paper's profile, and keeps them in build/irelnet/.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

from pulseid.model.file import Model
from tests.benchmarks import irelnet_rivals as rivals
from tests.benchmarks.unseen_waveforms import (
    accuracy,
    best_match,
    irelnet_alone,
    open_set,
    simulated,
    stacks,
)
from tests.conftest import SHARED_DATA

PLOT = Path("docs/images/irelnet-accuracy.svg")
_HARD_DB = -8
_PATHS_DB = (-2.0, -1.0, 0.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200, help="for the independent data")
    parser.add_argument("--curve-episodes", type=int, default=20, help="for each simulated point")
    parser.add_argument("--baseline-episodes", type=int, default=2_000, help="of training")
    parser.add_argument("--paper-episodes", type=int, default=20, help="of training")
    options = parser.parse_args()
    methods = {
        "pulseid": best_match,
        "IRelNet alone": irelnet_alone(Model.starter().irelnet),
        "prototypical network": rivals.prototypical(options.baseline_episodes),
        "plain relation network": rivals.plain_relation(options.baseline_episodes),
        "correlation": rivals.correlation,
    }
    independent = (SHARED_DATA / "waveforms").is_dir()
    title = f"{'Independent' if independent else 'Simulated'} data"
    levels = {
        db: stacks(SHARED_DATA / f"waveforms/snr{db:+d}") if independent else simulated(db)
        for db in (-10, -6, 0, 4)
    }
    points = {db: (classes, {}) for db, classes in levels.items()}
    _table(f"{title}, by SNR (dB)", _measure(methods, points, options.episodes))
    _open_set(title, {0: levels[0]}, options.episodes)
    _curves(methods, options.curve_episodes)
    paper = {"IRelNet, paper profile": rivals.paper_profile(options.paper_episodes)}
    _table(f"{title}, by SNR (dB)", _measure(paper, points, options.episodes))


def _curves(methods, count):
    hard = simulated(_HARD_DB)
    faded = {db: (simulated(db, path_gains_db=_PATHS_DB), {}) for db in (-10, -6, -2, 4)}
    panels = {
        "SNR (dB)": {db: (simulated(db), {}) for db in (-14, -12, -10, -8, -6, -2, 4)},
        f"Classes N, at {_HARD_DB} dB": {n: (hard, {"ways": n}) for n in (2, 3, 4, 5, 6)},
        f"Examples K, at {_HARD_DB} dB": {k: (hard, {"shots": k}) for k in (1, 2, 3, 6, 10)},
        "SNR (dB), Rayleigh fading": faded,
    }
    results = {}
    for title, points in panels.items():
        results[title] = _measure(methods, points, count)
        _table(title, results[title])
    _open_set("Simulated", {db: simulated(db) for db in (-10, -6, 0)}, count)
    _plot(results)


def _measure(methods, points, count):
    return {
        name: {x: accuracy(method, classes, count, **size) for x, (classes, size) in points.items()}
        for name, method in methods.items()
    }


def _open_set(title, levels, count):
    shares = {db: open_set(classes, count) for db, classes in levels.items()}
    rows = ("enrolled pulses called unknown", "strangers called unknown")
    table = {row: {db: pair[i] for db, pair in shares.items()} for i, row in enumerate(rows)}
    _table(f"{title}, open set, by SNR (dB)", table)


def _table(title, rows):
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(map(str, columns))} |\n|{' --- |' * (len(columns) + 1)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{100 * x:.1f}' for x in row.values())} |", flush=True)


def _plot(results):
    plt.rcParams.update({"svg.hashsalt": "pulseid", "svg.fonttype": "none"})
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), sharey=True, layout="constrained")
    for axis, (title, rows) in zip(axes.ravel(), results.items(), strict=True):
        for (name, row), marker in zip(rows.items(), "os^vx", strict=True):
            axis.plot(list(row), [100 * x for x in row.values()], marker=marker, label=name)
        axis.set(xlabel=title, xticks=list(row))
        axis.grid(alpha=0.3)
    figure.supylabel("Accuracy (%)")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    main()
