"""Every conversion between pulseid's data and its messages."""

from pulseid.wire.reports import (
    report_from_proto,
    report_to_proto,
    sightings_from_proto,
    sightings_to_proto,
    trains_from_proto,
    trains_to_proto,
    verdicts_from_proto,
    verdicts_to_proto,
)
from pulseid.wire.signals import (
    category_from_proto,
    category_to_proto,
    examples_from_proto,
    examples_to_proto,
    pulses_from_proto,
    pulses_to_proto,
    samples_to_proto,
    snippet_from_proto,
    snippet_to_proto,
    snippets_to_proto,
    table_from_proto,
    table_to_proto,
)

__all__ = [
    "category_from_proto",
    "category_to_proto",
    "examples_from_proto",
    "examples_to_proto",
    "pulses_from_proto",
    "pulses_to_proto",
    "report_from_proto",
    "report_to_proto",
    "samples_to_proto",
    "sightings_from_proto",
    "sightings_to_proto",
    "snippet_from_proto",
    "snippet_to_proto",
    "snippets_to_proto",
    "table_from_proto",
    "table_to_proto",
    "trains_from_proto",
    "trains_to_proto",
    "verdicts_from_proto",
    "verdicts_to_proto",
]
