"""`pulseid inspect`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from pulseid.cli.options import Files, Label, reads_files
from pulseid.cli.output import print_json, table_text

app = typer.Typer()


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"


@app.command()
@reads_files
def inspect(
    files: Files,
    *,
    label: Label = None,
    form: Annotated[Form, typer.Option("--format", help="How to print it.")] = Form.TABLE,
    reading: dict[str, Any],
) -> None:
    """Say what was read from each file, and what was assumed."""
    from pulseid.formats.describe import describe
    from pulseid.formats.options import ReadOptions
    from pulseid.formats.read import read_path
    from pulseid.formats.sources import PulseList

    options, described = ReadOptions(**reading, label=label), []
    for file in files:
        source = read_path(file, options)
        notes = list(source.notes)
        if isinstance(source, PulseList):
            from pulseid.dsp.timeline import time_order

            notes += time_order(source.pulses)[1]
        found = {"file": str(file).encode(errors="replace").decode(), **describe(source)}
        if form is Form.JSON:
            described.append(found | {"notes": notes})
            continue
        values = [f"{value:,}" if isinstance(value, int) else value for value in found.values()]
        names = [*found, *["note"] * len(notes)]
        text = table_text({names[0]: names[1:], values[0]: [*values[1:], *notes]})
        print(text if file is files[0] else f"\n{text}")
    if form is Form.JSON:
        print_json(described)
