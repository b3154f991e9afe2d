"""Uploads into the store, each record exactly once."""

import logging
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from pulseid.core.errors import InputError
from pulseid.recognize.grouping import Groups
from pulseid.trainer import candidates, events, queries
from pulseid.trainer.results import Results
from pulseid.trainer.runs import runs_of
from pulseid.trainer.store import LATEST, Connection, count
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.edge_pb2 import Record, Records

_EVENT_TRAINS = 100
_MALFORMED = (InputError, ValueError, LookupError, OverflowError, sqlite3.IntegrityError)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Upload:
    edge: str
    records: Records


def ingest(db: Connection, groups: Groups, uploads: Sequence[Upload]) -> None:
    """Store what is new, move each spool's mark past it, and add the events that follow."""
    results = Results(db, groups)
    for upload in uploads:
        for run in runs_of(_new_records(db, upload)):
            # One bad record must neither block its edge for ever nor take its neighbours along.
            if not _stored(db, results, upload.edge, run):
                good = len(run) > 1 and sum(_stored(db, results, upload.edge, [r]) for r in run)
                _drop(db, upload.edge, len(run) - good)
    count(db, "stored_sightings", results.sightings)
    candidates.announce(db, results.grouped)
    changed = list(results.changed)[-_EVENT_TRAINS:]
    if trains := queries.trains_by_id(db, changed):
        pulses = [results.excerpts[train] for train in changed if train in results.excerpts]
        events.add(db, pb.Event(kind="trains", trains=trains, pulses=pulses))


def _new_records(db: Connection, upload: Upload) -> list[Record]:
    """An edge sends a spool in order, so one number says which of its records are here."""
    spool, entries = (upload.edge, upload.records.spool_id), upload.records.entries
    row = db.execute("SELECT sequence FROM spools WHERE (edge, spool) = (?, ?)", spool).fetchone()
    mark, records, repeated = row[0] if row else -1, [], 0
    for entry in entries:
        if entry.sequence <= mark:
            repeated += 1
            continue
        mark = entry.sequence
        try:
            records.append(Record.FromString(entry.record))
        except DecodeError:
            _drop(db, upload.edge, 1)
    count(db, "repeated_records", repeated)
    db.execute("INSERT OR REPLACE INTO spools VALUES (?, ?, ?)", (*spool, min(mark, LATEST)))
    return records


def _stored(db: Connection, results: Results, edge: str, run: Sequence[Record]) -> bool:
    db.execute("SAVEPOINT run")
    sightings, stored = results.sightings, True
    try:
        results.add(edge, run)
        count(db, "stored_records", len(run))
    except _MALFORMED as error:
        _log.warning("malformed records", extra={"edge": edge, "cause": repr(error)})
        db.execute("ROLLBACK TO run")
        results.sightings, stored = sightings, False
    db.execute("RELEASE run")
    return stored


def _drop(db: Connection, edge: str, records: int) -> None:
    if records:
        count(db, "dropped_records", records)
        _log.error("dropped unreadable records", extra={"edge": edge, "records": records})
