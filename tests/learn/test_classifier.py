from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import STANDARD_NUMBERS, Category, FeatureTable
from pulseid.dsp.features import sightings_of
from pulseid.learn.calibration import Validation, activations, quantize
from pulseid.learn.classifier import PAPER_SHAPE, train_classifier
from pulseid.learn.rirda import RirDa
from pulseid.model.encoding import INPUT_SCALE
from pulseid.model.replay import HELD_OUT, Replay
from pulseid.recognize.evaluation import evaluate
from pulseid.sim.scene import simulate_scene
from tests.benchmarks import accuracy_rirda
from tests.learn.rirda_models import KNOWN, LATER, first_model, further, grown_model, sighted

TEST, STRANGERS = sighted(KNOWN, 200, seed=7), sighted(LATER, 200, seed=8)


def scores(trained, table, labels):
    return evaluate(trained.classifier.classify(table), labels)


def stored(trained):
    return Replay.from_training(trained.training, trained.classifier)


def steady(rng, rows, rf_mhz, pri_us=1000.0, pw_us=500.0):
    """Sightings of a device with one carrier, PRI and width."""
    means = np.array([[rf_mhz], [pri_us], [pw_us]]) * (1 + rng.normal(0, 1e-7, (3, rows)))
    return FeatureTable.standard(np.repeat(means, 3, 0), np.zeros((3, rows), np.int32))


def labelled(**tables):
    names = [name for name, table in tables.items() for _ in range(len(table))]
    return FeatureTable.concatenate(list(tables.values())), Category.of(names)


def test_emitters_are_named_and_strangers_are_not():
    found = accuracy_rirda.figures(first_model(), np.ones(len(KNOWN)), TEST, STRANGERS[0])
    assert found["mean recall"] > 0.99
    assert found["known rows called unknown"] < 0.05
    assert found["strangers called unknown"] > 0.9
    assert found["strangers' mean confidence"] < 0.15
    assert found["calibration error"] < 0.04
    assert found["agreement with float"] >= 0.999


def test_confidence_is_the_true_chance_where_classes_overlap():
    rng = np.random.default_rng(0)
    tables = {
        name: FeatureTable({"x": rng.normal(x, 1, 3000)}, {}) for name, x in [("a", -1), ("b", 1)]
    }
    x = np.linspace(-1.5, 1.5, 13)
    verdicts = train_classifier(*labelled(**tables)).classifier.classify(FeatureTable({"x": x}, {}))
    assert np.abs(verdicts.confidence - 1 / (1 + np.exp(-2 * np.abs(x)))).max() < 0.06


def test_a_few_wrong_labels_do_not_let_strangers_in():
    table, labels = sighted(KNOWN, 300, seed=1)
    rng = np.random.default_rng(0)
    codes = np.where(rng.random(len(labels)) < 0.05, rng.permutation(labels.codes), labels.codes)
    trained = train_classifier(table, replace(labels, codes=codes))
    assert scores(trained, *TEST).named > 0.95
    assert scores(trained, *STRANGERS).strangers_unknown > 0.9


def test_class_heard_in_one_look_is_known_in_the_next():
    scene, _ = simulate_scene(LATER[:1], 1.0, seed=1, stray=0)
    table = sightings_of(scene, np.ones(len(scene), np.int64)).features
    labels, blocks = Category.of(["new"] * len(table)), np.arange(len(table)) * 10 // len(table)
    trained = further(first_model(), table, labels, groups=blocks)
    heard = np.median(table.numbers["pri_mean_us"])
    mode = min(LATER[0].modes, key=lambda mode: abs(mode.pri_ns / 1e3 - heard))
    later, _ = sighted([replace(LATER[0], modes=(mode,))], 300, seed=2)
    assert trained.classifier.classify(later).label.tolist().count("new") > 0.9 * 300


def test_one_seed_gives_one_model_and_progress_ends_at_one():
    table, labels = sighted(KNOWN[:3], 30, seed=1)
    shares = []
    first = train_classifier(table, labels, seed=4, on_progress=lambda _, done: shares.append(done))
    second = train_classifier(table, labels, seed=4)
    for ours, theirs in zip(
        first.classifier.network.layers, second.classifier.network.layers, strict=True
    ):
        assert np.array_equal(ours.weights, theirs.weights)
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)


