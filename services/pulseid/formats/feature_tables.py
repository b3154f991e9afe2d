"""A table as features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pulseid.core.arrays import Float64s
from pulseid.core.errors import InputError
from pulseid.core.features import (
    CARRIER_NUMBERS,
    MAX_FEATURE,
    STANDARD_CATEGORIES,
    STANDARD_NUMBERS,
    Category,
    FeatureTable,
)
from pulseid.formats import cells, headers
from pulseid.formats.cells import CellError, Cells
from pulseid.formats.labels import label_notes, label_position
from pulseid.formats.options import ReadOptions
from pulseid.formats.sources import FeatureRows, counted
from pulseid.formats.spelling import is_empty, is_number_like
from pulseid.formats.table import Converter, Table, convert


@dataclass(frozen=True)
class Feature:
    """`is_text` is None where the cells must show it."""

    name: str
    position: int
    scale: float
    is_text: bool | None


def feature_rows(table: Table, options: ReadOptions) -> FeatureRows:
    label = label_position(table, options)
    features = features_of(table.names, label, options)
    converters: list[tuple[int, Converter]] = []
    numeric = {}
    for feature in features:
        is_text = feature.is_text
        if is_text is None:
            is_text = not _mostly_numbers(table.sample(feature.position))
        if is_text:
            fold = feature.name in STANDARD_CATEGORIES
            converters.append((feature.position, partial(cells.text, fold=fold)))
        else:
            converters.append((feature.position, partial(_numbers, table, feature)))
            numeric[feature.position] = math.inf
    if label is not None:
        converters.append((label, cells.text))
    notes = list(table.notes)
    converted = convert(table, converters, numeric, notes)
    labels = converted.pop() if label is not None else None

    notes += label_notes(labels)

    numbers, categories = {}, {}
    for feature, column in zip(features, converted, strict=True):
        if isinstance(column, Category) and feature.is_text is None:
            column = _numbers_after_all(table, feature, column)
        if isinstance(column, Category):
            categories[feature.name], empty = column, column.codes < 0
        else:
            numbers[feature.name], empty = column, np.isnan(column)
        if count := int(np.count_nonzero(empty)):
            rows = counted(count, "row")
            notes.append(f"Kept {rows} with no {feature.name} (first: row {empty.argmax() + 1}).")
    found = FeatureTable(numbers, categories)
    if options.ppm:
        if numbers.keys().isdisjoint(CARRIER_NUMBERS):
            notes.append("Left --ppm unused: the table has none of the standard carrier columns.")
        found = found.retuned(options.frequency_factor)
    return FeatureRows(found, labels, tuple(notes), {"format": table.format})


def features_of(
    names: tuple[str, ...], label: int | None, options: ReadOptions
) -> tuple[Feature, ...]:
    renames = tuple(options.columns.items())
    # Only the short headers of usual requests are worth keeping.
    plan = _plan if sum(map(len, names)) < 4096 else _plan.__wrapped__
    return plan(names, label, renames, options.features, options.categories)


@lru_cache(maxsize=64)
def _plan(
    names: tuple[str, ...],
    label: int | None,
    renames: tuple[tuple[str, str], ...],
    wanted: tuple[str, ...] | None,
    categories: tuple[str, ...],
) -> tuple[Feature, ...]:
    renamed = {headers.find(source, names, "--columns"): name for name, source in renames}
    standard = [_standard(renamed.get(at, name).strip()) for at, name in enumerate(names)]
    spelled = tuple("" if at == label else name for at, (name, _) in enumerate(standard))
    if wanted is None:
        wanted = tuple(name for name in spelled if name)
    texts = {*map(headers.key, categories), *map(headers.key, STANDARD_CATEGORIES)}
    features, missing = {}, []
    for asked in wanted:
        name = _standard(asked)[0]
        if (position := headers.position_of(name, spelled)) is None:
            if label is None or headers.key(name) != headers.key(names[label]):
                missing.append(asked)
        elif position != label:
            is_text = headers.key(name) in texts or (False if name in STANDARD_NUMBERS else None)
            features[name] = Feature(name, position, standard[position][1], is_text)
    if missing:
        raise InputError(
            f"The table has no column {headers.some(missing)}. {headers.listing(names)} "
            f"Add it, or name it with --columns {missing[0]}=COLUMN."
        )
    if not features:
        raise InputError(
            f"{headers.listing(names)} Name the columns by position, each with its unit, such as "
            "--columns toa_us=1,rf_mhz=2,pw_us=3 for a pulse list."
        )
    return tuple(features.values())


def _standard(name: str) -> tuple[str, float]:
    """The standard feature that `name` spells, with the factor to its unit; else `name` itself."""
    key = headers.key(name)
    for standard in STANDARD_CATEGORIES:
        if key == headers.key(standard):
            return standard, 1.0
    for standard in STANDARD_NUMBERS:
        stem, _, unit = standard.rpartition("_")
        units = headers.FREQUENCY_UNITS if unit == "mhz" else headers.TIME_UNITS
        given = key.removeprefix(headers.key(stem))
        if given != key and units.get(given, headers.SAMPLES) != headers.SAMPLES:
            return standard, units[given] / units[unit]
    return name, 1.0


def _mostly_numbers(sample: Sequence[Any]) -> bool:
    filled = [cell for cell in sample if not is_empty(cell)]
    return 2 * sum(map(is_number_like, filled)) > len(filled)


def _numbers(table: Table, feature: Feature, column: Cells) -> Float64s:
    most = MAX_FEATURE / feature.scale
    values = cells.numbers(column, table.notation, most, table.bounds.nan_is_empty)
    return values if feature.scale == 1 else values * feature.scale


def _numbers_after_all(table: Table, feature: Feature, column: Category) -> Float64s | Category:
    """A column whose first cells were all empty was read as text. It may hold numbers."""
    if not all(map(is_empty, table.sample(feature.position))):
        return column
    if not all(map(is_empty, column.levels)) and not _mostly_numbers(column.levels):
        return column
    try:
        return _numbers(table, feature, column.tolist())
    except CellError as error:
        place = f"Row {error.row + 1}, column {table.title(feature.position)}"
        raise InputError(f"{place}: {error}.") from None
