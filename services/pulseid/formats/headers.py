"""Column names as people write them, and the quantities and units that they stand for."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

from pulseid.core.errors import InputError


def _spellings(scales: dict[str, float]) -> dict[str, float]:
    return {word: scale for words, scale in scales.items() for word in words.split()}


# Nanoseconds, hertz, decibels or degrees in one unit. A sample's length depends on the rate.
SAMPLES = math.inf
TIME_UNITS = _spellings(
    {
        "s sec secs second seconds": 1e9,
        "ms msec millisecond milliseconds": 1e6,
        "us usec usecs microsec microsecond microseconds": 1e3,
        "ns nsec nanosecond nanoseconds": 1.0,
        "ps": 1e-3,
        "samples samps sample": SAMPLES,
    }
)
FREQUENCY_UNITS = _spellings({"hz hertz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9})
LEVEL_UNITS = _spellings({"db dbm dbfs dbw dbv dbuv": 1.0})
ANGLE_UNITS = _spellings({"deg degs degree degrees": 1.0, "rad radian radians": 180 / math.pi})
_UNIT_WORDS = TIME_UNITS | FREQUENCY_UNITS | LEVEL_UNITS | ANGLE_UNITS


@dataclass(frozen=True, eq=False)
class Quantity:
    """A field of `Pulses`. Where a file has several of `names`, the earliest wins."""

    field: str
    meaning: str
    units: dict[str, float]
    names: str

    @property
    def short(self) -> str:
        return self.names.split()[0]


TOA = Quantity(
    "toa_ns",
    "arrival time",
    TIME_UNITS,
    "toa timeofarrival arrivaltime arrival pulsetime starttime timestamp time unixtime utc t",
)
RF = Quantity(
    "rf_hz",
    "carrier",
    FREQUENCY_UNITS,
    "rf radiofrequency carrier carrierfrequency carrierfreq frequency freq rffreq rffrequency "
    "centerfrequency centrefrequency centerfreq centrefreq cf fc f "
    "offset freqoffset frequencyoffset basebandfrequency",
)
PW = Quantity("pw_ns", "pulse width", TIME_UNITS, "pw pulsewidth width pulseduration duration pd")
AMPLITUDE = Quantity(
    "amplitude_db",
    "amplitude",
    LEVEL_UNITS,
    "amplitude pulseamplitude pa amp ampl power pulsepower level rssi",
)
AOA = Quantity(
    "aoa_deg",
    "bearing",
    ANGLE_UNITS,
    "aoa angleofarrival doa directionofarrival bearing azimuth az angle",
)
BANDWIDTH = Quantity("bandwidth_hz", "bandwidth", FREQUENCY_UNITS, "bandwidth bw")
SNR = Quantity("snr_db", "signal-to-noise ratio", LEVEL_UNITS, "snr")
REQUIRED = (TOA, RF, PW)
QUANTITIES = (*REQUIRED, AMPLITUDE, AOA, BANDWIDTH, SNR)


@dataclass(frozen=True)
class Heading:
    """What a header means. `unit` is "" where the header gives none."""

    quantity: Quantity
    name: str
    unit: str

    @property
    def rank(self) -> int:
        return self.quantity.names.split().index(self.name)

    @property
    def is_arrival(self) -> bool:
        """Whether it can only be a pulse's arrival, where "time" may date a row of features."""
        return self.quantity is TOA and ("toa" in self.name or "arrival" in self.name)

    @property
    def is_offset(self) -> bool:
        return "offset" in self.name or "baseband" in self.name


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", folded.replace("\u03bc", "u").replace("\u00b0", "deg")) or name


def key(name: str) -> str:
    """What is left of a name without case, spaces and punctuation: `Freq (MHz)` is `freqmhz`."""
    return _key(name[:256])


def heading(name: str) -> Heading | None:
    found = _headings().get(key(name))
    if found and found.unit == "s" and re.search(r"[^\W_][sS]\W*$", name):
        # "Widths" and "TOAs" are plurals, not seconds.
        return Heading(found.quantity, found.name, "")
    return found


def is_unit(cell: str) -> bool:
    return key(cell) in _UNIT_WORDS


def unit_in(name: str) -> str:
    """The unit that `name` ends with, or ""."""
    last = key(re.split(r"[\s_(\[/]+", name.strip())[-1])
    return last if last in _UNIT_WORDS else ""


def position_of(wanted: str, names: tuple[str, ...]) -> int | None:
    """Where the header `wanted` is, by its exact name, in any spelling, or as a position from 1."""
    found = [at for at, name in enumerate(names) if name == wanted]
    found = found or [at for at, name in enumerate(names) if name and key(name) == key(wanted)]
    if len(found) > 1:
        raise InputError(
            f"Columns {found[0] + 1} and {found[1] + 1} are both called {wanted}. Rename one."
        )
    if not found and re.fullmatch(r"[0-9]{1,4}", wanted) and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    return found[0] if found else None


def find(wanted: str, names: tuple[str, ...], option: str) -> int:
    """Like `position_of`, for a column that `option` asks for."""
    if (position := position_of(wanted, names)) is None:
        raise InputError(
            f"There is no column {wanted!r}, which {option} names. {listing(names)} "
            "Give a header, or a position from 1."
        )
    return position


def listing(names: tuple[str, ...]) -> str:
    if not any(names):
        return f"The table has {len(names)} columns and no header."
    return f"The columns are {some(name for name in names if name)}."


def some(names: Iterable[str], most: int = 20) -> str:
    """Names for a message, which stays short whatever the file holds."""
    shown = [name[:40] if name.isprintable() else ascii(name[:40]) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


@cache
def _headings() -> dict[str, Heading]:
    known = {}
    for quantity in QUANTITIES:
        for name in quantity.names.split():
            for unit in quantity.units:
                known[name + unit] = known[f"{name}in{unit}"] = Heading(quantity, name, unit)
            known[name] = Heading(quantity, name, "")
    return known
