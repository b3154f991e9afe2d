"""SigMF metadata, taken as it is found: only what is needed to read the samples must be right."""

import json
import math
import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

from pulseid.core import limits
from pulseid.core.errors import InputError, LimitError
from pulseid.core.pulses import MAX_RF_HZ
from pulseid.formats import samples
from pulseid.formats.options import ReadOptions, is_sample_rate, iso_time_ns
from pulseid.formats.samples import Run
from pulseid.formats.sources import Annotation, Capture, counted

METADATA_BYTES = 64 * limits.MIB
CAPTURES = 100_000
# Marks the annotations that pulseid wrote. They are verdicts, so never labels to learn from.
GENERATOR = "pulseid identify"

Fields = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Metadata:
    """`document` is the whole JSON object; the rest are its three parts, in usable form."""

    document: Fields
    top: Fields
    captures: list[Fields]
    annotations: list[Fields]

    @property
    def offset(self) -> int:
        """The index that the first sample of the data has in captures and annotations."""
        return _whole(self.top, "core:offset")


def parse_metadata(text: bytes) -> Metadata:
    if len(text) > METADATA_BYTES:
        raise LimitError(
            f"The SigMF metadata is over {METADATA_BYTES // limits.MIB} MiB, the limit."
        )
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The SigMF metadata is not JSON ({error}). Correct it.") from None
    if not isinstance(document, dict) or not isinstance(document.get("global"), dict):
        raise InputError('The SigMF metadata has no "global" object. Correct it.')
    parts = []
    for name in ("captures", "annotations"):
        part = document.get(name) or []
        part = [part] if isinstance(part, dict) else part
        if not isinstance(part, list) or not all(isinstance(item, dict) for item in part):
            raise InputError(
                f'"{name}" in the SigMF metadata is not a list of objects. Correct it.'
            )
        parts.append(part)
    if len(parts[0]) > CAPTURES:
        raise LimitError(f"The recording has over {CAPTURES:,} captures, the limit. Split it.")
    return Metadata(document, document["global"], *parts)


def runs_of(meta: Metadata, size: int, options: ReadOptions, notes: list[str]) -> list[Run]:
    """Where each capture lies in `size` bytes of data, and its tuning and time."""
    stated = meta.top.get("core:datatype")
    kind = samples.sample_type_for(options, None if stated is None else str(stated), notes)
    if not options.sample_type and kind.part.itemsize > 1 and not re.search("_.e", str(stated)):
        notes.append(f"Assumed that {stated} is little-endian.")
    rate_hz = _number(meta.top, "core:sample_rate")
    rate_hz = samples.rate_for(options, rate_hz if is_sample_rate(rate_hz or 0) else None, notes)
    channels = max(1, _whole(meta.top, "core:num_channels"))
    channel = samples.channel_for(options, channels, notes)
    frame = kind.size * channels
    size -= _whole(meta.top, "core:trailing_bytes")

    captures = sorted(meta.captures, key=lambda fields: _whole(fields, "core:sample_start")) or [{}]
    starts = [max(0, _whole(fields, "core:sample_start") - meta.offset) for fields in captures]
    if starts[0]:
        notes.append(f"The first capture starts at sample {starts[0]}; took it as 0, for tuning.")
        starts[0] = 0
    runs: list[Run] = []
    offset = 0
    for at, fields in enumerate(captures):
        offset += _whole(fields, "core:header_bytes")
        stated_count = starts[at + 1] - starts[at] if at + 1 < len(starts) else math.inf
        is_last = offset + stated_count * frame >= size
        count = samples.whole_frames(size - offset, frame, notes) if is_last else int(stated_count)
        center_hz = _number(fields, "core:frequency")
        if center_hz is None or abs(center_hz) > MAX_RF_HZ / 4:
            known = runs and runs[-1].capture.center_hz is not None
            center_hz = (
                runs[-1].capture.center_hz if known else samples.center_for(options, None, notes)
            )
        else:
            center_hz = samples.center_for(options, center_hz, notes)
        previous = (runs[-1].capture, captures[at - 1]) if runs else None
        start_ns = _start_ns(fields, previous, notes)
        capture = Capture(starts[at], count, rate_hz, center_hz, start_ns)
        runs.append(Run(samples.checked(capture), offset, kind, channels, channel))
        offset += count * frame
        if is_last:
            if left := len(captures) - at - 1:
                notes.append(f"The data ends before {counted(left, 'capture')}; it may be cut.")
            break
    if options.start_time_ns is not None:
        shift = options.start_time_ns - runs[0].capture.start_ns
        moved = (replace(run.capture, start_ns=run.capture.start_ns + shift) for run in runs)
        runs = [replace(r, capture=samples.checked(c)) for r, c in zip(runs, moved, strict=True)]
    return runs


