"""Finding each class's modes: a few Gaussians with diagonal covariance, however few the rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Float32s, Float64s, Int32s, Int64s
from pulseid.core.features import STANDARD_CATEGORIES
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
    kept: Mapping[int, tuple[Float32s, Float32s]],
    rng: np.random.Generator,
) -> Modes:
    """`members` lists each class's rows. `kept` has the centres and inverse deviations of classes
    that need no new fit. The limit and the odds are left for calibration."""
    floor, doubt, caps = trusts.T
    clusters: dict[int, list[_Cluster]] = {}
    for number, rows in enumerate(members):
        if len(rows) and number not in kept:
            chosen = rng.choice(rows, _MOST_ROWS, replace=False) if len(rows) > _MOST_ROWS else rows
            points = measures[: len(trusts), chosen].T.astype(np.float64)
            clusters[number] = _clusters(points, floor.astype(np.float64) ** 2)

    everything = [cluster for each in clusters.values() for cluster in each]
    usual = _usual_variance(everything, [inverse for _, inverse in kept.values()], doubt)
    found = dict(kept)
    for number, each in clusters.items():
        deviations = np.array([_deviation(cluster, usual, floor, doubt) for cluster in each])
        centres = np.array([cluster.centre for cluster in each])
        found[number] = centres.astype(np.float32), (1 / deviations).astype(np.float32)
    nothing = np.empty((0, len(trusts)), np.float32)
    ordered = [found.get(number, (nothing, nothing)) for number in range(len(members))]

    rows = np.concatenate(members)
    values = np.isfinite(measures[: len(trusts)]).sum(0) + (codes >= 0).sum(0)
    return Modes(
        starts=np.cumsum([0, *(len(centres) for centres, _ in ordered)], dtype=np.int32),
        centres=np.concatenate([centres for centres, _ in ordered]),
        inverse_deviations=np.concatenate([inverses for _, inverses in ordered]),
        caps=caps.copy(),
        level_starts=cost_starts(encoding),
        level_costs=_level_costs(encoding, codes, members),
        fewest_values=max(1, int(np.quantile(values[rows], 0.25)) // 2),
        limit=LEAST_LIMIT,
        even_odds=LEAST_LIMIT,
    )


def _clusters(points: Float64s, least: Float64s) -> list[_Cluster]:
    """Split (rows, measures) top down while it pays, then let rows move to the likeliest part."""
    if not points.shape[1]:
        return [_Cluster.of(points)]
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


def _usual_variance(
    clusters: list[_Cluster], kept_inverses: list[Float32s], doubt: Float32s
) -> Float64s:
    """Each measure's median variance over the modes that have enough rows to tell."""
    variances = [
        np.where(c.count >= 4, c.squares / np.maximum(c.count - 1, 1), np.nan) for c in clusters
    ]
    variances += [row.astype(np.float64) ** -2 for each in kept_inverses for row in each]
    table = np.ma.masked_invalid(np.array(variances))
    medians = [column.compressed() for column in table.T]
    return np.array([np.median(m) if len(m) else d**2 for m, d in zip(medians, doubt, strict=True)])


def _deviation(cluster: _Cluster, usual: Float64s, floor: Float32s, doubt: Float32s) -> Float64s:
    """The deviation to expect of further rows, which is wider the fewer rows have been seen."""
    count = np.maximum(cluster.count, 1)
    own = cluster.squares / np.maximum(count - 1, 1)
    # Variances differ by orders of magnitude between modes, so they are pooled as logarithms.
    weight = (count - 1) / (count + 1)
    pooled = (own + floor**2) ** weight * (usual + floor**2) ** (1 - weight)
    variance = pooled * (1 + 4 / count) + doubt**2 / count**2
    return np.where(cluster.count > 0, np.sqrt(variance), 1e3)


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
