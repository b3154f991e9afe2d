"""Carrier, PRI and width as evidence, each trusted as far as it is steady in the examples.

Everything is in natural logarithms of the standard numbers, so a scale is a relative error. The
numbers come in three groups (carrier, PRI, width) of three (least, mean, greatest).
"""

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int64s
from pulseid.core.features import PW_TYPES, FeatureTable
from pulseid.core.jit import kernel

# A sighting further than this many scales from an emitter rules that emitter out.
LIMIT = 4.0

# The least scales. Ordinary crystals in the emitter and the receiver each stray by about 20 ppm.
_CARRIER_FLOOR, _PRI_FLOOR, _WIDTH_FLOOR = 20e-6, 0.015, 0.04
_WIDTH_FLOOR_US = 0.02
# A carrier that scatters from pulse to pulse is no crystal's, and wanders as far between looks,
# up to about what a magnetron does as it warms.
_MOST_WANDER = 4e-4
# A wide pulse's carrier is only measured to a share of its bandwidth.
_BANDWIDTH_SHARE = 0.05
# Examples whose PRI or width lies this far from all the others' are another mode.
_MODE_GAP = 0.4
# How widely each group varies among emitters at large, which bounds what a match can prove.
_BACKGROUND = (0.1, 1.0, 1.0)
# The chance that an emitter is heard in a mode that its examples did not show.
_SURPRISE = 0.02


def logarithms(features: FeatureTable) -> Float64s:
    """(rows, 9), NaN where a number is missing or not positive."""
    numbers = features.standard_arrays()[0].T
    return np.log(np.where(numbers > 0, numbers, np.nan), order="C")


def fit_modes(features: FeatureTable, bandwidth_hz: float = 0.0) -> Float64s:
    """(modes, 2, 9): the centre and scale of each way in which the examples behave."""
    logs = logarithms(features)
    paired = features.categories["pw_type"].codes_in(PW_TYPES) == PW_TYPES.index("pair")
    groups = [np.arange(len(logs))]
    for column in (8, 3):  # The greatest width and the least PRI do not depend on what is sent.
        groups = [part for rows in groups for part in _split_at_gaps(rows, logs[rows, column])]
    return np.array([_fit(logs[rows], paired[rows].mean() > 0.5, bandwidth_hz) for rows in groups])


def _split_at_gaps(rows: Int64s, values: Float64s) -> list[Int64s]:
    values = np.nan_to_num(values, nan=-1e3)
    order = np.argsort(values, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(values[order]) > _MODE_GAP) + 1)


def _fit(logs: Float64s, paired: bool, bandwidth_hz: float) -> Float64s:
    seen = np.isfinite(logs)
    count = np.where(seen.any(axis=0), seen.sum(axis=0), np.nan)
    centre = np.nansum(logs, axis=0) / count
    scatter = np.nansum((logs - centre) ** 2, axis=0)
    rf_span, pri_span, pw_span = np.nan_to_num(centre[2::3] - centre[0::3])

    # One example says nothing of steadiness, so the span within it stands in as one more.
    guess = np.repeat([0.0, min(0.3 * pri_span, 0.1), 0.03 if paired else 0.25 * pw_span], 3)
    variance = (scatter + guess**2) / np.maximum(count - 1, 1) * (1 + 1 / count)

    rf_mhz, pw_us = np.exp(centre[1]), np.exp(centre[6])
    blur_mhz = _BANDWIDTH_SHARE * np.fmax(bandwidth_hz / 1e6, 1 / pw_us)
    errors = _CARRIER_FLOOR, blur_mhz / rf_mhz, 0.25 * rf_span, min(rf_span, _MOST_WANDER)
    carrier = np.linalg.norm(errors)
    floor = np.repeat([carrier, _PRI_FLOOR, np.hypot(_WIDTH_FLOOR, _WIDTH_FLOOR_US / pw_us)], 3)
    scale = np.sqrt(variance + floor**2)
    # A few pulses of a hopping carrier miss its extremes, and a single pulse has none.
    scale[[0, 2]] = np.hypot(scale[[0, 2]], 0.25 * rf_span)
    if paired:
        centre[7] = np.nan  # The mean of two widths follows the message, not the emitter.
    return np.array([centre, scale])


@kernel
def match(
    logs: Float64s, modes: Float64s, owner: Int64s, evidence: Float32s, distance: Float32s
) -> None:
    """Fill (rows, emitters) `evidence` and `distance` from each emitter's closest mode.

    A group's distance z is the root mean square of its numbers' errors, in scales; `distance` is
    the length of (z1, z2, z3), or infinite where nothing could be compared. `evidence` sums, over
    the groups, the log-likelihood ratio of a Student t (4 degrees) against the background.
    """
    evidence[:] = -np.inf
    distance[:] = np.inf
    for row in range(len(logs)):
        for mode in range(len(modes)):
            odds, total, compared = 1.0, 0.0, False
            for group in range(3):
                squares, tightest, count = 0.0, np.inf, 0
                for column in range(3 * group, 3 * group + 3):
                    z = (logs[row, column] - modes[mode, 0, column]) / modes[mode, 1, column]
                    if z == z:
                        squares += z * z
                        tightest = min(tightest, modes[mode, 1, column])
                        count += 1
                if count:
                    tail = 1 + squares / count / 4
                    gain = max(1.0, _BACKGROUND[group] / tightest)
                    odds *= gain / (tail * tail * np.sqrt(tail)) + _SURPRISE
                    total, compared = total + squares / count, True
            emitter, length = owner[mode], np.sqrt(total) if compared else np.inf
            evidence[row, emitter] = max(evidence[row, emitter], np.log(odds))
            distance[row, emitter] = min(distance[row, emitter], length)
