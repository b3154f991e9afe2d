"""Training RIR-DA on a labelled table, from nothing or from an earlier model."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import Bools, Float32s, Float64s, Int32s, Int64s, OnProgress
from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.core.names import checked_emitter_name
from pulseid.core.parts import Part
from pulseid.learn import calibration, split
from pulseid.learn.batches import plain_rows, smoothed_rows
from pulseid.learn.modes import fit_modes
from pulseid.learn.rirda import RirDa, Schedule, Shape, fit
from pulseid.learn.scales import fit_encoding
from pulseid.model.classifier import Classifier
from pulseid.model.replay import HELD_OUT, TRAIN, VALIDATE, Replay
from pulseid.recognize.evaluation import evaluate

PROFILES = ("default", "paper")
_DEFAULT = Shape((96, 64), (), False, reconstruction=0.05, contraction=1e-5)
_PAPER = Shape((32, 12), (128, 64), True, reconstruction=0.1, contraction=1e-4)
_PAPER_SMALL = replace(_PAPER, head=(64,))
_SMALL_ROWS = 25_000
_PRIOR_POWER = 0.3  # 0 treats all classes alike, and 1 follows their counts
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Trained:
    classifier: Classifier
    training: Part
    metrics: dict[str, Any]


def train_classifier(
    table: FeatureTable,
    labels: Category,
    *,
    groups: Int64s | None = None,
    held_out: Bools | None = None,
    profile: str = "default",
    seed: int = 0,
    base: tuple[Classifier, Part] | None = None,
    on_progress: OnProgress | None = None,
) -> Trained:
    """Train on the rows that have a label.

    Rows of one of `groups` never straddle the split. `held_out` is the caller's own choice of rows
    never to train on. With `base`, training carries on from that classifier and its training part,
    in its profile and encoding.
    """
    report = on_progress or (lambda what, share: None)
    report("Finding modes", 0.0)
    rng = np.random.default_rng(seed)
    if base:
        profile = base[1].meta["profile"]
    if profile not in PROFILES:
        raise InputError(f"There is no profile {profile!r}. Use {' or '.join(PROFILES)}.")
    classes, rows = _gather(table, labels, groups, held_out, base)
    counts = np.bincount(rows.number[rows.fresh], minlength=len(classes))
    changed = counts > 0
    train = rows[rows.role == TRAIN]
    order = np.argsort(train.number, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(train.number, minlength=len(classes)))[:-1])

    kept = {}
    if base:
        encoding, trusts, old = base[0].encoding, base[1].tensors["trusts"], base[0].modes
        before = base[1].tensors["counts"]
        counts[: len(before)] += before
        for number in range(len(before)):
            own = slice(old.starts[number], old.starts[number + 1])
            if classes[number] is not None and not changed[number]:
                kept[number] = old.centres[own], old.inverse_deviations[own]
        shape = Shape(
            **{k: tuple(v) if isinstance(v, list) else v for k, v in base[1].meta["shape"].items()}
        )
    else:
        encoding, trusts = fit_encoding(train.table, train.number, plain=profile == "paper")
        shape = (
            _DEFAULT
            if profile == "default"
            else _PAPER
            if len(rows) > _SMALL_ROWS
            else _PAPER_SMALL
        )
    measures, codes = encoding.measure(train.table)
    modes = fit_modes(encoding, trusts, measures, codes, members, kept, rng)

    prior = np.where([len(each) > 0 for each in members], counts**_PRIOR_POWER, 0)
    validation = rows[rows.role == VALIDATE]
    validation = validation[split_sample(validation.number, rng)]
    val_measures, val_codes = encoding.measure(validation.table)
    val_inputs = encoding.encode(val_measures, val_codes)
    if profile == "paper":
        draw = plain_rows(encoding, measures, codes, train.number, rng)
        epoch = max(200, len(train) // 256)
        schedule = Schedule(
            30 * epoch,
            256,
            2e-3,
            (val_inputs, validation.number) if len(validation) else None,
            epoch,
        )
    else:
        draw = smoothed_rows(encoding, measures, codes, members, modes, prior / prior.sum(), rng)
        steps = int(np.clip(25 * len(modes.centres) + len(train) / 20, 400, 40_000))
        schedule = Schedule(steps, 256, 1e-2)
    model = RirDa(shape, encoding.inputs, len(classes), seed)
    if base:
        weights = base[1].parts["weights"].tensors
        model.resume([weights[str(at)] for at in range(len(weights))])
    fit(model, draw, schedule, lambda share: report("Training RIR-DA", share))

    layers = model.served()
    seen = np.maximum(np.bincount(validation.number, minlength=len(classes)), 1)
    weight = (prior / seen)[validation.number]
    divisor = (
        calibration.temperature(
            calibration.activations(layers, val_inputs)[-1],
            validation.number,
            weight / weight.mean(),
        )
        if len(validation)
        else 1.0
    )
    network = calibration.quantize(layers, draw(_SAMPLE_ROWS)[0], divisor)
    modes = calibration.with_limit(
        modes,
        modes.distances(val_measures, val_codes, validation.number),
        1 / seen[validation.number],
    )
    classifier = Classifier(classes, encoding, network, modes)
    training = Part(
        {
            "profile": profile,
            "shape": {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(shape).items()},
        },
        {"trusts": trusts, "counts": counts},
        {
            "replay": split.bounded(rows).to_part(),
            "weights": Part(tensors={str(at): each for at, each in enumerate(model.get_weights())}),
        },
    )
    test = rows[rows.role == HELD_OUT]
    metrics: dict[str, Any] = {
        "profile": profile,
        "training_rows": len(train),
        "held_out_rows": len(test),
        "temperature": divisor,
        "steps": schedule.steps,
    }
    if len(test):
        scores = evaluate(classifier.classify(test.table), test.labels(classifier))
        metrics |= {
            "accuracy": scores.accuracy,
            "mean_recall": scores.mean_recall,
            "unknown": scores.unknown,
        }
    return Trained(classifier, training, metrics)


def split_sample(numbers: Int32s, rng: np.random.Generator) -> Bools:
    return rng.random(len(numbers)) < 300 / np.bincount(numbers)[numbers]


def _gather(
    table: FeatureTable,
    labels: Category,
    groups: Int64s | None,
    held_out: Bools | None,
    base: tuple[Classifier, Part] | None,
) -> tuple[tuple[str | None, ...], Replay]:
    labelled = labels.codes != MISSING
    if not labelled.any():
        raise InputError("No row has a label, so there is nothing to learn. Check the column.")
    names = {
        code: checked_emitter_name(labels.levels[code])
        for code in np.unique(labels.codes[labelled])
    }
    old = base[0].classes if base else ()
    classes = (*old, *sorted(set(names.values()) - set(old)))
    if len(classes) > limits.CLASSES:
        raise LimitError(f"There are {len(classes)} labels. Use at most {limits.CLASSES}.")
    position = {name: at for at, name in enumerate(classes)}
    numbers = np.array(
        [position[names[c]] if c in names else 0 for c in range(len(labels.levels))], np.int32
    )[labels.codes[labelled]]
    if base:
        base[0].encoding.check_columns(table)
        table = FeatureTable(
            {k: table.numbers[k] for k in base[0].numbers},
            {k: table.categories[k] for k in base[0].categories},
        )
    table = table[labelled]
    keys = split.row_keys(table)
    roles = split.assign_roles(
        keys,
        numbers,
        None if groups is None else groups[labelled],
        None if held_out is None else held_out[labelled],
    )
    rows = Replay(keys, numbers, roles, np.ones(len(keys), bool), table)
    if base:
        rows = split.merge(Replay.from_training(base[1], base[0]), rows)
    rows.role[(np.bincount(rows.number, rows.role == TRAIN) == 0)[rows.number]] = TRAIN
    return classes, rows
