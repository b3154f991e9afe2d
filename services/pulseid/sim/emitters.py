"""Invented emitters, and the pulses that each of their modes sends."""

from dataclasses import dataclass, replace

import numpy as np

from pulseid.core.arrays import Float64s, Int64s
from pulseid.core.features import PRI_TYPES, RF_TYPES

_BANDS_HZ = ((1.22e9, 1.38e9), (2.72e9, 3.08e9), (5.28e9, 5.82e9), (8.9e9, 9.6e9))

# How far a mode wanders from one look to the next, as relative standard deviations.
_RF_DRIFT, _PRI_DRIFT, _PW_DRIFT = 5e-4, 4e-3, 1e-2

_LOOKALIKE_SHARE = 0.25


@dataclass(frozen=True)
class Mode:
    """One way of transmitting.

    `rf_offsets_hz` are the channels of a hopping carrier, or the two edges of an agile one.
    `pri_factors` multiply `pri_ns`: they are one whole cycle of the pattern, or the two edges of
    a jitter. Widths are used in turn. Channels are too if `hops_in_turn`, and otherwise at random.
    """

    rf_hz: float
    pri_ns: float
    pw_ns: tuple[float, ...]
    rf_type: str = "fixed"
    rf_offsets_hz: tuple[float, ...] = (0.0,)
    pri_type: str = "fixed"
    pri_factors: tuple[float, ...] = (1.0,)
    hops_in_turn: bool = False

    def draw(
        self, looks: int, count: int, rng: np.random.Generator, drift: bool = True
    ) -> tuple[Float64s, Float64s, Float64s]:
        """Noise-free time (ns), carrier (Hz) and width (ns), each of shape (looks, count).

        Each look starts anywhere in the patterns, and has its own drift.
        """
        shape = (looks, count)
        position = rng.integers(1 << 20, size=(looks, 1)) + np.arange(count)
        if self.pri_type == "jitter":
            factors = rng.uniform(self.pri_factors[0], self.pri_factors[-1], shape)
        else:
            factors = _in_turn(self.pri_factors, position)
        if self.rf_type == "agile":
            offsets = rng.uniform(self.rf_offsets_hz[0], self.rf_offsets_hz[-1], shape)
        elif self.rf_type == "hop" and not self.hops_in_turn:
            offsets = rng.choice(self.rf_offsets_hz, shape)
        else:
            offsets = _in_turn(self.rf_offsets_hz, position)
        rf, pri, pw = (
            1 + rng.normal(0, spread * drift, (looks, 1))
            for spread in (_RF_DRIFT, _PRI_DRIFT, _PW_DRIFT)
        )
        elapsed = rng.random((looks, 1)) * factors[:, :1]
        time_ns = (np.cumsum(factors, axis=1) - elapsed) * (self.pri_ns * pri)
        return time_ns, self.rf_hz * rf + offsets, _in_turn(self.pw_ns, position) * pw


@dataclass(frozen=True)
class Emitter:
    """A named set of modes. With `scan_s`, a beam sweeps past for `beam_share` of each turn."""

    name: str
    modes: tuple[Mode, ...]
    scan_s: float | None = None
    beam_share: float = 0.3


def invent_emitters(count: int, seed: int, prefix: str = "E") -> list[Emitter]:
    """Draw emitters, a quarter of them close to an earlier one. A longer list starts the same."""
    rng = np.random.default_rng([seed, 1])
    emitters: list[Emitter] = []
    for index in range(count):
        if index >= 4 and rng.random() < _LOOKALIKE_SHARE:
            modes = tuple(_near(mode, rng) for mode in emitters[rng.integers(index)].modes)
        else:
            band_hz = _BANDS_HZ[rng.integers(len(_BANDS_HZ))]
            mode_count = rng.choice(3, p=(0.55, 0.3, 0.15)) + 1
            modes = tuple(_invent_mode(band_hz, rng) for _ in range(mode_count))
        scan_s = float(rng.uniform(0.15, 0.6)) if rng.random() < 0.2 else None
        emitters.append(Emitter(f"{prefix}{index:02d}", modes, scan_s, rng.uniform(0.3, 0.6)))
    return emitters


def _in_turn(values: tuple[float, ...], position: Int64s) -> Float64s:
    return np.array(values, np.float64)[position % len(values)]


def _invent_mode(band_hz: tuple[float, float], rng: np.random.Generator) -> Mode:
    pri_ns = float(np.exp(rng.uniform(np.log(200e3), np.log(3000e3))))
    pw_ns = float(np.exp(rng.uniform(np.log(500), np.log(min(40e3, pri_ns / 12)))))
    rf_type = RF_TYPES[rng.choice(3, p=(0.5, 0.28, 0.22))]
    pri_type = PRI_TYPES[rng.choice(6, p=(0.35, 0.2, 0.18, 0.09, 0.09, 0.09))]
    offsets_hz = np.zeros(1)
    if rf_type == "hop":
        offsets_hz = np.cumsum(rng.uniform(6e6, 22e6, rng.integers(2, 8)))
        offsets_hz = rng.permutation(offsets_hz - offsets_hz.mean())
    elif rf_type == "agile":
        offsets_hz = np.array([-1, 1]) * rng.uniform(20e6, 65e6)
    return Mode(
        rf_hz=rng.uniform(*band_hz),
        pri_ns=pri_ns,
        pw_ns=(pw_ns, pw_ns * rng.uniform(1.7, 2.6)) if rng.random() < 0.12 else (pw_ns,),
        rf_type=rf_type,
        rf_offsets_hz=tuple(offsets_hz.tolist()),
        pri_type=pri_type,
        pri_factors=tuple(_invent_pattern(pri_type, rng).tolist()),
        hops_in_turn=rng.random() < 0.25,
    )


def _invent_pattern(pri_type: str, rng: np.random.Generator) -> Float64s:
    depth = rng.uniform(0.05, 0.22)
    levels = np.append([-1.0, 1.0], rng.uniform(-0.8, 0.8, rng.integers(0, 5)))
    shapes = {
        "fixed": np.zeros(1),
        "stagger": rng.permutation(levels),
        "jitter": levels[:2],
        "slide": np.linspace(-1, 1, rng.integers(6, 17)) * rng.choice((-1, 1)),
        "dwell": np.repeat(rng.permutation(levels), rng.integers(5, 13)),
        "wobble": np.sin(np.linspace(0, 2 * np.pi, rng.integers(10, 31), endpoint=False)),
    }
    return 1 + depth * np.asarray(shapes[pri_type], np.float64)


def _near(mode: Mode, rng: np.random.Generator) -> Mode:
    """Another radar of the same make: its PRI and width are a few percent away."""
    pri, pw = (1 + rng.choice((-1, 1), 2) * rng.uniform((0.025, 0.04), (0.08, 0.12))).tolist()
    return replace(
        mode,
        rf_hz=mode.rf_hz * (1 + rng.normal(0, 2e-3)),
        pri_ns=mode.pri_ns * pri,
        pw_ns=tuple(width * pw for width in mode.pw_ns),
    )
