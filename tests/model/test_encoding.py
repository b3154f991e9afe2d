import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.features import Category, FeatureTable
from pulseid.learn.scales import fit_encoding
from pulseid.model.encoding import INPUT_SCALE
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters

TABLE, LABELS = simulate_catalogue(invent_emitters(12, seed=1), 300, seed=2, imbalance=1)
ENCODING, _ = fit_encoding(TABLE, LABELS.codes, plain=False)


def encoded(encoding, table):
    return encoding.encode(*encoding.measure(table)) / INPUT_SCALE


def test_measures_follow_their_formulas():
    measures, _ = ENCODING.measure(TABLE)
    for at, (low, mean, high) in enumerate(TABLE.standard_arrays()[0].reshape(3, 3, -1)):
        mid, noise = (low + high) / 2, ENCODING.constants[3 * at + 1, 0]
        expected = [
            np.log(mid * ENCODING.constants[3 * at, 1]),
            np.log(noise + (high - low) / mid),
            (mean - mid) / (high - low + noise * mid),
        ]
        assert np.allclose(measures[3 * at : 3 * at + 3], expected, rtol=0, atol=1e-6)


def test_waves_are_sines_and_cosines():
    waves = len(ENCODING.cycles)
    angle = 2 * np.pi * ENCODING.measure(TABLE)[0][ENCODING.sources[:waves]].T * ENCODING.cycles
    inputs = encoded(ENCODING, TABLE)[:, : 2 * waves]
    assert np.abs(inputs[:, 0::2] - np.sin(angle)).max() < 0.065
    assert np.abs(inputs[:, 1::2] - np.cos(angle)).max() < 0.065


def test_paper_encoding_is_z_scores_and_one_hot():
    encoding, _ = fit_encoding(TABLE, LABELS.codes, plain=True)
    numbers, types = TABLE.standard_arrays()
    inputs = encoded(encoding, TABLE)
    assert np.allclose(inputs[:, :9], (numbers.T - numbers.mean(1)) / numbers.std(1), atol=1e-3)
    one_hot = np.hstack([np.eye(size)[codes] for size, codes in zip((3, 6, 2), types, strict=True)])
    assert np.array_equal(inputs[:, 10:21], one_hot)


def test_levels_go_by_their_text_and_unseen_ones_are_blank():
    table = FeatureTable({}, {"kind": Category.of(["a", "b", "a"])})
    encoding, _ = fit_encoding(table, np.zeros(3, np.int32), plain=False)
    later = FeatureTable({}, {"kind": Category.of(["new", "b", None, "a"])})
    assert encoded(encoding, later).tolist() == [[0, 0], [0, 1], [0, 0], [1, 0]]
    assert encoding.measure(later)[1].tolist() == [[2, 1, -1, 0]]


@given(st.floats(), st.floats())
def test_inputs_saturate_in_order_and_never_wrap(first, second):
    table = FeatureTable({"x": np.array([-1.0, 0.0, 1.0])}, {})
    encoding, _ = fit_encoding(table, np.zeros(3, np.int32), plain=True)
    values = np.array([first, second])
    with np.errstate(over="ignore"):
        expected = np.clip(np.where(np.isnan(values), 0, values) / np.std([-1, 0, 1]), -8, 8)
    assert np.allclose(
        encoded(encoding, FeatureTable({"x": values}, {}))[:, 0], expected, atol=1e-3
    )
