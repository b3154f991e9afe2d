"""Modulation inside a pulse: the IRelNet paper's eight classes, and families drawn at random."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pulseid.core.arrays import Complex64s, Float64s

Range = tuple[float, float]

PAPER_RATE_HZ = 100e6
PAPER_SAMPLES = 1000

_TIME = np.linspace(0, 1, 129)
_BARKER = ("110", "1101", "11101", "1110010", "11100010010")


@dataclass(frozen=True)
class Waveform:
    """One class of pulse. Codes and tracks are spread evenly over the pulse, whatever its width.

    The frequency is carrier + sweep x `track`, where the track lies within +-0.5 and is joined by
    straight lines, or held for a chip each if `stepped`. `tones_hz` are further offsets: sent
    together, or one at a time in the order of `hops`. Each pulse draws anew from every range.
    Two waveforms of one name have the same shape, and differ at most in their ranges.
    """

    name: str
    track: tuple[float, ...] = (0.0,)
    stepped: bool = False
    sweep_hz: Range = (0.0, 0.0)
    carrier_hz: Range = (0.0, 0.0)
    phases_rad: tuple[float, ...] = (0.0,)
    amplitudes: tuple[float, ...] = (1.0,)
    tones_hz: tuple[Range, ...] = ((0.0, 0.0),)
    hops: tuple[int, ...] = ()

    def render(self, samples: int, rate_hz: float, rng: np.random.Generator) -> Complex64s:
        """One pulse of mean power 1, with a random starting phase."""
        time = (np.arange(samples) + 0.5) / samples
        if self.stepped:
            track = _chips(self.track, time)
        else:
            track = np.interp(time, np.linspace(0, 1, len(self.track)), self.track)
        tones_hz = np.array([[rng.uniform(*tone)] for tone in self.tones_hz])
        if self.hops:
            tones_hz = tones_hz[_chips(self.hops, time).astype(int)].T
        hz = rng.uniform(*self.carrier_hz) + rng.uniform(*self.sweep_hz) * track + tones_hz
        turns = (np.cumsum(hz, axis=1) - hz / 2) / rate_hz + rng.random((len(hz), 1))
        pulse = np.exp(1j * (2 * np.pi * turns + _chips(self.phases_rad, time))).sum(axis=0)
        pulse *= _chips(self.amplitudes, time)
        rms = np.sqrt(np.mean(np.abs(pulse) ** 2)) if samples else 0.0
        return np.asarray(pulse / (rms or 1.0), np.complex64)


def binary_phases(bits: str) -> tuple[float, ...]:
    return tuple(np.pi * int(bit) for bit in bits)


def frank_phases(order: int) -> tuple[float, ...]:
    steps = np.arange(order)
    return _floats(2 * np.pi * np.outer(steps, steps).ravel() / order)


def as_track(shape: Iterable[float]) -> tuple[float, ...]:
    """Any curve, moved and scaled to run from -0.5 to 0.5."""
    values = np.array(list(shape), float)
    return _floats((values - values.min()) / (np.ptp(values) or 1.0) - 0.5)


def paper_waveforms() -> list[Waveform]:
    """Table 2 of the paper, for `PAPER_SAMPLES` at `PAPER_RATE_HZ`.

    The paper does not give the law of its NLFM, which is quadratic here, or say how the three
    frequencies of FD are arranged, which here sound together.
    """
    carrier, rising = (25e6, 30e6), (-0.5, 0.5)
    return [
        Waveform("lfm", rising, sweep_hz=(15e6, 20e6), carrier_hz=carrier),
        Waveform("nlfm", as_track(_TIME**2), sweep_hz=(10e6, 15e6), carrier_hz=carrier),
        Waveform("cw", carrier_hz=carrier),
        Waveform("fd", tones_hz=((5e6, 10e6), (15e6, 20e6), carrier)),
        Waveform("bpsk", phases_rad=binary_phases("1110010"), carrier_hz=carrier),
        Waveform("bfsk", tones_hz=((10e6, 15e6), carrier), hops=(1, 1, 0, 0, 0, 1, 0, 0, 1)),
        Waveform("bask", amplitudes=(1, 1, 1, 0, 1, 0, 0, 1, 0, 0), carrier_hz=carrier),
        Waveform(
            "barker-lfm",
            rising,
            sweep_hz=(10e6, 15e6),
            carrier_hz=carrier,
            phases_rad=binary_phases("11100001010"),
        ),
    ]


def draw_waveform(rng: np.random.Generator, rate_hz: float = 50e6) -> Waveform:
    """A new class, centred on 0 Hz, that sweeps 4 to 50% of `rate_hz` if it sweeps at all.

    Six shapes are never drawn, so that they stay unseen for tests: Barker-13, hops over six
    frequencies (Costas-6), Frank-36, and the uncoded down-chirp, sine FM and triangle FM.
    """
    families, weights = zip(*_FAMILIES, strict=True)
    family = families[rng.choice(len(families), p=np.array(weights) / sum(weights))]
    waveform: Waveform = family(rng)
    while is_reserved(waveform):
        waveform = family(rng)
    sweep_hz = rate_hz * np.exp(rng.uniform(np.log(0.04), np.log(0.42)))
    spread = rng.choice([0.0, rng.uniform(0, 0.06), rng.uniform(0.06, 0.22)], p=[0.25, 0.15, 0.6])
    return replace(
        waveform,
        sweep_hz=(sweep_hz * (1 - spread), sweep_hz * (1 + spread)),
        tones_hz=tuple((low * sweep_hz, high * sweep_hz) for low, high in waveform.tones_hz),
    )


def is_reserved(waveform: Waveform) -> bool:
    """Whether this is, or closely follows, one of the six shapes that training must not see."""
    if len(waveform.phases_rad) > 1:
        turns = np.exp(1j * np.array(waveform.phases_rad))
        codes = (binary_phases("1111100110101"), frank_phases(6))
        same_length = [np.exp(1j * np.array(code)) for code in codes if len(code) == len(turns)]
        forms = [form for c in same_length for form in (c, c[::-1], c.conj(), c[::-1].conj())]
        return any(abs(np.vdot(form, turns)) > 0.8 * len(turns) for form in forms)
    if np.ptp(waveform.track) == 0:
        return False
    if waveform.stepped:
        if len(waveform.track) == 6:
            return True
        track = _chips(waveform.track, _TIME)
    else:
        track = np.interp(_TIME, np.linspace(0, 1, len(waveform.track)), waveform.track)
    track = (track - track.mean()) / np.linalg.norm(track - track.mean())
    # A triangle holds 98.5% of its power in one sine, so one test covers both.
    sine_share = ((track @ _sine_bases()) ** 2).sum(axis=1).max()
    return bool(sine_share > 0.93 or np.corrcoef(track, _TIME)[0, 1] < -0.97)


@cache
def _sine_bases() -> Float64s:
    angles = 2 * np.pi * np.arange(0.9, 8, 0.1)[:, None] * _TIME
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=2)
    return np.asarray(np.linalg.qr(waves - waves.mean(axis=1, keepdims=True)).Q)


def _chips(code: tuple[float, ...], time: Float64s) -> Float64s:
    return np.asarray(np.take(code, (time * len(code)).astype(int), mode="clip"), np.float64)


def _floats(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(value) for value in values)


def _digits(values: Iterable[int]) -> str:
    return ".".join(str(value) for value in values)


def _code(rng: np.random.Generator, levels: int, shortest: int, longest: int) -> list[int]:
    """A code that uses more than one level. Short codes are likelier than long ones."""
    length = round(np.exp(rng.uniform(np.log(shortest), np.log(longest))))
    while len(set(code := rng.integers(levels, size=length).tolist())) < 2:
        pass
    return list(code)


def _plain(rng: np.random.Generator) -> Waveform:
    return Waveform("plain")


def _monotonic_fm(rng: np.random.Generator) -> Waveform:
    centred = 2 * _TIME - 1
    shapes = {
        "linear": _TIME,
        "square": _TIME**2,
        "quartic": _TIME**4,
        "root": -((1 - _TIME) ** 2),
        "knee": -((1 - _TIME) ** 4),
        "tangent": np.tan(1.35 * centred),
        "cubic": centred**3,
        "tanh": np.tanh(4 * centred),
    }
    name = str(rng.choice(["linear", "linear", *shapes]))
    sign = rng.choice([-1, 1])
    return Waveform(f"{name}-{'up' if sign > 0 else 'down'}", as_track(sign * shapes[name]))


def _curved_fm(rng: np.random.Generator) -> Waveform:
    orders = np.arange(1, rng.integers(3, 10))
    weights = rng.normal(size=len(orders)) / orders ** rng.uniform(0, 1)
    shape = weights @ np.cos(np.pi * orders[:, None] * _TIME + rng.normal(0, 0.5, (len(orders), 1)))
    return Waveform(f"curve-{rng.integers(1 << 32):08x}", as_track(shape))


def _broken_fm(rng: np.random.Generator) -> Waveform:
    corners = rng.integers(3, 8)
    times = np.sort(np.r_[0, rng.random(corners - 2), 1])
    shape = np.interp(_TIME, times, rng.random(corners))
    return Waveform(f"lines-{rng.integers(1 << 32):08x}", as_track(shape))


def _sawtooth_fm(rng: np.random.Generator) -> Waveform:
    teeth, sign = rng.integers(2, 6), rng.choice([-1, 1])
    return Waveform(f"sawtooth{sign * teeth:+d}", as_track(sign * (_TIME * teeth * 0.999 % 1)))


def _phase_code(rng: np.random.Generator) -> Waveform:
    if rng.random() < 0.12:
        bits = str(rng.choice(_BARKER))
        levels, code = 2, [int(bit) for bit in bits]
    else:
        levels = int(rng.choice([2, 2, 2, 3, 4]))
        code = _code(rng, levels, 5, 64)
    code = [(chip - code[0]) % levels for chip in code]
    phases = _floats(2 * np.pi * chip / levels for chip in code)
    return Waveform(f"psk{levels}-{_digits(code)}", phases_rad=phases)


def _polyphase_code(rng: np.random.Generator) -> Waveform:
    order = int(rng.choice([3, 4, 5, 7, 8, 10]))
    chip = np.arange(order**2)
    group, step = np.divmod(chip, order)
    codes = {
        "frank": np.array(frank_phases(order)),
        "p1": -np.pi / order * (order - 2 * group - 1) * (group * order + step),
        "p3": np.pi * chip**2 / order**2,
        "p4": np.pi * chip**2 / order**2 - np.pi * chip,
    }
    name = str(rng.choice(list(codes)))
    # P1 and P4 follow the same chirp so closely that they count as one shape.
    shape = {"p1": "p4", "p3": "frank"}.get(name, name)
    return Waveform(f"{shape}-{order**2}", phases_rad=_floats(codes[name]))


def _frequency_code(rng: np.random.Generator) -> Waveform:
    if rng.random() < 0.55:
        steps = int(rng.integers(3, 14))
        code = list(range(steps)) if rng.random() < 0.1 else rng.permutation(steps).tolist()
    else:
        code = _code(rng, int(rng.choice([2, 2, 3, 4, 8])), 4, 16)
    return Waveform(f"fsk-{_digits(code)}", as_track(code), stepped=True)


def _amplitude_code(rng: np.random.Generator) -> Waveform:
    code = [1, *_code(rng, 2, 3, 16), 1]
    low = rng.choice([0.0, 0.3])
    return Waveform(f"ask-{_digits(code)}", amplitudes=_floats(max(low, chip) for chip in code))


def _tones(rng: np.random.Generator) -> Waveform:
    count, wander = int(rng.integers(2, 5)), rng.uniform(0, 0.08)
    tones = tuple((at - wander, at + wander) for at in np.linspace(-0.45, 0.45, count))
    return Waveform(f"tones-{count}", tones_hz=tones)


def _hybrid(rng: np.random.Generator) -> Waveform:
    sweeps = (_monotonic_fm, _monotonic_fm, _curved_fm, _frequency_code)
    while is_reserved(swept := sweeps[rng.integers(len(sweeps))](rng)):
        pass
    coded = _phase_code(rng) if rng.random() < 0.7 else _amplitude_code(rng)
    name = f"{swept.name}+{coded.name}"
    return replace(swept, name=name, phases_rad=coded.phases_rad, amplitudes=coded.amplitudes)


_FAMILIES: tuple[tuple[Callable[[np.random.Generator], Waveform], int], ...] = (
    (_plain, 4),
    (_monotonic_fm, 11),
    (_curved_fm, 14),
    (_broken_fm, 12),
    (_sawtooth_fm, 3),
    (_phase_code, 19),
    (_polyphase_code, 7),
    (_frequency_code, 17),
    (_amplitude_code, 4),
    (_tones, 2),
    (_hybrid, 7),
)
