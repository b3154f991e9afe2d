"""Sample types, and runs of raw samples in a file."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Complex64s
from pulseid.core.errors import InputError
from pulseid.core.pulses import MAX_SAMPLE, MAX_TOA_NS, Pulses, Samples
from pulseid.formats.options import ReadOptions
from pulseid.formats.sources import Capture

CHUNK_SAMPLES = 1 << 18

_Signal = TypeVar("_Signal", Pulses, Samples)
Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_TYPE = re.compile(r"([cr])(?:([ius])(8|16|32)|(f)(16|32|64))(?:_?([lb])e)?")
# GNU Radio and UHD put the c second, and Universal Radio Hacker counts the bits of both parts.
_OTHER_NAMES = {
    **{f"{kind}c{bits}": f"c{kind}{bits}" for kind in "su" for bits in (8, 16, 32)},
    **{f"c{bits}": f"ci{bits}" for bits in (8, 16, 32)},
    **{name: f"r{name}" for name in ("f32", "f64", "s16", "s8", "u8")},
    "fc32": "cf32",
    "fc64": "cf64",
    "cfile": "cf32",
    "complex": "cf32",
    "complex64": "cf32",
    "complex16u": "cu8",
    "complex16s": "ci8",
    "complex32u": "cu16",
    "complex32s": "ci16",
}


@dataclass(frozen=True)
class SampleType:
    """`part` is the type of I or of Q, or of the whole sample if it is `real`.

    A `packed` part is stored without its lowest byte, as 24 bits are in a WAV file.
    """

    part: np.dtype[Any]
    real: bool
    packed: bool = False

    @property
    def size(self) -> int:
        return (self.part.itemsize - self.packed) * (1 if self.real else 2)

    @property
    def name(self) -> str:
        """As SigMF spells it."""
        order = {"<": "_le", ">": "_be", "|": ""}[self.part.str[0]]
        return f"{'r' if self.real else 'c'}{self.part.kind}{8 * self.part.itemsize}{order}"


def sample_type_named(name: str) -> SampleType | None:
    """SigMF's names and the usual others. Little-endian unless the name ends in `_be`."""
    name = name.strip().lower()
    if not (match := _TYPE.fullmatch(_OTHER_NAMES.get(name, name))):
        return None
    kind, bits = (match[2] or match[4]).replace("s", "i"), int(match[3] or match[5])
    order = ">" if match[6] == "b" else "<"
    return SampleType(np.dtype(f"{order}{kind}{bits // 8}"), real=match[1] == "r")


def sample_type_for(options: ReadOptions, stated: str | None, notes: list[str]) -> SampleType:
    """The option's sample type, else the one that the file states."""
    own = sample_type_named(stated or "")
    given = own if options.sample_type is None else sample_type_named(options.sample_type)
    if given is None:
        name = options.sample_type or stated
        problem = f"{name[:40]!r} is not a sample type" if name else "The sample type is not known"
        raise InputError(
            f"{problem}. Give --sample-type cu8 (RTL-SDR), cs8 (HackRF), cs16, cf32 (GNU Radio), "
            "or any SigMF type such as ri16_be."
        )
    if own and own != given:
        notes.append(f"Used --sample-type {given.name}, though the file says {own.name}.")
    return given


def rate_for(options: ReadOptions, stated_hz: float | None, notes: list[str]) -> float:
    given = options.sample_rate_hz
    if given and stated_hz and given != stated_hz:
        notes.append(f"Used --sample-rate {given:.10g}, though the file says {stated_hz:.10g}.")
    if not (rate_hz := given or stated_hz):
        raise InputError(
            "The sample rate is not known. Give it in samples a second, "
            "such as --sample-rate 2.4e6."
        )
    return float(rate_hz)


def center_for(options: ReadOptions, stated_hz: float | None, notes: list[str]) -> float | None:
    """The tuning, corrected by --ppm."""
    given = options.center_hz
    if given is not None and stated_hz is not None and given != stated_hz:
        notes.append(f"Used --center-freq {given:.12g}, though the file says {stated_hz:.12g}.")
    if (center_hz := stated_hz if given is None else given) is None:
        notes.append(
            "The tuning is not known, so frequencies are offsets from it; "
            "--center-freq HZ gives carriers."
        )
        return None
    return center_hz * options.frequency_factor


def channel_for(options: ReadOptions, channels: int, notes: list[str]) -> int:
    if (options.channel or 0) >= channels:
        raise InputError(
            f"There is no channel {options.channel}. Give --channel from 0 to {channels - 1}."
        )
    if options.channel is None and channels > 1:
        notes.append(f"Read channel 0 of {channels}; --channel N reads another.")
    return options.channel or 0


def whole_capture(
    count: int,
    options: ReadOptions,
    notes: list[str],
    rate_hz: float | None = None,
    center_hz: float | None = None,
    start_ns: int | None = None,
) -> Capture:
    """The one capture of a file that states the given things of itself."""
    rate_hz = rate_for(options, rate_hz, notes)
    start_ns = (start_ns or 0) if options.start_time_ns is None else options.start_time_ns
    return checked(Capture(0, count, rate_hz, center_for(options, center_hz, notes), start_ns))


