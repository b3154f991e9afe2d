"""`pulseid train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from pulseid.cli.options import Files, FromModel, Label, check_output, reads_files
from pulseid.cli.output import note, progress_bar

app = typer.Typer()


class Profile(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


@app.command()
@reads_files
def train(
    files: Files,
    *,
    reading: dict[str, Any],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to write the model.")],
    label: Label = None,
    features: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Use only these columns of a table.")
    ] = None,
    base: FromModel = None,
    profile: Annotated[Profile, typer.Option(help="Which form of the network.")] = Profile.DEFAULT,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
) -> None:
    """Train a model on labelled pulse lists, feature tables or I/Q.

    With --from, the model keeps its emitters and learns the new ones, without the old files.
    """
    from pulseid.api.identifier import load

    check_output(out, files)
    if features:
        reading["features"] = tuple(name.strip() for name in features.split(",") if name.strip())
    with progress_bar() as on_progress:
        model = load(base).train(
            *files,
            label=label,
            profile=profile.value,
            seed=seed,
            on_progress=on_progress,
            on_note=note,
            **reading,
        )
    model.save(out)
    print(f"Wrote {out}. Emitters in the model: {len(model.emitters)}.")
