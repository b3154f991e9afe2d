"""The work of one request: its messages in, and its reply and records out. Nothing here waits."""

import time
from dataclasses import replace

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import Int64s
from pulseid.core.errors import LimitError
from pulseid.core.pulses import Pulses, Samples
from pulseid.core.trains import Report, join_reports
from pulseid.core.verdicts import Verdicts
from pulseid.dsp.timeline import time_order
from pulseid.edge.models import Serving
from pulseid.edge.records import RECORD_CELLS, add_excerpt, row_records, spooled
from pulseid.edge.signals import read_pulses, read_samples, read_snippets
from pulseid.edge.spool_store import Spooled
from pulseid.edge.streams import Stream
from pulseid.formats.options import ReadOptions
from pulseid.wire.packing import INT64, packed
from pulseid.wire.reports import report_to_proto, verdicts_from_proto, verdicts_to_proto
from pulseid.wire.signals import check_rows, pulses_to_proto, table_from_proto
from pulseid.wire.v1 import common_pb2 as pb
from pulseid.wire.v1.edge_pb2 import Record, Reply, Request

_EXCERPT_EVERY_S = 0.5


class RowsJob:
    """Feature rows or cut pulses, which get one verdict each."""

    def __init__(self, first: Request, serving: Serving, head: Record) -> None:
        self.count = 0
        self._first, self._recognizer, self.head = first, serving.recognizer, head
        self._verdicts: list[pb.Verdicts] = []
        self._records: list[Spooled] = []

    def add(self, part: Request) -> None:
        if part.HasField("snippets"):
            snippets = read_snippets(part.snippets, self._first.ppm)
            verdicts = Verdicts.unknown(0)
            if snippets:
                table, verdicts = self._recognizer.measure_and_classify(snippets)
                self._records += row_records(self.head, table, verdicts, snippets)
            message = verdicts_to_proto(verdicts)
        else:
            table = table_from_proto(part.features)
            if ppm := self._first.ppm:
                table = table.retuned(ReadOptions(ppm=ppm).frequency_factor)
            verdicts = self._recognizer.classify(table) if len(table) else Verdicts.unknown(0)
            message = verdicts_to_proto(verdicts)
            if len(table) and not ppm and part.features.ByteSize() <= 8 * RECORD_CELLS:
                record = Record(features=part.features, verdicts=message)
                record.MergeFrom(self.head)
                self._records.append(spooled(record, len(table)))
            else:
                self._records += row_records(self.head, table, verdicts)
        self._verdicts.append(message)
        self.count += len(verdicts)
        check_rows(self.count)
        if sum(len(each.record) for each in self._records) > 2 * limits.BODY_BYTES:
            raise LimitError("The table is too large for one request. Send it in several.")

    def finish(self) -> tuple[Reply, list[Spooled]]:
        message = self._verdicts[0]
        if len(self._verdicts) > 1:
            parts = [verdicts_from_proto(each) for each in self._verdicts]
            message = verdicts_to_proto(Verdicts.concatenate(parts))
        return Reply(model=self.head.model, verdicts=message), self._records


class SignalJob:
    """Pulses or samples, on a receiver's stream or on one of their own.

    `advanced` says that the pipeline has taken some of them, and cannot be wound back.
    """

    def __init__(
        self, first: Request, serving: Serving, head: Record, stream: Stream, preview: bool
    ) -> None:
        self.count = 0
        self.advanced = False
        self.final = first.flush or not first.receiver
        self._first, self.head, self.stream, self._preview = first, head, stream, preview
        self._recognizer = serving.recognizer
        self._reports: list[Report] = []
        self._order: Int64s | None = None

    def add(self, part: Request) -> None:
        first = self._first
        if part.HasField("samples"):
            samples, clock = read_samples(part.samples, first.ppm, self.stream.clock)
            self._push(samples)
            self.stream.clock = clock
            self.count += len(self._reports[-1].pulse_train)
            check_rows(self.count)
        elif part.HasField("pulses"):
            pulses = read_pulses(part.pulses, first.ppm)
            if not first.receiver:
                self._order, notes = time_order(pulses)
                self._reports.append(replace(Report.empty(), notes=tuple(notes)))
            self._push(pulses if self._order is None else pulses[self._order])
            self.count += len(pulses)

    def finish(self) -> tuple[Reply, list[Spooled]]:
        stream, pipeline = self.stream, self.stream.pipeline
        self.advanced, pipeline.recognizer = True, self._recognizer
        if self.final:
            self._reports.append(pipeline.flush())
        settled = join_reports(self._reports) if self._reports else Report.empty()
        reply = Reply(model=self.head.model, stream_id=stream.id)
        reply.report.CopyFrom(report_to_proto(settled, with_pulses=False))
        stream.promised = max(0, stream.promised - len(settled.pulse_train))
        news = self.final or reply.report.ByteSize() > 0

        # Each record withdraws the last one's provisional report. While pulses that were answered
        # in it are unsettled, the record must hold a new one, whether or not the reply does.
        provisional = None
        if not self.final and (self._preview or (news and stream.promised)):
            provisional = pipeline.preview()
            reply.provisional.CopyFrom(report_to_proto(provisional, with_pulses=False))
            news = news or reply.provisional.ByteSize() > 0
        records = [self._record(reply, settled, provisional)] if news else []

        self._add_pulses(reply.report, settled)
        if provisional and self._preview:
            stream.promised = len(provisional.pulse_train)
            self._add_pulses(reply.provisional, provisional)
        else:
            reply.ClearField("provisional")
        return reply, records

    def _record(self, reply: Reply, settled: Report, provisional: Report | None) -> Spooled:
        record = Record(stream_id=self.stream.id, final=self.final, report=reply.report)
        record.MergeFrom(self.head)
        if provisional:
            record.provisional.CopyFrom(reply.provisional)
        if self.final or time.monotonic() - self.stream.excerpt_at > _EXCERPT_EVERY_S:
            self.stream.excerpt_at = time.monotonic()
            add_excerpt(record.report, settled)
            if provisional:
                add_excerpt(record.provisional, provisional)
        return spooled(record, len(settled.sightings))

    def _push(self, signal: Pulses | Samples) -> None:
        self._recognizer.require_pulses()
        self.advanced, self.stream.pipeline.recognizer = True, self._recognizer
        if isinstance(signal, Pulses) and not (self.final or self._preview):
            self._reports.append(self.stream.pipeline.push_quickly(signal))
        else:
            self._reports.append(self.stream.pipeline.push(signal))

    def _add_pulses(self, message: pb.Report, report: Report) -> None:
        first = self._first
        if not (first.want_pulse_train or first.want_pulses):
            return
        rows: Int64s | slice = slice(None)
        if self._order is not None:
            rows = np.empty_like(self._order)
            rows[self._order] = np.arange(len(rows))
        message.pulse_train = packed(report.pulse_train[rows], INT64)
        if first.want_pulses:
            message.pulses.CopyFrom(pulses_to_proto(report.pulses[rows]))
