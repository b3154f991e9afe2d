"""A table as pulses."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pulseid.core.arrays import Bools, Float64s
from pulseid.core.errors import InputError
from pulseid.core.pulses import MAX_DECIBELS, MAX_PW_NS, MAX_RF_HZ, MAX_TOA_NS, Pulses
from pulseid.formats import cells, headers
from pulseid.formats.cells import NO_TIME, CellError, Cells
from pulseid.formats.headers import PW, REQUIRED, RF, TOA, Quantity
from pulseid.formats.labels import label_notes, label_position
from pulseid.formats.options import ReadOptions
from pulseid.formats.pulse_columns import DATE, Column, choose
from pulseid.formats.sources import PulseList, counted
from pulseid.formats.table import Converter, Table, convert

# Three years: a later time counts from 1970, and an earlier one from the start of the list.
_UNIX_NS = 10**17
_MOST = {RF: MAX_RF_HZ / 4, PW: MAX_PW_NS, headers.AOA: 720.0, headers.BANDWIDTH: MAX_RF_HZ / 4}


def pulse_list(table: Table, options: ReadOptions) -> PulseList:
    label = label_position(table, options)
    chosen, notes = choose(table, options, label)
    converters: list[tuple[int, Converter]] = []
    numeric = {}
    for quantity, column in chosen.items():
        if column.heading.unit == DATE:
            converters.append((column.position, cells.dates))
            continue
        scale = _scale(table, column, options)
        converters.append((column.position, partial(_converted, table, quantity, scale)))
        numeric[column.position] = cells.FINE_NS / scale if quantity is TOA else math.inf
    if label is not None:
        converters.append((label, cells.text))
        numeric.pop(label, None)
    converted = convert(table, converters, numeric, notes)
    labels = converted.pop() if label is not None else None
    columns = dict(zip(chosen, converted, strict=True))
    del converted

    row_count, rows = len(columns[TOA]), None
    if (usable := _usable(table, chosen, columns, notes)) is not None:
        rows = np.flatnonzero(usable)
        for quantity in columns:
            columns[quantity] = columns[quantity][usable]
        labels = labels[usable] if labels is not None else None
    baseband = _tune(columns[RF], chosen[RF].heading.is_offset, options, notes)
    if options.start_time_ns is not None and len(columns[TOA]):
        _start(columns[TOA], options.start_time_ns, notes)
    pulses = Pulses(**{quantity.field: column for quantity, column in columns.items()})
    facts = {"format": table.format} | {
        quantity.meaning: f"column {table.title(column.position)}, in {column.heading.unit}"
        for quantity, column in chosen.items()
    }
    used = {position for position, _ in converters}
    if unused := [table.title(at) for at in range(len(table.names)) if at not in used]:
        facts["columns not used"] = headers.some(unused)
    all_notes = (*table.notes, *notes, *label_notes(labels))
    return PulseList(replace(pulses, baseband=baseband), labels, rows, row_count, all_notes, facts)


def _scale(table: Table, column: Column, options: ReadOptions) -> float:
    scale = column.heading.quantity.units[column.heading.unit]
    if scale != headers.SAMPLES:
        return scale
    if options.sample_rate_hz is None:
        name = table.title(column.position)
        raise InputError(f"Column {name} counts samples. Give their rate with --sample-rate HZ.")
    return 1e9 / options.sample_rate_hz


def _converted(table: Table, quantity: Quantity, scale: float, column: Cells) -> NDArray[Any]:
    if quantity is TOA:
        return cells.times(column, table.notation, scale, table.bounds.nan_is_empty)
    most = _MOST.get(quantity, MAX_DECIBELS) / scale
    values = cells.numbers(column, table.notation, most, table.bounds.nan_is_empty)
    if quantity not in REQUIRED:
        return (values if scale == 1 else values * scale).astype(np.float32)
    values = values * scale
    if quantity is PW and (flat := values <= 0).any():
        row = int(flat.argmax())
        raise CellError(row, column[row], "is not a pulse width. Give a positive one, or none")
    return values


def _usable(
    table: Table, chosen: dict[Quantity, Column], columns: dict[Quantity, Any], notes: list[str]
) -> Bools | None:
    """Which rows have all that a pulse needs (None for all). Drops columns with no value at all."""
    usable = None
    for quantity, values in list(columns.items()):
        empty = values == NO_TIME if quantity is TOA else np.isnan(values)
        if not (count := int(np.count_nonzero(empty))):
            continue
        name = table.title(chosen[quantity].position)
        rows = f"{counted(count, 'row')} with no {name} (first: row {int(empty.argmax()) + 1})"
        if quantity in REQUIRED:
            if count == len(values):
                raise InputError(
                    f"Row 1, column {name}: there is no {quantity.meaning}, nor in any other row. "
                    "Fill the column, or name another with --columns."
                )
            notes.append(f"Left out {rows}.")
            usable = ~empty if usable is None else usable & ~empty
        elif count == len(values):
            notes.append(f"Column {name} is empty.")
            del columns[quantity]
        else:
            notes.append(f"Kept {rows}.")
    return usable


def _tune(rf_hz: Float64s, offsets: bool, options: ReadOptions, notes: list[str]) -> bool:
    """Add the tuning to offsets and correct the oscillator, in place. True if offsets remain."""
    if not len(rf_hz):
        return False
    offsets = offsets or rf_hz.min() <= 0
    if options.center_hz is None:
        if offsets:
            notes.append(
                "Frequencies are offsets from an unknown tuning; --center-freq HZ gives carriers."
            )
            return True
    elif offsets or rf_hz.max() < options.center_hz / 2:
        rf_hz += options.center_hz
        notes.append("Took frequencies as offsets from --center-freq.")
    else:
        notes.append("Did not use --center-freq: the frequencies are carriers already.")
    if options.ppm:
        rf_hz *= options.frequency_factor
    return False


def _start(toa_ns: NDArray[np.int64], start_ns: int, notes: list[str]) -> None:
    first, last = int(toa_ns.min()), int(toa_ns.max())
    if first > _UNIX_NS:
        start_ns -= first
        notes.append("Moved the first pulse to --start-time, from the time that the file gives.")
    if max(abs(first + start_ns), abs(last + start_ns)) >= MAX_TOA_NS:
        raise InputError("--start-time puts some pulses out of range. Check it, and the time unit.")
    toa_ns += start_ns
