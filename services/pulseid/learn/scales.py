"""Choosing the encoding for a table, and how steady each of its measures can be trusted to be."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int32s
from pulseid.core.features import MISSING, STANDARD_CATEGORIES, Category, FeatureTable
from pulseid.model.encoding import LEVEL, LINEAR, SKEW, SPREAD, Encoding

_MOST_LEVELS, _MOST_LEVELS_IN_ALL = 256, 4096
_MOST_WAVES = 96
_NO_CAP = 1e30


@dataclass(frozen=True)
class Trust:
    """Bounds on one measure's part in the unknown rule, in the measure's own units."""

    floor: float  # the least deviation, however many rows agree
    doubt: float  # the deviation that is assumed of a mode that was seen once
    grain: float  # differences this small are drift within a mode, and make no new one
    cap: float = _NO_CAP  # the most that it can add to a distance


@dataclass(frozen=True)
class _Quantity:
    """What is known of a standard quantity before any data. Periods are in natural logarithms."""

    columns: tuple[str, str, str]
    noise: float  # a relative spread that says more about the receiver than the emitter
    level: Trust
    level_periods: tuple[float, ...]
    spread_periods: tuple[float, ...]


# The periods do not depend on the data, so that a class that is added later, in another band or
# closer to its neighbours, is resolved as well as the first ones.
QUANTITIES = (
    _Quantity(
        ("rf_min_mhz", "rf_mean_mhz", "rf_max_mhz"),
        noise=1e-4,
        level=Trust(floor=15e-6, doubt=30e-6, grain=1e-3),
        level_periods=(1, 1 / 4, 1 / 16, 1 / 48, 1 / 144, 1 / 576, 1 / 3456),
        spread_periods=(2, 1 / 2),
    ),
    _Quantity(
        ("pri_min_us", "pri_mean_us", "pri_max_us"),
        noise=0.01,
        level=Trust(floor=0.003, doubt=0.02, grain=0.01),
        level_periods=(3, 1, 1 / 3, 1 / 9, 1 / 27),
        spread_periods=(2, 1 / 2, 1 / 8),
    ),
    _Quantity(
        ("pw_min_us", "pw_mean_us", "pw_max_us"),
        noise=0.1,
        level=Trust(floor=0.01, doubt=0.08, grain=0.04),
        level_periods=(3, 1, 1 / 3, 1 / 9),
        spread_periods=(2, 1 / 2),
    ),
)
# Spreads rest on a window's two extreme pulses, so one of them alone cannot make a stranger.
_SPREAD = Trust(floor=0.02, doubt=0.3, grain=0.1, cap=12.0)
_SKEW = Trust(floor=0.01, doubt=0.1, grain=0.05, cap=8.0)


@dataclass(frozen=True)
class _Measure:
    recipe: tuple[int, int, int, int]
    constants: tuple[float, float]
    trust: Trust | None = None  # None for a user's column, of which only the data can tell
    periods: tuple[float, ...] = ()


def fit_encoding(table: FeatureTable, classes: Int32s, *, plain: bool) -> tuple[Encoding, Float32s]:
    """The encoding, and the fields of a `Trust` for each measure that the unknown rule reads.

    With `plain` the network sees only the columns' z-scores and one-hot levels.
    """
    names = tuple(table.numbers)
    measures = _standard_measures(table)
    used = {column for measure in measures for column in measure.recipe[1:]}
    measures += [_own_measure(at, table.numbers[n]) for at, n in enumerate(names) if at not in used]
    judged = len(measures)
    if plain:
        measures += [_linear(at, table.numbers[name]) for at, name in enumerate(names)]
    most = min(_MOST_LEVELS, _MOST_LEVELS_IN_ALL // max(len(table.categories), 1))
    nothing = np.empty(0, np.float32)
    encoding = Encoding(
        names,
        {name: _levels(name, column, most) for name, column in table.categories.items()},
        np.array([measure.recipe for measure in measures], np.int32).reshape(-1, 4),
        np.array([measure.constants for measure in measures], np.float64).reshape(-1, 2),
        np.empty(0, np.int32),
        nothing,
        nothing,
    )

    waves: list[tuple[int, int, float]] = []
    scores, trusts = [], []
    for at, (measure, values) in enumerate(zip(measures, encoding.measure(table)[0], strict=True)):
        centre, deviation = _centre_and_deviation(values)
        trust, periods = measure.trust, measure.periods
        if trust is None:
            within = _within_classes(values, classes) or deviation / 30
            floor = min(within / 30, deviation / 1000)
            trust = Trust(floor, doubt=min(within, deviation / 30), grain=floor)
            periods = _ladder(deviation, within)
        else:
            deviation = max(deviation, 0.25 if measure.recipe[0] == SKEW else 1.0)
        if at < judged:
            trusts.append(astuple(trust))
        if not plain:
            waves += [(rank, at, 1 / period) for rank, period in enumerate(periods)]
        if not plain or at >= judged:
            scores.append((at, centre, 1 / deviation))
    waves = sorted(waves)[:_MOST_WAVES]
    scores += [(0, 0.0, 0.0)] * (len(scores) % 2)
    encoding = replace(
        encoding,
        sources=np.array([wave[1] for wave in waves] + [score[0] for score in scores], np.int32),
        cycles=np.array([wave[2] for wave in waves], np.float32),
        scores=np.array([score[1:] for score in scores], np.float32).reshape(-1, 2),
    )
    return encoding, np.array(trusts, np.float32).reshape(-1, 4)


def _standard_measures(table: FeatureTable) -> list[_Measure]:
    position = {name: at for at, name in enumerate(table.numbers)}
    measures = []
    for quantity in QUANTITIES:
        present = [name for name in quantity.columns if name in position]
        if not present:
            continue
        typical = _centre(np.concatenate([table.numbers[name] for name in present]), 1.0)
        if typical <= 0:
            continue  # such as offsets from a receiver's tuning, which have no logarithm
        columns = [position[name] for name in present]
        whole = len(columns) == 3
        for low, mean, high in [columns] if whole else [[at] * 3 for at in columns]:
            recipe = LEVEL, low, mean, high
            measures.append(
                _Measure(recipe, (0, 1 / typical), quantity.level, quantity.level_periods)
            )
        if whole:
            noise = quantity.noise, 0.0
            measures.append(
                _Measure((SPREAD, low, mean, high), noise, _SPREAD, quantity.spread_periods)
            )
            measures.append(_Measure((SKEW, low, mean, high), noise, _SKEW))
    return measures


def _own_measure(at: int, values: Float64s) -> _Measure:
    """A logarithm where positive values span a wide range, for their errors grow with them."""
    seen = values[np.isfinite(values)]
    if len(seen) and seen.min() > 0 and np.quantile(seen, 0.95) > 8 * np.quantile(seen, 0.05):
        return _Measure((LEVEL, at, at, at), (0, 1 / _centre(seen)))
    return _linear(at, values)


def _linear(at: int, values: Float64s) -> _Measure:
    centre, deviation = _centre_and_deviation(values)
    return _Measure((LINEAR, at, at, at), (centre, 1 / deviation))


def _centre(values: Float64s, default: float = 0.0) -> float:
    seen = values[np.isfinite(values)]
    return float(np.median(seen)) if len(seen) else default


def _centre_and_deviation(values: Float32s | Float64s) -> tuple[float, float]:
    """Mean and standard deviation, with wild cells pulled in. A constant gets 1/3 of its size."""
    seen = values[np.isfinite(values)].astype(np.float64)
    if not len(seen):
        return 0.0, 1.0
    low, high = np.quantile(seen, [0.01, 0.99], method="nearest")
    if high > low:
        seen = np.clip(seen, low - 10 * (high - low), high + 10 * (high - low))
    size = float(np.abs(seen).max())
    if seen.min() == seen.max() or size < 1e-100:
        return float(seen[0]), size / 3 if size > 1e-100 else 1.0
    return float((seen / size).mean()) * size, float((seen / size).std()) * size


def _within_classes(values: Float32s, classes: Int32s) -> float:
    """The usual deviation within one mode, from the lower quartile of steps within classes."""
    order = np.argsort(classes, kind="stable")
    steps = np.abs(np.diff(values[order]))[np.diff(classes[order]) == 0]
    steps = steps[steps > 0]
    return float(np.quantile(steps, 0.25)) / 0.45 if len(steps) else 0.0


def _ladder(deviation: float, within: float) -> tuple[float, ...]:
    """Periods down to what a class can resolve, then two that reach far outside the data."""
    fine = [period for step in range(7) if (period := 4 * deviation / 3**step) > 6 * within]
    return (*fine, 20 * deviation, 150 * deviation)


def _levels(name: str, column: Category, most: int) -> tuple[str, ...]:
    """The commonest levels. The rest, such as serial numbers, are all one to the network."""
    counts = np.bincount(column.codes[column.codes != MISSING], minlength=len(column.levels))
    commonest = np.argsort(-counts, kind="stable")[:most]
    least = 1 if np.count_nonzero(counts) <= most else 2
    seen = [column.levels[code] for code in commonest if counts[code] >= least]
    return tuple(dict.fromkeys([*STANDARD_CATEGORIES.get(name, ()), *seen]))
