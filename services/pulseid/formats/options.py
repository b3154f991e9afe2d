"""What a user may say about a file that the file does not say itself."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from pulseid.core.errors import InputError
from pulseid.core.pulses import MAX_RF_HZ, MAX_TOA_NS

MAX_PPM = 1_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_FRACTION = re.compile(r"(?<=\d\d:\d\d:\d\d)[.,](\d+)")


@dataclass(frozen=True)
class ReadOptions:
    """An option beats whatever the file says.

    `columns` maps a name with its unit (`toa_s`) to a header or to a position from 1. `features`
    limits a feature table to those columns, and `categories` are read as text whatever they hold.
    `ppm` is how fast the receiver's oscillator runs, so frequencies are raised by that much.
    `expect` settles what a table is; otherwise one with arrival times is a pulse list.
    """

    sample_rate_hz: float | None = None
    center_hz: float | None = None
    sample_type: str | None = None
    ppm: float = 0.0
    start_time_ns: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    label: str | None = None
    features: tuple[str, ...] | None = None
    categories: tuple[str, ...] = ()
    channel: int | None = None
    variable: str | None = None
    decimal: str | None = None
    expect: Literal["pulses", "features"] | None = None

    def __post_init__(self) -> None:
        if self.sample_rate_hz is not None and not is_sample_rate(self.sample_rate_hz):
            raise InputError(
                f"--sample-rate {self.sample_rate_hz:g} is not a sample rate. "
                "Give it in samples a second, such as 2.4e6."
            )
        if self.center_hz is not None and not abs(self.center_hz) <= MAX_RF_HZ / 2:
            raise InputError(
                f"--center-freq {self.center_hz:g} is not a radio frequency. "
                "Give it in hertz, such as 433.92e6."
            )
        if not abs(self.ppm) <= MAX_PPM:
            raise InputError(f"--ppm {self.ppm:g} is out of range. Give at most {MAX_PPM}.")
        if self.start_time_ns is not None and abs(self.start_time_ns) >= MAX_TOA_NS:
            raise InputError("--start-time is out of range. Give a time from 1824 to 2115.")
        if self.channel is not None and self.channel < 0:
            raise InputError(f"--channel {self.channel} does not exist. Channels count from 0.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} is not a decimal mark. Give . or ,")

    @property
    def frequency_factor(self) -> float:
        return 1 + self.ppm * 1e-6


def is_sample_rate(rate_hz: float) -> bool:
    return math.isfinite(rate_hz) and 1 <= rate_hz <= 1e12


def parse_columns(text: str | None) -> dict[str, str]:
    """Read `toa_s=TOA,rf_hz=2` as {"toa_s": "TOA", "rf_hz": "2"}. A header may hold commas."""
    if not text or not text.strip():
        return {}
    columns: dict[str, str] = {}
    for item in re.split(r",(?=[^,=]*=)", text.strip().rstrip(",")):
        name, _, source = (part.strip() for part in item.partition("="))
        if not name or not source or name in columns:
            raise InputError(
                f"--columns cannot use {item!r}. Give each name once, with a header or a position "
                "from 1: --columns toa_us=TOA,rf_mhz=2,pw_us=3"
            )
        columns[name] = source
    return columns


def parse_start_time(text: str | None) -> int | None:
    """Nanoseconds since 1970 of an ISO 8601 time, which is UTC unless it has an offset."""
    if not text:
        return None
    if (time_ns := iso_time_ns(text)) is None:
        raise InputError(
            f"--start-time {text!r} is not a time. Give one such as 2026-03-01T12:00:00Z."
        )
    return time_ns


def iso_time_ns(text: str) -> int | None:
    """Like `parse_start_time`, but None for text that is no time in range."""
    # datetime stops at microseconds, so the fraction is read apart.
    fraction = _FRACTION.search(text)
    try:
        time = datetime.fromisoformat(_FRACTION.sub("", text).strip().upper().removesuffix(" UTC"))
        since = time.replace(tzinfo=time.tzinfo or UTC) - EPOCH
    except (ValueError, OverflowError):
        return None
    time_ns = since // timedelta(microseconds=1) * 1000
    time_ns += int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    return time_ns if abs(time_ns) < MAX_TOA_NS else None


def iso_time(time_ns: int) -> str:
    """The inverse of `iso_time_ns`, with as many decimals as it takes."""
    seconds, rest = divmod(time_ns, 10**9)
    fraction = f".{rest:09d}".rstrip("0").rstrip(".")
    return f"{EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}{fraction}Z"
