import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.features import Category, FeatureTable
from pulseid.learn import split
from pulseid.learn.scales import fit_encoding
from pulseid.model.replay import HELD_OUT, TRAIN, Replay
from tests.learn.rirda_models import LATER, grown_model, sighted


def table_of(values):
    return FeatureTable({"x": np.asarray(values, float)}, {})


def gathered(table, labels, groups=None, held_out=None, base=None):
    return split.gather(table, labels, groups, held_out, base)[1]


def test_each_class_is_split_seven_one_two_in_any_order():
    table, labels = table_of(range(1065)), Category.of("a" * 1000 + "b" * 50 + "c" * 15)
    rows = gathered(table, labels)
    shares = [np.bincount(rows.role[rows.number == k], minlength=3).tolist() for k in range(3)]
    assert shares == [[700, 100, 200], [35, 5, 10], [15, 0, 0]]
    order = np.random.default_rng(0).permutation(len(table))
    assert np.array_equal(gathered(table[order], labels[order]).role, rows.role[order])


@given(st.integers(1, 60), st.integers(1, 8), st.booleans())
def test_groups_stay_whole_and_every_class_is_trained(group_count, classes, shared):
    rng = np.random.default_rng(group_count)
    code, groups = rng.integers(classes, size=600), rng.integers(group_count, size=600)
    groups = groups if shared else groups * classes + code
    rows = gathered(table_of(rng.random(600)), Category.of(map(str, code)), groups)
    assert all(len(set(rows.role[groups == group])) == 1 for group in set(groups))
    assert (np.bincount(rows.number, rows.role == TRAIN) >= np.bincount(rows.number) / 3).all()


def test_callers_choice_is_held_out_unless_nothing_would_be_left():
    chosen = np.r_[np.arange(100) % 3 == 0, np.ones(10, bool)]
    rows = gathered(table_of(range(110)), Category.of("a" * 100 + "b" * 10), held_out=chosen)
    assert np.array_equal(rows.role[:100] == HELD_OUT, chosen[:100])
    assert (rows.role[100:] == TRAIN).all()


def test_mode_heard_in_one_group_is_trained_on():
    groups = np.repeat(np.arange(10), 30)
    values = np.random.default_rng(0).normal(size=300)
    rows = gathered(table_of(values), Category.of("a" * 300), groups)
    lone = groups == groups[rows.role == HELD_OUT][0]
    rows.table.numbers["x"][lone] += 100
    encoding, trusts = fit_encoding(rows.table, rows.number, plain=False)
    split.cover_modes(rows, encoding, trusts, rows.fresh)
    assert (rows.role[lone] == TRAIN).all()
    assert (rows.role == HELD_OUT).sum() == 30


def test_rows_given_again_count_once_keep_their_role_and_take_the_new_label():
    trained = grown_model()
    base = trained.classifier, trained.training
    before = Replay.from_training(trained.training, trained.classifier)
    table, labels = sighted(LATER, 50, seed=2)
    corrected = Category.of(["E00", *labels.tolist()[1:]])
    rows = gathered(table, corrected, held_out=np.arange(len(table)) % 2 == 0, base=base)
    assert sorted(zip(rows.key, rows.role, strict=True)) == sorted(
        zip(before.key, before.role, strict=True)
    )
    assert rows.number[rows.fresh].tolist() == [0]


def test_stored_rows_are_bounded_and_keep_old_and_new():
    rows = gathered(table_of(range(20_000)), Category.of("a" * 20_000))
    rows.fresh[:5000] = False
    kept = split.bounded(rows)
    assert np.bincount(kept.role).tolist() == [400, 60, 200]
    assert 0.2 < kept.fresh.mean() < 0.3
