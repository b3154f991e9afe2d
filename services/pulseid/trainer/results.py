"""Writing a run of records: trains, their sightings, merges, I/Q and provisional answers."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pulseid.core.arrays import Float64s, Int64s
from pulseid.core.errors import InputError
from pulseid.core.features import MISSING
from pulseid.core.trains import Report, after_merges
from pulseid.recognize.grouping import Groups, signatures, typical
from pulseid.trainer import candidates, chunks, names, trains
from pulseid.trainer.runs import MINUTE_NS, is_rows, joined_report, joined_rows
from pulseid.trainer.schema import DAY_NS
from pulseid.trainer.store import LATEST, Connection
from pulseid.wire.reports import report_from_proto, verdicts_from_proto
from pulseid.wire.signals import snippet_from_proto, snippet_to_proto, table_from_proto
from pulseid.wire.v1.edge_pb2 import Record
from pulseid.wire.v1.trainer_pb2 import PulseRun

_YEAR_2000_NS = 946_684_800 * 10**9
# A train is grouped again until it has this many sightings, because the first may be short.
_SETTLED_SIGHTINGS = 4
_EXCERPT_PULSES = 128


@dataclass(eq=False)
class Results:
    """One transaction's writer. It notes what changed, for the events."""

    db: Connection
    groups: Groups
    sightings: int = 0
    changed: dict[int, None] = field(default_factory=dict)
    grouped: set[int] = field(default_factory=set)
    excerpts: dict[int, PulseRun] = field(default_factory=dict)

    def add(self, edge: str, run: Sequence[Record]) -> None:
        last = run[-1]
        if not (0 <= last.time_ns < LATEST // 2 and last.model.version < 1 << 32):
            raise InputError("The record's time or version is impossible.")
        source = names.source_id(self.db, last.site, edge, last.receiver)
        if is_rows(last):
            self._add_rows(run, source)
            return
        reports = [report_from_proto(joined_report([record.report for record in run]))]
        if last.HasField("provisional"):
            reports.append(report_from_proto(last.provisional))
        newest_ns = max(int(each.trains.last_ns.max(initial=-LATEST)) for each in reports)
        utc = _clock(newest_ns, last.time_ns)
        retracted = trains.retract(self.db, last.stream_id)
        for provisional, report in enumerate(reports):
            self._add_report(report, last, source, utc, bool(provisional))
        trains.delete_emptied(self.db, retracted)

    def _add_report(
        self,
        report: Report,
        record: Record,
        source: int,
        utc: Callable[[Int64s], Int64s],
        provisional: bool,
    ) -> None:
        db, version, seen = self.db, record.model.version, report.sightings
        _, from_end = np.unique(report.trains.train[::-1], return_index=True)
        latest = report.trains[len(report.trains) - 1 - from_end]
        best = chunks.emitter_ids(db, latest.verdicts, version)
        columns: dict[str, Any] = {
            "number": latest.train,
            "first_ns": utc(latest.first_ns),
            "last_ns": utc(latest.last_ns),
            "pulses": latest.pulses,
            "verdict": best * latest.verdicts.known,
            "best": best,
            "confidence": latest.verdicts.confidence,
            "recognizer": latest.verdicts.recognizer,
            "rf_mhz": latest.rf_hz / 1e6,
            "pw_us": latest.pw_ns / 1e3,
            "pri_us": latest.pri_ns / 1e3,
            "pri_type": latest.pri_type,
            "amplitude_db": latest.amplitude_db,
            "aoa_deg": latest.aoa_deg,
            "bandwidth_mhz": latest.bandwidth_hz / 1e6,
        }
        shared = (record.stream_id, "pulses", source, provisional, report.baseband, version)
        stored = trains.upsert(db, shared, columns)
        ids = trains.Ids(db, record.stream_id, {row["number"]: row["id"] for row in stored})
        # Straight to the last heir, since one in between may never have been reported.
        heirs = after_merges(report.merges[:, 1], report.merges).tolist()
        for absorbed, kept in zip(report.merges[:, 0].tolist(), heirs, strict=True):
            ids.merge(absorbed, kept, provisional)

        train = ids.of(seen.train)
        if not train.all():
            raise InputError("A sighting belongs to a train that was never reported.")
        if len(seen):
            packed = chunks.pack(db, seen.features, report.verdicts, version)
            rows = packed.rows
            rows["first_ns"], rows["last_ns"] = utc(seen.first_ns), utc(seen.last_ns)
            rows["toa_ns"], rows["pulses"] = seen.first_ns, seen.pulses
            for name in chunks.MEASURED:
                rows[name] = getattr(seen, name)
            young = [row["id"] for row in stored if _wants_group(row)]
            self._group_trains(np.intersect1d(young, train), train, rows["numbers"])
            chunks.add(db, packed, train, version, provisional)
        for row in stored:
            if not row["sightings"] and ids[row["number"]] == row["id"]:
                chunks.add_empty(db, row["id"], provisional)
            if row["candidate"]:
                self.grouped.add(row["candidate"])
        self.sightings += 0 if provisional else len(seen)
        self.changed.update(dict.fromkeys(row["id"] for row in stored))
        for number, snippets in report.snippets.items():
            trains.add_snippets(db, ids[number], map(snippet_to_proto, snippets))
        self._add_excerpts(report, ids, utc)

    def _group_trains(self, young: Iterable[int], train: Int64s, numbers: Float64s) -> None:
        for each in young:
            group = self._assign(signatures(typical(numbers[train == each])[:, None]))[0]
            self.db.execute("UPDATE trains SET grouped = ? WHERE id = ?", (int(group), int(each)))

    def _assign(self, signature: Float64s) -> Int64s:
        found = candidates.assign(self.db, self.groups, signature)
        self.grouped.update(found.tolist())
        return found

    def _add_excerpts(
        self, report: Report, ids: trains.Ids, utc: Callable[[Int64s], Int64s]
    ) -> None:
        if (pulses := report.pulses) is None:
            return
        train, time_ns = ids.of(report.pulse_train), utc(pulses.toa_ns)
        for each in np.setdiff1d(train, [0]).tolist():
            own = (train == each).nonzero()[0][-_EXCERPT_PULSES:]
            run = PulseRun(
                train=ids.public(each),
                toa_us=((pulses.toa_ns[own] - pulses.toa_ns[own[0]]) / 1e3).tolist(),
                rf_mhz=(pulses.rf_hz[own] / 1e6).tolist(),
                pw_us=(pulses.pw_ns[own] / 1e3).tolist(),
            )
            run.start.FromNanoseconds(int(time_ns[own[0]]))
            trains.set_excerpt(self.db, each, run)
            if len(own) > len(self.excerpts.get(each, PulseRun()).toa_us):
                self.excerpts[each] = run

    def _add_rows(self, run: Sequence[Record], source: int) -> None:
        """Rows have no train, so those of one minute that share a name or a group stand for one."""
        db, last = self.db, run[-1]
        version = last.model.version
        table_message, verdicts_message = joined_rows(run)
        table = table_from_proto(table_message)
        verdicts = verdicts_from_proto(verdicts_message, len(table) or None)
        if not len(verdicts):
            return
        packed = chunks.pack(db, table, verdicts, version)
        rows, sizes = packed.rows, [len(record.verdicts.known) for record in run]
        rows["first_ns"] = rows["last_ns"] = np.repeat([record.time_ns for record in run], sizes)
        numbers, types = np.full((9, len(rows)), np.nan), np.full((3, len(rows)), MISSING)
        verdict, group = rows["best"] * rows["known"], np.zeros(len(rows), np.int64)
        if table.is_standard:
            numbers, types = table.standard_arrays()
            signature = signatures(numbers[:, verdict == 0])
            # A width alone says too little, so untuned cut pulses group only within a request.
            blind = np.isnan(signature[:, :2]).all(axis=1)
            signature[blind, 0], signature[blind, 3] = rows["last_ns"][verdict == 0][blind], 0
            group[verdict == 0] = self._assign(signature)
        number, first, position = np.unique(
            np.where(verdict, 2 * verdict, 2 * group + 1), return_index=True, return_inverse=True
        )
        last_ns, absent = np.zeros(len(number), np.int64), np.full(len(number), np.nan)
        np.maximum.at(last_ns, position, rows["last_ns"])
        columns: dict[str, Any] = {
            "number": number,
            "first_ns": rows["first_ns"][first],
            "last_ns": last_ns,
            "pulses": np.zeros_like(number),
            "verdict": verdict[first],
            **{name: rows[name][first] for name in ("best", "confidence", "recognizer")},
            "rf_mhz": numbers[1, first],
            "pw_us": numbers[7, first],
            "pri_us": numbers[4, first],
            "pri_type": types[1, first],
            **dict.fromkeys(("amplitude_db", "aoa_deg", "bandwidth_mhz"), absent),
        }
        key = repr((source, packed.layout, last.time_ns // MINUTE_NS)).encode()
        stream = hashlib.sha256(key).hexdigest()[:16]
        stored = trains.upsert(db, (stream, "rows", source, False, False, version), columns)
        ids = [row["id"] for row in stored]
        db.executemany(
            "UPDATE trains SET grouped = ?1 WHERE id = ?2 AND ?1 > 0",
            zip(group[first].tolist(), ids, strict=True),
        )
        train = np.array(ids)[position]
        chunks.add(db, packed, train, version, False)
        for record, start in zip(run, np.cumsum([0, *sizes]).tolist(), strict=False):
            for row, snippet in enumerate(record.snippets, start):
                snippet_from_proto(snippet)
                trains.add_snippets(db, int(train[row]), [snippet])
        self.sightings += len(rows)
        self.changed.update(dict.fromkeys(ids))


def _wants_group(row: sqlite3.Row) -> bool:
    return not row["emitter"] and (not row["grouped"] or row["sightings"] < _SETTLED_SIGHTINGS)


def _clock(newest_ns: int, answered_ns: int) -> Callable[[Int64s], Int64s]:
    """From a receiver's clock to UTC. One not on Unix time is taken to end at the answer."""
    if _YEAR_2000_NS <= newest_ns <= answered_ns + DAY_NS:
        return lambda toa_ns: np.clip(toa_ns, 0, newest_ns)
    return lambda toa_ns: np.clip(toa_ns - newest_ns, -answered_ns, 0) + answered_ns
