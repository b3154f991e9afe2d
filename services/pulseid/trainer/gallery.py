"""The live model's emitters, as the operator is shown them."""

import numpy as np

from pulseid.core.arrays import spread_evenly
from pulseid.core.examples import Examples
from pulseid.core.features import MISSING, STANDARD_NUMBERS
from pulseid.model.file import Model
from pulseid.recognize.enrolment import enrolled
from pulseid.recognize.grouping import distances, signatures, typical
from pulseid.trainer import names, queries
from pulseid.wire.signals import snippet_to_proto
from pulseid.wire.v1 import trainer_pb2 as pb

_SHOWN_SNIPPETS, _NEAREST = 4, 3


def list_gallery(model: Model) -> pb.GalleryEmitters:
    everyone = _enrolled(model)
    return pb.GalleryEmitters(emitters=[_emitter(model, k, everyone.get(k)) for k in model.names])


def detail(model: Model, name: str) -> pb.EnrolledDetail:
    if name not in model.names:
        raise names.no_emitter(name)
    return _detail(model, name, _enrolled(model).get(name))


def nearest(model: Model, train: pb.TrainDetail) -> list[pb.EnrolledDetail]:
    """The train's own name and best match, then the enrolled emitters that measure most like it."""
    everyone = _enrolled(model)
    ranked = [name for name in (train.train.label, train.train.best_match) if name in model.names]
    measured = [(k, each) for k, each in everyone.items() if len(each.features)]
    if measured and train.sightings:
        features = train.sightings[-1].features
        own = [getattr(features, k) if features.HasField(k) else np.nan for k in STANDARD_NUMBERS]  # type: ignore[arg-type]
        others = np.array([typical(each.features.standard_arrays()[0].T) for _, each in measured])
        gaps = distances(signatures(np.array([own]).T)[0], signatures(others.T))
        ranked += [measured[at][0] for at in np.argsort(gaps)[:_NEAREST]]
    return [_detail(model, k, everyone.get(k)) for k in list(dict.fromkeys(ranked))[:_NEAREST]]


def _enrolled(model: Model) -> dict[str, Examples]:
    return enrolled(model) if "gallery" in model.training else {}


def _detail(model: Model, name: str, examples: Examples | None) -> pb.EnrolledDetail:
    shots = examples.snippets if examples else ()
    shown = [snippet_to_proto(shots[at]) for at in spread_evenly(len(shots), _SHOWN_SNIPPETS)]
    return pb.EnrolledDetail(emitter=_emitter(model, name, examples), snippets=shown)


def _emitter(model: Model, name: str, examples: Examples | None) -> pb.GalleryEmitter:
    emitter = pb.GalleryEmitter(
        name=name, trained=bool(model.classifier and name in model.classifier.names)
    )
    if examples:
        emitter.sightings, emitter.snippets = len(examples.features), len(examples.snippets)
    if examples and len(examples.features):
        numbers, types = examples.features.standard_arrays()
        commonest = np.array(
            [np.bincount(each - MISSING).argmax() + MISSING for each in types], np.int32
        )
        emitter.features.CopyFrom(queries.features_message(typical(numbers.T), commonest))
    return emitter
