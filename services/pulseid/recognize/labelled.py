"""Labelled pulses, annotations and rows, as examples to enrol or to train on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Int64s, spread_evenly
from pulseid.core.errors import InputError
from pulseid.core.examples import Examples
from pulseid.core.features import MISSING, Category, FeatureTable
from pulseid.core.pulses import STRAY, Pulses
from pulseid.core.trains import after_merges
from pulseid.dsp.features import sightings_of
from pulseid.dsp.timeline import time_order
from pulseid.dsp.tracker import Tracker
from pulseid.formats.sources import FeatureRows, PulseList, PulseStack, Recording, Source
from pulseid.recognize.recognizer import snippet_features, without_carrier

_MOST_SHOTS = 256
# An emitter's pulses are cut into about ten blocks of time, which no training window straddles.
_BLOCKS, _LEAST_BLOCK_PULSES, _MOST_BLOCK_PULSES = 10, 64, 2048
# Windows are cut again, shifted and with pulses dropped, until an emitter has had this many pulses.
_WANTED_PULSES, _MOST_PASSES = 20_000, 24


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows of one group are neighbours in time, and must stay on one side of any split."""

    table: FeatureTable
    labels: Category
    groups: Int64s


def detected(recording: Recording) -> Iterator[Pulses]:
    from pulseid.dsp.detect import Detector  # Pulse lists never need it.

    detector = Detector()
    for samples in recording.chunks():
        yield detector.push(samples).pulses
    yield detector.flush().pulses


def annotated_labels(recording: Recording, pulses: Pulses) -> Category:
    """The label of the annotation that holds each pulse's middle. `pulses` are in time order."""
    names = Category.of(annotation.label for annotation in recording.labelled)
    codes = np.full(len(pulses), MISSING, np.int32)
    middle_ns = pulses.toa_ns + (pulses.pw_ns / 2).astype(np.int64)
    longest_ns = int(pulses.pw_ns.max(initial=0))
    for box, code in zip(recording.labelled, names.codes, strict=True):
        near = slice(*np.searchsorted(pulses.toa_ns, [box.first_ns - longest_ns, box.last_ns + 1]))
        inside = (middle_ns[near] >= box.first_ns) & (middle_ns[near] <= box.last_ns)
        inside &= (pulses.rf_hz[near] >= box.low_hz) & (pulses.rf_hz[near] <= box.high_hz)
        codes[near][inside] = code
    return Category(codes, names.levels)


def labels_of(source: PulseList | FeatureRows | PulseStack) -> Category:
    if source.labels is None:
        raise InputError("The file has no labels. Name their column with --label.")
    return source.labels


def pulse_examples(pulses: Pulses) -> Examples:
    """One emitter's pulses, in time order."""
    features = sightings_of(pulses, np.ones(len(pulses), np.int64)).features
    cuts = [] if pulses.iq is None else [cut for cut in pulses.iq if cut is not None]
    if not len(features) and cuts:
        features = snippet_features(cuts)
    shots = tuple(cuts[k] for k in spread_evenly(len(cuts), _MOST_SHOTS))
    return Examples(without_carrier(features) if pulses.baseband else features, shots)


def examples_by_label(source: Source, only: str | None = None) -> dict[str, Examples]:
    """The examples of every label in `source`, or of `only` one."""
    if isinstance(source, Recording):
        pulses, labels = _annotated_pulses(source)
    else:
        labels = labels_of(source)
    examples = {}
    for code, name in enumerate(labels.levels):
        rows = np.flatnonzero(labels.codes == code)
        if only not in (None, name):
            continue
        if not len(rows):
            raise InputError(f"No pulse was found where the file has the label {name!r}.")
        if isinstance(source, FeatureRows):
            examples[name] = Examples(source.table[rows])
        elif isinstance(source, PulseStack):
            cuts = tuple(source.snippets[rows[k]] for k in spread_evenly(len(rows), _MOST_SHOTS))
            examples[name] = Examples(snippet_features(cuts), cuts)
        else:
            own = (source.pulses if isinstance(source, PulseList) else pulses)[rows]
            examples[name] = pulse_examples(own[np.argsort(own.toa_ns, kind="stable")])
    return examples


def training_rows(source: PulseList, seed: int) -> TrainingRows:
    """Sightings of labelled pulses, cut as the pipeline would cut them, and in other ways too.

    Passes alternate between all of an emitter's pulses as one train, and the trains that the
    deinterleaver makes of them, which differ when two radars of one type are heard together.
    """
    pulses, labels = source.pulses, labels_of(source)
    if (order := time_order(pulses)[0]) is not None:
        pulses, labels = pulses[order], labels[order]
    train = _deinterleaved(pulses)
    rng = np.random.default_rng(seed)
    tables, codes, groups = [], [], []
    by_label = np.argsort(labels.codes, kind="stable")
    bounds = np.searchsorted(labels.codes[by_label], np.arange(len(labels.levels) + 1))
    for code in range(len(labels.levels)):
        rows = by_label[bounds[code] : bounds[code + 1]]
        own, own_train = pulses[rows], train[rows]
        size = np.clip(len(rows) // _BLOCKS, _LEAST_BLOCK_PULSES, _MOST_BLOCK_PULSES)
        block, place = np.divmod(np.arange(len(rows)), size)
        trains = int(own_train.max(initial=0)) + 1
        for turn in range(np.clip(_WANTED_PULSES // max(len(rows), 1), 2, _MOST_PASSES)):
            key = block * trains + (own_train if turn % 2 == 0 else 0) + 1
            kept = (own_train != STRAY) | bool(turn % 2)
            if turn > 1:
                kept &= (place >= rng.integers(32)) & (rng.random(len(rows)) > rng.uniform(0, 0.15))
            key = np.unique(key, return_inverse=True)[1] + 1
            block_of = np.zeros(key.max(initial=0) + 1, np.int64)
            block_of[key] = block
            seen = sightings_of(own, np.where(kept, key, STRAY))
            # A block's last few pulses make a poorer window than any that the pipeline cuts.
            seen = seen[seen.pulses >= min(12, seen.pulses.max(initial=0))]
            tables.append(seen.features)
            codes.append(np.full(len(seen), code, np.int32))
            groups.append(block_of[seen.train] * len(labels.levels) + code)
    if not tables:
        raise InputError("No row has a label. Fill in the label column.")
    named = Category(np.concatenate(codes), labels.levels)
    return TrainingRows(FeatureTable.concatenate(tables), named, np.concatenate(groups))


def _deinterleaved(pulses: Pulses) -> Int64s:
    tracker = Tracker()
    steps = [tracker.push(pulses), tracker.flush()]
    merges = np.concatenate([step.merges for step in steps])
    return after_merges(np.concatenate([step.train for step in steps]), merges)


def _annotated_pulses(recording: Recording) -> tuple[Pulses, Category]:
    if not recording.labelled:
        raise InputError("The recording has no annotations with a core:label. Add some.")
    parts = [
        found[annotated_labels(recording, found).codes != MISSING] for found in detected(recording)
    ]
    pulses = Pulses.concatenate(parts)
    return pulses, annotated_labels(recording, pulses)
