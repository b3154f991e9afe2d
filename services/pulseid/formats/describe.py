"""What a source holds, in words and figures, for `pulseid inspect`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.features import Category
from pulseid.formats.headers import some
from pulseid.formats.options import iso_time
from pulseid.formats.sources import FeatureRows, PulseList, PulseStack, Recording, Source, counted

_LISTED_CAPTURES = 8


def describe(source: Source) -> dict[str, Any]:
    """Counts are numbers, and all else is text. A recording's samples are all read."""
    if isinstance(source, Recording):
        return {"holds": "recording", **source.facts, **_recording(source)}
    if isinstance(source, PulseList):
        found = {"holds": "pulse list", **source.facts, **_pulse_list(source)}
    elif isinstance(source, FeatureRows):
        found = {"holds": "feature table", **source.facts, **_feature_rows(source)}
    else:
        found = {"holds": "cut pulses", **source.facts, **_pulse_stack(source)}
    return found if source.labels is None else found | {"labels": _levels(source.labels)}


def _pulse_list(source: PulseList) -> dict[str, Any]:
    pulses = source.pulses
    found: dict[str, Any] = {"rows": source.row_count, "pulses": len(pulses)}
    if not len(pulses):
        return found
    found["first pulse"] = _time(int(pulses.toa_ns.min()))
    found["last pulse"] = _time(int(pulses.toa_ns.max()))
    found["offset_mhz" if pulses.baseband else "rf_mhz"] = _range(pulses.rf_hz / 1e6)
    found["pw_us"] = _range(pulses.pw_ns / 1e3)
    for name in ("amplitude_db", "aoa_deg", "bandwidth_hz", "snr_db"):
        if (values := getattr(pulses, name)) is not None:
            found[name] = _range(values)
    return found


def _feature_rows(source: FeatureRows) -> dict[str, Any]:
    table = source.table
    numbers = {f"column {name}": _range(values) for name, values in table.numbers.items()}
    categories = {f"column {name}": _levels(column) for name, column in table.categories.items()}
    return {"rows": len(table), **numbers, **categories}


def _pulse_stack(source: PulseStack) -> dict[str, Any]:
    found: dict[str, Any] = {"pulses": len(source.snippets)}
    for first in source.snippets[:1]:
        found["samples a pulse"] = len(first.samples)
        found["sample rate"] = f"{first.rate_hz:,.12g} Hz"
        found["tuning"] = _tuning(None if source.baseband else first.center_hz)
    return found


def _recording(source: Recording) -> dict[str, Any]:
    first = source.captures[0]
    found: dict[str, Any] = {"sample rate": f"{first.rate_hz:,.12g} Hz"}
    if len(source.captures) == 1:
        found |= {"tuning": _tuning(first.center_hz), "start": _time(first.start_ns)}
    else:
        found["captures"] = len(source.captures)
        for number, capture in enumerate(source.captures[:_LISTED_CAPTURES], 1):
            found[f"capture {number}"] = (
                f"{counted(capture.count, 'sample')} from {_time(capture.start_ns)}, "
                f"tuning {_tuning(capture.center_hz)}"
            )
    if source.labelled:
        found["labels"] = _tally(Counter(box.label for box in source.labelled).most_common())
    if source.live:
        return found
    energy, peak = 0.0, 0.0
    for chunk in source.chunks():
        power = chunk.values.real**2 + chunk.values.imag**2
        energy, peak = energy + float(power.sum(dtype=np.float64)), max(peak, float(power.max()))
    found |= {"samples": source.samples, "duration": f"{source.samples / first.rate_hz:.9g} s"}
    if peak:
        mean_db, peak_db = 10 * np.log10([energy / source.samples, peak])
        found["level"] = f"{mean_db:.1f} dBFS on average, {peak_db:.1f} at the peak"
    elif source.samples:
        found["level"] = "every sample is zero"
    return found


def _time(time_ns: int) -> str:
    return iso_time(time_ns) if time_ns > 10**17 else f"{time_ns / 1e9:.12g} s"


def _tuning(center_hz: float | None) -> str:
    return "not known" if center_hz is None else f"{center_hz:,.12g} Hz"


def _range(values: NDArray[Any]) -> str:
    values = values[~np.isnan(values)]
    if not len(values):
        return "no values"
    digits = 9 if values.dtype == np.float64 else 6
    low, median, high = (f"{x:.{digits}g}" for x in (values.min(), np.median(values), values.max()))
    return low if low == high else f"{low} to {high}, median {median}"


def _levels(column: Category) -> str:
    counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1).tolist()
    named = sorted(zip(column.levels, counts[1:], strict=True), key=lambda pair: -pair[1])
    return _tally(named) + (f"; {counts[0]:,} empty" if counts[0] else "")


def _tally(counts: Iterable[tuple[str, int]]) -> str:
    return some((f"{name[:28]} ({count:,})" for name, count in counts), most=8) or "none"
