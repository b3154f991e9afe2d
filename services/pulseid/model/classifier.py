"""RIR-DA as it is served: the encoding, the 16-bit network and the unknown rule."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pulseid.core.arrays import Int32s
from pulseid.core.errors import ConflictError, ModelError, NotFoundError
from pulseid.core.features import Category, FeatureTable
from pulseid.core.parts import Part
from pulseid.core.verdicts import BY_RIRDA, Verdicts
from pulseid.model.encoding import Encoding
from pulseid.model.modes import Modes
from pulseid.model.network import Network
from pulseid.model.stored import MALFORMED, require

_FORMAT = 1
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Classifier:
    """`classes` holds the name of each class number, or None for a class that was removed."""

    classes: tuple[str | None, ...]
    encoding: Encoding
    network: Network
    modes: Modes

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self.classes if name is not None)

    @property
    def numbers(self) -> tuple[str, ...]:
        return self.encoding.numbers

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(self.encoding.levels)

    def classify(self, table: FeatureTable) -> Verdicts:
        """One verdict a row. Columns that the model does not use are ignored."""
        self.encoding.check_columns(table)
        rows = len(table)
        if not self.names:
            return Verdicts.unknown(rows)
        if rows > _ROWS_AT_ONCE:
            starts = range(0, rows, _ROWS_AT_ONCE)
            parts = [self.classify(table[at : at + _ROWS_AT_ONCE]) for at in starts]
            return Verdicts.concatenate(parts)
        numbers, network = self._in_use
        measures, codes = self.encoding.measure(table)
        best, probability = network.predict(self.encoding.encode(measures, codes))
        distances = self.modes.distances(measures, codes, numbers[best])
        known, confidence = self.modes.judge(distances, probability)
        recognizer = np.full(rows, BY_RIRDA, np.uint8)
        return Verdicts(Category(best, self.names), known, confidence, recognizer)

    @cached_property
    def _in_use(self) -> tuple[Int32s, Network]:
        numbers = np.flatnonzero([name is not None for name in self.classes])
        return numbers.astype(np.int32), self.network.only(numbers)

    def warm(self) -> None:
        """Compile or load every kernel now, so that the first real call is quick."""
        numbers = {name: np.ones(1) for name in self.numbers}
        self.classify(FeatureTable(numbers, dict.fromkeys(self.categories, Category.of([None]))))

    def renamed(self, old: str, new: str) -> Self:
        if new != old and new in self.names:
            raise ConflictError(f"An emitter is already called {new!r}. Choose another name.")
        return self._with_name(old, new)

    def without(self, name: str) -> Self:
        """The class is never answered again, and the others keep their numbers."""
        return self._with_name(name, None)

    def _with_name(self, old: str, new: str | None) -> Self:
        if old not in self.names:
            raise NotFoundError(f"No trained emitter is called {old!r}. Check the name.")
        return replace(self, classes=tuple(new if name == old else name for name in self.classes))

    def to_part(self) -> Part:
        parts = {
            "encoding": self.encoding.to_part(),
            "network": self.network.to_part(),
            "modes": self.modes.to_part(),
        }
        return Part({"format": _FORMAT, "classes": list(self.classes)}, parts=parts)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        try:
            if part.meta["format"] != _FORMAT:
                raise ModelError("The model's classifier is of another release. Upgrade pulseid.")
            classes = tuple(part.meta["classes"])
            encoding = Encoding.from_part(part.parts["encoding"])
            network = Network.from_part(part.parts["network"])
            modes = Modes.from_part(part.parts["modes"], encoding, len(classes))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise ModelError(MALFORMED) from error
        names = [name for name in classes if name is not None]
        require(all(isinstance(name, str) for name in names) and len(set(names)) == len(names))
        require(network.layers[0].inputs == encoding.inputs)
        require(network.layers[-1].outputs == len(classes))
        return cls(classes, encoding, network, modes)
