import json

import numpy as np
import pytest
from sklearn import metrics

from pulseid.core.errors import InputError
from pulseid.core.features import Category
from pulseid.core.verdicts import Verdicts
from pulseid.recognize.evaluation import Confusion, calibration_error, evaluate


def verdicts_of(best, known):
    rows = len(known)
    return Verdicts(
        Category.of(best), np.array(known, bool), np.ones(rows, np.float32), np.ones(rows, np.uint8)
    )


def test_figures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.choice(list("abcde"), 500, p=[0.5, 0.3, 0.1, 0.05, 0.05])
    best = np.where(rng.random(500) < 0.7, truth, rng.choice(list("abcde"), 500))
    found = evaluate(verdicts_of(best.tolist(), np.ones(500)), Category.of(truth.tolist()))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, best))
    assert found.mean_recall == pytest.approx(metrics.balanced_accuracy_score(truth, best))
    precision = [score.precision for score in sorted(found.classes, key=lambda score: score.name)]
    assert precision == pytest.approx(metrics.precision_score(truth, best, average=None))
    wrong = metrics.confusion_matrix(truth, best)[~np.eye(5, dtype=bool)]
    assert [each.rows for each in found.confusions] == sorted(wrong, reverse=True)[:10]


def test_unknowns_strangers_and_empty_labels_are_kept_apart():
    verdicts = verdicts_of(["a", "a", "b", None, "a", "b", "a"], [1, 0, 1, 0, 0, 1, 1])
    found = evaluate(verdicts, Category.of(["a", "a", "a", "b", "new", "new", None]))
    assert (found.rows, found.strangers, found.strangers_unknown) == (6, 2, 0.5)
    assert (found.accuracy, found.named, found.unknown) == (0.5, 0.25, 0.5)
    assert found.confusions == (Confusion("a", "b", 1),)
    assert json.loads(json.dumps(found.to_json()))["classes"][0]["recall"] == 2 / 3


def test_nothing_to_score():
    assert evaluate(Verdicts.unknown(2), Category.of("ab")).accuracy is None
    with pytest.raises(InputError, match="No row has a label"):
        evaluate(Verdicts.unknown(1), Category.of([None]))


def test_calibration_error_compares_each_bin():
    confidence = np.float32([0.5, 0.5, 1.0, 1.0])
    assert calibration_error(confidence, np.array([True, False, True, True])) == 0
    assert calibration_error(confidence, np.array([True, True, True, False])) == 0.5
