import json
from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.features import Category
from pulseid.model.file import Model
from pulseid.recognize.gate import gate
from tests.learn.rirda_models import (
    KNOWN,
    LATER,
    as_model,
    first_model,
    further,
    grown_model,
    sighted,
)


@pytest.fixture(scope="module")
def live():
    return as_model(first_model())


def with_modes(model, **changes):
    modes = replace(model.classifier.modes, **changes)
    return replace(model, classifier=replace(model.classifier, modes=modes))


def test_well_learnt_additions_pass(live):
    report = gate(live, as_model(grown_model()))
    assert report.passed and not report.reasons
    stored = json.loads(json.dumps(report.to_json()))
    new = [each for each in stored["classes"] if each["live"] is None]
    assert [(each["name"], each["rows"]) for each in new] == [(e.name, 10) for e in LATER]
    assert stored["mean_recall"]["candidate"] > 0.98


@pytest.mark.parametrize("emitters", [LATER, KNOWN])
def test_shuffled_labels_are_stopped(live, emitters):
    table, labels = sighted(emitters, 50, seed=2)
    shuffled = labels[np.random.default_rng(0).permutation(len(labels))]
    report = gate(live, as_model(further(first_model(), table, shuffled)))
    assert not report.passed
    assert any("Check the" in reason for reason in report.reasons)


def test_fall_in_mean_recall_is_stopped(live):
    swapped = live.classifier.renamed("E02", "x").renamed("E03", "E02").renamed("x", "E03")
    network = live.classifier.network.only(Category.of(swapped.names).codes_in(live.names))
    report = gate(live, replace(live, classifier=replace(live.classifier, network=network)))
    assert report.mean_recall.live - report.mean_recall.candidate == pytest.approx(2 / 16, abs=0.01)
    assert report.reasons[0].startswith("Mean recall")


def test_fall_of_one_class_is_stopped(live):
    modes = live.classifier.modes
    inverses = modes.inverse_deviations.copy()
    inverses[: modes.starts[1]] *= 1.5
    report = gate(live, with_modes(live, inverse_deviations=inverses))
    assert report.reasons == ("Recall fell by more than chance explains for 'E00'.",)


def test_accepting_more_strangers_is_stopped(live):
    report = gate(live, with_modes(live, limit=100 * live.classifier.modes.limit))
    assert len(report.reasons) == 1 and "strangers" in report.reasons[0]


def test_forgetting_a_class_is_stopped(live):
    report = gate(live, replace(live, classifier=live.classifier.without("E05")))
    assert report.reasons == ("The candidate no longer knows 'E05'.",)


def test_models_without_a_classifier(live):
    first = gate(Model(), live)
    assert first.passed and first.mean_recall is None and len(first.classes) == len(KNOWN)
    assert not gate(Model(), with_modes(live, limit=0.1)).passed
    assert gate(Model(), Model()).passed
    assert not gate(live, Model()).passed
    assert not gate(live, live.for_edge()).passed
