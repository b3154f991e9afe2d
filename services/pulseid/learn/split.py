"""The 7:1:2 split into rows to train on, to validate on, and to hold out for good.

The split follows the rows' own content and no seed, so the same rows always split the same way.
"""

import zlib
from dataclasses import replace

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import Bools, Float32s, Int32s, Int64s
from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.core.names import checked_emitter_name
from pulseid.core.parts import Part
from pulseid.learn.modes import clusters
from pulseid.model.classifier import Classifier
from pulseid.model.encoding import Encoding
from pulseid.model.replay import HELD_OUT, TRAIN, VALIDATE, Replay

# A class with less than this cannot spare any.
_LEAST_ROWS, _LEAST_GROUPS = 20, 5
_FEW_GROUPS, _RARE_ROWS, _ENOUGH_TO_VALIDATE = 100, 200, 1000
_KEPT_ROWS = {TRAIN: 400, VALIDATE: 60, HELD_OUT: 200}
_KEPT_CELLS = 16_000_000


def gather(
    table: FeatureTable,
    labels: Category,
    groups: Int64s | None,
    held_out: Bools | None,
    base: tuple[Classifier, Part] | None,
) -> tuple[tuple[str | None, ...], Replay]:
    """The name of each class number, and the labelled rows and the base's, each with its role."""
    if any(each is not None and len(each) != len(labels) for each in (table, groups, held_out)):
        raise InputError("The table needs at least one column, and one label for each row.")
    if base:
        base[0].encoding.check_columns(table)
        table = FeatureTable(
            {name: table.numbers[name] for name in base[0].numbers},
            {name: table.categories[name] for name in base[0].categories},
        )
    if (columns := len(table.numbers) + len(table.categories)) > limits.COLUMNS:
        raise LimitError(f"The table has {columns} columns. Use at most {limits.COLUMNS}.")
    labelled = labels.codes != MISSING
    classes, numbers = _number(labels[labelled], base[0].classes if base else ())
    table = table if labelled.all() else table[labelled]
    keys = row_keys(table)
    group = keys if groups is None else _group_keys(keys, groups[labelled])
    roles = assign_roles(numbers, group, None if held_out is None else held_out[labelled])
    rows = Replay(keys, group, numbers, roles, np.ones(len(keys), bool), table)
    if base:
        rows = _merge(Replay.from_training(base[1], base[0]), rows)
    rows.role[(np.bincount(rows.number, rows.role == TRAIN) == 0)[rows.number]] = TRAIN
    return classes, rows


def _number(labels: Category, old: tuple[str | None, ...]) -> tuple[tuple[str | None, ...], Int32s]:
    """New names follow the old ones, in alphabetical order."""
    if not len(labels):
        raise InputError("No row has a label, so there is nothing to learn. Check the column.")
    used = np.flatnonzero(np.bincount(labels.codes))
    names = [checked_emitter_name(labels.levels[code]) for code in used]
    classes = (*old, *sorted(set(names) - set(old)))
    if len(classes) > limits.CLASSES:
        raise LimitError(
            f"There are {len(classes):,} different labels, and a model holds at most "
            f"{limits.CLASSES:,}. Check that the label column names emitters."
        )
    position = {name: at for at, name in enumerate(classes)}
    numbers = np.zeros(len(labels.levels), np.int32)
    numbers[used] = [position[name] for name in names]
    return classes, numbers[labels.codes]


def row_keys(table: FeatureTable) -> Int64s:
    """A hash of each row's values, and of how many equal rows came before it."""
    keys = np.zeros(len(table), np.int64)
    for values in table.numbers.values():
        keys = _mix(keys ^ np.where(np.isnan(values), np.inf, values + 0.0).view(np.int64))
    for column in table.categories.values():
        hashes = [zlib.crc32(level.encode(errors="replace")) for level in column.levels]
        keys = _mix(keys ^ np.array([*hashes, -1], np.int64)[column.codes])
    return _mix(keys + _rank_within(keys, np.argsort(keys, kind="stable")))


def _group_keys(keys: Int64s, groups: Int64s) -> Int64s:
    """A hash of each group's content, so that groups of different calls stay apart."""
    numbers, group = np.unique(groups, return_inverse=True)
    sums = np.zeros(len(numbers), np.int64)
    np.add.at(sums, group, keys)
    return sums[group]


