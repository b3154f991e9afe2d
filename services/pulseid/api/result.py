"""What identifying one input gave."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pulseid.core.arrays import Int64s
from pulseid.core.errors import InputError
from pulseid.core.features import Category
from pulseid.core.pulses import Pulses
from pulseid.core.trains import as_rows, train_columns, verdict_columns
from pulseid.formats.sources import PulseList, Recording, Source
from pulseid.recognize.sources import Identified


@dataclass(frozen=True, eq=False)
class Result:
    """One row a train, or one an input row for feature tables and stacks of cut pulses."""

    source: Source
    found: Identified

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        if self.found.report is not None:
            return train_columns(self.found.report.trains)
        assert self.found.verdicts is not None
        return verdict_columns(self.found.verdicts)

    @property
    def rows(self) -> list[dict[str, Any]]:
        return as_rows(self.columns)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed or left out, and any continuous carriers."""
        return self.found.notes

    @property
    def pulses(self) -> Pulses:
        """The pulses that were read or detected."""
        return self._each_pulse()[0]

    @property
    def pulse_train(self) -> Int64s:
        """The train of each input row or detected pulse, and -1 for a stray."""
        return self._in_input_rows(self._each_pulse()[1])

    @property
    def pulse_label(self) -> Category:
        """The label of each input row or detected pulse; `.tolist()` has None for a stray."""
        labels = self.found.pulse_labels()
        return Category(self._in_input_rows(labels.codes), labels.levels)

    def plot(self, path: str | PathLike[str]) -> None:
        """Save a picture of carrier against time, coloured by emitter."""
        from pulseid.formats.plot import plot_pulses

        plot_pulses(Path(path), self.pulses, self.found.pulse_labels())

    def annotate(self) -> Path:
        """Add the pulses to the recording's SigMF metadata, and return where that is."""
        from pulseid.formats.annotate import annotate

        if not isinstance(self.source, Recording):
            raise InputError("Only a recording can be annotated. For pulse lists, use --pulses.")
        pulses, train = self._each_pulse()
        return annotate(self.source, pulses, self.found.pulse_labels(), train)

    def _in_input_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        return self.source.in_input_rows(values) if isinstance(self.source, PulseList) else values

    def _each_pulse(self) -> tuple[Pulses, Int64s]:
        if self.found.pulses is None or self.found.pulse_train is None:
            raise InputError("Only pulse lists and recordings have pulses to list.")
        return self.found.pulses, self.found.pulse_train
