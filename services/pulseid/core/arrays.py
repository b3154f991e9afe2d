"""Names for the array types that cross package boundaries, and thinning them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Int16s = NDArray[np.int16]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Complex64s = NDArray[np.complex64]
Objects = NDArray[np.object_]

# Long jobs report what they are doing, and how much of it is done, from 0 to 1.
OnProgress = Callable[[str, float], None]


def spread_evenly(total: int, most: int) -> Int64s:
    """At most `most` positions among `total`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)


# Up to this many values, Python is quicker than NumPy in a service, where caches are always cold.
SHORT_ROWS = 64
