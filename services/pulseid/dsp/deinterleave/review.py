"""Revise tracks: merge the parts of one source, and split a track that holds several."""

from collections.abc import Iterable

import numpy as np

from pulseid.core.arrays import Float64s, Int32s
from pulseid.dsp.deinterleave.band import Band
from pulseid.dsp.deinterleave.groups import find_groups
from pulseid.dsp.deinterleave.kinship import CONVINCING, collide, kinship, relatives, united
from pulseid.dsp.deinterleave.layout import NONE, TIME
from pulseid.dsp.deinterleave.sequences import MOST_SEQUENCES, find_sequences

_SPLIT_ROWS = 1024
_LEAST_PART = 10
_LONGEST_WAIT = 8192
_MOST_RELATIVES = 24


def review(band: Band, slots: Iterable[int]) -> None:
    """Try these tracks for a merge, and every crowded track whose turn has come for a split."""
    _merge_each(band, slots)
    for slot in sorted(band.crowded):
        track = band.tracks[slot]
        if slot in band.crowded and track["count"] >= max(track["split_at"], 3 * _LEAST_PART):
            # Some sources crowd themselves, so attempts grow rarer.
            track["split_at"] = track["count"] + min(track["count"] // 2, _LONGEST_WAIT)
            _merge_each(band, _split(band, slot))


def _merge_each(band: Band, slots: Iterable[int]) -> None:
    known: dict[int, Float64s] = {}
    for slot in slots:
        while band.tracks[slot]["live"]:
            family = _family(band, slot, known)
            band.tracks[slot]["merge_at"] = band.tracks[slot]["count"] * 3 // 2
            if len(family) == 1:
                break
            slot = band.join(family)
            del known[slot]


def _family(band: Band, slot: int, known: dict[int, Float64s]) -> list[int]:
    """A track and those that share its source. `known` keeps the rows of tracks for reuse.

    Two channels of many may say little, so evidence adds up as each joins the others.
    """
    family, proven, total, in_doubt, rows = [slot], 1, 0.0, False, None
    place_sd = band.tracks[slot]["place_sd"]
    for _, other, common in sorted(relatives(band.tracks, slot))[:_MOST_RELATIVES]:
        for each in (slot, other):
            if each not in known:
                known[each] = band.rows_of(each)
        rows, theirs = known[slot] if rows is None else rows, known[other]
        small, large = sorted((rows, theirs), key=len)
        if len(small) < 3:
            continue
        evidence, locked, even = kinship(large, small, common, place_sd)
        if evidence < 1.5:
            continue
        family.append(other)
        rows = united(rows, theirs)
        total += evidence
        in_doubt = (in_doubt or locked) and not even
        if total >= CONVINCING + 2 * (len(family) - proven - 1) and not in_doubt:
            proven, total = len(family), 0.0
    return family[:proven]


def _split(band: Band, slot: int) -> list[int]:
    """Move the pulses of other sources to tracks of their own. Return all the tracks involved."""
    rows = band.rows_of(slot)[-_SPLIT_ROWS:]
    if len(rows) < 3 * _LEAST_PART:
        return []
    median = float(np.sort(np.diff(rows[:, TIME]))[len(rows) // 2])
    parts = _colliding(rows, find_groups(rows), median) or _sequences(rows, median)
    staying, slots = np.ones(len(rows), bool), [slot]
    for members in parts:
        if (new := band.start(rows[members])) != NONE:
            staying[members] = False
            band.tracks[new]["split_at"] = len(members) * 3 // 2
            slots.append(new)
    if len(slots) == 1:
        return []
    track = band.tracks[slot]
    track["count"] = max(track["count"] - len(rows), 0) + staying.sum()
    band.rewrite(slot, rows[staying])
    return slots


def _colliding(rows: Float64s, groups: Int32s, median: float) -> list[np.ndarray]:
    """The members of each group that collides with the largest."""
    sizes = np.bincount(groups + 1)[1:]
    if len(sizes) < 2:
        return []
    largest = int(sizes.argmax())
    return [
        (groups == group).nonzero()[0]
        for group in (sizes >= _LEAST_PART).nonzero()[0].tolist()
        if group != largest and collide(rows, groups, group, largest, median)
    ]


def _sequences(rows: Float64s, median: float) -> list[np.ndarray]:
    """The members of each fixed-period sequence that is a source of its own, but for one.

    Sequences of one period are the levels of one stagger. Periods that are no multiples of each
    other are different sources, if they run together; otherwise it takes collisions to tell.
    """
    periods = np.zeros(MOST_SEQUENCES)
    found = find_sequences(rows, median, periods)
    periods = periods[periods > 0]
    if not len(periods):
        return []
    alike = np.abs(periods[:, None] - periods) < 0.002 * median
    # Whatever no sequence explains is the last group.
    groups = np.append(alike.argmax(axis=1), len(periods)).astype(np.int32)[found]
    sizes = np.bincount(groups, minlength=len(periods) + 1)
    members = {g: (groups == g).nonzero()[0] for g in (sizes >= _LEAST_PART).nonzero()[0].tolist()}
    if sizes[-1] < 0.15 * len(rows):
        members.pop(len(periods), None)

    def independent(group: int, rival: int) -> bool:
        if collide(rows, groups, group, rival, median):
            return True
        if len(periods) in (group, rival):
            return False
        ratio = max(periods[group] / periods[rival], periods[rival] / periods[group])
        a, b = members[group], members[rival]
        together = min(a[-1], b[-1]) - max(a[0], b[0]) > 0.6 * len(rows)
        return bool(together and abs(ratio - round(ratio)) > 0.002)

    apart = [g for g in members if any(independent(g, rival) for rival in members if rival != g)]
    return [members[group] for group in apart[1:]]
