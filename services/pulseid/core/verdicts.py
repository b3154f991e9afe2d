"""What a recogniser says about each row, sighting or train."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Bools, Float32s
from pulseid.core.columns import Columns
from pulseid.core.features import MISSING, Category
from pulseid.core.names import UNKNOWN

RECOGNIZERS = ("none", "rirda", "gallery", "irelnet")
BY_NONE, BY_RIRDA, BY_GALLERY, BY_IRELNET = range(len(RECOGNIZERS))


@dataclass(frozen=True, eq=False)
class Verdicts(Columns):
    """`best` is the closest emitter (missing where there is none), and `known` accepts it.

    `confidence` is the probability that `best` is right, so it is low for a stranger.
    `recognizer` is a position in `RECOGNIZERS`.
    """

    best: Category
    known: Bools
    confidence: Float32s
    recognizer: NDArray[np.uint8]

    @classmethod
    def unknown(cls, rows: int, names: Sequence[str] = ()) -> Self:
        best = Category(np.full(rows, MISSING, np.int32), tuple(names))
        return cls(best, np.zeros(rows, bool), np.zeros(rows, np.float32), np.zeros(rows, np.uint8))

    @property
    def label(self) -> Category:
        """The accepted name, or "unknown"."""
        levels = self.best.levels
        codes = np.where(self.known, self.best.codes, np.int32(len(levels)))
        return replace(self.best, codes=codes, levels=(*levels, UNKNOWN))
