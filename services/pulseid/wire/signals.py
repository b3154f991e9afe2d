"""Pulses, I/Q and feature tables, to and from their messages. Reading one validates it."""

from collections.abc import Sequence

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import SHORT_ROWS
from pulseid.core.errors import InputError, LimitError
from pulseid.core.examples import Examples
from pulseid.core.features import MAX_FEATURE, MISSING, Category, FeatureTable
from pulseid.core.pulses import MAX_RF_HZ, Pulses, Samples, Snippet
from pulseid.formats.samples import check_finite
from pulseid.wire.packing import (
    COMPLEX64,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    check_codes,
    is_modest,
    pack_fields,
    packed,
    unpack_fields,
    unpacked,
)
from pulseid.wire.v1 import common_pb2 as pb

_REQUIRED = {"toa_ns": INT64, "rf_hz": FLOAT64, "pw_ns": FLOAT64}
_OPTIONAL = dict.fromkeys(("amplitude_db", "aoa_deg", "bandwidth_hz", "snr_db"), FLOAT32)


def check_rows(rows: int) -> None:
    if rows > limits.REQUEST_ROWS:
        raise LimitError(
            f"The request has more than {limits.REQUEST_ROWS:,} rows or pulses. Send it in parts."
        )


def check_tuning(rate_hz: float, center_hz: float) -> None:
    if not 1 <= rate_hz <= MAX_RF_HZ:
        raise InputError(f"rate_hz is {rate_hz}. Give the sample rate, in samples a second.")
    if not abs(center_hz) <= MAX_RF_HZ:
        raise InputError(f"center_hz is {center_hz}. Give the tuning in hertz.")


def pulses_to_proto(pulses: Pulses, with_iq: bool = True) -> pb.Pulses:
    message = pb.Pulses(**pack_fields(pulses, _REQUIRED | _OPTIONAL), baseband=pulses.baseband)
    if with_iq and pulses.iq is not None:
        message.iq.extend(snippet_to_proto(each) if each else pb.Snippet() for each in pulses.iq)
    return message


def pulses_from_proto(message: pb.Pulses) -> Pulses:
    columns = unpack_fields(message, _REQUIRED)
    check_rows(rows := len(columns["toa_ns"]))
    for name, dtype in _OPTIONAL.items():
        if data := getattr(message, name):
            columns[name] = unpacked(data, dtype, name, rows)
    if message.iq:
        if len(message.iq) != rows:
            raise InputError(
                f"There are {len(message.iq)} snippets for {rows} pulses. Give each one."
            )
        found = (snippet_from_proto(each) if each.samples else None for each in message.iq)
        columns["iq"] = np.fromiter(found, object, rows)
    return Pulses(**columns, baseband=message.baseband).check()


def samples_to_proto(samples: Samples, follow_on: bool = False) -> pb.Samples:
    """With `follow_on`, the edge gives them the time at which the stream's last samples ended."""
    return pb.Samples(
        data=packed(samples.values, COMPLEX64),
        sample_type="cf32",
        rate_hz=samples.rate_hz,
        center_hz=samples.center_hz,
        start_ns=None if follow_on else samples.start_ns,
        real=samples.real,
    )


def snippet_to_proto(snippet: Snippet) -> pb.Snippet:
    samples = packed(snippet.samples, COMPLEX64)
    return pb.Snippet(samples=samples, rate_hz=snippet.rate_hz, center_hz=snippet.center_hz)


def snippet_from_proto(message: pb.Snippet) -> Snippet:
    samples = unpacked(message.samples, COMPLEX64, "samples")
    if not len(samples):
        raise InputError("A pulse of I/Q has no samples. Leave it out.")
    if len(samples) > limits.PULSE_SAMPLES:
        raise LimitError(
            f"A pulse may have {limits.PULSE_SAMPLES:,} samples. Send it as a recording."
        )
    check_tuning(message.rate_hz, message.center_hz)
    return Snippet(check_finite(samples), message.rate_hz, message.center_hz)


def snippets_to_proto(snippets: Sequence[Snippet], baseband: bool = False) -> pb.Snippets:
    return pb.Snippets(snippets=map(snippet_to_proto, snippets), baseband=baseband)


def category_to_proto(category: Category) -> pb.Category:
    """Only the levels in use travel: a one-row answer does not list every emitter."""
    codes, levels = category.codes, category.levels
    if len(codes) <= SHORT_ROWS:
        listed = codes.tolist()
        kept = sorted({*listed} - {MISSING})
        place = {code: at for at, code in enumerate(kept)} | {MISSING: MISSING}
        codes, levels = (
            np.array([place[k] for k in listed], INT32),
            tuple([levels[k] for k in kept]),
        )
    elif len(levels) > 1:
        # MISSING is -1, so it lands in a spare last place.
        position = np.zeros(len(levels) + 1, np.int32)
        position[codes] = 1
        used = position[:-1].nonzero()[0]
        position[used], position[-1] = np.arange(len(used)), MISSING
        codes, levels = position[codes], tuple(levels[code] for code in used.tolist())
    return pb.Category(codes=packed(codes, INT32), levels=levels)


def category_from_proto(
    message: pb.Category, name: str = "codes", rows: int | None = None
) -> Category:
    codes = unpacked(message.codes, INT32, name, rows)
    check_codes(codes, MISSING, len(message.levels), name)
    return Category(codes, tuple(message.levels))


def table_to_proto(table: FeatureTable) -> pb.FeatureTable:
    return pb.FeatureTable(
        number_names=table.numbers,
        numbers=b"".join([packed(column, FLOAT64) for column in table.numbers.values()]),
        category_names=table.categories,
        categories=[category_to_proto(column) for column in table.categories.values()],
    )


def table_from_proto(message: pb.FeatureTable) -> FeatureTable:
    names, category_names = list(message.number_names), list(message.category_names)
    if len(names) + len(category_names) > limits.COLUMNS:
        raise LimitError(f"A table may have {limits.COLUMNS:,} columns. Send only the model's.")
    if len({*names, *category_names}) < len(names) + len(category_names):
        raise InputError("Two columns of the table have the same name. Rename one.")
    if len(category_names) != len(message.categories):
        raise InputError("Give the table one category name for each category column.")
    values = unpacked(data := message.numbers, FLOAT64, "numbers", None if names else 0)
    if names and len(values) % len(names):
        raise InputError(f"{len(values)} numbers do not fill {len(names)} columns of one length.")
    rows = len(values) // len(names) if names else None
    if not is_modest(data) and (huge := np.abs(values) > MAX_FEATURE).any():
        column, row = divmod(at := int(huge.argmax()), rows or 1)
        raise InputError(
            f"Row {row + 1}, column {names[column]}: {values[at]} is not a possible measurement. "
            "Correct the value or its unit."
        )
    categories = {}
    for name, each in zip(category_names, message.categories, strict=True):
        categories[name] = category_from_proto(each, name, rows)
        rows = len(categories[name])
    check_rows(rows or 0)
    columns = values.reshape(len(names), rows or 0)
    return FeatureTable(dict(zip(names, columns, strict=True)), categories)


def examples_to_proto(examples: Examples) -> pb.Examples:
    snippets = map(snippet_to_proto, examples.snippets)
    return pb.Examples(features=table_to_proto(examples.features), snippets=snippets)
