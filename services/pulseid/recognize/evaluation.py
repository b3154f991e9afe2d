"""How well verdicts agree with labels."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pulseid.core.arrays import Bools, Float32s
from pulseid.core.errors import InputError
from pulseid.core.features import MISSING, Category
from pulseid.core.verdicts import Verdicts

_CONFUSIONS = 10
_CONFIDENCE_BINS = 15


@dataclass(frozen=True)
class ClassScore:
    """`recall` and `precision` go by the best match. `named` needs the label to be right too."""

    name: str
    rows: int
    recall: float
    precision: float | None
    named: float
    unknown: float


@dataclass(frozen=True)
class Confusion:
    truth: str
    best_match: str
    rows: int


@dataclass(frozen=True)
class Evaluation:
    """Shares from 0 to 1, and None where there is no row to take one of.

    A stranger is a row whose label the model does not have. Strangers count only in
    `strangers_unknown` and `calibration_error`; the other shares are of the remaining rows.
    """

    rows: int
    accuracy: float | None
    mean_recall: float | None
    named: float | None
    unknown: float | None
    strangers: int
    strangers_unknown: float | None
    calibration_error: float
    classes: tuple[ClassScore, ...]
    confusions: tuple[Confusion, ...]

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


def evaluate(verdicts: Verdicts, labels: Category) -> Evaluation:
    """Score one verdict a label. Rows without a label are left out."""
    labelled = labels.codes != MISSING
    if not labelled.any():
        raise InputError("No row has a label, so there is nothing to evaluate. Check the column.")
    verdicts, names = verdicts[labelled], verdicts.best.levels
    truth = labels[labelled].codes_in(names)
    familiar = truth != MISSING
    right = familiar & (verdicts.best.codes == truth)
    error = calibration_error(verdicts.confidence, right)
    strangers_unknown = _share(~verdicts.known[~familiar])

    truth, right = truth[familiar], right[familiar]
    best, known = verdicts.best.codes[familiar], verdicts.known[familiar]
    rows, hits, named, unknown, answers = (
        np.bincount(codes, minlength=len(names)).tolist()
        for codes in (truth, truth[right], truth[right & known], truth[~known], best[best >= 0])
    )
    classes = tuple(
        ClassScore(
            name,
            rows[at],
            hits[at] / rows[at],
            hits[at] / answers[at] if answers[at] else None,
            named[at] / rows[at],
            unknown[at] / rows[at],
        )
        for at, name in enumerate(names)
        if rows[at]
    )
    wrong = ~right & (best != MISSING)
    pairs, counts = np.unique(truth[wrong] * np.int64(len(names)) + best[wrong], return_counts=True)
    confusions = tuple(
        Confusion(names[pairs[at] // len(names)], names[pairs[at] % len(names)], int(counts[at]))
        for at in np.argsort(-counts, kind="stable")[:_CONFUSIONS]
    )
    return Evaluation(
        rows=len(familiar),
        accuracy=_share(right),
        mean_recall=sum(score.recall for score in classes) / len(classes) if classes else None,
        named=_share(right & known),
        unknown=_share(~known),
        strangers=len(familiar) - len(truth),
        strangers_unknown=strangers_unknown,
        calibration_error=error,
        classes=classes,
        confusions=confusions,
    )


def calibration_error(confidence: Float32s, right: Bools) -> float:
    """The mean over rows of |share right - mean confidence| in the row's bin, of 15 equal bins."""
    bins = np.minimum(confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(right))


def _share(flags: Bools) -> float | None:
    return float(flags.mean()) if len(flags) else None
