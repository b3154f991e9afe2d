"""The stored form of one component of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Part:
    """JSON settings, real-valued arrays, and further parts. Names hold no "/"."""

    meta: Mapping[str, Any] = field(default_factory=dict)
    tensors: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    parts: Mapping[str, "Part"] = field(default_factory=dict)