def assign_roles(classes: Int32s, groups: Int64s, held_out: Bools | None) -> Int32s:
    """Share out each class's groups in the order of their keys.

    A group with several classes goes with the rarest.
    """
    group = np.unique(groups, return_inverse=True)[1]
    size = np.bincount(group, None if held_out is None else ~held_out)
    order = np.lexsort((np.bincount(classes)[classes], group))
    owner = classes[order[np.flatnonzero(np.diff(group[order], prepend=-1))]]

    order = np.argsort(owner, kind="stable")
    totals = np.bincount(owner, size)
    before = np.cumsum(size[order]) - size[order] / 2 - (np.cumsum(totals) - totals)[owner[order]]
    place = np.empty(len(size))
    place[order] = before / np.maximum(totals[owner[order]], 1)
    bounds = (0.2, 0.3) if held_out is None else (-1, 1 / 8)
    roles = np.array([HELD_OUT, VALIDATE, TRAIN], np.int32)[np.searchsorted(bounds, place)]
    roles[((totals < _LEAST_ROWS) | (np.bincount(owner) < _LEAST_GROUPS))[owner]] = TRAIN

    starved = np.bincount(classes, roles[group] == TRAIN) < np.bincount(classes) / 3
    roles[group[starved[classes]]] = TRAIN
    return roles[group] if held_out is None else np.where(held_out, HELD_OUT, roles[group])


def cover_modes(rows: Replay, encoding: Encoding, trusts: Float32s, movable: Bools) -> None:
    """Give groups back to training wherever the split took most of one mode.

    In a class of few groups, one group may be all that was heard of a mode.
    """
    spared = movable & (rows.role != TRAIN)
    for members in by_class(rows.number, 0):
        if not spared[members].any():
            continue
        own = rows[members]
        if len(np.unique(own.group)) > min(_FEW_GROUPS, len(own) // 2):
            continue
        for mode in clusters(encoding.measure(own.table)[0], np.arange(len(own)), trusts):
            if len(mode) > 1 and (own.role[mode] == TRAIN).mean() < 1 / 3:
                rows.role[movable & np.isin(rows.group, own.group[mode])] = TRAIN


def spare_rare_classes(rows: Replay) -> None:
    """Train on the validation rows of rare classes, where the others have enough without them."""
    validating = rows.role == VALIDATE
    rare = (np.bincount(rows.number) < _RARE_ROWS)[rows.number]
    needed = validating & ~rare
    if len(np.unique(rows.group[needed])) >= _ENOUGH_TO_VALIDATE:
        rows.role[validating & ~np.isin(rows.group, rows.group[needed])] = TRAIN


def by_class(numbers: Int32s, classes: int) -> list[Int64s]:
    """The rows of each class."""
    ends = np.cumsum(np.bincount(numbers, minlength=classes))
    return np.split(np.argsort(numbers, kind="stable"), ends[:-1])


def _merge(stored: Replay, given: Replay) -> Replay:
    """Both together. A row that is given again keeps its role, and takes its new label."""
    _, old, again = np.intersect1d(stored.key, given.key, return_indices=True)
    role, fresh = given.role.copy(), given.fresh.copy()
    role[again] = stored.role[old]
    fresh[again] = stored.number[old] != given.number[again]
    others = np.setdiff1d(np.arange(len(stored)), old)
    stale = replace(stored, fresh=np.zeros(len(stored), bool))[others]
    return Replay.concatenate([stale, replace(given, role=role, fresh=fresh)])


def bounded(rows: Replay) -> Replay:
    """The rows worth keeping in the model: so many of each class and role, old and new alike."""
    columns = len(rows.table.numbers) + len(rows.table.categories)
    cells = columns * len(np.unique(rows.number)) * sum(_KEPT_ROWS.values())
    most = np.array([_KEPT_ROWS[role] for role in sorted(_KEPT_ROWS)]) * min(1, _KEPT_CELLS / cells)
    pile = rows.number * np.int64(len(most)) + rows.role
    age = 2 * pile + rows.fresh
    turn = _rank_within(age, np.lexsort((_mix(rows.key), age)))
    # Old rows come up three times as often, so one batch of labels cannot flush a class.
    order = np.lexsort((np.where(rows.fresh, 3 * turn, turn), pile))
    return rows[_rank_within(pile, order) < np.ceil(most)[rows.role]]


def _rank_within(values: Int64s, order: Int64s) -> Int64s:
    """How many equal values come before each, in an `order` that sorts them."""
    ordered = values[order]
    rank = np.empty(len(values), np.int64)
    rank[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return rank


def _mix(keys: Int64s) -> Int64s:
    """SplitMix64's finaliser."""
    bits = keys.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31)).view(np.int64)
