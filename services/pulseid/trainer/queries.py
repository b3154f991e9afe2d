"""What the operator reads: emitters by site and time, trains, and candidates."""

import re
import sqlite3
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from pulseid.core.arrays import Float64s, Int32s
from pulseid.core.errors import InputError, NotFoundError
from pulseid.core.features import PRI_TYPES, STANDARD_CATEGORIES, STANDARD_NUMBERS
from pulseid.core.names import UNKNOWN
from pulseid.core.verdicts import RECOGNIZERS
from pulseid.trainer import chunks, names, trains
from pulseid.trainer.schema import DAY_NS, HOUR_NS
from pulseid.trainer.store import LATEST, Connection, bad_page, number_in
from pulseid.wire.scalars import is_number, timestamp
from pulseid.wire.v1 import trainer_pb2 as pb

_MOST = 10_000
_DETAIL_SIGHTINGS = 200
_END_OF_TIME_NS = LATEST - 2 * DAY_NS
_INTERVALS = {"hour": HOUR_NS, "day": DAY_NS}
_SUMMARY = ("rf_mhz", "pw_us", "pri_us")

_TRAIN_ROWS = f"""
    SELECT trains.*, stream || '-' || number AS public_id, site, edge, receiver,
        coalesce((SELECT name FROM emitters WHERE id = emitter), '{UNKNOWN}') AS label_name,
        coalesce((SELECT name FROM emitters WHERE id = verdict), '{UNKNOWN}') AS verdict_name,
        (SELECT name FROM emitters WHERE id = best) AS best_name
    FROM trains CROSS JOIN sources ON sources.id = source WHERE NOT merged_into
"""


def time_range(wanted: pb.ResultFilter) -> tuple[int, int]:
    """From the first time, and before the second."""
    since, until = (
        min(max(each.seconds * 10**9 + each.nanos, 0), _END_OF_TIME_NS)
        for each in (wanted.since, wanted.until)
    )
    return since, until if wanted.HasField("until") else _END_OF_TIME_NS


def _emitters_named(db: Connection, label: str) -> str:
    """A list for SQL. A removed emitter's history keeps its name, so there may be several."""
    rows = db.execute("SELECT id FROM emitters WHERE name = ?", (label,))
    ids = [0] if label == UNKNOWN else [row[0] for row in rows] or [-1]
    return f"({', '.join(map(str, ids))})"


def train_filter(db: Connection, wanted: pb.ResultFilter) -> tuple[str, dict[str, Any]]:
    """Conditions on the trains table, and their values."""
    values: dict[str, Any] = dict(zip(("since", "until"), time_range(wanted), strict=True))
    conditions = ["last_ns >= :since AND first_ns < :until"]
    places = {key: getattr(wanted, key) for key in ("site", "edge", "receiver")}
    if places := {key: value for key, value in places.items() if value}:
        values |= places
        same = " AND ".join(f"{key} = :{key}" for key in places)
        conditions.append(f"source IN (SELECT id FROM sources WHERE {same})")
    if wanted.label:
        conditions.append(f"emitter IN {_emitters_named(db, wanted.label)}")
    if wanted.candidate:
        values["candidate"] = number_in(wanted.candidate, "candidate")
        conditions.append("candidate = :candidate AND candidate > 0")
    return "".join(f" AND {condition}" for condition in conditions), values


def list_trains(db: Connection, wanted: pb.ResultFilter) -> pb.StoredTrains:
    conditions, values = train_filter(db, wanted)
    values |= {"limit": min(wanted.limit or 100, _MOST), "last": LATEST}
    if wanted.page:
        if not (page := re.fullmatch(r"([0-9]{1,19})\.([0-9]{1,18})", wanted.page)):
            raise bad_page()
        values |= {"last": min(int(page[1]), LATEST), "id": int(page[2])}
        conditions += " AND (last_ns < :last OR id < :id)"
    # Only a long train can begin before `until` and end long after it, so neither search has to
    # pass over all that was heard since.
    long = f"last_ns BETWEEN :end AND :last AND last_ns - first_ns > {HOUR_NS}"
    narrow = wanted.label and (wanted.site or wanted.edge or wanted.receiver)
    searches = (
        ("NOT INDEXED", f"id IN (SELECT id FROM trains WHERE {long})"),
        (
            "INDEXED BY trains_by_source_and_emitter" if narrow else "",
            "last_ns <= min(:end - 1, :last)",
        ),
    )
    values["end"] = values["until"] + HOUR_NS
    rows = [
        row
        for index, span in searches
        for row in db.execute(
            f"SELECT last_ns, id FROM trains {index} WHERE NOT merged_into AND {span}{conditions}"
            " ORDER BY last_ns DESC, id DESC LIMIT :limit",
            values,
        )
    ][: values["limit"]]
    return pb.StoredTrains(
        trains=trains_by_id(db, [row["id"] for row in rows]),
        next_page="{}.{}".format(*rows[-1]) if len(rows) == values["limit"] else "",
    )


