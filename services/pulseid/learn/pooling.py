"""Better centres and deviations for modes of few rows, from what the other modes show.

Arrays are (modes, measures). A mean of n independent looks is uncertain by variance / n, and
ln(variance) by 2 / (n - 1); each estimate borrows from others as far as that uncertainty allows.
"""

import numpy as np

from pulseid.core.arrays import Bools, Float64s, Int64s

_UNSEEN_DEVIATION = 1e3  # for a measure that a mode never had
_NEIGHBOURS = 6
_NEAR = 7.0  # the mean squared distance, in deviations, within which two modes are lookalikes
_CELLS = 1 << 22


def pooled(
    owner: Int64s,
    count: Float64s,
    centre: Float64s,
    variance: Float64s,
    floor: Float64s,
    doubt: Float64s,
) -> tuple[Float64s, Float64s]:
    """The centres, and the deviations to expect of further rows."""
    seen, count = count > 0, np.maximum(count, 1)
    logs = np.log(np.maximum(variance * count / np.maximum(count - 1, 1), floor**2))
    log_error = 2 / np.maximum(count - 1, 1e-3)
    usual, between = _usual(np.where(count >= 3, logs, np.nan), log_error, doubt)
    logs = usual + (logs - usual) * between / (between + log_error)
    log_error = 1 / (1 / between + 1 / log_error)
    if centre.size:
        mean_error = np.exp(logs) / count
        near = _lookalikes(owner, centre, np.exp(-logs))
        centre = _borrow(centre, mean_error, seen, near, reach=2.0)
        logs = _borrow(logs, log_error, seen, near, reach=8.0)
    # A few looks that happen to agree do not show that a mode is steadier than the others.
    variance = np.maximum(np.exp(logs), np.exp(usual) * np.minimum(1, 4 / count**2))
    variance = variance * (1 + 2 / count) + (doubt / count) ** 2
    return centre, np.where(seen, np.sqrt(variance), _UNSEEN_DEVIATION)


def _usual(logs: Float64s, errors: Float64s, doubt: Float64s) -> tuple[Float64s, Float64s]:
    """Each measure's median of ln(variance) over modes, and how much modes differ in it."""
    usual, between = 2 * np.log(doubt), np.ones(len(doubt))
    for at, (column, error) in enumerate(zip(logs.T, errors.T, strict=True)):
        if (known := np.isfinite(column)).any():
            usual[at] = np.median(column[known])
            excess = ((column - usual[at]) ** 2 - error)[known].sum()
            between[at] = np.clip((excess + 2) / (known.sum() + 1), 0.15, 1)
    return usual, between


def _lookalikes(owner: Int64s, centre: Float64s, precision: Float64s) -> Int64s:
    """For each mode: itself, then near modes of other classes, with -1 where there is none."""
    modes, measures = centre.shape
    near = np.full((modes, 1 + _NEIGHBOURS), -1)
    near[:, 0] = np.arange(modes)
    most, step = min(_NEIGHBOURS, modes), max(1, _CELLS // modes)
    powers = np.hstack([centre**2, centre]).T
    for rows in (slice(start, start + step) for start in range(0, modes, step)):
        weights = np.hstack([precision[rows], -2 * centre[rows] * precision[rows]])
        distance = weights @ powers + (centre[rows] ** 2 * precision[rows]).sum(1, keepdims=True)
        distance[owner[rows, None] == owner] = np.inf
        nearest = np.argpartition(distance, most - 1, axis=1)[:, :most]
        close = np.take_along_axis(distance, nearest, 1) < _NEAR * measures
        near[rows, 1 : 1 + most] = np.where(close, nearest, -1)
    return near


def _borrow(value: Float64s, error: Float64s, seen: Bools, near: Int64s, reach: float) -> Float64s:
    """Average each value with its lookalikes', where the two agree to within their errors.

    Radars of one make share most measures. Pooling those leaves only the real differences for the
    network to learn.
    """
    total, weights = np.zeros_like(value), np.zeros_like(value)
    for other in near.T:
        agreement = np.exp(-((value[other] - value) ** 2) / (error[other] + error) / reach)
        weight = agreement / error[other] * (other >= 0)[:, None] * seen[other]
        total += weight * value[other]
        weights += weight
    return np.divide(total, weights, out=value.copy(), where=weights > 0)
