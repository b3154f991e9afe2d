"""Finding each class's modes: a few Gaussians with diagonal covariance, however few the rows."""

from dataclasses import dataclass, replace

import numpy as np

from pulseid.core.arrays import Bools, Float32s, Float64s, Int32s, Int64s
from pulseid.core.features import STANDARD_CATEGORIES
from pulseid.learn.pooling import pooled
from pulseid.model.encoding import SPREAD, Encoding
from pulseid.model.modes import Modes, cost_starts

_MOST_MODES = 16
_MOST_ROWS = 1500
_MANY_LOOKS = 30
_LEAST_SHARE, _MAIN_SHARE = 0.015, 0.1  # of a class's rows
_MOST_WIDTH = 2.0  # of a lesser mode, relative to the main ones
LEAST_LIMIT = 20.0  # what 2% of rows exceed with nine Gaussian measures


@dataclass(frozen=True, eq=False)
class Fit:
    """The modes as the rows show them, and how many independent looks each rests on."""

    modes: Modes
    looks: Int64s
    drift: Float64s  # (modes, measures): see `_drift`

    def tolerant(self) -> Modes:
        """For serving. A deviation that comes from a few looks may be much too small."""
        margin = np.sqrt(1 + 30 / np.maximum(self.looks, 2) ** 2)[:, None]
        deviation = np.maximum(margin / self.modes.inverse_deviations, self.drift)
        return replace(self.modes, inverse_deviations=(1 / deviation).astype(np.float32))


def fit_modes(
    encoding: Encoding,
    trusts: Float32s,
    measures: Float32s,
    codes: Int32s,
    groups: Int64s,
    members: list[Int64s],
) -> Fit:
    """`members` lists each class's rows. The limit and the odds are left for calibration."""
    floor, doubt, grain, cap = trusts.T.astype(np.float64)
    judged = measures[: len(trusts)]
    found = [clusters(judged, rows, trusts) for rows in members]
    owner = np.repeat(np.arange(len(found)), [len(each) for each in found])
    everything = [rows for each in found for rows in each]
    looks = np.array([len(np.unique(groups[rows])) for rows in everything])
    moments = [_moments(judged[:, rows].T.astype(np.float64)) for rows in everything]
    count, centre, variance = map(np.array, zip(*moments, strict=True))
    count = np.minimum(count, looks[:, None])
    centre, deviation = pooled(owner, count, centre, variance, floor, doubt)
    drift = _drift(encoding, centre, deviation, grain)
    deviation = np.maximum(deviation, drift * (looks < _MANY_LOOKS)[:, None])
    values = np.isfinite(judged).sum(0) + (codes >= 0).sum(0)
    modes = Modes(
        starts=np.searchsorted(owner, np.arange(len(found) + 1)).astype(np.int32),
        centres=centre.astype(np.float32),
        inverse_deviations=(1 / deviation).astype(np.float32),
        caps=cap.astype(np.float32),
        level_starts=cost_starts(encoding),
        level_costs=_level_costs(encoding, codes, members),
        fewest_values=max(1, int(np.quantile(values, 0.25)) // 2),
        limit=LEAST_LIMIT,
        even_odds=LEAST_LIMIT,
    )
    return Fit(modes, looks, drift)


def _drift(encoding: Encoding, centre: Float64s, deviation: Float64s, grain: Float64s) -> Float64s:
    """How far each mode's levels may have moved by the next look, which one long look cannot show.

    It is the most of what the other modes show and of the mode's own spread within a window, up to
    half of the grain.
    """
    drift = np.zeros_like(deviation)
    for at in np.flatnonzero(encoding.recipes[: len(grain), 0] == SPREAD):
        level = at - 1
        spread = np.exp(centre[:, at]) - encoding.constants[at, 0]
        drift[:, level] = np.clip(spread, np.median(deviation[:, level]), None).clip(
            0, grain[level] / 2
        )
    return drift


def clusters(measures: Float32s, rows: Int64s, trusts: Float32s) -> list[Int64s]:
    """The rows of each mode of one class, from an even sample of a large one.

    They are split top down while that pays, and then move to their likeliest part.
    """
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    points = measures[: len(trusts), rows].T.astype(np.float64)
    if not points.size:
        return [rows] if len(rows) else []
    least = trusts[:, 2].astype(np.float64) ** 2
    parts, splits = [np.arange(len(rows))], [_best_split(points, least)]
    while len(parts) < _MOST_MODES:
        at = int(np.argmax([gain for gain, _ in splits]))
        if splits[at][0] <= 0:
            break
        part, (_, side) = parts.pop(at), splits.pop(at)
        parts += [part[side], part[~side]]
        splits += [_best_split(points[half], least) for half in parts[-2:]]
    for _ in range(2 if len(parts) > 1 else 0):
        owner = np.argmin([_surprise(points, points[part], least) for part in parts], axis=0)
        parts = [np.flatnonzero(owner == at) for at in np.unique(owner)]
    # Wrong labels gather in small, wide parts, which would accept any stranger.
    share = np.array([len(part) for part in parts]) / len(rows)
    width = np.array([np.log(_moments(points[part])[2] + least) / 2 for part in parts])
    main = share >= min(_MAIN_SHARE, share.max())
    scattered = (width - width[main].max(0)).mean(1) > np.log(_MOST_WIDTH)
    return [rows[parts[at]] for at in np.flatnonzero((share >= _LEAST_SHARE) & ~scattered)]


def _moments(points: Float64s) -> tuple[Int64s, Float64s, Float64s]:
    """For each measure: how many rows have it, their mean and their variance."""
    count = np.isfinite(points).sum(0)
    centre = np.nansum(points, 0) / np.maximum(count, 1)
    return count, centre, np.nansum((points - centre) ** 2, 0) / np.maximum(count, 1)


def _surprise(points: Float64s, part: Float64s, least: Float64s) -> Float64s:
    _, centre, variance = _moments(part)
    terms = (points - centre) ** 2 / (variance + least) + np.log(variance + least)
    return np.asarray(np.nansum(terms, 1) - 2 * np.log(len(part)))


def _best_split(points: Float64s, least: Float64s) -> tuple[float, Bools]:
    """Of each measure's best cut (Otsu's), the one that most improves the Bayesian information
    criterion of diagonal Gaussians. Returns the improvement and one side's rows."""
    rows, width = points.shape
    if rows < 2:
        return 0.0, np.ones(rows, bool)
    centred = np.nan_to_num(points - _moments(points)[1])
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
