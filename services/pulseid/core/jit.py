"""The one way that kernels are compiled."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, cache on disk, and release the GIL while running."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def load_without_blas() -> None:
    """For pulseid's own commands. The Python interface leaves its caller's process alone.

    Numba takes a third of a second to find SciPy's BLAS, which no kernel here uses.
    """
    probe = "scipy.linalg.cython_blas"
    if probe not in sys.modules:
        sys.modules[probe] = None  # type: ignore[assignment]
        try:
            import_module("numba.np.arraymath")
        finally:
            del sys.modules[probe]


def fast_kernel(function: _Function) -> _Function:
    """Like `kernel`, but float sums may be reordered to vectorise. NaN keeps its meaning."""
    freedoms = {"reassoc", "contract", "nsz", "arcp"}
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=freedoms)
    return cast(_Function, compile_(function))
