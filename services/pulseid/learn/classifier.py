"""Training RIR-DA on a labelled table, from nothing or from an earlier model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pulseid.core.arrays import Bools, Float64s, Int64s, OnProgress
from pulseid.core.features import Category, FeatureTable
from pulseid.core.parts import Part
from pulseid.learn import calibration, split
from pulseid.learn.batches import plain_rows, smoothed_rows
from pulseid.learn.calibration import FloatLayers, Validation
from pulseid.learn.modes import fit_modes
from pulseid.learn.rirda import Schedule, Shape, fit
from pulseid.learn.rirda_state import State
from pulseid.learn.scales import fit_encoding
from pulseid.model.classifier import Classifier
from pulseid.model.encoding import Encoding
from pulseid.model.replay import HELD_OUT, TRAIN, VALIDATE, Replay
from pulseid.recognize.evaluation import evaluate

_DEFAULT = Shape((64, 32), (), False, reconstruction=0.05, contraction=1e-5)
_DEFAULT_LARGE = replace(_DEFAULT, encoder=(192, 96))
PAPER_SHAPE = Shape((32, 12), (128, 64), True, reconstruction=0.1, contraction=1e-4, centring=1e-5)
_PAPER_SMALL = replace(PAPER_SHAPE, head=(64,))
_SMALL_ROWS = 25_000
_MANY = 128  # classes or inputs
# This share of the default profile's rows follows the classes' counts, and the rest is dealt
# evenly. It thereby aims at overall accuracy and mean recall in that proportion.
_NATURAL_SHARE = 0.22
_BATCH = 256
_SAMPLE_ROWS, _SAMPLE_CELLS = 30_000, 1 << 24


@dataclass(frozen=True, eq=False)
class Trained:
    """`training` is what further training needs. `metrics` are of the held-out rows."""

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
    report("Training RIR-DA", 0.0)
    rng = np.random.default_rng(seed)
    classes, rows = split.gather(table, labels, groups, held_out, base)
    if base:
        encoding, state = base[0].encoding, State.from_part(base[1], base[0])
    else:
        train = rows[rows.role == TRAIN]
        encoding, trusts = fit_encoding(train.table, train.number, plain=profile == "paper")
        shape = _shape(profile, len(rows), max(len(classes), encoding.inputs))
        state = State(profile, shape, trusts, np.empty(0, np.int64), [])
    movable = rows.fresh & ((rows.role == VALIDATE) | (held_out is None))
    split.cover_modes(rows, encoding, state.trusts, movable)
    if state.profile == "default":
        split.spare_rare_classes(rows)
    train = rows[rows.role == TRAIN]
    counts = np.bincount(rows.number[rows.fresh], minlength=len(classes))
    counts[: len(state.counts)] += state.counts

    measures, codes = encoding.measure(train.table)
    sizes = np.bincount(train.number, minlength=len(classes))
    members = split.by_class(train.number, len(classes))
    found = fit_modes(encoding, state.trusts, measures, codes, train.group, members)
    sample_rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(classes), encoding.inputs))
    if state.profile == "paper":
        prior = sizes / sizes.sum()
        validation = _validation(encoding, rows, prior, sample_rows, rng)
        draw = plain_rows(encoding, measures, codes, train.number, rng)
        epoch = max(200, len(train) // _BATCH)
        watched = (validation.inputs, validation.classes) if len(validation.classes) else None
        schedule = Schedule(40 * epoch, _BATCH, 2e-3, watched, epoch)
    else:
        prior = (_NATURAL_SHARE * counts / counts.mean() + 1 - _NATURAL_SHARE) * (sizes > 0)
        prior /= prior.sum()
        validation = _validation(encoding, rows, prior, sample_rows, rng)
        draw = smoothed_rows(encoding, measures, codes, members, found, prior, rng)
        steps = int(np.clip(40 * len(found.looks) + len(train) // 10, 400, 30_000))
        schedule = Schedule(steps, _BATCH if steps < 10_000 else 2 * _BATCH, 7e-3)
    model = state.network(encoding.inputs, len(classes), seed)
    fit(model, draw, schedule, lambda share: report("Training RIR-DA", share))

    layers = model.served()
    network = calibration.quantize(layers, draw(sample_rows)[0], validation)
    modes = calibration.with_limit(found.tolerant(), validation)
    classifier = Classifier(classes, encoding, network, modes)
    state = replace(state, counts=counts, weights=model.get_weights())
    metrics = {"profile": state.profile, "training_rows": len(train)}
    metrics |= _held_out_metrics(classifier, layers, rows[rows.role == HELD_OUT], sample_rows)
    report("Training RIR-DA", 1.0)
    return Trained(classifier, state.to_part(split.bounded(rows)), metrics)


def float_layers(classifier: Classifier, training: Part) -> FloatLayers:
    """The float network that the classifier's 16-bit one was rounded from."""
    state = State.from_part(training, classifier)
    return state.network(classifier.encoding.inputs, len(classifier.classes)).served()


def _shape(profile: str, rows: int, width: int) -> Shape:
    if profile == "paper":
        return PAPER_SHAPE if rows > _SMALL_ROWS else _PAPER_SMALL
    return _DEFAULT_LARGE if width > _MANY else _DEFAULT


def _validation(
    encoding: Encoding, rows: Replay, prior: Float64s, most: int, rng: np.random.Generator
) -> Validation:
    """About `most` validation rows at most, weighted to follow `prior`."""
    rows = rows[rows.role == VALIDATE]
    size = np.bincount(rows.number, minlength=len(prior))
    rows = rows[rng.random(len(rows)) * size[rows.number] < most * prior[rows.number]]
    weights = prior[rows.number] / np.bincount(rows.number, minlength=len(prior))[rows.number]
    measures, codes = encoding.measure(rows.table)
    return Validation(measures, codes, encoding.encode(measures, codes), rows.number, weights)


def _held_out_metrics(
    classifier: Classifier, layers: FloatLayers, rows: Replay, most: int
) -> dict[str, Any]:
    if not len(rows):
        return {"held_out_rows": 0}
    scores = evaluate(classifier.classify(rows.table), rows.labels(classifier))
    some = rows.table[:: -(-len(rows) // most)]
    inputs = classifier.encoding.encode(*classifier.encoding.measure(some))
    exact = calibration.activations(layers, inputs)[-1].argmax(1)
    return {
        "held_out_rows": len(rows),
        "accuracy": scores.accuracy,
        "mean_recall": scores.mean_recall,
        "unknown": scores.unknown,
        "calibration_error": scores.calibration_error,
        "agreement_with_float": float((classifier.network.predict(inputs)[0] == exact).mean()),
    }