def train_rows(db: Connection, ids: Sequence[int]) -> list[sqlite3.Row]:
    """Those that still exist, with their names and their source."""
    query = f"{_TRAIN_ROWS} AND trains.id = ?"
    return [row for each in ids for row in db.execute(query, (each,))]


def trains_by_id(db: Connection, ids: Sequence[int]) -> list[pb.StoredTrain]:
    return list(map(stored_train, train_rows(db, ids)))


def find_train(db: Connection, public_id: str) -> int:
    """The row of a train, or of the train that has absorbed it."""
    stream, _, number = public_id.rpartition("-")
    if not (found := is_number(number) and trains.Ids(db, stream, {})[int(number)]):
        raise NotFoundError(
            f"There is no train {public_id[:80]!r}. Its edge may not have reported it yet, or it "
            "has expired. See `pulseid results trains`."
        )
    return found


def stored_train(row: sqlite3.Row) -> pb.StoredTrain:
    return pb.StoredTrain(
        id=row["public_id"],
        kind=row["kind"],
        label=row["label_name"],
        verdict=row["verdict_name"],
        best_match=row["best_name"],
        confidence=_rounded(row["confidence"], 4) or 0.0,
        recognizer=RECOGNIZERS[row["recognizer"]],
        model_version=row["version"],
        label_id=str(row["label"] or ""),
        candidate=str(row["candidate"] or ""),
        first_seen=timestamp(row["first_ns"]),
        last_seen=timestamp(row["last_ns"]),
        amplitude_db=_rounded(row["amplitude_db"], 2),
        aoa_deg=_rounded(row["aoa_deg"], 2),
        bandwidth_mhz=_rounded(row["bandwidth_mhz"]),
        baseband=bool(row["baseband"]),
        provisional=bool(row["provisional"]),
        **{key: row[key] for key in ("site", "edge", "receiver", "pulses", "sightings")},
        **_summary(row),
    )


def _summary(row: sqlite3.Row) -> dict[str, Any]:
    return {key: _rounded(row[key]) for key in _SUMMARY} | {
        "pri_type": (*PRI_TYPES, "")[row["pri_type"]]
    }


def _rounded(value: float | None, digits: int = 6) -> float | None:
    return round(value, digits) if value is not None and abs(value) < np.inf else None


def features_message(numbers: Float64s, types: Int32s) -> pb.Features:
    fields: dict[str, Any] = dict(
        zip(STANDARD_NUMBERS, map(_rounded, numbers.tolist()), strict=True)
    )
    for code, (name, levels) in zip(types, STANDARD_CATEGORIES.items(), strict=True):
        fields[name] = (*levels, "")[code]
    return pb.Features(**fields)


def train_detail(db: Connection, public_id: str) -> pb.TrainDetail:
    """All but the nearest enrolled emitters, which come from the live model."""
    train = find_train(db, public_id)
    detail = pb.TrainDetail(
        train=trains_by_id(db, [train])[0], snippets=trains.snippets_of(db, train)
    )
    for (data,) in db.execute("SELECT data FROM excerpts WHERE train = ?", (train,)):
        detail.pulses.ParseFromString(data)
    if not (stored := chunks.newest(db, train, _DETAIL_SIGHTINGS)):
        return detail
    rows, table = chunks.unpack(db, stored)
    versions = [chunk["version"] for chunk in stored for _ in range(chunk["sightings"])]
    standard = table.standard_arrays() if table.is_standard else None
    for at in np.argsort(rows["last_ns"], kind="stable")[-_DETAIL_SIGHTINGS:].tolist():
        best = names.emitter_name(db, int(rows["best"][at]), none="")
        detail.sightings.add(
            time=timestamp(int(rows["first_ns"][at])),
            pulses=max(int(rows["pulses"][at]), 0),
            verdict=best if rows["known"][at] else UNKNOWN,
            best_match=best,
            confidence=_rounded(float(rows["confidence"][at]), 4),
            model_version=versions[at],
            features=standard and features_message(standard[0][:, at], standard[1][:, at]),
        )
    return detail


