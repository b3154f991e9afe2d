"""Revise tracks: merge the parts of one source, and split a track that holds several."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.dsp.deinterleave.band import Band
from pulseid.dsp.deinterleave.kinship import (
    CONVINCING,
    SAME_LEVEL,
    SAME_PW,
    kinship,
    relatives,
    united,
)
from pulseid.dsp.deinterleave.layout import NONE
from pulseid.dsp.deinterleave.split import LEAST_PART, other_sources

_SPLIT_ROWS = 1024
_LONGEST_WAIT = 8192
_MOST_RELATIVES = 24


def review(band: Band, slots: Iterable[int]) -> None:
    """Try these tracks for a merge, and every crowded track whose turn has come for a split."""
    _merge_each(band, slots)
    # A part may hold several sources in turn.
    for _ in range(3):
        for slot in sorted(band.crowded):
            track = band.tracks[slot]
            if slot in band.crowded and track["count"] >= max(track["split_at"], 3 * LEAST_PART):
                parts = _split(band, slot)
                _merge_each(band, parts)
                if band.tracks["live"][parts].sum() > 1:
                    band.tracks["split_at"][parts] = 0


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
    rows, track = band.rows_of(slot)[-_SPLIT_ROWS:], band.tracks[slot]
    # Some sources crowd themselves, so attempts grow rarer.
    track["split_at"] = track["count"] + min(track["count"] // 2, _LONGEST_WAIT)
    if len(rows) < 3 * LEAST_PART:
        return []
    parts = other_sources(rows)
    if not parts and len(kin := _crowded_kin(band, slot)) > 1:
        # Two hoppers may share every channel, and be told apart only over all of them.
        rows = reduce(united, map(band.rows_of, kin))[-_SPLIT_ROWS:]
        band.tracks["split_at"][kin] = band.tracks["count"][kin] * 3 // 2
        if parts := other_sources(rows, by_valleys=False):
            slot = band.join(kin)
            track = band.tracks[slot]
    staying, slots = np.ones(len(rows), bool), [slot]
    for members in parts:
        if (new := band.start(rows[members])) != NONE:
            staying[members] = False
            slots.append(new)
    if len(slots) == 1:
        return []
    track["count"] = max(track["count"] - len(rows), 0) + staying.sum()
    band.rewrite(slot, rows[staying])
    return slots


def _crowded_kin(band: Band, slot: int) -> list[int]:
    """The crowded tracks of this one's width and place that nothing has been reported of yet."""
    alike = SAME_PW | SAME_LEVEL
    kin = [other for _, other, common in relatives(band.tracks, slot) if common & alike == alike]
    kin = [each for each in (slot, *kin) if each in band.crowded and not band.tracks[each]["train"]]
    return kin if slot in kin else []
