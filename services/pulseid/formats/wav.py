"""WAV files as SDR programs write them: I on the left and Q on the right."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from pulseid.core.errors import InputError
from pulseid.formats import raw, samples
from pulseid.formats.options import ReadOptions, iso_time_ns
from pulseid.formats.samples import Opener, Run, SampleType
from pulseid.formats.sources import Recording

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_PARTS = {
    (_PCM, 8): "u1",
    (_PCM, 16): "<i2",
    (_PCM, 24): "<i4",
    (_PCM, 32): "<i4",
    (_FLOAT, 32): "<f4",
    (_FLOAT, 64): "<f8",
}


def read_wav(opener: Opener, size: int, filename: str, options: ReadOptions) -> Recording:
    name, notes = raw.named(filename), []
    found: dict[bytes, bytes] = {}
    with opener() as file:
        for tag, offset, length in _chunks(file, size):  # noqa: B007
            if tag == b"data":
                break
            found[tag] = file.read(min(length, 64))
        else:
            raise InputError("The WAV file has no samples: it is cut before its data.")
    if len(form := found.get(b"fmt ", b"")) < 16:
        raise InputError("The WAV file has no format before its data. Save it again.")
    code, channels, rate_hz, _, _, bits = struct.unpack_from("<HHIIHH", form)
    code = int.from_bytes(form[24:26], "little") if code == _EXTENSIBLE else code
    if (code, bits) not in _PARTS or not channels:
        raise InputError(
            f"The WAV file has {channels} channels of {bits} bits in format {code}. "
            "Save it as PCM or floating point."
        )
    if len(found.get(b"ds64", b"")) >= 16:
        length = int.from_bytes(found[b"ds64"][8:16], "little")
    # A recorder that was stopped, or that passed 4 GiB, leaves a length that is wrong.
    if not length or length > size - offset or size - offset - length >= 1 << 32:
        length = size - offset

    real = channels != 2 or options.channel is not None
    kind = SampleType(np.dtype(_PARTS[code, bits]), real, packed=bits == 24)
    lanes = channels if real else 1
    if channels == 2 and not real:
        notes.append("Took the two channels as I and Q; --channel N reads one as a real signal.")
    center_hz, start_ns = _auxiliary(found.get(b"auxi", b""))
    if center_hz is None:
        center_hz = name.center_hz
        notes += raw.name_notes(replace(name, rate_hz=None), options)
    count = samples.whole_frames(length, kind.size * lanes, notes)
    capture = samples.whole_capture(count, options, notes, rate_hz, center_hz, start_ns)
    run = Run(capture, offset, kind, lanes, samples.channel_for(options, lanes, notes))
    is_plain = not kind.packed and lanes == 1 and offset + count * kind.size == size
    return Recording(
        lambda: samples.read_runs(opener, [run]),
        (capture,),
        notes=tuple(notes),
        facts={"format": "WAV", "sample type": f"{'real' if real else 'I/Q'}, {bits} bits"},
        sample_type=kind.name if is_plain else None,
        header_bytes=offset,
    )


def _chunks(file: IO[bytes], size: int) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's tag, offset and length, with `file` at its start."""
    offset = 12
    for _ in range(100):
        if offset + 8 > size:
            return
        file.seek(offset)
        tag, length = struct.unpack("<4sI", file.read(8))
        yield tag, offset + 8, length
        offset += 8 + length + length % 2


def _auxiliary(chunk: bytes) -> tuple[float | None, int | None]:
    """Tuning and start from the `auxi` chunk: two Windows SYSTEMTIMEs, then the centre in hertz."""
    if len(chunk) < 36:
        return None, None
    year, month, _, day, hour, minute, second, ms = struct.unpack_from("<8H", chunk)
    start_ns = iso_time_ns(
        f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{ms:03}"
    )
    if start_ns is None:
        # Some programs keep XML under the same tag.
        return None, None
    return float(struct.unpack_from("<I", chunk, 32)[0]) or None, start_ns
