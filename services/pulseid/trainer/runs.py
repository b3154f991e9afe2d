"""Uploaded records, joined into runs so that no later step pays for each record or sighting."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from pulseid.core.features import MISSING, STANDARD_CATEGORIES, STANDARD_NUMBERS
from pulseid.wire.signals import category_from_proto
from pulseid.wire.v1 import common_pb2 as pb
from pulseid.wire.v1.edge_pb2 import Record

_Packed = TypeVar("_Packed", bound=Message)

MINUTE_NS = 60 * 10**9
# Fields that hold several columns end to end: how many, and the type of a value.
_WIDE: dict[str, tuple[int, type[np.generic]]] = {
    "numbers": (len(STANDARD_NUMBERS), np.float64),
    "types": (len(STANDARD_CATEGORIES), np.int32),
}


def is_rows(record: Record) -> bool:
    return record.HasField("verdicts")


def runs_of(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Records of one stream, or of one kind of table, that share a model and a minute."""
    streams: dict[Hashable, list[Record]] = {}
    for record in records:
        key: Hashable = record.stream_id
        if is_rows(record):
            table = record.features
            key = (
                record.site,
                record.receiver,
                *table.number_names[:],
                "",
                *table.category_names[:],
            )
        streams.setdefault(key, []).append(record)
    for stream in streams.values():
        for _, run in groupby(stream, lambda each: (each.model.version, each.time_ns // MINUTE_NS)):
            yield list(run)


def joined_report(reports: Sequence[pb.Report]) -> pb.Report:
    """Only the longest run of pulses is kept, because two runs are not consecutive."""
    if len(reports) == 1:
        return reports[0]
    longest = max(reversed(reports), key=lambda report: len(report.pulse_train))
    joined = pb.Report(
        trains=_joined([report.trains for report in reports]),
        sightings=_joined([report.sightings for report in reports]),
        verdicts=_joined([report.verdicts for report in reports]),
        merges=b"".join([report.merges for report in reports]),
        baseband=any(report.baseband for report in reports),
        pulse_train=longest.pulse_train,
        pulses=longest.pulses if longest.HasField("pulses") else None,
    )
    for report in reports:
        for train in report.snippets:
            joined.snippets[train].MergeFrom(report.snippets[train])
    return joined


def joined_rows(records: Sequence[Record]) -> tuple[pb.FeatureTable, pb.Verdicts]:
    tables = [record.features for record in records]
    first = tables[0]
    table = pb.FeatureTable(
        number_names=first.number_names,
        numbers=_side_by_side(
            [each.numbers for each in tables], len(first.number_names), np.float64
        ),
        category_names=first.category_names,
        categories=map(_joined_text, zip(*(each.categories for each in tables), strict=True)),
    )
    return table, _joined([record.verdicts for record in records])


def _joined(messages: Sequence[_Packed]) -> _Packed:
    fields: dict[str, Any] = {}
    for field in messages[0].DESCRIPTOR.fields:
        parts = [getattr(message, field.name) for message in messages]
        if field.name in _WIDE:
            fields[field.name] = _side_by_side(parts, *_WIDE[field.name])
        elif isinstance(parts[0], bytes):
            fields[field.name] = b"".join(parts)
        else:
            fields[field.name] = (_joined_text if field.name == "best" else _joined)(parts)
    return type(messages[0])(**fields)


def _side_by_side(parts: Sequence[bytes], columns: int, value: type[np.generic]) -> bytes:
    if not columns:
        return b""
    if set(map(len, parts)) == {columns * value().itemsize}:
        return np.frombuffer(b"".join(parts), value).reshape(-1, columns).T.tobytes()
    return np.hstack([np.frombuffer(part, value).reshape(columns, -1) for part in parts]).tobytes()


def _joined_text(parts: Sequence[pb.Category]) -> pb.Category:
    """One-row records are mostly alike, so each distinct part is recoded only once."""
    keys = [part.SerializeToString() for part in parts]
    levels: dict[str, int] = {}
    recoded = {}
    for key, part in dict(zip(keys, parts, strict=True)).items():
        own = category_from_proto(part)
        positions = [levels.setdefault(level, len(levels)) for level in own.levels]
        recoded[key] = np.array([*positions, MISSING], np.int32)[own.codes].tobytes()
    return pb.Category(codes=b"".join(map(recoded.__getitem__, keys)), levels=levels)