def test_paper_network_has_the_papers_layers_and_penalty():
    model = RirDa(PAPER_SHAPE, 43, 96, seed=0)
    assert sum(each.size for each in model.get_weights()) == 23_767
    rng = np.random.default_rng(0)
    model.set_weights([each + rng.normal(0, 0.05, each.shape) for each in model.get_weights()])
    inputs = rng.integers(-8000, 8000, (5, 43)).astype(np.int16)
    x = tf.constant(inputs / np.float32(INPUT_SCALE))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        hidden = model.encoder[0](x)
    jacobian = tape.batch_jacobian(hidden, x, experimental_use_pfor=False).numpy()
    assert np.allclose(model.contraction(hidden), (jacobian**2).sum((1, 2)), rtol=1e-4)
    assert np.allclose(activations(model.served(), inputs)[-1], model(x), atol=1e-3)


def test_logits_far_above_their_mean_do_not_saturate():
    rng = np.random.default_rng(0)
    inputs = rng.integers(INPUT_SCALE, 2 * INPUT_SCALE, (2000, 4)).astype(np.int16)
    kernel = np.float32(rng.normal(0, 3, (4, 20)))
    kernel[:, 4:] -= 60
    kernel[:, :4] = 10 * np.eye(4)
    layers = [(np.eye(4, dtype="f4"), np.zeros(4, "f4")), (kernel, np.zeros(20, "f4"))]
    nothing = Validation(None, None, inputs[:0], np.empty(0, np.int32), np.empty(0))
    best, _ = quantize(layers, inputs, nothing).predict(inputs)
    assert (best == inputs.argmax(1)).mean() > 0.995


def test_paper_profile_learns_and_keeps_its_profile():
    trained = train_classifier(*sighted(KNOWN[:4], 100, seed=1), profile="paper")
    assert [layer.outputs for layer in trained.classifier.network.layers] == [32, 12, 32, 64, 4]
    assert (trained.metrics["training_rows"], trained.metrics["held_out_rows"]) == (280, 80)
    assert scores(trained, *sighted(KNOWN[:4], 100, seed=2)).named > 0.9


def test_one_or_two_rows_make_a_class_that_allows_for_drift():
    rng = np.random.default_rng(0)
    table, labels = labelled(a=steady(rng, 1, 433.92), b=steady(rng, 2, 433.92, pri_us=2000))
    classify = train_classifier(table, labels).classifier.classify
    later = [steady(rng, 1, 433.92 * 1.00002, pri_us) for pri_us in (1010, 1990, 4000)]
    assert classify(FeatureTable.concatenate(later)).label.tolist() == ["a", "b", "unknown"]


def test_single_class_tolerates_20_ppm_however_steady_it_looked():
    rng = np.random.default_rng(0)
    classify = train_classifier(*labelled(a=steady(rng, 500, 433.92))).classifier.classify
    later = [steady(rng, 1, 433.92 * (1 + ppm / 1e6)) for ppm in (-20, 20, 500)]
    assert classify(FeatureTable.concatenate(later)).label.tolist() == ["a", "a", "unknown"]


