"""Verdicts, sightings, trains and reports, to and from their messages. Reading one validates it."""

from pulseid.core.errors import InputError
from pulseid.core.features import (
    MISSING,
    PRI_TYPES,
    STANDARD_CATEGORIES,
    STANDARD_NUMBERS,
    FeatureTable,
)
from pulseid.core.pulses import Pulses
from pulseid.core.trains import Carrier, Report, Sightings, Trains
from pulseid.core.verdicts import RECOGNIZERS, Verdicts
from pulseid.wire.packing import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    Layout,
    check_codes,
    pack_fields,
    packed,
    unpack_fields,
    unpacked,
)
from pulseid.wire.signals import (
    category_from_proto,
    category_to_proto,
    pulses_from_proto,
    pulses_to_proto,
    snippet_from_proto,
    snippets_to_proto,
)
from pulseid.wire.v1 import common_pb2 as pb

_VERDICTS: Layout = {"known": UINT8, "confidence": FLOAT32, "recognizer": UINT8}
_SPAN: Layout = {"train": INT64, "first_ns": INT64, "last_ns": INT64}
_MEASURED: Layout = {"amplitude_db": FLOAT32, "aoa_deg": FLOAT32, "bandwidth_hz": FLOAT32}
_SIGHTINGS = _SPAN | _MEASURED | {"pulses": INT32}
_TRAINS: Layout = (
    _SPAN
    | _MEASURED
    | {"pulses": INT64, "rf_hz": FLOAT64, "pw_ns": FLOAT64, "pri_ns": FLOAT64, "pri_type": INT32}
)


def verdicts_to_proto(verdicts: Verdicts) -> pb.Verdicts:
    return pb.Verdicts(best=category_to_proto(verdicts.best), **pack_fields(verdicts, _VERDICTS))


def verdicts_from_proto(message: pb.Verdicts, rows: int | None = None) -> Verdicts:
    best = category_from_proto(message.best, "best", rows)
    columns = unpack_fields(message, _VERDICTS, len(best))
    check_codes(columns["recognizer"], 0, len(RECOGNIZERS), "recognizer")
    return Verdicts(
        best, columns["known"].astype(bool), columns["confidence"], columns["recognizer"]
    )


def sightings_to_proto(sightings: Sightings) -> pb.Sightings:
    numbers, types = sightings.features.standard_arrays()
    return pb.Sightings(
        numbers=packed(numbers, FLOAT64),
        types=packed(types, INT32),
        **pack_fields(sightings, _SIGHTINGS),
    )


def sightings_from_proto(message: pb.Sightings) -> Sightings:
    columns = unpack_fields(message, _SIGHTINGS)
    rows, widths = len(columns["train"]), (len(STANDARD_NUMBERS), len(STANDARD_CATEGORIES))
    numbers = unpacked(message.numbers, FLOAT64, "numbers", widths[0] * rows)
    types = unpacked(message.types, INT32, "types", widths[1] * rows).reshape(widths[1], rows)
    for codes, (name, levels) in zip(types, STANDARD_CATEGORIES.items(), strict=True):
        check_codes(codes, MISSING, len(levels), name)
    features = FeatureTable.standard(numbers.reshape(widths[0], rows), types)
    return Sightings(features=features, **columns)


def trains_to_proto(trains: Trains) -> pb.Trains:
    return pb.Trains(verdicts=verdicts_to_proto(trains.verdicts), **pack_fields(trains, _TRAINS))


def trains_from_proto(message: pb.Trains) -> Trains:
    columns = unpack_fields(message, _TRAINS)
    check_codes(columns["pri_type"], MISSING, len(PRI_TYPES), "pri_type")
    return Trains(verdicts=verdicts_from_proto(message.verdicts, len(columns["train"])), **columns)


def report_to_proto(report: Report, with_pulses: bool = True) -> pb.Report:
    """Without pulses, `pulse_train` is left out too."""
    message = pb.Report(
        trains=trains_to_proto(report.trains) if len(report.trains) else None,
        merges=packed(report.merges, INT64),
        snippets={int(train): snippets_to_proto(kept) for train, kept in report.snippets.items()},
        carriers=[pb.Carrier(**vars(carrier)) for carrier in report.carriers],
        notes=report.notes,
        baseband=report.baseband,
    )
    if len(report.sightings):
        message.sightings.CopyFrom(sightings_to_proto(report.sightings))
        message.verdicts.CopyFrom(verdicts_to_proto(report.verdicts))
    if with_pulses:
        message.pulse_train = packed(report.pulse_train, INT64)
        if len(report.pulses):
            message.pulses.CopyFrom(pulses_to_proto(report.pulses, with_iq=False))
    return message


def report_from_proto(message: pb.Report) -> Report:
    sightings = sightings_from_proto(message.sightings)
    merges = unpacked(message.merges, INT64, "merges")
    if len(merges) % 2:
        raise InputError("Column merges does not hold pairs.")
    pulses = pulses_from_proto(message.pulses) if message.HasField("pulses") else Pulses.empty()
    return Report(
        trains=trains_from_proto(message.trains),
        sightings=sightings,
        verdicts=verdicts_from_proto(message.verdicts, len(sightings)),
        pulse_train=unpacked(message.pulse_train, INT64, "pulse_train", len(pulses) or None),
        merges=merges.reshape(-1, 2),
        snippets={
            train: tuple(map(snippet_from_proto, kept.snippets))
            for train, kept in sorted(message.snippets.items())
        },
        carriers=tuple(
            Carrier(each.rf_hz, each.first_ns, each.last_ns, each.amplitude_db)
            for each in message.carriers
        ),
        notes=tuple(message.notes),
        baseband=message.baseband,
        pulses=pulses,
    )
