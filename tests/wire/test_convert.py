from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pulseid.core.errors import InputError
from pulseid.core.features import Category, FeatureTable
from pulseid.core.pulses import Pulses, Snippet
from pulseid.core.trains import Report, train_columns
from pulseid.trainer import examples
from pulseid.wire import reports, signals
from pulseid.wire.v1 import common_pb2 as pb

_EXTREMES = [0, 1, -1, 3, 1e9, 1e300, np.nan, np.inf]


@st.composite
def _columns(draw):
    """Mostly whole columns of a few lengths, so that the checks after the first are reached."""
    dtype = draw(st.sampled_from(["<f8", "<f4", "<i8", "<i4", "u1"]))
    count = draw(st.sampled_from([0, 1, 2, 4]))
    with np.errstate(all="ignore"):
        return (
            np.array([draw(st.sampled_from(_EXTREMES)) for _ in range(count)])
            .astype(dtype)
            .tobytes()
        )


_SCALARS = {
    Field.TYPE_BYTES: _columns() | st.binary(max_size=9),
    Field.TYPE_STRING: st.sampled_from(["", "a", "cu8", "cf32", "rf_type"]) | st.text(max_size=3),
    Field.TYPE_DOUBLE: st.sampled_from(_EXTREMES) | st.floats(),
    Field.TYPE_BOOL: st.booleans(),
    Field.TYPE_INT64: st.integers(-(2**63), 2**63 - 1),
    Field.TYPE_ENUM: st.integers(0, 4),
}


def any_fields(descriptor):
    """Values for any of a message's fields, straight from its descriptor."""

    def value(field):
        if not field.message_type:
            single = _SCALARS[field.type]
        elif field.message_type.GetOptions().map_entry:
            return st.dictionaries(*map(value, field.message_type.fields), max_size=2)
        else:
            single = any_fields(field.message_type)
        return st.lists(single, max_size=2) if field.is_repeated else single

    return st.fixed_dictionaries(
        {}, optional={each.name: value(each) for each in descriptor.fields}
    )


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        (pb.Pulses, signals.pulses_from_proto),
        (pb.Snippet, signals.snippet_from_proto),
        (pb.FeatureTable, signals.table_from_proto),
        (pb.Examples, examples.from_message),
        (pb.Verdicts, lambda message: reports.verdicts_from_proto(message).label.tolist()),
        (pb.Trains, lambda message: train_columns(reports.trains_from_proto(message))),
        (pb.Report, reports.report_from_proto),
    ],
)
@given(data=st.data())
def test_any_message_is_read_or_refused_as_input(kind, read, data):
    with suppress(InputError):
        assert read(kind(**data.draw(any_fields(kind.DESCRIPTOR)))) is not None


@given(st.data(), st.integers(1, 20), st.booleans())
def test_pulses_come_back_exactly(data, count, baseband):
    def column(dtype, elements):
        return data.draw(arrays(dtype, count, elements=elements))

    pulses = Pulses(
        column(np.int64, st.integers(-(2**61), 2**61)),
        column(np.float64, st.floats(-1e12, 1e12)),
        column(np.float64, st.floats(1e-3, 1e9)),
        aoa_deg=column(np.float32, st.floats(0, 360, width=32) | st.just(np.nan)),
        baseband=baseband,
    )
    back = signals.pulses_from_proto(
        pb.Pulses.FromString(signals.pulses_to_proto(pulses).SerializeToString())
    )
    np.testing.assert_equal(vars(back), vars(pulses))


@given(
    st.lists(st.tuples(st.floats(-1e30, 1e30) | st.just(np.nan), st.text(max_size=2)), max_size=9)
)
def test_a_table_comes_back_exactly_with_only_the_levels_in_use(cells):
    numbers = np.array([0.0, *(number for number, _ in cells)])
    texts = Category.of(["unused", *(text for _, text in cells)])
    table = FeatureTable({"x": numbers, "y": -numbers}, {"kind": texts})[1:]
    back = signals.table_from_proto(signals.table_to_proto(table))

    np.testing.assert_equal(dict(back.numbers), dict(table.numbers))
    assert back.categories["kind"].tolist() == [text or None for _, text in cells]
    assert "unused" not in back.categories["kind"].levels or len(texts.levels) == 1


def test_columns_are_little_endian_whatever_the_arrays_were():
    message = signals.pulses_to_proto(
        Pulses(np.array([258], ">i4"), [1], np.array([2], np.float32))
    )
    assert message.toa_ns == b"\x02\x01" + bytes(6)
    assert (message.rf_hz, message.pw_ns) == (bytes(6) + b"\xf0\x3f", bytes(7) + b"\x40")


def test_a_pulse_keeps_its_iq_and_one_without_keeps_none():
    iq = np.array([None, Snippet(np.array([1 + 2j], np.complex64), 1e6, 4e8)])
    pulses = Pulses(np.arange(2), np.ones(2), np.ones(2), iq=iq)
    none, snippet = signals.pulses_from_proto(signals.pulses_to_proto(pulses)).iq
    assert (none, snippet.samples.tolist(), snippet.rate_hz, snippet.center_hz) == (
        None,
        [1 + 2j],
        1e6,
        4e8,
    )


def test_an_empty_report_takes_no_bytes():
    message = reports.report_to_proto(Report.empty())
    assert (message.ByteSize(), reports.report_from_proto(message).merges.shape) == (0, (0, 2))


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_an_impossible_number_is_refused_by_row_and_column(value):
    table = FeatureTable({"x": np.ones(3), "y": np.array([1, 1, value])}, {})
    with pytest.raises(InputError, match="Row 3, column y"):
        signals.table_from_proto(signals.table_to_proto(table))
