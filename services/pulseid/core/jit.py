"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def fast_kernel(function: _Function) -> _Function:
    """Like `kernel`, but float sums may be reordered to vectorise. NaN keeps its meaning."""
    freedoms = {"reassoc", "contract", "nsz", "arcp"}
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=freedoms)
    return cast(_Function, compile_(function))
