"""The small network that turns several measures of likeness into one calibrated score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.arrays import Float32s
from pulseid.core.errors import ModelError
from pulseid.core.parts import Part

# How many measures `recognize.waveform_modes` takes of a pulse beside a waveform.
MEASURES = 26


@dataclass(frozen=True, eq=False)
class Fusion:
    """log-odds = [x, tanh([x, 1] hidden), 1] output, for a vector x of MEASURES values."""

    hidden: Float32s
    output: Float32s

    def __post_init__(self) -> None:
        if not (
            self.hidden.ndim == 2
            and len(self.hidden) == MEASURES + 1
            and self.output.shape == (MEASURES + self.hidden.shape[1] + 1,)
            and np.isfinite(self.hidden).all()
            and np.isfinite(self.output).all()
        ):
            raise ModelError("The model's calibration is malformed. Fetch the model again.")

    def __call__(self, measures: Sequence[float]) -> float:
        x = np.array(measures, np.float32)
        units = np.tanh(x @ self.hidden[:-1] + self.hidden[-1])
        return float(
            x @ self.output[:MEASURES] + units @ self.output[MEASURES:-1] + self.output[-1]
        )

    @classmethod
    def network_only(cls) -> Self:
        """Pass on the first measure, which is IRelNet's logit."""
        output = np.zeros(MEASURES + 1, np.float32)
        output[0] = 1
        return cls(np.zeros((MEASURES + 1, 0), np.float32), output)

    def to_part(self) -> Part:
        return Part(tensors={"hidden": self.hidden, "output": self.output})

    @classmethod
    def from_part(cls, part: Part) -> Self:
        return cls(part.tensors["hidden"], part.tensors["output"])
