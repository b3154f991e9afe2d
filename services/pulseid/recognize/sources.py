"""Identifying, or enrolling from, everything in one file or request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pulseid.core.arrays import Int64s
from pulseid.core.errors import InputError, NotFoundError
from pulseid.core.examples import Examples
from pulseid.core.features import MISSING, Category
from pulseid.core.pulses import Pulses
from pulseid.core.trains import (
    Report,
    Sightings,
    Trains,
    as_rows,
    describe,
    join_reports,
    train_columns,
)
from pulseid.core.verdicts import Verdicts
from pulseid.dsp.timeline import time_order
from pulseid.formats.headers import some
from pulseid.formats.sources import FeatureRows, PulseList, PulseStack, Recording, Source
from pulseid.model.file import Model
from pulseid.recognize.labelled import detected, examples_by_label, pulse_examples
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer, snippet_features, without_carrier

TrainChoice = int | Literal["largest"] | None

_CHUNK_PULSES = 1 << 17
_LIVE_INTERVAL_NS = 500_000_000
_ENROLLED_SHOTS = 16
_LISTED_TRAINS = 20
# So few pulses may form no train, but someone who enrols them means them all.
_HANDFUL = 32
_BASEBAND = (
    "The tuning is not known, so carriers are offsets, and enrolled emitters are not told apart "
    "by carrier. Give --center-freq."
)


@dataclass(frozen=True, eq=False)
class Identified:
    """Feature rows and cut pulses have `verdicts`; pulse lists and recordings have a `report`.

    `pulses` and `pulse_train` are in the order of the input.
    """

    report: Report | None = None
    verdicts: Verdicts | None = None
    notes: tuple[str, ...] = ()
    pulses: Pulses | None = None
    pulse_train: Int64s | None = None

    def pulse_labels(self, best_match: bool = False) -> Category:
        """Each pulse's label, missing for a stray."""
        if self.report is None or self.pulse_train is None:
            raise InputError("Only pulse lists and recordings have pulses to list.")
        trains = self.report.trains
        names = trains.verdicts.best if best_match else trains.verdicts.label
        codes = np.full(trains.train.max(initial=0) + 2, MISSING, np.int32)
        codes[trains.train] = names.codes
        return Category(codes[self.pulse_train], names.levels)


def identify_source(
    recognizer: Recognizer,
    source: Source,
    *,
    each_pulse: bool = True,
    on_trains: Callable[[Trains], None] | None = None,
) -> Identified:
    """Without `each_pulse`, only trains are kept, so memory does not grow with a recording.

    `on_trains` is given the provisional answer twice a second of a live recording.
    """
    if isinstance(source, FeatureRows):
        return Identified(verdicts=recognizer.classify(source.table), notes=source.notes)
    if isinstance(source, PulseStack):
        return Identified(
            verdicts=recognizer.classify_snippets(source.snippets), notes=source.notes
        )
    order, notes = time_order(source.pulses) if isinstance(source, PulseList) else (None, ())
    reports: list[Report] = []
    for report in _reports(Pipeline(recognizer), source, order, on_trains):
        report = replace(report, sightings=_NO.sightings, verdicts=_NO.verdicts, snippets={})
        if each_pulse:
            reports.append(report)
        else:
            bare = replace(report, pulses=_NO.pulses, pulse_train=_NO.pulse_train)
            reports = [join_reports([*reports, bare])]
    report = join_reports(reports)
    unsure = (_BASEBAND,) if report.baseband and recognizer.model.gallery.entries else ()
    found = Identified(report, notes=(*source.notes, *notes, *report.notes, *unsure))
    if not each_pulse:
        return found
    pulse_train = report.pulse_train
    if order is not None:
        pulse_train = np.empty_like(pulse_train)
        pulse_train[order] = report.pulse_train
    pulses = source.pulses if isinstance(source, PulseList) else report.pulses
    return replace(found, pulses=pulses, pulse_train=pulse_train)