def checked(capture: Capture) -> Capture:
    if max(abs(capture.start_ns), capture.time_ns(capture.first + capture.count)) >= MAX_TOA_NS:
        raise InputError("The recording ends after the year 2115. Check its time and its rate.")
    return capture


def complex_values(parts: NDArray[Any], real: bool) -> Complex64s:
    """Values of shape (..., 2), or (...) if `real`, with integers' full scale brought to 1."""
    with np.errstate(all="ignore"):
        values = parts.astype(np.float32, order="C")
    if parts.dtype.kind in "iu":
        values *= np.float32(2.0 ** (1 - 8 * parts.dtype.itemsize))
        if parts.dtype.kind == "u":
            values -= 1
    return values.astype(np.complex64) if real else values.view(np.complex64)[..., 0]


def stored_parts(values: Complex64s, kind: SampleType) -> NDArray[Any]:
    """The inverse of `complex_values`, flat. Integers saturate."""
    parts = np.ascontiguousarray(values.real if kind.real else values.view(np.float32))
    if kind.part.kind == "f":
        return parts.astype(kind.part)
    full = 2.0 ** (8 * kind.part.itemsize - 1)
    whole = np.clip(
        np.rint(parts * (np.float64(full) if full > 1 << 15 else full)), -full, full - 1
    )
    return np.asarray(whole + full if kind.part.kind == "u" else whole, kind.part)


def decode_samples(data: bytes, sample_type: str) -> Complex64s:
    """Whole, finite samples of one channel, as a receiver sends them."""
    kind = sample_type_for(ReadOptions(), sample_type, [])
    if len(data) % kind.size:
        raise InputError(
            f"{len(data):,} bytes are not whole {kind.name} samples of {kind.size} bytes. "
            "Check the sample type."
        )
    parts = np.frombuffer(data, kind.part)
    values = complex_values(parts if kind.real else parts.reshape(-1, 2), kind.real)
    return check_finite(values) if kind.part.kind == "f" else values


def check_finite(values: Complex64s, first: int = 0) -> Complex64s:
    """Refuse NaN, infinity, and values whose power would overflow. `first` numbers `values[0]`."""
    parts = values.view(np.float32)
    if len(parts) and not (parts.min() >= -MAX_SAMPLE and parts.max() <= MAX_SAMPLE):
        at = int((np.abs(parts) <= MAX_SAMPLE).argmin())
        raise InputError(
            f"Sample {first + at // 2:,} is {parts[at]:g}, which no receiver gives. "
            "Check the sample type and byte order."
        )
    return values


def corrected(signal: _Signal, ppm: float) -> _Signal:
    """Frequencies raised as --ppm raises them. Offsets from an unknown tuning stay as they are."""
    factor = ReadOptions(ppm=ppm).frequency_factor
    changes: dict[str, Any] = {}
    if isinstance(signal, Samples):
        changes["center_hz"] = signal.center_hz and signal.center_hz * factor
    elif ppm and not signal.baseband:
        changes["rf_hz"] = signal.rf_hz * factor
    return replace(signal, **changes)


@dataclass(frozen=True)
class Run:
    """A capture's samples, from `offset` bytes into a file, with channels interleaved."""

    capture: Capture
    offset: int
    sample_type: SampleType
    channels: int = 1
    channel: int = 0

    @property
    def frame_bytes(self) -> int:
        return self.sample_type.size * self.channels

    def samples(self, data: bytes, done: int) -> Samples:
        """Decode whole frames, which lie `done` samples into the capture."""
        kind, capture = self.sample_type, self.capture
        shape = (-1, self.channels) if kind.real else (-1, self.channels, 2)
        if kind.packed:
            data = np.pad(np.frombuffer(data, np.uint8).reshape(-1, 3), ((0, 0), (1, 0))).tobytes()
        parts = np.frombuffer(data, kind.part).reshape(shape)[:, self.channel]
        start_ns = capture.time_ns(capture.first + done)
        values = complex_values(parts, kind.real)
        if kind.part.kind == "f":
            check_finite(values, capture.first + done)
        return Samples(values, capture.rate_hz, capture.center_hz, start_ns, kind.real)


def read_runs(opener: Opener, runs: list[Run]) -> Iterator[Samples]:
    try:
        with opener() as file:
            for run in runs:
                file.seek(run.offset)
                step = max(1, CHUNK_SAMPLES // run.channels)
                for done in range(0, run.capture.count, step):
                    size = min(step, run.capture.count - done) * run.frame_bytes
                    if len(data := file.read(size)) < size:
                        raise InputError("The samples end early: the file is cut or has changed.")
                    yield run.samples(data, done)
    except OSError as error:
        raise InputError(f"Cannot read the samples: {error.strerror or error}.") from error


def whole_frames(size: int, frame_bytes: int, notes: list[str]) -> int:
    count, spare = divmod(max(size, 0), frame_bytes)
    if spare:
        notes.append(
            f"The data ends {spare} of {frame_bytes} bytes into a sample, which was left out. "
            "Check the sample type."
        )
    return count
