"""The four kinds of thing that a file can hold.

`notes` say what was assumed or left out, and belong in front of the user. `facts` say what was
read, for `pulseid inspect`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Int64s
from pulseid.core.features import Category, FeatureTable
from pulseid.core.pulses import STRAY, Pulses, Samples, Snippet


@dataclass(frozen=True, eq=False)
class PulseList:
    """Checked pulses in the file's order.

    `rows` is each pulse's row (from 0) among the `row_count` of the input, or None if all are kept.
    """

    pulses: Pulses
    labels: Category | None = None
    rows: Int64s | None = None
    row_count: int = 0
    notes: tuple[str, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)

    def in_input_rows(self, values: NDArray[Any], absent: int = STRAY) -> NDArray[Any]:
        """Spread a value for each pulse over the input's rows, some of which gave no pulse."""
        if self.rows is None:
            return values
        spread = np.full(self.row_count, absent, values.dtype)
        spread[self.rows] = values
        return spread


@dataclass(frozen=True, eq=False)
class FeatureRows:
    """One row for each row of the input. The label column is never in `table`."""

    table: FeatureTable
    labels: Category | None = None
    notes: tuple[str, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)


class Annotation(NamedTuple):
    """A labelled box of time and frequency. An edge that is not given is infinite."""

    label: str
    first_ns: int
    last_ns: int
    low_hz: float
    high_hz: float


@dataclass(frozen=True)
class Capture:
    """A run of samples at one tuning. `first` counts from the start of the recording."""

    first: int
    count: int
    rate_hz: float
    center_hz: float | None
    start_ns: int

    def time_ns(self, sample: int) -> int:
        """The time of a sample, counted like `first`."""
        return self.start_ns + round((sample - self.first) * 1e9 / self.rate_hz)


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples that `chunks()` reads a piece at a time, from the start at each call.

    A `live` recording is a pipe: it can be read once, and its length is not known.
    `sample_type` (in SigMF's spelling) and `path` are set where the samples lie plainly in a file,
    after `header_bytes`; `metadata_path` is set where that file has SigMF metadata.
    """

    chunks: Callable[[], Iterator[Samples]]
    captures: tuple[Capture, ...]
    labelled: tuple[Annotation, ...] = ()
    notes: tuple[str, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    live: bool = False
    sample_type: str | None = None
    header_bytes: int = 0
    path: Path | None = None
    metadata_path: Path | None = None
    frequency_factor: float = 1.0

    @property
    def samples(self) -> int:
        return sum(capture.count for capture in self.captures)


@dataclass(frozen=True, eq=False)
class PulseStack:
    """Pulses that are already cut. With `baseband`, the tuning is not known."""

    snippets: tuple[Snippet, ...]
    labels: Category | None = None
    baseband: bool = False
    notes: tuple[str, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)


Source = PulseList | FeatureRows | Recording | PulseStack


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
