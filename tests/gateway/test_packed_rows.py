import json
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_bytes
from pulseid.gateway.packed_rows import merged, pack_json, pack_table
from pulseid.wire.signals import table_from_proto

NAMES = ("pw_min_us", "gain", "rf_type", "kind")
OPTIONS = ReadOptions(features=NAMES, categories=NAMES[2:], expect="features")
# Blank space makes a body long, and a long body has another parser.
PADDINGS = (b"", b" " * 3000)
NUMBERS = st.integers(-(10**18), 10**18) | st.floats(-1e28, 1e28)
PLAIN = st.tuples(NUMBERS, NUMBERS, st.sampled_from(["hop", "x"]), st.sampled_from('Aaé"['))
ODD = st.sampled_from([None, True, False, 7, 2.5, 1e30, -1e31, 10**40, float("nan")])
ODD |= st.sampled_from(["", " ", "Hop", "a ", "7", "\ud800", "x" * 99, [], [1], [1, 2], {"a": 1}])


def listed(table):
    return {name: column.tolist() for name, column in (table.numbers | table.categories).items()}


def bodies(rows):
    columns = dict(zip(NAMES, map(list, zip(*rows, strict=True)), strict=True))
    for shape in (columns, [dict(zip(NAMES, row, strict=True)) for row in rows]):
        yield from (json.dumps({"rows": shape}).encode() + each for each in PADDINGS)


@given(st.lists(st.lists(PLAIN, min_size=1, max_size=4), min_size=1, max_size=3))
def test_plain_tables_merge_into_all_their_rows_in_order(tables):
    expected = listed(read_bytes(next(bodies([*chain(*tables)])), OPTIONS).table)
    for alike in zip(*map(bodies, tables), strict=True):
        parts = [pack_json(body, OPTIONS) for body in alike]
        assert listed(table_from_proto(merged(parts))) == expected
        parts[0] = pack_table(read_bytes(alike[0], OPTIONS).table)
        assert listed(table_from_proto(merged(parts))) == expected


@settings(max_examples=400)
@given(st.lists(PLAIN.map(list), min_size=1, max_size=3), st.integers(0, 11), ODD)
def test_an_odd_cell_is_read_as_in_a_file_or_left_to_that_reader(rows, place, cell):
    rows[place // 4 % len(rows)][place % 4] = cell
    for body in bodies(rows):
        if packed := pack_json(body, OPTIONS):
            source = read_bytes(body, OPTIONS)
            assert listed(table_from_proto(merged([packed]))) == listed(source.table)
            assert not source.notes


@pytest.mark.parametrize("padding", PADDINGS, ids=["short", "long"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{"rows":{"a":[1],"a":[2]}}', [2]),
        (b'{"rows":{"a":[1]},"rows":{"a":[2]}}', [2]),
        (b'{"rows":{"a":[1],"other":["x"]},"sent":1}', [1]),
        (b'{"rows":{"a":[1,[],[2,3]]}}', None),
        (b'{"rows":{"a":[1,2],"other":[1]}}', None),
        (b'{"rows":{"a":[1],"other":"["}}', None),
        (b'{"rows":{"a":[]}}', None),
        (b'{"rows":{"b":[1]}}', None),
        (b'{"rows":{"a":[1]', None),
    ],
)
def test_both_parsers_agree_on_odd_shapes(body, expected, padding):
    packed = pack_json(body + padding, ReadOptions(features=("a",)))
    assert (packed and listed(table_from_proto(merged([packed])))["a"]) == expected


def test_empty_cells_of_a_table_stay_empty():
    table = read_bytes(b"pw_min_us,gain,rf_type,kind\n1,,hop,\n2,3,,b\n", OPTIONS).table
    assert str(listed(table_from_proto(merged([pack_table(table)])))) == str(listed(table))


def test_what_needs_a_unit_or_a_correction_is_left_to_the_reader():
    assert pack_json(b'{"rows":{"pw_min_ns":[1]}}', ReadOptions(features=NAMES[:1])) is None
    assert pack_json(b'{"rows":{"rf_min_mhz":[1]}}', ReadOptions(ppm=5)) is None
