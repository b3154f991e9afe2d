"""`pulseid identify`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from pulseid.cli.options import Files, Server, check_output, reads_files
from pulseid.cli.output import Format, as_columns, note, print_columns
from pulseid.core.arrays import Int64s
from pulseid.core.errors import InputError
from pulseid.core.features import Category
from pulseid.core.pulses import STRAY
from pulseid.core.trains import Trains, as_rows, describe, train_columns

app = typer.Typer()


@dataclass(frozen=True, eq=False)
class _Answer:
    """One file's rows and, if asked for, its pulses' columns without `train`."""

    columns: dict[str, list[Any]]
    notes: tuple[str, ...]
    pulse_train: Int64s | None = None
    pulse_columns: dict[str, Any] | None = None


@app.command()
@reads_files
def identify(
    files: Files,
    *,
    reading: dict[str, Any],
    model: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="The model file, or else the starter."),
    ] = None,
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.TABLE,
    pulses: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write each pulse's train and label.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Save carrier against time.")
    ] = None,
    annotate: Annotated[
        bool, typer.Option("--annotate", help="Add the pulses to the recording's SigMF metadata.")
    ] = False,
    server: Server = None,
) -> None:
    """Name the emitters in pulse lists, feature tables or recordings.

    Prints a row for each train, or for each input row of a feature table or of cut pulses.
    """
    for output in (pulses, plot):
        check_output(output, [*files, *filter(None, [model])])
    if plot and len(files) > 1:
        raise InputError("--plot draws one file. Give one.")
    if server and (model or plot or annotate):
        raise InputError("--server cannot be used with --model, --plot or --annotate.")
    if server:
        answers = [_remote(server, file, reading, bool(pulses)) for file in files]
    else:
        ask = _local(model, reading, form, bool(pulses), plot, annotate)
        answers = [ask(file) for file in files]

    if len({"train" in answer.columns for answer in answers}) > 1:
        raise InputError("Some of these files give trains, and others rows. Identify them apart.")
    for file, answer in zip(files, answers, strict=True):
        for text in answer.notes:
            note(f"{file}: {text}" if len(files) > 1 else text)
    # Trains are numbered on from one file to the next.
    firsts = np.cumsum([0, *(max(a.columns.get("train", []), default=0) for a in answers)]).tolist()
    if pulses:
        _write_pulses(pulses, files, answers, firsts)
    columns: dict[str, list[Any]] = {}
    for file, answer, first in zip(files, answers, firsts, strict=False):
        own = dict(answer.columns)
        if "train" in own:
            own["train"] = [train + first for train in own["train"]]
        if len(files) > 1:
            own["file"] = [str(file)] * len(own["label"])
        for name, values in own.items():
            columns.setdefault(name, []).extend(values)
    print_columns(columns, form)


def _local(
    model: Path | None,
    reading: dict[str, Any],
    form: Format,
    pulses: bool,
    plot: Path | None,
    annotate: bool,
) -> Callable[[Path], _Answer]:
    from pulseid.api.identifier import load
    from pulseid.core.jit import load_without_blas
    from pulseid.formats.write import pulse_columns

    load_without_blas()
    identifier = load(model)
    if not identifier.emitters:
        note("The model knows no emitters yet. Teach it with `pulseid enroll` or `pulseid train`.")

    def ask(file: Path) -> _Answer:
        each_pulse = pulses or bool(plot) or annotate
        result = identifier.identify(file, each_pulse=each_pulse, on_trains=_live(form), **reading)
        if plot:
            result.plot(plot)
        if annotate:
            note(f"Annotated {result.annotate()}.")
        if not pulses:
            return _Answer(result.columns, result.notes)
        train = result.pulse_train
        measured = pulse_columns(result.pulses) if len(train) == len(result.pulses) else {}
        return _Answer(
            result.columns, result.notes, train, {"label": result.pulse_label} | measured
        )

    return ask


def _live(form: Format) -> Callable[[Trains], None]:
    """Announce each train of a live recording when it appears, and when its label changes."""
    said: dict[int, str] = {}

    def announce(trains: Trains) -> None:
        for row in as_rows(train_columns(trains)):
            if said.get(row["train"]) != row["label"]:
                said[row["train"]] = row["label"]
                stream = sys.stdout if form is Format.TABLE else sys.stderr
                print(f"{describe(row)}: {row['label']}", file=stream, flush=True)

    return announce


def _remote(server: str, file: Path, reading: dict[str, Any], pulses: bool) -> _Answer:
    from pulseid.cli.remote import identify_remote
    from pulseid.formats.options import ReadOptions

    reply = identify_remote(server, file, ReadOptions(**reading), pulses)
    notes = tuple(reply.get("notes", ()))
    if "trains" not in reply:
        return _Answer({key: reply[key] for key in ("label", "best_match", "confidence")}, notes)
    columns = as_columns(reply["trains"]) or train_columns(Trains.empty())
    if not pulses:
        return _Answer(columns, notes)
    label = dict(zip(columns["train"], columns["label"], strict=True))
    train = np.array([STRAY if k is None else k for k in reply["pulse_train"]], np.int64)
    return _Answer(columns, notes, train, {"label": Category.of(map(label.get, train.tolist()))})


def _write_pulses(path: Path, files: list[Path], answers: list[_Answer], firsts: list[int]) -> None:
    import polars as pl

    from pulseid.formats.write import table_frame, write_frame

    frames = []
    for file, answer, first in zip(files, answers, firsts, strict=False):
        if answer.pulse_train is None or answer.pulse_columns is None:
            raise InputError("Only pulse lists and recordings have pulses to list.")
        train = pl.Series(answer.pulse_train).replace(STRAY, None) + first
        columns = {"train": train, **answer.pulse_columns}
        if len(files) > 1:
            columns["file"] = Category(np.zeros(len(train), np.int32), (str(file),))
        frames.append(table_frame(columns))
    write_frame(pl.concat(frames, how="diagonal_relaxed"), path)
