"""Training rows for the network: as they are, or balanced and smoothed by their modes."""

from collections.abc import Callable, Iterator

import numpy as np

from pulseid.core.arrays import Float32s, Float64s, Int16s, Int32s, Int64s
from pulseid.core.features import MISSING
from pulseid.learn.modes import Fit
from pulseid.model.encoding import Encoding
from pulseid.model.modes import Modes

Draw = Callable[[int], tuple[Int16s, Int32s]]

_SMOOTHING_LOOKS = 400  # a mode of this many looks is half data and half Gaussian
_WIDE_SHARE, _SLIP_SHARE, _BLANK_SHARE = 0.01, 0.08, 0.02


def plain_rows(
    encoding: Encoding,
    measures: Float32s,
    codes: Int32s,
    classes: Int32s,
    rng: np.random.Generator,
) -> Draw:
    """Epoch after epoch, shuffled."""
    queue = np.empty(0, np.int64)

    def draw(count: int) -> tuple[Int16s, Int32s]:
        nonlocal queue
        epochs = range(-((len(queue) - count) // len(classes)))
        queue = (
            np.concatenate([queue, *(rng.permutation(len(classes)) for _ in epochs)])
            if epochs
            else queue
        )
        rows, queue = queue[:count], queue[count:]
        return encoding.encode(measures.take(rows, 1), codes.take(rows, 1)), classes[rows]

    return draw


def smoothed_rows(
    encoding: Encoding,
    measures: Float32s,
    codes: Int32s,
    members: list[Int64s],
    fit: Fit,
    prior: Float64s,
    rng: np.random.Generator,
) -> Draw:
    """Classes drawn by `prior`, and each row x of a mode (centre c, deviation d) redrawn as

        c + a (x - c) + sqrt(d^2 - a^2 var(x)) * noise,    a^2 = n / (n + _SMOOTHING_LOOKS)

    A mode of few looks n is thus filled in to the extent that the unknown rule accepts, and one of
    many keeps its own shape. A few rows also stray further, slip a category or lose a column.
    """
    modes = fit.modes
    anchors, codes = measures.T.copy(), codes.copy()
    noise = np.zeros(modes.centres.shape, np.float32)
    rows_of = [np.empty(0, np.int64)] * len(noise)
    for mode, rows in _rows_by_mode(measures, members, modes):
        rows_of[mode] = rows
        residuals = anchors[rows] - modes.centres[mode]
        deviation = 1 / modes.inverse_deviations[mode]
        near = np.nansum((residuals / deviation) ** 2, 1) < 10 * (len(deviation) + 3)
        count = max(1, int(near.sum()))
        residuals = residuals[near] - np.nansum(residuals[near], 0) / count
        kept = fit.looks[mode] / (fit.looks[mode] + _SMOOTHING_LOOKS)
        scatter = kept * np.nansum(residuals**2, 0) / count
        noise[mode] = np.sqrt(np.maximum(deviation**2 - scatter, 0))
        anchors[rows[near]] = modes.centres[mode] + np.sqrt(kept) * residuals
        for column in codes:
            column[rows] = _without_slips(column[rows])
    everyone, sizes = np.concatenate(rows_of), np.array([len(rows) for rows in rows_of])
    starts = np.cumsum(sizes) - sizes
    owner = np.repeat(np.arange(len(prior), dtype=np.int32), np.diff(modes.starts))
    # How long a class happened to be heard in each mode says little, so the shares are evened.
    chances = np.sqrt(sizes) / np.bincount(owner, np.sqrt(sizes))[owner] * prior[owner]
    # Measures that are made of the same columns go missing together.
    family = encoding.recipes[:, 2]

    def draw(count: int) -> tuple[Int16s, Int32s]:
        mode = rng.permutation(np.repeat(np.arange(len(sizes)), rng.multinomial(count, chances)))
        rows = everyone[starts[mode] + rng.integers(sizes[mode])]
        shake = rng.standard_normal((count, len(family)), np.float32)
        shake[rng.random(count) < _WIDE_SHARE] *= 3
        drawn = np.ascontiguousarray((anchors[rows] + shake * noise[mode]).T)
        levels = codes.take(rows, 1)
        if len(family):
            blank = rng.integers(count, size=int(count * _BLANK_SHARE))
            lost = family[:, None] == rng.choice(family, len(blank))
            drawn[:, blank] = np.where(lost, np.nan, drawn[:, blank])
        for column, known in zip(levels, encoding.levels.values(), strict=True):
            slips = rng.integers(count, size=int(count * _SLIP_SHARE))
            column[slips] = rng.integers(MISSING, len(known), len(slips))
        return encoding.encode(drawn, levels), owner[mode]

    return draw


def _without_slips(codes: Int32s) -> Int32s:
    """Where one level dominates a mode, a level seen once or twice is a slip and no trait."""
    counts = np.bincount(codes + 1)
    if counts.max() < 0.75 * len(codes):
        return codes
    return np.where(counts[codes + 1] <= 2, np.int32(counts.argmax() - 1), codes)


def _rows_by_mode(
    measures: Float32s, members: list[Int64s], modes: Modes
) -> Iterator[tuple[int, Int64s]]:
    for number, rows in enumerate(members):
        own = range(modes.starts[number], modes.starts[number + 1])
        if not len(rows):
            continue
        points = measures[:, rows].T
        surprise = [
            np.nansum(((points - centre) * inverse) ** 2 - 2 * np.log(inverse), 1)
            for centre, inverse in zip(
                modes.centres[own], modes.inverse_deviations[own], strict=True
            )
        ]
        nearest = np.argmin(surprise, axis=0)
        for at in np.unique(nearest):
            yield own[at], rows[nearest == at]
