"""What operators say that things are. Each function runs within one transaction."""

import sqlite3
import time
from collections.abc import Mapping, Sequence

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import spread_evenly
from pulseid.core.errors import InputError, LimitError, NotFoundError
from pulseid.core.examples import Examples
from pulseid.core.names import UNKNOWN, checked_emitter_name
from pulseid.recognize.recognizer import without_carrier
from pulseid.recognize.tolerances import logarithms
from pulseid.trainer import chunks, events, examples, names, queries, trains
from pulseid.trainer.examples import Piece
from pulseid.trainer.store import Connection, fact, number_in, page_bounds
from pulseid.wire.scalars import timestamp
from pulseid.wire.signals import snippet_from_proto
from pulseid.wire.v1 import trainer_pb2 as pb

# One label copies at most this much, spread over all that was heard.
_TRAINS, _CHUNKS, _SIGHTINGS, _SNIPPETS = 32, 256, 1_000, 64
_UPLOAD_SIGHTINGS = 20_000

_LABELS = """
    SELECT labels.*, (SELECT name FROM emitters WHERE id = emitter) AS name,
        (SELECT coalesce(sum(sightings), 0) FROM examples WHERE label = labels.id) AS sightings,
        (SELECT coalesce(sum(snippets), 0) FROM examples WHERE label = labels.id) AS snippets
    FROM labels
"""


def enroll(db: Connection, name: str, given: Examples) -> pb.Label:
    name, table = checked_emitter_name(name), given.features
    given = Examples(table[spread_evenly(len(table), _UPLOAD_SIGHTINGS)], given.snippets)
    if given.snippets and not table.is_standard:
        raise InputError("I/Q is enrolled with the twelve standard features. Enrol from pulses.")
    if not _teaches(given):
        raise InputError(f"There is nothing to enrol as {name!r}. Give at least one pulse.")
    return _announced(db, _add(db, names.emitter_id(db, name), "enrolment", "", [Piece(given)]))


def label_candidate(db: Connection, candidate: str, name: str) -> pb.Label:
    name, number = checked_emitter_name(name), number_in(candidate, "candidate")
    members = db.execute(
        "SELECT id FROM trains WHERE candidate = ? AND candidate > 0 AND NOT merged_into"
        " ORDER BY last_ns",
        (number,),
    ).fetchall()
    if not members:
        raise NotFoundError(
            f"There is no candidate {number}; it may be labelled already. "
            "See `pulseid candidates list`."
        )
    pieces = _pieces(db, [members[at][0] for at in spread_evenly(len(members), _TRAINS)])
    label = _add(db, names.emitter_id(db, name), "candidate", str(number), pieces)
    _mark(db, label, members)
    return _announced(db, label)


def label_train(db: Connection, public_id: str, name: str) -> pb.Label:
    """The name "unknown" teaches nothing. It withdraws the train's name and examples."""
    train = queries.find_train(db, public_id)
    if name.strip().casefold() == UNKNOWN:
        label = _add(db, 0, "train", public_id, [])
    else:
        emitter = names.emitter_id(db, checked_emitter_name(name))
        label = _add(db, emitter, "train", public_id, _pieces(db, [train]))
    query = "SELECT id FROM trains WHERE id = ?1 OR merged_into = ?1 AND merged_into > 0"
    _mark(db, label, db.execute(query, (train,)).fetchall())
    return _announced(db, label)


def undo(db: Connection, label_id: str) -> pb.Label:
    if label_id:
        number = number_in(label_id, "label")
    elif not (
        number := db.execute(
            "SELECT max(id) FROM labels WHERE NOT undone AND NOT origin"
        ).fetchone()[0]
    ):
        raise NotFoundError("There is no label to undo.")
    label = describe(db, number)
    if not label.undone:
        label.undone = True
        db.execute("UPDATE labels SET undone = 1 WHERE id = ?", (number,))
        trains.show_labels(
            db, db.execute("SELECT train FROM marks WHERE label = ?", (number,)).fetchall()
        )
        message = f"Label {number}, {label.name}, is undone."
        events.add(db, pb.Event(kind="undo", message=message, label=label))
    return label


