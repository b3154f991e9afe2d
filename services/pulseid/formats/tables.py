"""Whether a table is a pulse list or a feature table."""

from pulseid.core.features import Category
from pulseid.core.pulses import Pulses
from pulseid.formats.feature_tables import feature_rows
from pulseid.formats.options import ReadOptions
from pulseid.formats.pulse_columns import is_pulse_list
from pulseid.formats.pulse_lists import pulse_list
from pulseid.formats.sources import FeatureRows, PulseList
from pulseid.formats.table import Table


def from_table(table: Table, options: ReadOptions) -> PulseList | FeatureRows:
    if options.expect == "pulses" or (
        options.expect is None
        and (is_pulse_list(table.names, tuple(options.columns)) or _is_bare(table, options))
    ):
        return pulse_list(table, options)
    return feature_rows(table, options)


def empty_pulse_list(options: ReadOptions) -> PulseList:
    return PulseList(Pulses.empty(), None if options.label is None else Category.of([]))


def _is_bare(table: Table, options: ReadOptions) -> bool:
    """With no names at all, the advice for a pulse list is the one most likely to help."""
    return not any(table.names) and not options.columns
