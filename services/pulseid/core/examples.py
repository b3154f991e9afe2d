"""What is known of one enrolled emitter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pulseid.core.features import FeatureTable
from pulseid.core.parts import Part
from pulseid.core.pulses import Snippet


@dataclass(frozen=True, eq=False)
class Examples:
    """Sightings as standard features, and pulses of I/Q. Either may be empty.

    A feature that was not measured is NaN: the PRI of a cut pulse, or the carrier where the
    receiver's tuning was not known.
    """

    features: FeatureTable
    snippets: tuple[Snippet, ...] = ()

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        features = FeatureTable.concatenate([part.features for part in parts])
        return cls(features, tuple(snippet for part in parts for snippet in part.snippets))

    def to_part(self) -> Part:
        numbers, types = self.features.standard_arrays()
        samples = np.concatenate([np.empty(0, np.complex64), *(s.samples for s in self.snippets)])
        index = [(len(s.samples), s.rate_hz, s.center_hz) for s in self.snippets]
        return Part(
            tensors={
                "numbers": numbers,
                "types": types,
                "samples": samples.astype(np.complex64).view(np.float32),
                "snippets": np.array(index, np.float64).reshape(-1, 3),
            }
        )

    @classmethod
    def from_part(cls, part: Part) -> Self:
        samples, index = part.tensors["samples"].view(np.complex64), part.tensors["snippets"]
        ends = np.cumsum(index[:, 0]).astype(np.int64)
        snippets = tuple(
            Snippet(samples[end - int(length) : end], float(rate_hz), float(center_hz))
            for end, (length, rate_hz, center_hz) in zip(ends, index, strict=True)
        )
        return cls(FeatureTable.standard(part.tensors["numbers"], part.tensors["types"]), snippets)
