import numpy as np
import pytest

from pulseid.core.errors import InputError
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_bytes, source_from_columns


def listed(table):
    return {k: v.tolist() for k, v in {**table.numbers, **table.categories}.items()}


def test_columns_are_numbers_or_categories_and_the_label_is_neither():
    body = b",gain,Band,code,emitter\n0,1.5,X,1,007\n1,,s ,2,1.10\n2,3,,1,\n"
    source = read_bytes(body, ReadOptions(label="EMITTER", categories=("code",)))
    assert source.table.numbers["gain"] == pytest.approx([1.5, np.nan, 3], nan_ok=True)
    assert list(source.table.numbers) == ["gain"]
    assert source.table.categories["Band"].tolist() == ["X", "s", None]
    assert source.table.categories["code"].tolist() == ["1", "2", "1"]
    assert source.labels.tolist() == ["007", "1.10", None]
    assert source.notes == (
        "Kept 1 row with no gain (first: row 2).",
        "Kept 1 row with no Band (first: row 3).",
    )


def test_the_label_is_not_a_feature_even_if_it_is_asked_for():
    options = ReadOptions(label="emitter", features=("a", "emitter"))
    assert listed(read_bytes(b"a,emitter\n1,x\n", options).table) == {"a": [1]}


def test_standard_features_in_any_spelling_and_unit():
    table = read_bytes("RF Mean (GHz);PRI_MIN_MS;Rf Type\n9,4;1,5;\uff28op \n".encode()).table
    assert listed(table) == {"rf_mean_mhz": [9400], "pri_min_us": [1500], "rf_type": ["hop"]}


def test_only_the_wanted_columns_are_read_under_the_models_names():
    options = ReadOptions(features=("Gain dB", "b"), columns={"b": "third"})
    table = read_bytes(b"GAIN_DB,other,third\n1,inf,2\n", options).table
    assert listed(table) == {"Gain dB": [1], "b": [2]}
    with pytest.raises(InputError, match=r"no column x, y\. The columns are a, b"):
        read_bytes(b"a,b\n1,2\n", ReadOptions(features=("a", "x", "y")))


def test_a_time_column_alone_does_not_make_a_pulse_list():
    assert listed(read_bytes(b"time,a\n1,2\n").table) == {"time": [1], "a": [2]}
    with pytest.raises(InputError, match="No column holds the carrier"):
        read_bytes(b"time,a\n1,2\n", ReadOptions(expect="pulses"))


def test_numbered_headers_and_tables_of_text():
    source = read_bytes(b"0,1,2,class\n5,6,7,a\n", ReadOptions(label="class"))
    assert listed(source.table) == {"0": [5], "1": [6], "2": [7]}
    assert listed(read_bytes(b"a;b\nx;y\nz;y\n").table) == {"a": ["x", "z"], "b": ["y", "y"]}


def test_a_column_that_starts_empty_is_still_numbers():
    body = b"a,b\n" + b"1,\n" * 300 + b"1,2.5\n"
    assert read_bytes(body).table.numbers["b"][-1] == 2.5


def test_one_word_among_numbers_is_an_error_and_not_a_category():
    with pytest.raises(InputError, match="Row 2, column a: 'about 2' is not a number"):
        read_bytes(b"a,b\n1,x\nabout 2,x\n3,x\n")


def test_labels_that_differ_only_in_case_are_pointed_out():
    source = read_bytes(b"a,e\n1,Ship\n2,ship\n", ReadOptions(label="e"))
    assert "'Ship' and 'ship'" in source.notes[0]


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e300", "true", "[1]"])
def test_impossible_values_name_their_row_and_column(value):
    options = ReadOptions(features=("a", "rf_min_mhz"))
    for body in (
        f"a,rf_min_mhz\n1,1\n2,{value}\n",
        f'{{"rows":{{"a":[1,2],"rf_min_mhz":[1,{value}]}}}}',
        f'{{"rows":[{{"a":1,"rf_min_mhz":1}},{{"a":2,"rf_min_mhz":{value}}}]}}',
    ):
        with pytest.raises(InputError, match=r"^Row 2, column rf_min_mhz: "):
            read_bytes(body.encode(), options)


def test_ppm_raises_the_carriers_of_a_feature_table_or_says_that_it_cannot():
    options = ReadOptions(ppm=1000)
    source = read_bytes(b"rf_min_ghz,rf_mean_mhz,pw_min_us\n3,2000,5\n", options)
    expected = {"rf_min_mhz": 3003, "rf_mean_mhz": 2002, "pw_min_us": 5}
    assert {k: v[0] for k, v in source.table.numbers.items()} == pytest.approx(expected)
    assert not source.notes
    assert "--ppm unused" in read_bytes(b"carrier,a\n3,4\n", options).notes[0]


@pytest.mark.parametrize("line", ["  ", "# a note", "```", "Total,3,"])
def test_a_line_that_is_no_row_is_not_read_as_one(line):
    source = read_bytes(f"kind,a,b\nx,1,p\ny,2,q\n{line}\n".encode())
    assert listed(source.table) == {"a": [1, 2], "kind": ["x", "y"], "b": ["p", "q"]}


def test_a_standard_type_is_read_whatever_its_case_or_full_stop():
    columns = {"rf_type": ["Fixed.", " HOP", "fixed"], "rf_mean_mhz": [1.0, 2.0, 3.0]}
    table = source_from_columns(columns).table
    assert table.categories["rf_type"].tolist() == ["fixed", "hop", "fixed"]
