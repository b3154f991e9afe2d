"""`pulseid enroll`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pulseid.cli.options import Files, FromModel, Label, Server, check_output, reads_files
from pulseid.cli.output import note
from pulseid.core.errors import InputError

app = typer.Typer()


@app.command()
@reads_files
def enroll(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the emitter.")],
    files: Files,
    *,
    reading: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Where to write the model.")
    ] = None,
    base: FromModel = None,
    train: Annotated[
        str | None, typer.Option(metavar="ID|largest", help="Which train, of several in a file.")
    ] = None,
    label: Label = None,
    server: Server = None,
) -> None:
    """Teach a new emitter from a few pulses, with no training, or add examples of a known one."""
    from pulseid.recognize.sources import parse_train

    choice = parse_train(train)
    if server and not (out or base):
        from pulseid.cli.remote import enroll_remote
        from pulseid.formats.options import ReadOptions

        for file in files:
            enroll_remote(server, name, file, ReadOptions(**reading, label=label), choice)
        print(f"Enrolled {name} at {server}.")
        return
    if server or out is None:
        raise InputError("Give either --out MODEL, or --server URL without --out and --from.")

    from pulseid.api.identifier import load
    from pulseid.core.jit import load_without_blas

    load_without_blas()
    check_output(out, files)
    model = load(base).enroll(name, *files, train=choice, label=label, on_note=note, **reading)
    model.save(out)
    print(f"Enrolled {name} in {out}. Emitters in the model: {len(model.emitters)}.")
