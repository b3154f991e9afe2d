"""Training a whole model from labelled sources. TensorFlow is imported only once they are read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pulseid.core.arrays import OnProgress
from pulseid.core.errors import InputError
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.formats.sources import FeatureRows, PulseList, PulseStack, Recording, Source
from pulseid.model.file import Model
from pulseid.recognize import enrolment
from pulseid.recognize.labelled import TrainingRows, examples_by_label, labels_of, training_rows

PROFILES = ("default", "paper")


def train_model(
    base: Model,
    sources: Sequence[Source],
    *,
    profile: str = "default",
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> Model:
    """Pulse lists and feature tables train RIR-DA, going on from `base`'s if it has one.

    Labelled I/Q fine-tunes IRelNet, and each of its labels is enrolled.
    """
    if profile not in PROFILES:
        raise InputError(f"There is no profile {profile!r}. Use {' or '.join(PROFILES)}.")
    enrolment.enrolled(base)  # An edge's copy cannot be trained further; say so before the work.
    tables = [source for source in sources if isinstance(source, PulseList | FeatureRows)]
    waveforms = [source for source in sources if isinstance(source, Recording | PulseStack)]
    model = base
    if tables:
        rows = _joined(tables, seed)
        model = with_classifier(model, rows, profile=profile, seed=seed, on_progress=on_progress)
    if waveforms:
        model = _with_waveforms(model, waveforms, profile, seed, on_progress)
    return model


def _joined(sources: Sequence[PulseList | FeatureRows], seed: int) -> TrainingRows:
    parts = [
        training_rows(source, seed)
        if isinstance(source, PulseList)
        else TrainingRows(source.table, labels_of(source), np.arange(len(source.table)))
        for source in sources
    ]
    first = parts[0].table
    for table in (part.table for part in parts):
        if odd := (table.numbers.keys() ^ first.numbers) | (
            table.categories.keys() ^ first.categories
        ):
            raise InputError(
                f"The files differ in the columns {', '.join(sorted(odd))}. "
                "Choose columns that all have with --features."
            )
    rows = TrainingRows(
        FeatureTable.concatenate([part.table for part in parts]),
        Category.concatenate([part.labels for part in parts]),
        np.concatenate([part.groups * len(parts) + k for k, part in enumerate(parts)]),
    )
    labelled = rows.labels.codes != MISSING
    if not labelled.any():
        raise InputError("There is nothing to train on: no row, or train of pulses, has a label.")
    if labelled.all():
        return rows
    return TrainingRows(rows.table[labelled], rows.labels[labelled], rows.groups[labelled])


def with_classifier(model: Model, rows: TrainingRows, **options: Any) -> Model:
    """Train RIR-DA, going on from `model`'s. `options` are those of `train_classifier`."""
    from pulseid.learn.classifier import train_classifier

    if model.classifier and "classifier" not in model.training:
        raise InputError("This is an edge's copy of a model. Train from the whole model.")
    trained = train_classifier(
        rows.table,
        rows.labels,
        groups=rows.groups,
        base=(model.classifier, model.training["classifier"]) if model.classifier else None,
        **options,
    )
    return replace(
        model,
        classifier=trained.classifier,
        training={**model.training, "classifier": trained.training},
        metrics={**model.metrics, "classifier": trained.metrics},
    )


def _with_waveforms(
    model: Model,
    sources: Sequence[Recording | PulseStack],
    profile: str,
    seed: int,
    on_progress: OnProgress | None,
) -> Model:
    for source in sources:
        for name, examples in examples_by_label(source).items():
            model = enrolment.enroll(model, name, examples)
    tuned_from = model if model.irelnet and "irelnet" in model.training else Model.starter()
    assert tuned_from.irelnet is not None

    from pulseid.learn.irelnet import fine_tune

    shots = {k: v.snippets for k, v in enrolment.enrolled(model).items() if v.snippets}
    net, training = fine_tune(
        tuned_from.irelnet,
        tuned_from.training["irelnet"],
        shots,
        profile=profile,
        seed=seed,
        on_progress=on_progress,
    )
    return enrolment.with_irelnet(model, net, training)
