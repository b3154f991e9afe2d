"""Grouping of unknown signals into candidate emitters, one at a time and in bounded memory.

A group that mixed two emitters would teach the model a wrong name, while an emitter split in two
only costs the operator a second label. So the tolerances lean towards splitting.
"""

from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Float64s, Int64s
from pulseid.core.jit import kernel

NO_GROUP = 0
OPEN_GROUPS = 4096

# For carrier, PRI and width: how far two windows of one steady emitter may lie apart, as a share
# of the value. The carrier's covers the drift of cheap oscillators at both ends.
_DRIFT = np.array([[6e-5], [0.02], [0.06]])
# A window's mean also wanders, by this share of the range that the window itself spans.
_WANDER = np.array([[1.5], [0.15], [0.3]])
# A group follows a drifting emitter, because its centre averages at most this many members.
_MEMORY = 64.0


def typical(numbers: Float64s) -> Float64s:
    """The median of each of (rows, columns) numbers; NaN where most are NaN, which sorts last."""
    return np.array(np.sort(numbers, axis=0)[(len(numbers) - 1) // 2])


def signatures(numbers: Float64s) -> Float64s:
    """(rows, 6) from (9, rows) standard numbers: mean carrier, PRI and width, then tolerances.

    tolerance = drift * |mean| + wander * (maximum - minimum). NaN is a value not measured.
    """
    means = numbers[1::3]
    spans = np.nan_to_num(np.abs(numbers[2::3] - numbers[0::3]))
    return np.ascontiguousarray(np.vstack([means, _DRIFT * np.abs(means) + _WANDER * spans]).T)


@dataclass(eq=False)
class Groups:
    """The groups that a newcomer may join, as slots. Ids rise from 1, and a free slot has 0."""

    ids: Int64s
    centres: Float64s
    members: Float64s
    last_id: int = 0

    @classmethod
    def empty(cls, slots: int = OPEN_GROUPS) -> "Groups":
        return cls(np.zeros(slots, np.int64), np.zeros((slots, 6)), np.zeros(slots))

    def assign(self, signature: Float64s) -> Int64s:
        """The group of each row of `signatures`, which is new if none is near."""
        found = _assign(signature, self.ids, self.centres, self.members, self.last_id)
        self.last_id = max(self.last_id, int(found.max(initial=0)))
        return found

    def fade(self, share: float) -> None:
        """Let groups that are no longer heard give up their slots before those that are."""
        self.members *= share


def distances(signature: Float64s, others: Float64s) -> Float64s:
    """How many tolerances lie between one signature and each of (rows, 6) others."""
    return np.array([_distance(signature, others, row) for row in range(len(others))])


@kernel
def _distance(signature: Float64s, centres: Float64s, slot: int) -> float:
    """The largest of the three gaps, in tolerances."""
    largest = 0.0
    for axis in range(3):
        mine, theirs = signature[axis], centres[slot, axis]
        if np.isnan(mine) or np.isnan(theirs):
            # Cut pulses have no PRI. They match each other, and say too little to join a train.
            gap = 0.0 if np.isnan(mine) == np.isnan(theirs) else 1.5
        else:
            # Leaning to the tighter tolerance keeps an agile emitter from swallowing steady ones.
            a, b = signature[axis + 3], centres[slot, axis + 3]
            gap = abs(mine - theirs) / (min(0.5 * (a + b), 2.0 * min(a, b)) + 1e-12)
        largest = max(largest, gap)
    return largest


@kernel
def _assign(
    signature: Float64s, ids: Int64s, centres: Float64s, members: Float64s, last_id: int
) -> Int64s:
    found = np.empty(len(signature), np.int64)
    for row in range(len(signature)):
        best, most = -1, 0.0
        rf, reach = signature[row, 0], 2.0 * signature[row, 3] + 1e-12
        for slot in range(len(ids)):
            if ids[slot] == NO_GROUP:
                break
            if abs(rf - centres[slot, 0]) > reach:  # This rules out nearly all, with no division.
                continue
            gap = _distance(signature[row], centres, slot)
            # Size counts, so that a group seeded by an outlier does not split its emitter for good.
            pull = (1.0 + members[slot]) * np.exp(-4.0 * gap * gap) if gap <= 1.0 else 0.0
            if pull > most:
                best, most = slot, pull
        if best < 0:
            # The oldest of the smallest makes way, so that a newcomer has time to gain members.
            best = 0
            for slot in range(len(ids)):
                if (members[slot], ids[slot]) < (members[best], ids[best]):
                    best = slot
            last_id += 1
            ids[best], members[best] = last_id, 0.0
            for axis in range(6):
                centres[best, axis] = signature[row, axis]
        members[best] = min(members[best] + 1.0, _MEMORY)
        for axis in range(6):
            centres[best, axis] += (signature[row, axis] - centres[best, axis]) / members[best]
        found[row] = ids[best]
    return found
