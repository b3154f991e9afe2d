"""What a model keeps so that RIR-DA can be trained further."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from pulseid.core.arrays import Float32s, Int64s
from pulseid.core.errors import ModelError
from pulseid.core.parts import Part
from pulseid.learn.rirda import RirDa, Shape, Weights
from pulseid.model.classifier import Classifier
from pulseid.model.replay import Replay
from pulseid.model.stored import MALFORMED, require, tensor


@dataclass(frozen=True, eq=False)
class State:
    profile: str
    shape: Shape
    trusts: Float32s  # see `fit_encoding`
    counts: Int64s  # how many rows each class has ever been given
    weights: Weights  # empty before the first training

    def network(self, inputs: int, classes: int, seed: int = 0) -> RirDa:
        model = RirDa(self.shape, inputs, classes, seed)
        if self.weights:
            try:
                model.resume(self.weights)
            except ValueError as error:
                raise ModelError(MALFORMED) from error
        return model

    def to_part(self, replay: Replay) -> Part:
        shape = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self.shape).items()}
        weights = Part(tensors={str(at): each for at, each in enumerate(self.weights)})
        return Part(
            {"profile": self.profile, "shape": shape},
            {"trusts": self.trusts, "counts": self.counts},
            {"replay": replay.to_part(), "weights": weights},
        )

    @classmethod
    def from_part(cls, part: Part, classifier: Classifier) -> Self:
        try:
            shape: dict[str, Any] = {
                k: tuple(v) if isinstance(v, list) else v for k, v in part.meta["shape"].items()
            }
            weights = part.parts["weights"].tensors
            state = cls(
                str(part.meta["profile"]),
                Shape(**shape),
                tensor(part, "trusts", np.float32, len(classifier.modes.caps), 4),
                tensor(part, "counts", np.int64, len(classifier.classes)),
                [weights[str(at)] for at in range(len(weights))],
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelError(MALFORMED) from error
        require((state.trusts > 0).all() and (state.counts >= 0).all())
        require(all(np.isfinite(each).all() for each in state.weights))
        return state
