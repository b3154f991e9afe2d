"""Results go to standard output, as a table, CSV or JSON. Notes go to standard error."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

import orjson

from pulseid.core.arrays import OnProgress
from pulseid.core.trains import as_rows

# Control characters in a user's text must not reach the terminal.
_VISIBLE = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def note(text: str) -> None:
    print(f"note: {text.translate(_VISIBLE)}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode())


def print_columns(columns: Mapping[str, Sequence[Any]], form: Format = Format.TABLE) -> None:
    if form is Format.JSON:
        print_json(as_rows(columns))
    elif form is Format.CSV:
        from pulseid.formats.write import write_csv

        write_csv(columns, sys.stdout)
    else:
        print(table_text(columns))


def print_rows(rows: Sequence[Mapping[str, Any]], form: Format = Format.TABLE) -> None:
    print_columns(as_columns(rows), form)


def as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def table_text(columns: Mapping[str, Sequence[Any]]) -> str:
    """Text is set to the left and numbers to the right. A column with no values is left out."""
    set_out = []
    for name, values in columns.items():
        sample = next((value for value in values if value is not None), None)
        if sample is None and len(values):
            continue
        cells = [name, *_cells(values)]
        width = max(map(len, cells))
        align = str.rjust if isinstance(sample, int | float) else str.ljust
        set_out.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*set_out, strict=True))


def _cells(values: Sequence[Any]) -> list[str]:
    floats = {value for value in values if isinstance(value, float)}
    decimals = max((len(f"{x:.6f}".rstrip("0").partition(".")[2]) for x in floats), default=0)
    return [
        "-"
        if value is None
        else f"{value:.{decimals}f}"
        if isinstance(value, float)
        else str(value).translate(_VISIBLE)
        for value in values
    ]


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    with Progress(*Progress.get_default_columns()[:3], TimeElapsedColumn(), console=console) as bar:
        task = bar.add_task("reading", total=1)
        yield lambda stage, done: bar.update(task, description=escape(stage), completed=done)
