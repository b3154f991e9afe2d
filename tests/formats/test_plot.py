import re
from importlib.resources import files

import numpy as np
import pytest
from matplotlib.image import imread

from pulseid.core.errors import InputError, StorageError
from pulseid.core.features import Category
from pulseid.core.pulses import Pulses
from pulseid.formats import plot

LABELS = Category.of(["b", None, r"_a $\oops$", "unknown", "b"])
PULSES = Pulses(10**18 + np.arange(5) * 10**9, np.arange(1.0, 6.0) * 1e9, np.ones(5))


def test_each_pulse_is_drawn_under_its_label_and_names_stay_text(tmp_path):
    figure = plot.pulse_figure(PULSES, LABELS)
    names = [text.get_text() for text in figure.legends[0].get_texts()]
    drawn = [(line.get_color(), line.get_xydata().tolist()) for line in figure.axes[0].lines]
    assert dict(zip(names, drawn, strict=True)) == {
        "stray": (plot.STRAY_COLOUR, [[1, 2000]]),
        r"_a $\oops$": (plot.PALETTE[0], [[2, 3000]]),
        "b": (plot.PALETTE[1], [[0, 1000], [4, 5000]]),
        "unknown": (plot.UNKNOWN_COLOUR, [[3, 4000]]),
    }
    plot.plot_pulses(tmp_path / "plot.PNG", PULSES, LABELS)
    assert imread(tmp_path / "plot.PNG").shape[:2] == (780, 1560)


def test_no_pulses_give_empty_axes():
    assert not plot.pulse_figure(Pulses.empty(), Category.of([])).axes[0].lines


def test_a_bad_path_is_a_clear_error(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        plot.plot_pulses(tmp_path / "plot.doc", PULSES, LABELS)
    with pytest.raises(StorageError, match="No such file"):
        plot.plot_pulses(tmp_path / "absent" / "plot.png", PULSES, LABELS)


def test_thinning_keeps_small_groups_whole():
    groups = np.random.default_rng(1).permutation(np.repeat([-1, 3, 7], [20, 5000, 90_000]))
    rows = plot.thinned(groups, 1020)
    assert (np.diff(rows) > 0).all()
    assert np.unique(groups[rows], return_counts=True)[1].tolist() == [20, 500, 500]


def test_the_console_has_the_same_colours():
    script = files("pulseid.gateway").joinpath("console/plot.js").read_text()
    ours = [*plot.PALETTE, plot.UNKNOWN_COLOUR, plot.STRAY_COLOUR]
    assert re.findall(r"#[0-9a-f]{6}", script) == ours
