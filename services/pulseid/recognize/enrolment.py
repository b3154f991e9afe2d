"""Adding, renaming and removing emitters without training. Each function returns a new model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import spread_evenly
from pulseid.core.errors import ConflictError, InputError, LimitError, NotFoundError
from pulseid.core.examples import Examples
from pulseid.core.features import STANDARD_NUMBERS
from pulseid.core.names import checked_emitter_name
from pulseid.core.parts import Part
from pulseid.core.pulses import Snippet
from pulseid.dsp.measure import measure_snippets
from pulseid.model.file import Model
from pulseid.model.gallery import Entry, Gallery
from pulseid.model.irelnet import IRelNet
from pulseid.recognize.tolerances import fit_modes, logarithms
from pulseid.recognize.waveforms import make_template

# Every example is stored. A template is built from this many, spread evenly over them.
_TEMPLATE_SHOTS = 64


def enrolled(model: Model) -> dict[str, Examples]:
    """The examples behind each gallery entry."""
    stored = model.training.get("gallery", Part()).parts.values()
    if len(stored) != len(model.gallery.entries):
        raise InputError(
            "This is an edge's copy of a model, without its examples. "
            "Use the whole model, from the registry."
        )
    return dict(zip(model.gallery.names, map(Examples.from_part, stored), strict=True))


def enroll(model: Model, name: str, examples: Examples) -> Model:
    """Add `examples` to those that `name` has."""
    name, everyone = checked_emitter_name(name), enrolled(model)
    _check(name, examples)
    if name in everyone:
        examples = Examples.concatenate([everyone[name], examples])
    return with_enrolled(model, everyone | {name: examples})


def with_enrolled(model: Model, everyone: Mapping[str, Examples]) -> Model:
    """Replace the gallery. An entry whose examples are unchanged is not computed again."""
    if len(everyone) > limits.GALLERY_EMITTERS:
        raise LimitError(
            f"A gallery holds at most {limits.GALLERY_EMITTERS} emitters. Remove some first."
        )
    stored = model.training.get("gallery", Part()).parts.values()
    before = dict(zip(model.gallery.names, stored, strict=False))
    entries, parts = {}, {}
    for position, (name, examples) in enumerate(everyone.items()):
        _check(checked_emitter_name(name), examples)
        parts[str(position)] = part = examples.to_part()
        unchanged = name in before and _same(before[name], part)
        entries[name] = model.gallery.entries[name] if unchanged else _entry(model, examples)
    training = {**model.training, "gallery": Part(parts=parts)}
    return replace(model, gallery=Gallery(entries), training=training)


def with_irelnet(model: Model, net: IRelNet, training: Part) -> Model:
    """Swap IRelNet, and embed the gallery again."""
    bare = replace(
        model, irelnet=net, gallery=Gallery(), training={**model.training, "irelnet": training}
    )
    return with_enrolled(bare, enrolled(model))


def rename(model: Model, old: str, new: str) -> Model:
    new = checked_emitter_name(new)
    _require(model, old)
    if new != old and new in model.names:
        raise ConflictError(f"An emitter is already named {new!r}. Choose another name.")
    classifier = model.classifier
    if classifier and old in classifier.names:
        classifier = classifier.renamed(old, new)
    entries = {new if name == old else name: e for name, e in model.gallery.entries.items()}
    return replace(model, classifier=classifier, gallery=Gallery(entries))


def remove(model: Model, name: str) -> Model:
    _require(model, name)
    if model.classifier and name in model.classifier.names:
        model = replace(model, classifier=model.classifier.without(name))
    return with_enrolled(model, {k: v for k, v in enrolled(model).items() if k != name})


def _require(model: Model, name: str) -> None:
    if name not in model.names:
        raise NotFoundError(f"The model has no emitter named {name!r}.")


def _check(name: str, examples: Examples) -> None:
    if not examples.features.is_standard:
        raise InputError(
            f"Enrolling needs the standard features ({', '.join(STANDARD_NUMBERS)}, rf_type, "
            "pri_type, pw_type). For other columns, use `pulseid train`."
        )
    if not examples.snippets and np.isnan(logarithms(examples.features)).all():
        raise InputError(f"There is nothing to enrol as {name!r}. Give at least one pulse.")


def _same(first: Part, second: Part) -> bool:
    return all(first.tensors[k].tobytes() == v.tobytes() for k, v in second.tensors.items())


def _entry(model: Model, examples: Examples) -> Entry:
    shots: Sequence[Snippet] = [
        examples.snippets[k] for k in spread_evenly(len(examples.snippets), _TEMPLATE_SHOTS)
    ]
    if not shots:
        return Entry(fit_modes(examples.features))
    bandwidth_hz = measure_snippets(shots).bandwidth_hz
    typical_hz = 0.0 if bandwidth_hz is None else float(np.median(np.nan_to_num(bandwidth_hz)))
    template = make_template(model.irelnet, shots) if model.irelnet else None
    return Entry(fit_modes(examples.features, typical_hz), template)