def list_emitters(db: Connection, wanted: pb.ResultFilter) -> pb.HeardEmitters:
    """Whole days come from the daily totals, and the ragged ends from the hourly ones."""
    if wanted.interval and wanted.interval not in _INTERVALS:
        raise InputError(f"The interval is {wanted.interval[:40]!r}. Use hour or day, or none.")
    since, until = time_range(wanted)
    first_day, last_day = -(-since // DAY_NS) * DAY_NS, until // DAY_NS * DAY_NS
    if wanted.interval == "hour" or first_day > last_day:
        first_day = last_day = until
    pieces = [
        (HOUR_NS, since // HOUR_NS * HOUR_NS, first_day),
        (DAY_NS, first_day, last_day),
        (HOUR_NS, last_day, until),
    ]
    conditions = "sightings > 0 AND last_ns >= :since AND first_ns < :until AND :site IN ('', site)"
    if wanted.label:
        conditions += f" AND emitter IN {_emitters_named(db, wanted.label)}"
    parts = " UNION ALL ".join(
        f"SELECT * FROM activity WHERE span_ns = {span} AND start_ns >= {start}"
        f" AND start_ns < {end} AND {conditions}"
        for span, start, end in pieces
    )
    rows = db.execute(
        f"""SELECT site, emitter, min(first_ns) AS first_ns, max(last_ns) AS last_ns,
            sum(sightings) AS sightings, sum(pulses) AS pulses FROM ({parts})
        GROUP BY start_ns / {_INTERVALS.get(wanted.interval, LATEST)}, site, emitter
        ORDER BY last_ns DESC LIMIT {min(wanted.limit or 1_000, _MOST)}""",
        {"since": since, "until": until, "site": wanted.site},
    ).fetchall()
    return pb.HeardEmitters(emitters=[_heard(db, row) for row in rows])


def _heard(db: Connection, row: sqlite3.Row) -> pb.HeardEmitter:
    # The search is bounded, since this site's train may have expired while others' have not.
    later = db.execute(
        "SELECT trains.id, site FROM trains CROSS JOIN sources ON sources.id = source"
        " WHERE emitter = ? AND last_ns >= ? AND NOT merged_into ORDER BY last_ns LIMIT 200",
        (row["emitter"], row["last_ns"]),
    )
    own = next((each["id"] for each in later if each["site"] == row["site"]), 0)
    train = next(iter(train_rows(db, [own])), None)
    return pb.HeardEmitter(
        label=names.emitter_name(db, row["emitter"]),
        site=row["site"],
        train=train["public_id"] if train else "",
        **_totals([row]),
        **(_summary(train) if train and row["emitter"] else {}),
    )


def _totals(rows: Sequence[sqlite3.Row]) -> dict[str, Any]:
    return {
        "first_seen": timestamp(min(row["first_ns"] for row in rows)),
        "last_seen": timestamp(max(row["last_ns"] for row in rows)),
        **{key: sum(row[key] for row in rows) for key in ("sightings", "pulses")},
    }


def list_candidates(db: Connection, wanted: pb.ResultFilter) -> pb.Candidates:
    rows = db.execute(
        """SELECT id FROM candidates WHERE sightings > 0 AND EXISTS (
            SELECT 1 FROM candidate_sites WHERE candidate = id AND sightings > 0
            AND last_ns >= ? AND first_ns < ? AND ? IN ('', site)
        ) ORDER BY sightings DESC""",
        (*time_range(wanted), wanted.site),
    )
    found = filter(None, (candidate(db, number) for (number,) in rows))
    return pb.Candidates(candidates=islice(found, min(wanted.limit or 100, _MOST)))


def candidate(db: Connection, number: int) -> pb.Candidate | None:
    """None once all its trains are named, or have expired."""
    query = "SELECT * FROM candidate_sites WHERE candidate = ? AND sightings > 0"
    sites = db.execute(query, (number,)).fetchall()
    query = f"{_TRAIN_ROWS} AND candidate = ? AND candidate > 0 ORDER BY last_ns DESC LIMIT 16"
    if not (sites and (recent := db.execute(query, (number,)).fetchall())):
        return None
    train = max(recent, key=lambda row: row["sightings"])
    return pb.Candidate(
        id=str(number),
        sites=[row["site"] for row in sites],
        train=train["public_id"],
        best_match=train["best_name"],
        **_totals(sites),
        **_summary(train),
    )
