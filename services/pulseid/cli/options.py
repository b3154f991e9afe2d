"""The options of every command that reads a file."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from pulseid.core.errors import InputError

Files = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help='Input files; "-" is standard input.')
]
FromModel = Annotated[
    Path | None,
    typer.Option("--from", metavar="MODEL", help="Start from this model, not the starter."),
]
Label = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of names. SigMF annotations need none."),
]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Use a running system; its token is in PULSEID_TOKEN."),
]


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="What the file omits")


def _read_options(
    sample_rate_hz: Annotated[
        float | None, _option("--sample-rate", "HZ", "Samples a second, such as 2.4e6.")
    ] = None,
    center_hz: Annotated[
        float | None, _option("--center-freq", "HZ", "The receiver's tuning, such as 433.92e6.")
    ] = None,
    sample_type: Annotated[
        str | None, _option("--sample-type", "TYPE", "cu8, cs8, cs16, cf32 or a SigMF type.")
    ] = None,
    ppm: Annotated[float, _option("--ppm", "N", "The receiver's frequency error.")] = 0.0,
    start_time: Annotated[
        str | None, _option("--start-time", "UTC", "When it began: 2026-03-01T12:00:00Z.")
    ] = None,
    columns: Annotated[
        str | None,
        _option("--columns", "LIST", "Units and headers or positions: toa_s=TOA,rf_hz=2,pw_s=3."),
    ] = None,
    channel: Annotated[int | None, _option("--channel", "N", "Which channel, from 0.")] = None,
    variable: Annotated[
        str | None, _option("--variable", "NAME", "Which sheet, MATLAB variable or HDF5 data set.")
    ] = None,
    decimal: Annotated[str | None, _option("--decimal", "MARK", "The decimal mark: . or ,")] = None,
) -> dict[str, Any]:
    from pulseid.formats.options import parse_columns, parse_start_time

    return {
        "sample_rate_hz": sample_rate_hz,
        "center_hz": center_hz,
        "sample_type": sample_type,
        "ppm": ppm,
        "start_time_ns": parse_start_time(start_time),
        "columns": parse_columns(columns),
        "channel": channel,
        "variable": variable,
        "decimal": decimal,
    }


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Add the file options to a command, which gets them as `ReadOptions` fields in `reading`."""
    shared = inspect.signature(_read_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        reading = _read_options(**{name: given.pop(name) for name in shared})
        command(**given, reading=reading)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def check_output(path: Path | None, inputs: list[Path]) -> None:
    """Refuse, before any long work, an output that cannot be written or would destroy an input."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is also an input, and would be lost. Write to another file.")
