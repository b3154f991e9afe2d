from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.features import STANDARD_NUMBERS
from pulseid.core.pulses import Pulses
from pulseid.dsp.features import sightings_of
from pulseid.dsp.sorting import sort_into
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from tests.dsp.tracking import read_labelled


def pulses_of(pris_us, count=24, rf_mhz=(3000,), pw_us=(2,), lost=()):
    sent = count + len(lost)
    toa_ns = np.cumsum(np.resize(pris_us, sent) * 1000).astype(np.int64)
    pulses = Pulses(toa_ns, np.resize(rf_mhz, sent) * 1e6, np.resize(pw_us, sent) * 1e3)
    return pulses[np.delete(np.arange(sent), list(lost))]


def first_row(pulses):
    features = sightings_of(pulses, np.zeros(len(pulses), np.int64)).features
    row = {name: column[0] for name, column in features.numbers.items()}
    return row | {name: column.tolist()[0] for name, column in features.categories.items()}


def test_a_clean_window_gives_plain_minima_means_and_maxima():
    rng = np.random.default_rng(0)
    pris, rf, pw = rng.uniform(900, 1100, 24), rng.uniform(2950, 3050, 24), rng.normal(2, 0.05, 24)
    row = first_row(pulses_of(pris, 24, rf, pw))
    expected = [reduce(x) for x in (rf, pris[1:], pw) for reduce in (np.min, np.mean, np.max)]
    np.testing.assert_allclose([row[name] for name in STANDARD_NUMBERS], expected, rtol=2e-6)
    assert (row["rf_type"], row["pri_type"], row["pw_type"]) == ("agile", "jitter", "fixed")


@pytest.mark.parametrize("lost", [(), (3,), (2, 9, 10, 17)])
@pytest.mark.parametrize(
    ("kind", "pris_us"),
    [
        ("fixed", [500]),
        ("stagger", [400, 520, 450]),
        ("stagger", [100, 250, 430]),
        ("slide", np.linspace(400, 600, 8)),
        ("dwell", np.repeat([400, 600, 470], 8)),
        ("wobble", 500 + 100 * np.sin(np.arange(12) * np.pi / 6)),
    ],
)
def test_pri_patterns_survive_lost_pulses(kind, pris_us, lost):
    row = first_row(pulses_of(pris_us, lost=lost))
    assert row["pri_type"] == kind
    assert row["pri_min_us"] == pytest.approx(min(pris_us), rel=1e-4)
    assert row["pri_max_us"] == pytest.approx(max(pris_us), rel=1e-4)
    assert row["pri_mean_us"] == pytest.approx(np.mean(pris_us), rel=0.08)


def test_half_the_pulses_lost_and_a_scan_gap():
    pulses = pulses_of([500], lost=[1, 3, 4, 7, 9, 10, 11, 14, 16, 19, 20, 23, 25, 28, 30, 31, 33])
    pulses.toa_ns[12:] += 2_000_123_000
    row = first_row(pulses)
    assert (row["pri_min_us"], row["pri_mean_us"], row["pri_max_us"]) == (500, 500, 500)


@pytest.mark.parametrize("phase", [0.05, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("pris_us", [[500], [450, 550]])
def test_two_strays_change_nothing(pris_us, phase):
    clean = pulses_of(pris_us, 22)
    strays = Pulses(clean.toa_ns[[4, 15]] + int(phase * 450e3), np.full(2, 9e9), np.full(2, 4e4))
    both = Pulses.concatenate([clean, strays])
    assert first_row(both[np.argsort(both.toa_ns)]) == pytest.approx(first_row(clean))


def test_types_of_simulated_modes():
    emitters = [replace(each, modes=each.modes[:1]) for each in invent_emitters(120, 77)]
    table, labels = simulate_catalogue(emitters, 6000, 1, imbalance=1)
    modes = [emitters[code].modes[0] for code in labels.codes]
    truth = {
        "rf_type": [mode.rf_type for mode in modes],
        "pri_type": [mode.pri_type for mode in modes],
        "pw_type": ["fixed" if len(mode.pw_ns) == 1 else "pair" for mode in modes],
    }
    for name, kinds in truth.items():
        assert np.mean(np.array(kinds) == table.categories[name].tolist()) > 0.97


def test_windows_tails_and_skipped_pulses():
    pulses = pulses_of([500], 60)
    train = np.where(np.arange(60) < 53, 7, -1)
    train[-1] = 900
    sightings = sightings_of(pulses, train)
    assert sightings.train.tolist() == [7, 7, 7, 900]
    assert sightings.pulses.tolist() == [24, 24, 5, 1]
    assert sightings.first_ns.tolist() == pulses.toa_ns[[0, 24, 48, 59]].tolist()
    assert sightings.last_ns.tolist() == pulses.toa_ns[[23, 47, 52, 59]].tolist()
    assert sightings.features.categories["pri_type"].tolist() == ["fixed"] * 3 + [None]
    assert np.isnan(sightings.aoa_deg).all()
    assert len(sightings_of(Pulses.empty(), np.empty(0, np.int64))) == 0


def test_bearings_average_across_north_and_empty_cells_are_skipped():
    column = np.resize(np.float32([358, 4, np.nan]), 24)
    pulses = replace(pulses_of([500]), aoa_deg=column, amplitude_db=column)
    sightings = sightings_of(pulses, np.zeros(24, np.int64))
    assert (sightings.aoa_deg[0], sightings.amplitude_db[0]) == (1, 181)


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, 1.0]), max_size=150))
def test_the_sort_agrees_with_numpy(values):
    values = np.tile(values, 3).astype(np.float64)
    out = np.empty(len(values))
    sort_into(values.copy(), len(values), out)
    np.testing.assert_array_equal(out, np.sort(values))


def test_features_mean_what_an_independent_catalogue_means(shared_data):
    """Each sighting of the survey lies among its emitter's rows in the catalogue."""
    path = shared_data / "scenes" / "survey-16.csv"
    pulses, codes = read_labelled(path)
    sightings = sightings_of(pulses, codes)[::10]
    names = np.unique(np.loadtxt(path, str, delimiter=",", skiprows=1, usecols=-1))
    rows = np.loadtxt(shared_data / "catalogue" / "test.csv", str, delimiter=",", skiprows=1)
    numbers = np.log(sightings.features.standard_arrays()[0].T)
    types = np.array([column.tolist() for column in sightings.features.categories.values()]).T
    distances, agreed = [], []
    for row, kinds, code in zip(numbers, types, sightings.train, strict=True):
        theirs = rows[rows[:, -1] == names[code]]
        off = np.abs(np.log(theirs[:, 3:-1].astype(float)) - row).max(axis=1)
        distances.append(off.min())
        agreed.append(kinds == theirs[off.argmin(), :3])
    assert np.quantile(distances, 0.9) < 0.05
    assert (np.mean(agreed, axis=0) > 0.9).all(), np.mean(agreed, axis=0)
