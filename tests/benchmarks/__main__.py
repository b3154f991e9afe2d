"""`make bench`: run the benchmarks, each in a process of its own, and print one table.

Name some (`rirda rest`) to run only those. With `--write`, their rows replace those in
docs/performance.json, and the table and chart of docs/performance.md are drawn again.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

from tests.benchmarks.harness import Row, measure

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
NAMES = [
    "rirda",
    "irelnet",
    "rest",
    "edge",
    "files",
    "deinterleave",
    "detect",
    "interfaces",
    "trainer",
]


def table(rows):
    lines = ["| work | pulseid | peer | ratio | share of limit | target |", "| --- " * 6 + "|"]
    for row in rows:
        peer = f"{row.peer}: {figure(row.peer_figure)}" if row.peer_figure is not None else ""
        cells = [
            row.work,
            f"{figure(row.ours)} {row.unit}",
            peer,
            f"{figure(row.speedup)}x" if peer else "",
            f"{row.share_of_limit:.0%}" if row.share_of_limit else "",
            row.target + {True: " (met)", False: " (**missed**)", None: ""}[row.met],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def figure(value):
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def draw(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row.speedup and row.target]
    picture = Figure(figsize=(10, 0.3 * len(rows) + 1), layout="constrained")
    axes = picture.subplots()
    bars = axes.barh(
        range(len(rows)),
        [row.speedup for row in rows],
        color=["#c2572b" if row.met is False else "#2a7ab0" for row in rows],
        tick_label=[row.work for row in rows],
        log=True,
    )
    axes.bar_label(bars, [f" {figure(row.speedup)}x  {row.peer}" for row in rows], fontsize=8)
    axes.axvline(1, color="0.3", linewidth=0.8, alpha=0.4)
    axes.set_xlabel("speed relative to the peer (orange misses its target)")
    axes.margins(y=0.01)
    axes.set_xlim(0.1, 5_000)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    picture.savefig(path, dpi=110)


def write(measured):
    store, page = DOCS / "performance.json", DOCS / "performance.md"
    saved = json.loads(store.read_text()) if store.exists() else {}
    saved |= {name: [asdict(row) for row in rows] for name, rows in measured.items()}
    store.write_text(json.dumps(saved, indent=1, sort_keys=True) + "\n")
    rows = [Row(**row) for name in NAMES for row in saved.get(name, ())]
    old_table = re.compile(r"^\| work \|.*\n(\|.*\n)*", re.MULTILINE)
    page.write_text(old_table.sub(lambda _: table(rows) + "\n", page.read_text(), count=1))
    draw(rows, DOCS / "images" / "performance.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(NAMES))
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    # Warm caches include Python's own, for pulseid and for the peers alike.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measured = {}
    for name in arguments.names or NAMES:
        print(f"Measuring {name}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measured[name] = pool.submit(measure, name).result()
        if arguments.write:
            write(measured)
    print(table([row for rows in measured.values() for row in rows]))


if __name__ == "__main__":
    main()
