"""Whether a retrained classifier may replace the live one.

Both are judged as they would be served, on the rows that the candidate holds out for good.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pulseid.core.arrays import Bools, Float64s, Int32s
from pulseid.core.features import STANDARD_NUMBERS, FeatureTable
from pulseid.model.classifier import Classifier
from pulseid.model.file import Model
from pulseid.model.replay import HELD_OUT, Replay

MOST_RECALL_LOST = 0.01
LEAST_NEW_RECALL = 0.7
MOST_STRANGERS_LOST = 0.05
_FALSE_ALARMS = 0.05  # the chance that luck alone stops a candidate, shared among its classes
_STRANGERS = 4000


@dataclass(frozen=True)
class Change:
    """A share from 0 to 1 for each model."""

    live: float
    candidate: float


@dataclass(frozen=True)
class ClassChange:
    """The share of a class's rows that get its name as their label."""

    name: str
    rows: int
    held_out: bool  # False for a class too small to spare any, which is judged on its own rows
    live: float | None
    candidate: float


@dataclass(frozen=True)
class GateReport:
    passed: bool
    reasons: tuple[str, ...] = ()
    held_out_rows: int = 0
    mean_recall: Change | None = None
    strangers_unknown: Change | None = None
    classes: tuple[ClassChange, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


def gate(live: Model, candidate: Model) -> GateReport:
    """`reasons` has a sentence for each check that the candidate fails."""
    old, new = live.classifier, candidate.classifier
    if new is None:
        return GateReport(old is None, () if old is None else ("The candidate has no classifier.",))
    if "classifier" not in candidate.training:
        return GateReport(False, ("The candidate holds no examples to be judged on.",))
    if old and (old.numbers, old.categories) != (new.numbers, new.categories):
        return GateReport(False, ("The candidate reads other columns than the live model.",))
    rows = Replay.from_training(candidate.training["classifier"], new)
    spared = np.bincount(rows.number, rows.role == HELD_OUT) > 0
    rows = rows[(rows.role == HELD_OUT) | ~spared[rows.number]]
    truth = rows.labels(new).codes
    (was_matched, was_named), (matched, named) = _right(old, rows, new), _right(new, rows, new)
    size = np.bincount(truth, minlength=len(new.names))
    familiar = np.isin(new.names, old.names if old else ())

    def share(flags: Bools) -> Float64s:
        return np.bincount(truth, flags, len(size)) / np.maximum(size, 1)

    columns = size, share(rows.role == HELD_OUT), familiar, share(was_named), share(named)
    classes = tuple(
        ClassChange(name, int(count), bool(own), float(before) if known else None, float(after))
        for name, count, own, known, before, after in zip(new.names, *columns, strict=True)
        if count
    )
    reasons, mean_recall, strangers = [], None, None
    if old and (dropped := [name for name in old.names if name not in new.names]):
        reasons.append(f"The candidate no longer knows {_some(dropped)}.")
    if old and (compared := familiar & (size > 0)).any():
        mean_recall = Change(*(float(share(m)[compared].mean()) for m in (was_matched, matched)))
        reasons += _fall("Mean recall of the known emitters", mean_recall, MOST_RECALL_LOST)
        if fallen := [new.names[code] for code in _fallen(truth, was_named, named, len(size))]:
            reasons.append(f"Recall fell by more than chance explains for {_some(fallen)}.")
        invented = _strangers(rows.table[familiar[truth]])
        strangers = Change(*(float(1 - m.classify(invented).known.mean()) for m in (old, new)))
        reasons += _fall("The share of strangers called unknown", strangers, MOST_STRANGERS_LOST)
    reasons += _unlearnt(classes, named[rows.fresh])
    held_out_rows = int((rows.role == HELD_OUT).sum())
    return GateReport(not reasons, tuple(reasons), held_out_rows, mean_recall, strangers, classes)


def _unlearnt(classes: tuple[ClassChange, ...], fresh_named: Bools) -> list[str]:
    """What is wrong with the new classes, and with the newly labelled rows of any class."""
    reasons = []
    if poor := [c.name for c in classes if c.live is None and _poor(c.candidate, c.rows)]:
        reasons.append(f"Poorly learnt: {_some(poor)}. Check their labels, or label more.")
    recall = float(fresh_named.mean()) if len(fresh_named) else 1.0
    if recall < 0.5 and _poor(recall, len(fresh_named)):
        reasons.append(f"Only {recall:.0%} of the newly labelled rows get their label. Check them.")
    return reasons


def _right(judge: Classifier | None, rows: Replay, owner: Classifier) -> tuple[Bools, Bools]:
    """Whether each row's best match is right, and whether its label is."""
    if judge is None:
        return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    verdicts = judge.classify(rows.table)
    matched = verdicts.best.codes_in(owner.names) == rows.labels(owner).codes
    return matched, matched & verdicts.known


def _fall(what: str, change: Change, allowed: float) -> list[str]:
    if change.live - change.candidate <= allowed:
        return []
    return [f"{what} fell from {change.live:.1%} to {change.candidate:.1%}."]


def _fallen(truth: Int32s, before: Bools, after: Bools, classes: int) -> list[int]:
    """McNemar's exact test of the rows on which the two models differ, class by class."""
    lost = np.bincount(truth[before & ~after], minlength=classes)
    won = np.bincount(truth[after & ~before], minlength=classes)
    level = _FALSE_ALARMS / len(np.unique(truth))
    return [
        int(code)
        for code in np.flatnonzero(lost > won)
        if _at_most(won[code], won[code] + lost[code], 0.5) < level
    ]


def _poor(recall: float, rows: int) -> bool:
    """Whether recall is under the least allowed by more than chance explains, or is nil."""
    return recall == 0 or _at_most(round(recall * rows), rows, LEAST_NEW_RECALL) < _FALSE_ALARMS


def _at_most(hits: int, trials: int, chance: float) -> float:
    """The binomial distribution function."""
    k = np.arange(hits + 1)
    ways = np.cumsum(np.log(np.where(k > 0, (trials - k + 1) / np.maximum(k, 1), 1)))
    return float(np.exp(ways + k * np.log(chance) + (trials - k) * np.log1p(-chance)).sum())


def _strangers(table: FeatureTable) -> FeatureTable:
    """Rows of no emitter: known rows with each quantity, half the time, taken from another row,
    and then moved by up to a fifth."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(table), size=_STRANGERS)
    changes = {}
    numbers = {}
    for name, values in table.numbers.items():
        quantity = name.split("_")[0] if name in STANDARD_NUMBERS else name
        if quantity not in changes:
            donors = np.where(rng.random(_STRANGERS) < 0.5, rows, rng.permutation(rows))
            changes[quantity] = donors, rng.uniform(0.8, 1.2, _STRANGERS) ** rng.random(_STRANGERS)
        donors, factor = changes[quantity]
        numbers[name] = values[donors] * factor
    categories = {
        name: column[rows if numbers else rng.permutation(rows)]
        for name, column in table.categories.items()
    }
    return FeatureTable(numbers, categories)


def _some(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:5]))
    return listed if len(names) <= 5 else f"{listed} and {len(names) - 5} more"
