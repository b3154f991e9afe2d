"""Enrolled emitters, as the tolerances and waveform templates that edges match against."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.errors import ModelError
from pulseid.core.features import STANDARD_NUMBERS
from pulseid.core.parts import Part


@dataclass(frozen=True, eq=False)
class Entry:
    """One emitter. `modes` is (modes, 2, 9): the centre and the scale of each standard number's
    logarithm, NaN where the examples did not measure it.
    """

    modes: Float64s
    template: Part | None = None


@dataclass(frozen=True, eq=False)
class Gallery:
    entries: Mapping[str, Entry] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.entries)

    def to_part(self) -> Part:
        parts = {
            str(position): Part(
                {"name": name},
                {"modes": entry.modes},
                {"template": entry.template} if entry.template else {},
            )
            for position, (name, entry) in enumerate(self.entries.items())
        }
        return Part(parts=parts)

    @classmethod
    def from_part(cls, part: Part) -> Self:
        entries = {}
        for stored in part.parts.values():
            modes = stored.tensors["modes"].astype(np.float64)
            if modes.shape[1:] != (2, len(STANDARD_NUMBERS)) or not len(modes):
                raise ModelError("The model file is malformed: a gallery entry has no modes.")
            entries[str(stored.meta["name"])] = Entry(modes, stored.parts.get("template"))
        return cls(entries)
