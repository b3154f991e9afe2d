"""Which column of a table holds each quantity of a pulse, and in which unit."""

import shlex
from dataclasses import dataclass, replace
from statistics import median

from pulseid.core.errors import InputError
from pulseid.formats import headers
from pulseid.formats.headers import PW, QUANTITIES, REQUIRED, RF, TOA, Heading, Quantity
from pulseid.formats.options import ReadOptions
from pulseid.formats.spelling import is_time_like
from pulseid.formats.table import Table

DATE = "date"
_ASSUMED = {headers.AMPLITUDE: "db", headers.SNR: "db", headers.AOA: "deg"}


@dataclass(frozen=True)
class Column:
    position: int
    heading: Heading


def is_pulse_list(names: tuple[str, ...], given: tuple[str, ...]) -> bool:
    """Whether headers, with the names that --columns gives, have pulses' arrival times."""
    found = [heading for name in names + given if (heading := headers.heading(name))]
    quantities = {heading.quantity for heading in found}
    return any(heading.is_arrival for heading in found) or quantities >= set(REQUIRED)


def choose(
    table: Table, options: ReadOptions, label: int | None
) -> tuple[dict[Quantity, Column], list[str]]:
    """Each quantity's column, all with units, and notes on what was assumed."""
    chosen = _given(table, options)
    taken = {label, *(column.position for column in chosen.values())}
    found = [
        Column(position, heading)
        for position, name in enumerate(table.names)
        if position not in taken and (heading := headers.heading(name))
    ]
    notes = []
    for quantity in QUANTITIES:
        rivals = [column for column in found if column.heading.quantity is quantity]
        if rivals and quantity not in chosen:
            chosen[quantity] = _best(table, rivals)
            if len(rivals) > 1:
                name = table.title(chosen[quantity].position)
                others = (table.title(c.position) for c in rivals if c is not chosen[quantity])
                notes.append(f"Took {name} as the {quantity.meaning}, not {headers.some(others)}.")
    if missing := [quantity for quantity in REQUIRED if quantity not in chosen]:
        example = ",".join(f"{q.short}_{'mhz' if q is RF else 'us'}=COLUMN" for q in missing)
        raise InputError(
            f"No column holds the {' or the '.join(q.meaning for q in missing)}. "
            f"{headers.listing(table.names)} Name each by header or by position from 1, in its "
            f"own unit: --columns {example}"
        )
    if any(map(is_time_like, table.sample(chosen[TOA].position)[:10])):
        chosen[TOA] = _with_unit(chosen[TOA], DATE)
    if any(not chosen[quantity].heading.unit for quantity in REQUIRED):
        raise _no_unit(table, options, chosen)
    for quantity, column in list(chosen.items()):
        if not column.heading.unit:
            name = table.title(column.position)
            if unit := _ASSUMED.get(quantity):
                chosen[quantity] = _with_unit(column, unit)
                notes.append(f"Assumed that {name} is in {'dB' if unit == 'db' else 'degrees'}.")
            else:
                del chosen[quantity]
                notes.append(f"Left out {name}, which has no unit; --columns can give it one.")
    return chosen, notes


def _given(table: Table, options: ReadOptions) -> dict[Quantity, Column]:
    given: dict[Quantity, Column] = {}
    for name, source in options.columns.items():
        position = headers.find(source, table.names, "--columns")
        if name == options.label or headers.key(name) in ("label", "emitter"):
            continue
        if (heading := headers.heading(name)) is None or heading.quantity in given:
            raise InputError(
                f"--columns cannot use {name!r} for a pulse list. Give each of toa, rf, pw, "
                "amplitude, aoa, bandwidth and snr at most once, with its unit: toa_us, rf_mhz."
            )
        own = headers.heading(table.names[position])
        if not heading.unit and own and own.quantity is heading.quantity:
            heading = own
        given[heading.quantity] = Column(position, heading)
    return given


def _best(table: Table, rivals: list[Column]) -> Column:
    def order(column: Column) -> tuple[int, bool, bool]:
        unit = column.heading.unit
        return column.heading.rank, not unit, headers.TIME_UNITS.get(unit) == headers.SAMPLES

    best, *others = sorted(rivals, key=order)
    quantity = best.heading.quantity
    if others and order(others[0]) == order(best) and quantity in REQUIRED:
        raise InputError(
            f"Columns {best.position + 1} and {others[0].position + 1} both look like the "
            f"{quantity.meaning}. Choose one: "
            f"--columns {quantity.short}_{best.heading.unit or 'UNIT'}={best.position + 1}"
        )
    return best


def _with_unit(column: Column, unit: str) -> Column:
    return replace(column, heading=replace(column.heading, unit=unit))


def _no_unit(table: Table, options: ReadOptions, chosen: dict[Quantity, Column]) -> InputError:
    """The option to paste, with the units that would make these values a usual radar's."""
    rf, pw = (_typical(table, chosen[quantity].position) for quantity in (RF, PW))
    time_unit = "s" if pw < 0.02 else "us" if pw < 1000 else "ns"
    likely = {RF: "ghz" if rf < 100 else "mhz" if rf < 1e5 else "hz", TOA: time_unit, PW: time_unit}
    silent = {q: chosen[q].position for q in REQUIRED if not chosen[q].heading.unit}
    kept = {
        name: source
        for name, source in options.columns.items()
        if headers.find(source, table.names, "--columns") not in silent.values()
    }
    for quantity, position in silent.items():
        name = table.title(position)
        usable = name.isprintable() and "=" not in name and table.names.count(name) == 1
        kept[f"{quantity.short}_{likely[quantity]}"] = name if usable else str(position + 1)
    option = shlex.quote(",".join(f"{name}={source}" for name, source in kept.items()))
    return InputError(
        f"The header gives no unit for {headers.some(map(table.title, silent.values()))}. "
        "Check these units, which only suit the size of the values (times may be in s, ms, us or "
        f"ns, and frequencies in hz, khz, mhz or ghz), and add: --columns {option}"
    )


def _typical(table: Table, position: int) -> float:
    plain = (table.notation.plain(str(cell)) for cell in table.sample(position))
    return median([abs(float(text)) for text in plain if text] or [1000.0])
