"""Checks on stored arrays. Kernels trust their shapes, so nothing unchecked may reach one."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pulseid.core.errors import ModelError
from pulseid.core.parts import Part

MALFORMED = "The model's classifier is malformed. Train or fetch the model again."


def require(condition: object) -> None:
    if not condition:
        raise ModelError(MALFORMED)


def tensor(part: Part, name: str, dtype: DTypeLike, *shape: int | None) -> NDArray[Any]:
    """A finite, writable copy of an array of this type and shape. None is any length."""
    array = part.tensors[name]
    require(array.dtype == dtype and array.ndim == len(shape))
    require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)))
    require(np.isfinite(array).all())
    return array.copy()
