"""Files and pipes of bare samples, and what their names say about them."""

import io
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from pulseid.core.pulses import Samples
from pulseid.formats import samples
from pulseid.formats.options import ReadOptions, is_sample_rate, iso_time_ns
from pulseid.formats.samples import CHUNK_SAMPLES, Opener, Run
from pulseid.formats.sources import Recording

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
_GQRX = re.compile(r"gqrx_(\d{8})_(\d{6})_(\d{1,12})_(\d{1,12})_fc")
_RTL_433 = re.compile(r"_(\d{1,5}(?:\.\d+)?)M_(\d{1,6}(?:\.\d+)?)k(?![a-zA-Z])")
# Universal Radio Hacker writes 433.92 MHz as -433_92MHz.
_URH = re.compile(r"-(\d{1,9}(?:[._,]\d+)?)([kKMG]?)Hz-(\d{1,9}(?:[._,]\d+)?)([kKMG]?)Sps")
_TUNING = re.compile(r"_(\d{4,12})([kK]?)Hz(?![a-zA-Z])")


@dataclass(frozen=True)
class Named:
    """What a recorder wrote into a file's name."""

    sample_type: str | None = None
    rate_hz: float | None = None
    center_hz: float | None = None
    start_ns: int | None = None


def named(filename: str) -> Named:
    """Read the names that Gqrx, rtl_433, Universal Radio Hacker, SDR# and SDR++ give."""
    suffix = PurePath(filename).suffix[1:]
    kind = suffix if samples.sample_type_named(suffix) else None
    found = Named(kind)
    if match := _GQRX.search(filename):
        start_ns = iso_time_ns(f"{match[1]}T{match[2]}")
        found = Named(kind or "cf32", float(match[4]), float(match[3]), start_ns)
    elif match := _RTL_433.search(filename):
        found = Named(kind, _hertz(match[2], "k"), _hertz(match[1], "M"))
    elif match := _URH.search(filename):
        found = Named(kind, _hertz(match[3], match[4]), _hertz(match[1], match[2]))
    elif match := _TUNING.search(filename):
        found = Named(kind, center_hz=_hertz(match[1], match[2]))
    if found.center_hz and found.center_hz > 1e12:
        found = replace(found, center_hz=None)
    return found if is_sample_rate(found.rate_hz or 0) else replace(found, rate_hz=None)


def name_notes(name: Named, options: ReadOptions) -> list[str]:
    taken = [
        f"{what} ({value:.12g} Hz)"
        for what, value, given in (
            ("the sample rate", name.rate_hz, options.sample_rate_hz),
            ("the tuning", name.center_hz, options.center_hz),
        )
        if value is not None and given is None
    ]
    return [f"Took {' and '.join(taken)} from the file's name."] if taken else []


def read_raw(opener: Opener, size: int, filename: str, options: ReadOptions) -> Recording:
    name = named(filename)
    notes = name_notes(name, options)
    kind = samples.sample_type_for(options, name.sample_type, notes)
    if options.sample_type is None:
        notes.append(f"Took the sample type ({kind.name}) from the file's name.")
    count = samples.whole_frames(size, kind.size, notes)
    capture = samples.whole_capture(
        count, options, notes, name.rate_hz, name.center_hz, name.start_ns
    )
    run = Run(capture, 0, kind, channel=samples.channel_for(options, 1, notes))
    return Recording(
        lambda: samples.read_runs(opener, [run]),
        (capture,),
        notes=tuple(notes),
        facts={"format": "raw samples", "sample type": kind.name},
        sample_type=kind.name,
    )


def read_pipe(pipe: io.BufferedIOBase, options: ReadOptions) -> Recording:
    """Samples as they arrive. Time runs from now, unless an option gives the start."""
    notes: list[str] = []
    kind = samples.sample_type_for(options, None, notes)
    run = Run(samples.whole_capture(0, options, notes, start_ns=time.time_ns()), 0, kind)

    def chunks() -> Iterator[Samples]:
        done, rest = 0, b""
        while data := pipe.read1(CHUNK_SAMPLES * kind.size):
            data = rest + data
            count = len(data) // kind.size
            rest = data[count * kind.size :]
            if count:
                yield run.samples(data[: count * kind.size], done)
            done += count

    facts = {"format": "raw samples from a pipe", "sample type": kind.name}
    return Recording(chunks, (run.capture,), notes=tuple(notes), facts=facts, live=True)


def _hertz(digits: str, prefix: str) -> float:
    return round(float(re.sub("[_,]", ".", digits)) * _PREFIXES[prefix.lower()], 3)
