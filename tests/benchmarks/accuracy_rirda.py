"""RIR-DA's accuracy, always of the 16-bit model.

python -m tests.benchmarks.accuracy_rirda catalogue FOLDER   train.csv, test.csv and strangers.csv
python -m tests.benchmarks.accuracy_rirda paper-size         1,662,445 simulated rows
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np

from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.learn.calibration import activations
from pulseid.learn.classifier import float_layers, train_classifier
from pulseid.model.file import Model
from pulseid.recognize.evaluation import calibration_error
from pulseid.recognize.gate import gate
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters

PAPER_ROWS, PAPER_CLASSES, PAPER_SMALL_ROWS = 1_662_445, 96, 1100
NEW_ROWS = 50


def recalls(answers, labels):
    """Each class's recall, for answers that are codes in the labels' levels."""
    return np.bincount(labels.codes, answers == labels.codes) / np.bincount(labels.codes)


def summary(recall, counts):
    """Overall accuracy weights each class's recall by its share of the training table."""
    rarest = np.argsort(counts, kind="stable")[: len(counts) // 3]
    return {
        "overall": recall @ counts / counts.sum(),
        "mean recall": recall.mean(),
        "rarest third": recall[rarest].mean(),
    }


def counts_in(labels, test_labels):
    return np.bincount(labels.codes_in(test_labels.levels))


def figures(trained, counts, test, strangers):
    classifier, (table, labels) = trained.classifier, test
    verdicts, foreign = classifier.classify(table), classifier.classify(strangers)
    answers = verdicts.best.codes_in(labels.levels)
    inputs = classifier.encoding.encode(*classifier.encoding.measure(table))
    exact = activations(float_layers(classifier, trained.training), inputs)[-1].argmax(1)
    return summary(recalls(answers, labels), counts) | {
        "known rows called unknown": 1 - verdicts.known.mean(),
        "strangers called unknown": 1 - foreign.known.mean(),
        "strangers' mean confidence": foreign.confidence.mean(),
        "calibration error": calibration_error(verdicts.confidence, answers == labels.codes),
        "agreement with float": (exact == verdicts.best.codes).mean(),
    }


def as_model(trained):
    return Model(trained.classifier, training={"classifier": trained.training})


def additions(trained, test, strangers):
    """Teach the model the strangers from their first rows, with true and with shuffled labels."""
    table, labels = strangers
    first = np.zeros(len(labels), bool)
    for code in range(len(labels.levels)):
        first[np.flatnonzero(labels.codes == code)[:NEW_ROWS]] = True
    base = trained.classifier, trained.training
    start = time.process_time()
    grown = train_classifier(table[first], labels[first], base=base)
    seconds = time.process_time() - start
    order = np.random.default_rng(0).permutation(int(first.sum()))
    confused = train_classifier(table[first], labels[first][order], base=base)

    def mean_recall(model, table, labels, field="best"):
        answers = getattr(model.classifier.classify(table), field).codes_in(labels.levels)
        return recalls(answers, labels).mean()

    return {
        "new classes' recall": mean_recall(grown, table[~first], labels[~first]),
        "new classes' recall by label": mean_recall(grown, table[~first], labels[~first], "label"),
        "old classes' mean recall lost": mean_recall(trained, *test) - mean_recall(grown, *test),
        "gate passes true labels": gate(as_model(trained), as_model(grown)).passed,
        "gate passes shuffled labels": gate(as_model(trained), as_model(confused)).passed,
        "processor seconds": round(seconds),
    }


def read_catalogue(folder):
    """(table, labels) of the training rows, the test rows and the strangers."""
    names = ("train.csv", "test.csv", "strangers.csv")
    sources = [read_path(Path(folder, name), ReadOptions(label="emitter")) for name in names]
    return [(source.table, source.labels) for source in sources]


def forest_recalls(train, test):
    from sklearn.ensemble import RandomForestClassifier

    def matrix(table):
        return np.vstack(table.standard_arrays(), dtype=np.float32).T

    # A tree takes at most 200,000 rows, which keeps the largest table to minutes.
    forest = RandomForestClassifier(100, max_samples=min(len(train[0]), 200_000), random_state=0)
    forest.fit(matrix(train[0]), train[1].codes_in(test[1].levels))
    return recalls(forest.predict(matrix(test[0])), test[1])


def timed_training(train, profile):
    start = time.process_time()
    trained = train_classifier(*train, profile=profile)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return trained, {"processor seconds": round(time.process_time() - start), "peak MB": peak_mb}


def catalogue(folder):
    train, test, strangers = read_catalogue(folder)
    counts = counts_in(train[1], test[1])
    for profile in ("paper", "default"):
        trained, cost = timed_training(train, profile)
        show(profile, figures(trained, counts, test, strangers[0]) | cost)
    show(f"adding the strangers from {NEW_ROWS} rows each", additions(trained, test, strangers))
    show("random forest", summary(forest_recalls(train, test), counts))


def paper_size():
    emitters = invent_emitters(PAPER_CLASSES + 24, seed=11)
    known = emitters[:PAPER_CLASSES]
    # This imbalance leaves a third of the classes under the paper's line between small and large.
    train = simulate_catalogue(known, PAPER_ROWS, seed=12, imbalance=1200)
    test = simulate_catalogue(known, 500 * PAPER_CLASSES, seed=13, imbalance=1)
    strangers, _ = simulate_catalogue(emitters[PAPER_CLASSES:], 12_000, seed=14, imbalance=1)
    counts = counts_in(train[1], test[1])
    small = counts < PAPER_SMALL_ROWS
    show("table", {"small classes": int(small.sum()), "their rows": int(counts[small].sum())})

    def by_size(recall):
        parts = {"large classes": ~small, "small classes": small}
        return {k: np.average(recall[part], weights=counts[part]) for k, part in parts.items()}

    for profile in ("default", "paper"):
        trained, cost = timed_training(train, profile)
        answers = trained.classifier.classify(test[0]).best.codes_in(test[1].levels)
        scores = figures(trained, counts, test, strangers) | by_size(recalls(answers, test[1]))
        show(profile, scores | cost)
    recall = forest_recalls(train, test)
    show("random forest", summary(recall, counts) | by_size(recall))


def show(title, values):
    print(title)
    for name, value in values.items():
        print(f"  {name:32}{value if isinstance(value, int) else format(value, '.2%')}")
    sys.stdout.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure RIR-DA's accuracy.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("catalogue").add_argument("folder")
    commands.add_parser("paper-size")
    arguments = parser.parse_args()
    catalogue(arguments.folder) if arguments.command == "catalogue" else paper_size()
