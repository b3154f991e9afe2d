"""Candidates: the stored form of groups of unknown trains."""

import time
from collections.abc import Iterable

import numpy as np

from pulseid.core.arrays import Float64s, Int64s
from pulseid.recognize.grouping import OPEN_GROUPS, Groups
from pulseid.trainer import events, queries
from pulseid.trainer.store import Connection, fact, set_fact
from pulseid.wire.v1 import trainer_pb2 as pb

# Less than either of these is as likely a fragment of a known emitter, and is not announced.
_ANNOUNCE_PULSES, _ANNOUNCE_SIGHTINGS = 16, 8


def load_groups(db: Connection) -> Groups:
    groups = Groups.empty()
    groups.last_id = fact(db, "last_candidate")
    query = "SELECT id, centre, members FROM candidates ORDER BY stored_ns DESC LIMIT ?"
    for slot, (number, centre, members) in enumerate(db.execute(query, (OPEN_GROUPS,))):
        groups.ids[slot], groups.members[slot] = number, members
        groups.centres[slot] = np.frombuffer(centre, "<f8")
    return groups


def assign(db: Connection, groups: Groups, signature: Float64s) -> Int64s:
    """Each signature's candidate."""
    found = groups.assign(signature)
    if not len(found):
        return found
    slots, now_ns = np.isin(groups.ids, found).nonzero()[0], time.time_ns()
    # A group may have lost its slot already, to later rows of the same call.
    state = {number: (row, 0.0) for number, row in zip(found.tolist(), signature, strict=True)}
    state |= {int(groups.ids[slot]): (groups.centres[slot], groups.members[slot]) for slot in slots}
    db.executemany(
        "INSERT INTO candidates (id, stored_ns, centre, members) VALUES (?1, ?2, ?3, ?4)"
        " ON CONFLICT DO UPDATE SET stored_ns = ?2, centre = ?3, members = ?4",
        [(k, now_ns, centre.tobytes(), float(size)) for k, (centre, size) in state.items()],
    )
    set_fact(db, "last_candidate", groups.last_id)
    return found


def announce(db: Connection, heard: Iterable[int]) -> None:
    """Note that these were heard, and add an event for each that has become worth a look."""
    for number in sorted(heard):
        db.execute("UPDATE candidates SET stored_ns = ? WHERE id = ?", (time.time_ns(), number))
        due = db.execute(
            """UPDATE candidates SET announced = 1 WHERE id = ?1 AND NOT announced AND (
                sightings >= ?2
                OR (SELECT total(pulses) FROM candidate_sites WHERE candidate = ?1) >= ?3
            )""",
            (number, _ANNOUNCE_SIGHTINGS, _ANNOUNCE_PULSES),
        )
        if due.rowcount and (candidate := queries.candidate(db, number)):
            message = f"A new unknown emitter at {candidate.rf_mhz:.3f} MHz is candidate {number}."
            events.add(db, pb.Event(kind="candidate", message=message, candidate=candidate))
