"""Load, train, enrol, identify and evaluate, on files or arrays."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from pulseid.api.inputs import Data, read
from pulseid.api.result import Result
from pulseid.core.arrays import OnProgress
from pulseid.core.errors import InputError
from pulseid.core.features import MISSING, Category
from pulseid.core.trains import Trains
from pulseid.core.verdicts import Verdicts
from pulseid.formats.sources import Recording, counted
from pulseid.model.file import Model
from pulseid.recognize import enrolment
from pulseid.recognize.labelled import annotated_labels, labels_of
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer
from pulseid.recognize.sources import TrainChoice, examples_from, identify_source

if TYPE_CHECKING:
    from pulseid.recognize.evaluation import Evaluation

OnNote = Callable[[str], None]


class Identifier:
    """A model in use. It never changes: enrolling and training return a new one.

    Methods that read data take these options, for what the data does not say itself:
    `sample_rate_hz`, `center_hz`, `sample_type`, `ppm`, `start_time_ns`, `columns`, `channel`,
    `variable` and `decimal`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._recognizer = Recognizer(model)

    @property
    def emitters(self) -> tuple[str, ...]:
        return self.model.names

    def identify(
        self,
        data: Data,
        *,
        each_pulse: bool = True,
        on_trains: Callable[[Trains], None] | None = None,
        **options: Any,
    ) -> Result:
        """Name the emitters in a file, a table of pulses or features, or an array of samples.

        Without `each_pulse`, only the trains are kept, so memory does not grow with a recording.
        """
        source = read(data, self.model, options)
        found = identify_source(
            self._recognizer, source, each_pulse=each_pulse, on_trains=on_trains
        )
        return Result(source, found)

    def stream(self) -> Pipeline:
        """A pipeline to `push` pulses or samples into as they arrive, and to `flush` at the end."""
        return Pipeline(self._recognizer)

    def enroll(
        self,
        name: str,
        *data: Data,
        train: TrainChoice = None,
        on_note: OnNote | None = None,
        **options: Any,
    ) -> "Identifier":
        """Add examples of `name`. Where an input holds several trains, `train` picks one."""
        model = self.model
        for item in data:
            source = read(item, Model(), options)
            _tell(on_note, source.notes)
            model = enrolment.enroll(model, name, examples_from(source, train, name))
        return Identifier(model)

    def rename(self, old: str, new: str) -> "Identifier":
        return Identifier(enrolment.rename(self.model, old, new))

    def remove(self, name: str) -> "Identifier":
        return Identifier(enrolment.remove(self.model, name))

    def train(
        self,
        *data: Data,
        label: str | None = None,
        profile: str = "default",
        seed: int = 0,
        on_progress: OnProgress | None = None,
        on_note: OnNote | None = None,
        **options: Any,
    ) -> "Identifier":
        """Learn from labelled data, and keep the emitters that are known already."""
        from pulseid.learn.models import train_model

        sources = [read(item, self.model, {**options, "label": label}) for item in data]
        if not sources:
            raise InputError("Give at least one file or table to train on.")
        for source in sources:
            _tell(on_note, source.notes)
            if not isinstance(source, Recording):
                _tell(on_note, _unlabelled(labels_of(source)))
        model = train_model(
            self.model, sources, profile=profile, seed=seed, on_progress=on_progress
        )
        return Identifier(model)

    def evaluate(
        self, *data: Data, label: str | None = None, on_note: OnNote | None = None, **options: Any
    ) -> "Evaluation":
        """Score the 16-bit model. Pulses are deinterleaved without their labels."""
        from pulseid.recognize.evaluation import evaluate

        results = [self.identify(item, label=label, **options) for item in data]
        if not results:
            raise InputError("Give at least one file or table to evaluate on.")
        truth = Category.concatenate([_truth(result) for result in results])
        verdicts = Verdicts.concatenate([_verdicts(result, self.emitters) for result in results])
        _tell(on_note, [note for result in results for note in result.notes])
        _tell(on_note, _unlabelled(truth))
        return evaluate(verdicts, truth)

    def save(self, path: str | PathLike[str]) -> None:
        self.model.save(path)


def load(path: str | PathLike[str] | None = None) -> Identifier:
    """Open a model file, or the starter model, which knows waveforms but no emitters."""
    return Identifier(Model.starter() if path is None else Model.load(path))


def train(*data: Data, **options: Any) -> Identifier:
    """Train a new model; see `Identifier.train`."""
    return load().train(*data, **options)


def _truth(result: Result) -> Category:
    if isinstance(result.source, Recording):
        return annotated_labels(result.source, result.pulses)
    return labels_of(result.source)


def _verdicts(result: Result, names: tuple[str, ...]) -> Verdicts:
    """One verdict for each label of `_truth`. A stray pulse is unknown."""
    found = result.found
    if found.verdicts is not None:
        return found.verdicts
    assert found.report is not None and found.pulse_train is not None
    trains = found.report.trains
    row = np.searchsorted(trains.train, found.pulse_train)
    row[~np.isin(found.pulse_train, trains.train)] = len(trains)
    return Verdicts.concatenate([trains.verdicts, Verdicts.unknown(1, names)])[row]


def _unlabelled(labels: Category) -> list[str]:
    skipped = int((labels.codes == MISSING).sum())
    return [f"Skipped {counted(skipped, 'row')} with no label."] if skipped else []


def _tell(on_note: OnNote | None, notes: Sequence[str]) -> None:
    if on_note:
        for note in notes:
            on_note(note)
