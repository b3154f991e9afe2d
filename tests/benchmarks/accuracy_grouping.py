"""How unknown rows fall into candidates: `python -m tests.benchmarks.accuracy_grouping [CSV...]`.

A file is a table of standard features with an `emitter` column.
"""

import sys
from pathlib import Path

import numpy as np

from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.recognize.grouping import Groups, signatures
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters


def score(table, labels):
    """The share of rows whose candidate is mostly their emitter's, and how many of the largest
    candidates hold nine rows in ten."""
    group = Groups.empty().assign(signatures(table.standard_arrays()[0]))
    counts = np.zeros((group.max() + 1, len(labels.levels)))
    np.add.at(counts, (group, labels.codes), 1)
    covered = np.sort(counts.sum(axis=1))[::-1].cumsum() / len(group)
    return counts.max(axis=1).sum() / len(group), int((covered < 0.9).sum()) + 1


def main():
    cases = {}
    for seed in (101, 102, 103):
        emitters = invent_emitters(24, seed)
        name = f"simulator, seed {seed}, {sum(len(each.modes) for each in emitters)} modes"
        cases[name] = simulate_catalogue(emitters, 4_800, seed, imbalance=1)
    for path in map(Path, sys.argv[1:]):
        source = read_path(path, ReadOptions(label="emitter"))
        cases[path.name] = source.table, source.labels
    for name, (table, labels) in cases.items():
        purity, needed = score(table, labels)
        print(f"{name}: {len(labels.levels)} emitters, purity {purity:.1%}, {needed} candidates")


if __name__ == "__main__":
    main()
