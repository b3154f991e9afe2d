"""What one receiver hears of several emitters: an interleaved, imperfect pulse list."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulseid.core import limits
from pulseid.core.arrays import Float64s
from pulseid.core.errors import InputError, LimitError
from pulseid.core.features import MISSING, Category
from pulseid.core.pulses import Pulses
from pulseid.sim.emitters import Emitter

_LEVELS_DB = (-80.0, -35.0)
_BEAM_EDGE_DB = 15.0
_SHORTEST_PW_NS = 20.0


@dataclass(frozen=True)
class Noise:
    """Standard deviations of the receiver's measurements."""

    toa_ns: float = 100.0
    rf_hz: float = 1e6
    pw_ns: float = 50.0
    amplitude_db: float = 2.0
    aoa_deg: float = 3.0


NOISE = Noise()


def simulate_scene(
    emitters: Sequence[Emitter],
    duration_s: float,
    seed: int,
    *,
    lost: float = 0.1,
    stray: float = 0.03,
    start_ns: int = 0,
    noise: Noise = NOISE,
    mode: int | None = None,
    drift: bool = True,
    same_place: bool = False,
) -> tuple[Pulses, Category]:
    """Pulses in time order, and each one's emitter (missing for a stray).

    Each emitter keeps one mode, bearing and level for the scene. `mode` picks that mode (modulo
    the number it has) instead of chance. `lost` is the share of pulses missed, and `stray` the
    number of random pulses for each true one. With `same_place`, all share a bearing and level.
    """
    _check(emitters, duration_s, lost, stray)
    rng = np.random.default_rng([seed, 2])
    end_ns = duration_s * 1e9
    places = rng.uniform((_LEVELS_DB[0], 0), (_LEVELS_DB[1], 360), (len(emitters), 2))
    parts = []
    for code, emitter in enumerate(emitters):
        chosen = emitter.modes[(rng.integers(60) if mode is None else mode) % len(emitter.modes)]
        count = int(end_ns / (chosen.pri_ns * min(chosen.pri_factors) * 0.97)) + 2
        time_ns, rf_hz, pw_ns = (column[0] for column in chosen.draw(1, count, rng, drift))
        level_db, aoa_deg = places[0 if same_place else code]
        gain_db = _beam_gain_db(emitter, time_ns, rng)
        heard = (time_ns < end_ns) & (gain_db > -_BEAM_EDGE_DB) & (rng.random(count) >= lost)
        columns = np.broadcast_arrays(time_ns, rf_hz, pw_ns, level_db + gain_db, aoa_deg, code)
        parts.append(np.array([column[heard] for column in columns]))
    low = (0, 1.1e9, 200, _LEVELS_DB[0] - 10, 0, MISSING)
    high = (end_ns, 9.7e9, 50e3, _LEVELS_DB[1] - 10, 360, MISSING)
    strays = round(stray * sum(part.shape[1] for part in parts))
    table = np.concatenate([*parts, rng.uniform(low, high, (strays, 6)).T], axis=1)
    del parts
    pulses = measure(table[:5], noise, rng, start_ns)
    order = np.argsort(pulses.toa_ns, kind="stable")
    names = tuple(emitter.name for emitter in emitters)
    return pulses[order], Category(table[5].astype(np.int32)[order], names)


def measure(
    columns: Sequence[Float64s] | Float64s,
    noise: Noise,
    rng: np.random.Generator,
    start_ns: int = 0,
) -> Pulses:
    """Add a receiver's errors to true time, carrier and width and, if given, level and bearing."""
    spreads = (noise.toa_ns, noise.rf_hz, noise.pw_ns, noise.amplitude_db, noise.aoa_deg)
    time_ns, rf_hz, pw_ns, *place = (
        rng.normal(0, spread, len(column)) + column
        for column, spread in zip(columns, spreads, strict=False)
    )
    return Pulses(
        np.rint(np.maximum(time_ns, 0)).astype(np.int64) + start_ns,
        rf_hz,
        np.maximum(pw_ns, _SHORTEST_PW_NS),
        place[0].astype(np.float32) if place else None,
        (place[1] % 360).astype(np.float32) if place else None,
    )


def _beam_gain_db(emitter: Emitter, time_ns: Float64s, rng: np.random.Generator) -> Float64s:
    """A Gaussian main lobe, which is a parabola in decibels."""
    if emitter.scan_s is None:
        return np.zeros(len(time_ns))
    turn = (time_ns / (emitter.scan_s * 1e9) + rng.random()) % 1 - 0.5
    return -_BEAM_EDGE_DB * np.square(2 * turn / emitter.beam_share)


def _check(emitters: Sequence[Emitter], duration_s: float, lost: float, stray: float) -> None:
    if not duration_s > 0:
        raise InputError(f"The duration is {duration_s} s. Give a positive one.")
    if not (0 <= lost < 1 and 0 <= stray <= 100):
        raise InputError("Give a lost share from 0 to below 1, and a stray share from 0 to 100.")
    rate_hz = sum(1e9 / min(mode.pri_ns for mode in emitter.modes) for emitter in emitters)
    if rate_hz * duration_s * (1 + stray) > limits.FILE_ROWS:
        raise LimitError(
            f"The scene could hold more than {limits.FILE_ROWS:,} pulses. Make it shorter."
        )
