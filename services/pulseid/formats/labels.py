"""The column that names each row's emitter."""

from pulseid.core.features import Category
from pulseid.formats import headers
from pulseid.formats.options import ReadOptions
from pulseid.formats.table import Table


def label_position(table: Table, options: ReadOptions) -> int | None:
    if options.label is None:
        return None
    return headers.find(options.columns.get(options.label, options.label), table.names, "--label")


def label_notes(labels: Category | None) -> list[str]:
    """A warning for labels that may be one name typed in two ways."""
    first: dict[str, str] = {}
    for level in labels.levels if labels is not None else ():
        if (other := first.setdefault(level.casefold().rstrip("."), level)) != level:
            return [f"Labels {other!r} and {level!r} are spelled apart, so they are two emitters."]
    return []
