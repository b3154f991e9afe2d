"""What the spool keeps of an answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from pulseid.core.errors import LimitError
from pulseid.core.features import FeatureTable
from pulseid.core.limits import MIB
from pulseid.core.pulses import Snippet
from pulseid.core.trains import Report
from pulseid.core.verdicts import Verdicts
from pulseid.edge.spool_store import Spooled
from pulseid.wire.channel import MESSAGE_BYTES
from pulseid.wire.packing import INT64, packed
from pulseid.wire.reports import verdicts_to_proto
from pulseid.wire.signals import pulses_to_proto, snippet_to_proto, table_to_proto
from pulseid.wire.v1 import common_pb2 as pb
from pulseid.wire.v1.edge_pb2 import Record

RECORD_CELLS = 1 << 17
_EXCERPT_OF_A_TRAIN = 64
_EXCERPT_WINDOW = 1 << 16
_KEPT_SNIPPETS = 8


def spooled(record: Record, sightings: int) -> Spooled:
    data = record.SerializeToString()
    # A record that no message can hold would block the uplink for ever.
    if len(data) > MESSAGE_BYTES - MIB:
        raise LimitError("The results of this request are too large to store. Send it in parts.")
    return Spooled(data, sightings)


def row_records(
    head: Record, table: FeatureTable, verdicts: Verdicts, snippets: Sequence[Snippet] = ()
) -> Iterator[Spooled]:
    """Records of about a mebibyte each, which a slow link can carry one at a time."""
    step = RECORD_CELLS // (len(table.numbers) + len(table.categories) + 1)
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        record = Record(
            features=table_to_proto(table[rows]),
            verdicts=verdicts_to_proto(verdicts[rows]),
            snippets=map(snippet_to_proto, () if start else snippets[:_KEPT_SNIPPETS]),
        )
        record.MergeFrom(head)
        yield spooled(record, min(step, len(table) - start))


def add_excerpt(message: pb.Report, report: Report) -> None:
    """The newest pulses of each train, unbroken, so that its PRI pattern can be drawn."""
    if not len(report.pulses):
        return
    first = max(0, len(report.pulses) - _EXCERPT_WINDOW)
    order = np.argsort(report.pulse_train[first:], kind="stable") + first
    trains = report.pulse_train[order]
    from_end = np.searchsorted(trains, trains, "right") - np.arange(len(trains))
    rows = np.sort(order[from_end <= _EXCERPT_OF_A_TRAIN])
    message.pulse_train = packed(report.pulse_train[rows], INT64)
    message.pulses.CopyFrom(pulses_to_proto(report.pulses[rows], with_iq=False))
