import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.errors import InputError, LimitError, StorageError
from pulseid.core.features import Category
from pulseid.core.names import checked_emitter_name
from pulseid.core.pulses import Pulses
from pulseid.core.storage import write_atomically
from pulseid.core.trains import after_merges

WORDS = st.lists(st.sampled_from(["a", "b", "c", "d", None]), max_size=8)


@given(st.lists(WORDS, min_size=1, max_size=4))
def test_joined_categories_keep_their_text(parts):
    joined = Category.concatenate([Category.of(part) for part in parts])
    assert joined.tolist() == [word for part in parts for word in part]


def test_a_column_that_one_part_lacks_is_nan_there():
    bare = Pulses(np.array([1]), np.array([2.0]), np.array([3.0]))
    with_bearing = Pulses(np.array([4]), np.array([5.0]), np.array([6.0]), aoa_deg=np.float32([7]))
    joined = Pulses.concatenate([bare, with_bearing])
    np.testing.assert_array_equal(joined.aoa_deg, [np.nan, 7])
    assert joined.amplitude_db is None


@pytest.mark.parametrize("column", ["rf_hz", "pw_ns"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_impossible_pulses_are_refused_by_row_and_column(column, value):
    columns = {"toa_ns": np.arange(3), "rf_hz": np.ones(3), "pw_ns": np.ones(3)}
    columns[column][1] = value
    with pytest.raises(InputError, match=f"Row 2, column {column}"):
        Pulses(**columns).check()


@given(st.permutations(range(1, 9)), st.data())
def test_merges_apply_in_order(numbers, data):
    merges = [(n, data.draw(st.sampled_from(numbers[k + 1 :]))) for k, n in enumerate(numbers[:5])]
    train = expected = np.arange(-1, 11)
    for absorbed, kept in merges:
        expected = np.where(expected == absorbed, kept, expected)
    np.testing.assert_array_equal(after_merges(train, np.array(merges)), expected)


@pytest.mark.parametrize(
    ("name", "error"),
    [(" ", InputError), ("Unknown", InputError), ("a\nb", InputError), ("x" * 129, LimitError)],
)
def test_unusable_names_are_refused(name, error):
    with pytest.raises(error):
        checked_emitter_name(name)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(StorageError, match="taken"):
        write_atomically(tmp_path / "taken", b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