def test_users_own_columns_work_whatever_they_hold():
    def rows(seed):
        rng = np.random.default_rng(seed)
        code = np.repeat(np.arange(6, dtype=np.int32), 60)
        numbers = {
            "negative": -50 - 10 * (code % 3) + rng.normal(size=360),
            "huge": 1e12 + 20 * (code // 3) + rng.normal(size=360),
            "wide": np.exp(rng.normal(0, 2, 360)),
            "constant": np.full(360, 7.0),
            "empty": np.full(360, np.nan),
            "sparse": np.where(rng.random(360) < 0.1, rng.normal(size=360), np.nan),
            "rf_mean_mhz": rng.normal(-0.1, 0.01, 360),
        }
        serial = Category.of(f"{seed}-{row}" for row in range(360))
        return FeatureTable(numbers, {"serial": serial}), Category(code, tuple("abcdef"))

    table, labels = rows(1)
    table.numbers["negative"][3] = 1e30
    trained = train_classifier(table, labels)
    assert scores(trained, *rows(2)).named > 0.95
    table, _ = rows(3)
    table.numbers["negative"][:] = -100
    assert not trained.classifier.classify(table).known.any()


def test_categories_alone_work_and_an_unseen_level_is_unknown():
    def table(colours, shapes):
        return FeatureTable({}, {"colour": Category.of(colours), "shape": Category.of(shapes)})

    trained = train_classifier(table("rrg" * 40, "xyx" * 40), Category.of("abc" * 40))
    verdicts = trained.classifier.classify(table([*"rrgb", None], [*"xyxz", None]))
    assert verdicts.label.tolist() == ["a", "b", "c", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("columns", "classes"), [(300, 4), pytest.param(6, 400, marks=pytest.mark.slow)]
)
def test_hundreds_of_columns_or_classes(columns, classes):
    rng = np.random.default_rng(0)
    centres, code = rng.normal(0, 10, (columns, classes)), np.repeat(np.arange(classes), 40)
    labels = Category.of(map(str, code))

    def table():
        return FeatureTable({f"x{k}": rng.normal(row[code]) for k, row in enumerate(centres)}, {})

    assert scores(train_classifier(table(), labels), table(), labels).named > 0.93


@pytest.mark.parametrize(
    ("labels", "options", "error", "words"),
    [
        ([None] * 3, {}, InputError, "No row has a label"),
        (["a", "Unknown", "b"], {}, InputError, "another name"),
        (["a", "b"], {}, InputError, "one label for each row"),
    ],
)
def test_bad_labels_are_refused(labels, options, error, words):
    with pytest.raises(error, match=words):
        train_classifier(TEST[0][:3], Category.of(labels), **options)


def test_too_many_classes_are_refused():
    rows = np.arange(10_001.0)
    with pytest.raises(LimitError, match="10,001 different labels"):
        train_classifier(FeatureTable({"x": rows}, {}), Category.of(map(str, rows)))


def test_new_classes_are_added_and_old_ones_stay():
    before, after = first_model(), grown_model()
    assert after.classifier.classes[: len(KNOWN)] == before.classifier.classes
    assert after.classifier.encoding is before.classifier.encoding
    assert scores(after, *STRANGERS).named > 0.9
    assert scores(after, *TEST).mean_recall > scores(before, *TEST).mean_recall - 0.01
    old, new = stored(before), stored(after)
    assert set(old.key[old.role == HELD_OUT]) <= set(new.key[new.role == HELD_OUT])


def test_further_training_follows_renaming_and_removal():
    changed = first_model().classifier.renamed("E00", "Harbour").without("E01")
    table, _ = sighted(LATER[:1], 50, seed=2)
    trained = further(replace(first_model(), classifier=changed), table, Category.of(["E01"] * 50))
    assert trained.classifier.classes == ("Harbour", None, *changed.classes[2:], "E01")
    for emitter, name in [(KNOWN[0], "Harbour"), (KNOWN[1], "unknown"), (LATER[0], "E01")]:
        assert (
            trained.classifier.classify(sighted([emitter], 100, 3)[0]).label.tolist().count(name)
            > 90
        )


def test_new_classes_may_lie_far_outside_the_first_ones():
    rng = np.random.default_rng(0)
    first = train_classifier(*labelled(a=steady(rng, 30, 433.92), b=steady(rng, 30, 433.82)))
    table, labels = sighted(KNOWN[:6], 50, seed=1)
    trained = further(first, table, labels)
    assert scores(trained, *sighted(KNOWN[:6], 100, seed=2)).named > 0.93
    assert scores(trained, *labelled(a=steady(rng, 9, 433.92), b=steady(rng, 9, 433.82))).named == 1
    with pytest.raises(InputError, match="rf_min_mhz"):
        further(
            first,
            replace(table, numbers={k: table.numbers[k] for k in STANDARD_NUMBERS[1:]}),
            labels,
        )


def test_users_own_classes_may_lie_far_outside_the_first_ones():
    rng = np.random.default_rng(0)

    def at(**centres):
        return labelled(
            **{k: FeatureTable({"x": rng.normal(x, 1, 50)}, {}) for k, x in centres.items()}
        )

    trained = further(train_classifier(*at(a=0, b=10)), *at(c=5000, d=5020, e=-9000))
    assert scores(trained, *at(a=0, b=10, c=5000, d=5020, e=-9000)).named > 0.95


@pytest.mark.slow
def test_catalogue_figures(shared_data):
    train, test, strangers = accuracy_rirda.read_catalogue(shared_data / "catalogue")
    trained = train_classifier(*train)
    counts = accuracy_rirda.counts_in(train[1], test[1])
    found = accuracy_rirda.figures(trained, counts, test, strangers[0])
    assert found["overall"] >= 0.985
    assert found["mean recall"] >= 0.97
    assert found["rarest third"] >= 0.94
    assert found["strangers called unknown"] >= 0.9
    assert found["known rows called unknown"] <= 0.05
    assert found["agreement with float"] >= 0.999
    added = accuracy_rirda.additions(trained, test, strangers)
    assert added["new classes' recall"] >= 0.9
    assert added["old classes' mean recall lost"] < 0.01
    assert added["gate passes true labels"] and not added["gate passes shuffled labels"]
