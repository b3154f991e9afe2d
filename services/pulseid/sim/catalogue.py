"""Long-tailed tables of labelled sightings, measured by the code that measures live trains."""

from collections.abc import Sequence

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import Int64s
from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import Category, FeatureTable
from pulseid.dsp.features import sightings_of
from pulseid.dsp.patterns import WINDOW
from pulseid.sim.emitters import Emitter, Mode
from pulseid.sim.scene import NOISE, Noise, measure

_LOST = 0.1
_LOOKS_AT_ONCE = 4096


def simulate_catalogue(
    emitters: Sequence[Emitter],
    rows: int,
    seed: int,
    *,
    imbalance: float = 200.0,
    noise: Noise = NOISE,
) -> tuple[FeatureTable, Category]:
    """`rows` shuffled sightings, each from a look of its own, and their emitters.

    Counts fall geometrically along `emitters`: the first has `imbalance` times the rows of the
    last, so 1 gives a balanced table. Every emitter has at least one row.
    """
    if not 0 < len(emitters) <= rows:
        raise InputError(f"{rows} rows for {len(emitters)} emitters. Give each at least one row.")
    if rows > limits.FILE_ROWS:
        raise LimitError(f"A table holds at most {limits.FILE_ROWS:,} rows. Ask for fewer.")
    if not 1 <= imbalance < np.inf:
        raise InputError(f"The imbalance is {imbalance}. Give 1 or more.")
    rng = np.random.default_rng([seed, 3])
    counts = _long_tail(len(emitters), rows, imbalance)
    parts = []
    for emitter, count in zip(emitters, counts, strict=True):
        shares = np.full(len(emitter.modes), 1 / len(emitter.modes))
        for mode, looks in zip(emitter.modes, rng.multinomial(count, shares), strict=True):
            for done in range(0, looks, _LOOKS_AT_ONCE):
                parts.append(_sight(mode, min(_LOOKS_AT_ONCE, looks - done), noise, rng))
    order = rng.permutation(rows)
    codes = np.repeat(np.arange(len(emitters), dtype=np.int32), counts)
    names = tuple(emitter.name for emitter in emitters)
    return FeatureTable.concatenate(parts)[order], Category(codes[order], names)


def _long_tail(classes: int, rows: int, imbalance: float) -> Int64s:
    weights = np.geomspace(imbalance, 1, classes)
    ends = np.rint(np.cumsum(weights) / weights.sum() * (rows - classes)).astype(np.int64)
    return np.asarray(np.diff(ends, prepend=0) + 1, np.int64)


def _sight(mode: Mode, looks: int, noise: Noise, rng: np.random.Generator) -> FeatureTable:
    heard = np.cumsum(rng.geometric(1 - _LOST, (looks, WINDOW)), axis=1) - 1
    sent = mode.draw(looks, int(heard.max()) + 1, rng)
    pulses = measure([np.take_along_axis(column, heard, 1).ravel() for column in sent], noise, rng)
    return sightings_of(pulses, np.repeat(np.arange(looks), WINDOW)).features
