"""Pulses as carrier against time, coloured by emitter: the picture that the console shows."""

from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pulseid.core.arrays import Int32s, Int64s
from pulseid.core.errors import InputError, StorageError, UnavailableError
from pulseid.core.features import MISSING, Category
from pulseid.core.names import UNKNOWN
from pulseid.core.pulses import Pulses

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The console's plot.js has the same colours.
PALETTE = (
    *("#2563eb", "#f59e0b", "#10b981", "#8b5cf6", "#06b6d4", "#ec4899", "#84cc16", "#a16207"),
    *("#0f766e", "#f97316", "#6366f1", "#c026d3", "#38bdf8", "#4d7c0f", "#eab308", "#64748b"),
)
UNKNOWN_COLOUR = "#dc2626"
STRAY_COLOUR = "#b6bfcc"
_MOST_POINTS = 100_000
_MOST_LEGEND_ENTRIES = 48


def thinned(groups: Int32s | Int64s, most: int) -> Int64s:
    """Rows to draw, in order: at most `most` (or one a group), thinning the largest groups first.

    The choice within a group is random but repeatable; every n-th pulse would hide the hops of an
    emitter whose pattern divides n.
    """
    if len(groups) <= most:
        return np.arange(len(groups))
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    rng, kept = np.random.default_rng(0), []
    for done, rows in enumerate(sorted(members, key=len)):
        share = min(len(rows), max(1, most // (len(members) - done)))
        kept.append(rng.choice(rows, share, replace=False))
        most -= share
    return np.sort(np.concatenate(kept))


def pulse_figure(pulses: Pulses, labels: Category) -> "Figure":
    """Draw each pulse under its label. A missing label is a stray pulse."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise UnavailableError(
            "Plots need matplotlib. Install pulseid with its `plot` extra."
        ) from error
    rows = thinned(labels.codes, _MOST_POINTS)
    codes, rf_mhz = labels.codes[rows], pulses.rf_hz[rows] / 1e6
    time_s = (pulses.toa_ns[rows] - (pulses.toa_ns.min() if len(pulses) else 0)) / 1e9
    present = {labels.levels[code]: code for code in np.unique(codes) if code != MISSING}
    layers: list[tuple[str, int, dict[str, Any]]] = [
        ("stray", MISSING, {"color": STRAY_COLOUR, "marker": "s", "markersize": 0.8})
    ]
    for name, colour in zip(sorted(present.keys() - {UNKNOWN}), cycle(PALETTE)):
        layers.append((name, present[name], {"color": colour, "marker": "s", "markersize": 1.5}))
    if UNKNOWN in present:
        cross = {"color": UNKNOWN_COLOUR, "marker": "x", "markersize": 3, "markeredgewidth": 0.6}
        layers.append((UNKNOWN, present[UNKNOWN], cross))

    figure = Figure(figsize=(12, 6), dpi=130, layout="constrained")
    axes = figure.subplots()
    lines, names = [], []
    for name, code, style in layers:
        if (mine := codes == code).any():
            lines += axes.plot(time_s[mine], rf_mhz[mine], linestyle="", **style)
            names.append(name if len(name) <= 24 else f"{name[:23]}…")
    if len(in_trains := rf_mhz[codes != MISSING]):
        # Strays fall anywhere in the band, and would squeeze the emitters into one line.
        margin = max(0.05 * np.ptp(in_trains), 1e-5 * abs(in_trains.max())) or 1
        axes.set_ylim(in_trains.min() - margin, in_trains.max() + margin)
    axes.set_xlabel("Time from the first pulse (s)")
    axes.set_ylabel("Offset from the tuning (MHz)" if pulses.baseband else "Carrier (MHz)")
    axes.ticklabel_format(useOffset=False)
    axes.grid(color="#e4e8ee")
    axes.spines[:].set_visible(False)
    if lines:
        shown = slice(-_MOST_LEGEND_ENTRIES, None)
        legend = figure.legend(
            lines[shown], names[shown], loc="outside lower center", ncols=6, markerscale=4
        )
        legend.set_frame_on(False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def plot_pulses(path: Path, pulses: Pulses, labels: Category) -> None:
    """Save `pulse_figure` in the format that the suffix of `path` names."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in {"png", "svg", "pdf", "jpg", "jpeg"}:
        raise InputError(f"Cannot save a plot as {path}. End its name in .png, .svg, .pdf or .jpg.")
    try:
        pulse_figure(pulses, labels).savefig(path, format=kind)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
