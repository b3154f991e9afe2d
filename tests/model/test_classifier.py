from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.errors import ConflictError, InputError, ModelError, NotFoundError
from pulseid.core.features import STANDARD_NUMBERS, FeatureTable
from pulseid.model.classifier import Classifier
from tests.learn.rirda_models import KNOWN, as_model, first_model, sighted

TABLE, LABELS = sighted(KNOWN, 300, seed=9)


@pytest.fixture(scope="module")
def classifier():
    return first_model().classifier


def with_numbers(table, names, value):
    return replace(
        table, numbers={**table.numbers, **dict.fromkeys(names, np.full(len(table), value))}
    )


def test_verdict_depends_on_nothing_but_the_row(classifier):
    whole = classifier.classify(TABLE)
    stored = as_model(first_model()).classifier
    shuffled = FeatureTable(
        {"extra": np.zeros(len(TABLE)), **dict(reversed(TABLE.numbers.items()))}, TABLE.categories
    )
    for rows in (slice(0, 0), slice(7, 8), slice(4000, 4300), slice(None, None, 3)):
        part = stored.classify(shuffled[rows])
        assert part.label.tolist() == whole.label[rows].tolist()
        assert np.array_equal(part.confidence, whole.confidence[rows])


def test_missing_columns_are_named(classifier):
    table = FeatureTable({k: TABLE.numbers[k] for k in STANDARD_NUMBERS[1:]}, {})
    with pytest.raises(InputError, match=r"rf_min_mhz.*pw_type"):
        classifier.classify(table)


def test_row_with_one_quantity_empty_is_still_named(classifier):
    verdicts = classifier.classify(with_numbers(TABLE, STANDARD_NUMBERS[:3], np.nan))
    assert (verdicts.label.codes_in(LABELS.levels) == LABELS.codes).mean() > 0.85


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300, -1e300, 0.0, -5.0, 1e-300])
def test_senseless_rows_are_unknown(classifier, value):
    verdicts = classifier.classify(with_numbers(TABLE[:50], STANDARD_NUMBERS, value))
    assert not verdicts.known.any()
    assert (verdicts.confidence < 0.01).all()


def test_renaming_changes_only_the_name(classifier):
    renamed = classifier.renamed("E03", "Harbour")
    expected = ["Harbour" if n == "E03" else n for n in classifier.classify(TABLE).label.tolist()]
    assert renamed.classify(TABLE).label.tolist() == expected
    with pytest.raises(ConflictError):
        classifier.renamed("E03", "E04")
    with pytest.raises(NotFoundError):
        classifier.renamed("Nobody", "Somebody")


def test_removed_class_becomes_unknown_and_the_others_stay(classifier):
    smaller = Classifier.from_part(classifier.without("E01").to_part())
    before = np.array(classifier.classify(TABLE).label.tolist())
    verdicts = smaller.classify(TABLE)
    after, named = np.array(verdicts.label.tolist()), ~np.isin(before, ["E01", "unknown"])
    assert "E01" not in verdicts.best.levels
    assert (after[named] == before[named]).all()
    assert (after[before == "E01"] == "unknown").mean() > 0.95
    for name in smaller.names:
        smaller = smaller.without(name)
    assert smaller.classify(TABLE[:2]).label.tolist() == ["unknown", "unknown"]


def damaged(part):
    """The part with each thing in it removed, cut short or made absurd in turn."""
    for name, array in part.tensors.items():
        changes = [array[1:], array[None], np.zeros_like(array, np.int8)]
        if name in ("recipes", "sources", "starts", "level_starts", "shift"):
            changes += [array + 1000, array - 1000]
        if array.dtype.kind == "f":
            changes.append(array * np.nan)
        for change in changes:
            yield replace(part, tensors={**part.tensors, name: change})
    for field in ("meta", "tensors", "parts"):
        for name in (items := getattr(part, field)):
            yield replace(part, **{field: {k: v for k, v in items.items() if k != name}})
    for name, child in part.parts.items():
        for change in damaged(child):
            yield replace(part, parts={**part.parts, name: change})


def test_damaged_or_newer_classifier_is_refused(classifier):
    parts = list(damaged(classifier.to_part()))
    assert len(parts) > 100
    for part in parts:
        with pytest.raises(ModelError):
            Classifier.from_part(part)
    with pytest.raises(ModelError, match="Upgrade"):
        Classifier.from_part(replace(classifier.to_part(), meta={"format": 2}))
