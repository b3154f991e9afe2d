"""Finding each class's modes: a few Gaussians with diagonal covariance, however few the rows."""

from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Float32s, Float64s, Int32s, Int64s
from pulseid.core.features import STANDARD_CATEGORIES
from pulseid.learn.pooling import pooled
from pulseid.model.encoding import Encoding
from pulseid.model.modes import Modes, cost_starts

_MOST_MODES = 16
_MOST_ROWS = 1500
_LEAST_SHARE = 0.015  # a smaller mode is more likely to be wrong labels
LEAST_LIMIT = 16.0  # four deviations in one measure


@dataclass(frozen=True)
class _Cluster:
    """For each measure: how many rows have it, their mean, and their sum of squared residuals."""

    count: Float64s
    centre: Float64s
    squares: Float64s

    @classmethod
    def of(cls, points: Float64s) -> "_Cluster":
        count = np.isfinite(points).sum(0).astype(np.float64)
        centre = np.nansum(points, 0) / np.maximum(count, 1)
        return cls(count, centre, np.nansum((points - centre) ** 2, 0))


def fit_modes(
    encoding: Encoding,
    trusts: Float32s,
    measures: Float32s,
    codes: Int32s,
    members: list[Int64s],
    rng: np.random.Generator,
) -> Modes:
    """`members` lists each class's rows. The limit and the odds are left for calibration."""
    floor, doubt, _ = trusts.T.astype(np.float64)
    judged = measures[: len(trusts)]
    found = [
        _clusters(judged[:, rng.permutation(rows)[:_MOST_ROWS]].T.astype(np.float64), floor**2)
        for rows in members
    ]
    count, centre, squares = (
        np.array([getattr(cluster, field) for each in found for cluster in each])
        for field in ("count", "centre", "squares")
    )
    owner = np.repeat(np.arange(len(found)), [len(each) for each in found])
    centre, deviation = pooled(owner, count, centre, squares, floor, doubt)
    values = np.isfinite(judged).sum(0) + (codes >= 0).sum(0)
    return Modes(
        starts=np.searchsorted(owner, np.arange(len(found) + 1)).astype(np.int32),
        centres=centre.astype(np.float32),
        inverse_deviations=(1 / deviation).astype(np.float32),
        caps=trusts[:, 2].copy(),
        level_starts=cost_starts(encoding),
        level_costs=_level_costs(encoding, codes, members),
        fewest_values=max(1, int(np.quantile(values, 0.25)) // 2),
        limit=LEAST_LIMIT,
        even_odds=LEAST_LIMIT,
    )


def _clusters(points: Float64s, least: Float64s) -> list[_Cluster]:
    """Split (rows, measures) top down while it pays, then let rows move to the likeliest part."""
    if not points.size:
        return [_Cluster.of(points)] if len(points) else []
    parts, splits = [points], [_best_split(points, least)]
    while len(parts) < _MOST_MODES:
        at = int(np.argmax([gain for gain, _ in splits]))
        if splits[at][0] <= 0:
            break
        part, (_, side) = parts.pop(at), splits.pop(at)
        parts += [part[side], part[~side]]
        splits += [_best_split(half, least) for half in parts[-2:]]
    for _ in range(2 if len(parts) > 1 else 0):
        owner = np.argmin([_surprise(points, part, least) for part in parts], axis=0)
        parts = [points[owner == at] for at in np.unique(owner)]
    return [_Cluster.of(part) for part in parts if len(part) >= _LEAST_SHARE * len(points)]


def _surprise(points: Float64s, part: Float64s, least: Float64s) -> Float64s:
    cluster = _Cluster.of(part)
    variance = cluster.squares / np.maximum(cluster.count, 1) + least
    terms = (points - cluster.centre) ** 2 / variance + np.log(variance)
    return np.asarray(np.nansum(terms, 1) - 2 * np.log(len(part)))


def _best_split(points: Float64s, least: Float64s) -> tuple[float, Bools]:
    """Of each measure's best cut (Otsu's), the one that most improves the Bayesian information
    criterion of diagonal Gaussians. Returns the improvement and one side's rows."""
    rows, width = points.shape
    if rows < 2:
        return 0.0, np.ones(rows, bool)
    centred = np.nan_to_num(points - _Cluster.of(points).centre)
    ordered = np.sort(centred, 0)
    below = np.arange(1, rows)[:, None]
    cut = (np.cumsum(ordered, 0)[:-1] ** 2 / (below * (rows - below))).argmax(0)
    sides = centred <= ordered[cut, np.arange(width)]

    variance = (centred**2).mean(0)
    gains = rows * np.log(variance + least).sum() - (width + 2) * np.log(rows)
    for side in (sides, ~sides):
        count, weights = side.sum(0)[:, None], side.T.astype(np.float64)
        squares = weights @ centred**2 - (weights @ centred) ** 2 / np.maximum(count, 1)
        # A little of the parent's variance keeps a handful of rows from looking certain.
        own = (np.maximum(squares, 0) + variance / 4) / (np.maximum(count, 1) - 0.75) + least
        gains -= (count * np.log(own)).sum(1) - 2 * (count * np.log(np.maximum(count, 1) / rows))[
            :, 0
        ]
    gains[sides.all(0)] = 0
    best = int(gains.argmax())
    return float(gains[best]), sides[:, best]


def _level_costs(encoding: Encoding, codes: Int32s, members: list[Int64s]) -> Float32s:
    """-2 ln of each level's share of a class, relative to the class's commonest level.

    A level that the class never showed costs what such slips cost in all classes: little in a
    noisy column, and enough to make a stranger in one that never errs. Standard types are read
    from few pulses, and may always slip.
    """
    costs = [np.empty((len(members), 0))]
    for column, (name, levels) in zip(codes, encoding.levels.items(), strict=True):
        counts = np.array(
            [np.bincount(column[rows] + 1, minlength=len(levels) + 2)[1:] for rows in members]
        )
        top = np.maximum(counts.max(1, keepdims=True), 1)
        slips = ((counts == 1).sum() + 0.5) / (counts.sum() + 1)
        least = 0.05 if name in STANDARD_CATEGORIES else slips**2
        shares = np.clip((counts + slips) / top, least, 1)
        shares[counts == 0] = least
        costs += [np.zeros((len(members), 1)), -2 * np.log(shares)]
    return np.hstack(costs).astype(np.float32)