def labelled(meta: Metadata, captures: list[Capture], options: ReadOptions) -> list[Annotation]:
    """The annotations that have a label: `core:label`, or the field that --label names."""
    wanted = options.label or "label"
    keys = [key for key in (wanted, f"core:{wanted}") if any(key in a for a in meta.annotations)]
    key = keys[0] if keys else "core:label"
    firsts, end = [capture.first for capture in captures], captures[-1].first + captures[-1].count
    found = []
    for fields in meta.annotations:
        label, first = fields.get(key), _whole(fields, "core:sample_start") - meta.offset
        label = str(label).strip() if isinstance(label, str | int | float) else ""
        if not label or not 0 <= first < end or is_verdict(fields):
            continue
        capture = captures[bisect_right(firsts, first) - 1]
        # With no count, an annotation lasts to the end of its capture.
        count = _whole(fields, "core:sample_count") or capture.first + capture.count - first
        last = min(first + count, end)
        last_ns = captures[bisect_right(firsts, last - 1) - 1].time_ns(last)
        label = label.encode(errors="replace").decode()
        found.append(
            Annotation(label, capture.time_ns(first), last_ns, *_band(fields, capture, options))
        )
    return found


def is_verdict(fields: Fields) -> bool:
    """Whether pulseid wrote an annotation, and nobody has since changed its label."""
    return fields.get("core:generator") == GENERATOR and fields.get("core:label") == fields.get(
        "pulseid:label"
    )


def _band(fields: Fields, capture: Capture, options: ReadOptions) -> tuple[float, float]:
    low, high = (_number(fields, f"core:freq_{edge}_edge") for edge in ("lower", "upper"))
    if low is None or high is None:
        return -math.inf, math.inf
    center_hz = capture.center_hz or 0.0
    if max(abs(low), abs(high)) <= capture.rate_hz < abs(center_hz) - capture.rate_hz:
        # Edges at baseband, which the specification allows.
        low, high = low + center_hz, high + center_hz
    elif capture.center_hz is not None:
        low, high = low * options.frequency_factor, high * options.frequency_factor
    return min(low, high), max(low, high)


def _start_ns(fields: Fields, previous: tuple[Capture, Fields] | None, notes: list[str]) -> int:
    """A capture's own time, unless that would turn the clock back."""
    stated = fields.get("core:datetime")
    time_ns = iso_time_ns(stated) if isinstance(stated, str) else None
    if stated and time_ns is None:
        notes.append("A capture's core:datetime is not an ISO 8601 time, so it was not used.")
    if previous is None:
        return time_ns or 0
    capture, before = previous
    count = capture.count
    if "core:global_index" in fields and "core:global_index" in before:
        count = max(
            count, _whole(fields, "core:global_index") - _whole(before, "core:global_index")
        )
    running_ns = capture.time_ns(capture.first + count)
    # Stamps are often rounded to the microsecond, which is no gap.
    return time_ns if time_ns is not None and time_ns > running_ns + 1000 else running_ns


def _number(fields: Fields, key: str) -> float | None:
    try:
        value = float(fields[key])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return value if math.isfinite(value) else None


def _whole(fields: Fields, key: str) -> int:
    if fields.get(key) is None:
        return 0
    value = _number(fields, key)
    if value is None or not 0 <= value < 1 << 63 or not value.is_integer():
        raise InputError(
            f"{key} in the SigMF metadata is {str(fields[key])[:40]!r}. Make it a whole number."
        )
    return fields[key] if isinstance(fields[key], int) else int(value)