def examples_from(source: Source, train: TrainChoice = None, name: str | None = None) -> Examples:
    """The chosen train, or the only one. Where the source labels some pulses `name`, those."""
    if name is not None and train is None and (labels := _labels(source)):
        if name in labels:
            return examples_by_label(source, only=name)[name]
        if not isinstance(source, Recording):
            raise NotFoundError(f"No row has the label {name!r}. There are: {some(labels)}.")
    if isinstance(source, FeatureRows):
        return Examples(source.table)
    if isinstance(source, PulseStack):
        if not source.snippets:
            raise InputError("The file holds no pulses to enrol.")
        return Examples(snippet_features(source.snippets), source.snippets)
    order = time_order(source.pulses)[0] if isinstance(source, PulseList) else None
    pipeline = Pipeline(Recognizer(Model()), shots=_ENROLLED_SHOTS)
    report = join_reports(list(_reports(pipeline, source, order, None)))
    if not len(report.trains):
        return _from_handful(source, order, len(report.pulse_train))
    chosen = _choose(report.trains, train)
    sightings: Sightings = report.sightings[report.sightings.train == chosen]
    features = without_carrier(sightings.features) if report.baseband else sightings.features
    return Examples(features, report.snippets.get(chosen, ()))


def parse_train(text: str | None) -> TrainChoice:
    if text is None:
        return None
    if text.strip().casefold() == "largest":
        return "largest"
    if not text.strip().isdecimal() or len(text) > 18:
        raise InputError(f"--train {text!r} is not a train. Give its number, or `largest`.")
    return int(text)


def _labels(source: Source) -> tuple[str, ...]:
    if isinstance(source, Recording):
        return tuple(annotation.label for annotation in source.labelled)
    return source.labels.levels if source.labels else ()


def _reports(
    pipeline: Pipeline,
    source: PulseList | Recording,
    order: Int64s | None,
    on_trains: Callable[[Trains], None] | None,
) -> Iterator[Report]:
    pipeline.recognizer.require_pulses()
    if isinstance(source, PulseList):
        for start in range(0, len(source.pulses), _CHUNK_PULSES):
            rows = slice(start, start + _CHUNK_PULSES)
            report = pipeline.push(source.pulses[rows if order is None else order[rows]])
            yield replace(report, pulses=_NO.pulses)
        yield replace(pipeline.flush(), pulses=_NO.pulses)
        return
    # A first glimpse holds a few pulses of each emitter, which cannot be told apart yet.
    due_ns: float = _LIVE_INTERVAL_NS
    try:
        for samples in source.chunks():
            yield (report := pipeline.push(samples))
            if on_trains and source.live:
                on_trains(report.trains)
                if (due_ns := due_ns - 1e9 * len(samples.values) / samples.rate_hz) <= 0:
                    on_trains(pipeline.preview().trains)
                    due_ns = _LIVE_INTERVAL_NS
    except KeyboardInterrupt:
        if not source.live:  # Ctrl-C is how a live recording ends.
            raise
    yield pipeline.flush()


def _from_handful(source: PulseList | Recording, order: Int64s | None, count: int) -> Examples:
    if not 0 < count <= _HANDFUL or (isinstance(source, Recording) and source.live):
        raise InputError(f"No train was found among {count} pulses, so there is nothing to enrol.")
    if isinstance(source, PulseList):
        return pulse_examples(source.pulses if order is None else source.pulses[order])
    return pulse_examples(Pulses.concatenate(list(detected(source))))


def _choose(trains: Trains, choice: TrainChoice) -> int:
    if choice == "largest" or (choice is None and len(trains) == 1):
        return int(trains.train[trains.pulses.argmax()])
    if choice in trains.train.tolist():
        return int(choice or 0)
    largest = np.sort(np.argsort(-trains.pulses, kind="stable")[:_LISTED_TRAINS])
    listing = "".join(f"\n  {describe(row)}" for row in as_rows(train_columns(trains[largest])))
    remedy = f"Choose one with --train NUMBER, or --train largest:{listing}"
    if choice is None:
        raise InputError(f"The file holds {len(trains)} trains. {remedy}")
    raise NotFoundError(f"The file has no train {choice}. {remedy}")


_NO = Report.empty()