def adopt(db: Connection, version: int, brought: Mapping[str, Examples]) -> bool:
    """Take a published file's enrolments as labels. True if they needed no change.

    A file that was made from a live model repeats operators' examples. These stay the operators'
    own, so that undoing their label still removes them.
    """
    given: dict[int, set[bytes]] = {}
    for row in examples.in_force(db, 0) if brought else ():
        given.setdefault(row["emitter"], set()).update(examples.keys_of(examples.decoded(row)))
    unchanged = True
    for name, each in brought.items():
        emitter = names.emitter_id(db, name, version)
        new = np.array([key not in given.get(emitter, ()) for key in examples.keys_of(each)], bool)
        rows, shots = new[: len(each.features)], new[len(each.features) :].nonzero()[0]
        each = Examples(each.features[rows], tuple(each.snippets[at] for at in shots))
        if _teaches(each):
            _add(db, emitter, "model", str(version), [Piece(each)], origin=version)
        unchanged &= bool(new.all()) and names.present_name(db, name, version) == name
    return unchanged


def list_labels(db: Connection, page: pb.Page) -> pb.Labels:
    below, limit = page_bounds(page.page, page.limit)
    rows = db.execute(f"{_LABELS} WHERE id < ? ORDER BY id DESC LIMIT ?", (below, limit)).fetchall()
    next_page = str(rows[-1]["id"]) if len(rows) == limit else ""
    return pb.Labels(labels=map(_message, rows), next_page=next_page)


def describe(db: Connection, number: int) -> pb.Label:
    if not (row := db.execute(f"{_LABELS} WHERE id = ?", (number,)).fetchone()):
        raise NotFoundError(f"There is no label {number}. See `pulseid results labels`.")
    return _message(row)


def _message(row: sqlite3.Row) -> pb.Label:
    return pb.Label(
        id=str(row["id"]),
        name=row["name"] or UNKNOWN,
        time=timestamp(row["time_ns"]),
        undone=bool(row["undone"]),
        **{key: row[key] for key in ("source", "source_id", "sightings", "snippets")},
    )


def _add(
    db: Connection,
    emitter: int,
    source: str,
    source_id: str,
    pieces: Sequence[Piece],
    origin: int = 0,
) -> int:
    if pieces and not origin:
        others = {row["emitter"] for row in examples.in_force(db, fact(db, "root"), "emitter")}
        if len(others | {emitter}) > limits.GALLERY_EMITTERS:
            raise LimitError(
                f"A gallery holds at most {limits.GALLERY_EMITTERS} emitters. Remove some first."
            )
    row = (emitter, source, source_id, time.time_ns(), origin)
    label = db.execute("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, 0)", row).lastrowid or 0
    examples.add(db, label, emitter, pieces)
    return label


def _mark(db: Connection, label: int, members: Sequence[sqlite3.Row]) -> None:
    db.executemany("INSERT INTO marks VALUES (?, ?)", ((row[0], label) for row in members))
    trains.show_labels(db, members)


def _announced(db: Connection, number: int) -> pb.Label:
    label = describe(db, number)
    what = f"{label.source.capitalize()} {label.source_id} is" if label.source_id else "Enrolled:"
    events.add(db, pb.Event(kind="label", message=f"{what} {label.name}.", label=label))
    return label


def _teaches(given: Examples) -> bool:
    table = given.features
    measured = not table.is_standard or not np.isnan(logarithms(table)).all()
    return bool(given.snippets) or (len(table) > 0 and measured)


def _pieces(db: Connection, members: Sequence[int]) -> list[Piece]:
    pieces = []
    for train in members:
        kind, baseband = db.execute(
            "SELECT kind, baseband FROM trains WHERE id = ?", (train,)
        ).fetchone()
        ids = db.execute(
            "SELECT id FROM chunks WHERE train = ? ORDER BY last_ns", (train,)
        ).fetchall()
        stored = [
            chunk
            for at in spread_evenly(len(ids), _CHUNKS // len(members))
            for chunk in db.execute("SELECT * FROM chunks WHERE id = ? AND sightings", ids[at])
        ]
        if not stored:
            continue
        rows, table = chunks.unpack(db, stored)
        in_time = np.argsort(rows["last_ns"], kind="stable")
        table = table[in_time[spread_evenly(len(table), _SIGHTINGS // len(members))]]
        shots = trains.snippets_of(db, train)[: _SNIPPETS // len(members)]
        found = Examples(
            without_carrier(table) if baseband else table, tuple(map(snippet_from_proto, shots))
        )
        if _teaches(found):
            pieces.append(Piece(found, train, is_one_train=kind == "pulses"))
    if not pieces:
        raise InputError("Too little of it has been heard to learn from. Wait for more pulses.")
    return pieces
