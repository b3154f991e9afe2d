"""Small trained classifiers that several test modules share."""

from functools import cache

from pulseid.learn.classifier import train_classifier
from pulseid.model.file import Model
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters

EMITTERS = invent_emitters(24, seed=5)
KNOWN, LATER = EMITTERS[:16], EMITTERS[16:]


def sighted(emitters, each, seed):
    return simulate_catalogue(emitters, each * len(emitters), seed, imbalance=1)


@cache
def first_model():
    return train_classifier(*simulate_catalogue(KNOWN, 4000, seed=1, imbalance=20))


@cache
def grown_model():
    return further(first_model(), *sighted(LATER, 50, seed=2))


def further(trained, table, labels, **options):
    return train_classifier(table, labels, base=(trained.classifier, trained.training), **options)


def as_model(trained):
    """Through the file format, as a model reaches the gate."""
    model = Model(trained.classifier, training={"classifier": trained.training})
    return Model.from_bytes(model.to_bytes())
