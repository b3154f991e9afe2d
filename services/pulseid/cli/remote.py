"""Reaching a running system from the command line."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pulseid.cli.output import Format, note, print_json, print_rows
from pulseid.core import limits
from pulseid.core.errors import InputError, LimitError
from pulseid.runtime import site
from pulseid.runtime.folders import ADDRESSES_FILE, DEFAULT_DATA_DIR
from pulseid.wire.rest import RestClient, segment

if TYPE_CHECKING:
    from pulseid.formats.options import ReadOptions

Server = Annotated[
    str | None,
    Option(envvar="PULSEID_SERVER", help="The gateway's URL.", show_default="the data folder's"),
]
DataDir = Annotated[
    Path | None,
    Option(help="The system's folder, for its address and token.", show_default="pulseid-data"),
]
Form = Annotated[Format, Option("--format", help="JSON has every field.")]
Limit = Annotated[int, Option(min=1, help="The most rows to list.")]
MEASURES = ("rf_mhz", "pw_us", "pri_us", "pri_type")


def connect(server: str | None, data_dir: Path | None = None) -> RestClient:
    """The token and the authority come from the environment, or else from a folder.

    That folder is PULSEID_CREDENTIALS, as `pulseid site` issues it, or else the data folder.
    """
    named = data_dir or os.environ.get("PULSEID_CREDENTIALS") or os.environ.get("PULSEID_DATA_DIR")
    folder = Path(named or DEFAULT_DATA_DIR)
    if server is None:
        addresses = folder / ADDRESSES_FILE
        written = json.loads(addresses.read_bytes()) if addresses.is_file() else {}
        server = f"http://{written.get('gateway', '127.0.0.1:8000')}"
    own = folder / site.AUTHORITY
    authority = os.environ.get("PULSEID_AUTHORITY") or (own if own.is_file() else None)
    return RestClient(server, site.operator_token(folder), Path(authority) if authority else None)


def print_listing(rows: Sequence[Mapping[str, Any]], form: Format, *columns: str) -> None:
    """A table shows `columns`, to a precision that is easy to read. CSV has every plain field."""
    if form is Format.JSON:
        print_json(rows)
    elif not rows:
        note("There are none.")
    elif form is Format.CSV:
        names = [k for k in rows[0] if not any(_is_nested(row[k]) for row in rows)]
        print_rows([{name: _joined(row[name]) for name in names} for row in rows], form)
    else:
        print_rows([{name: _brief(name, row[name]) for name in columns} for row in rows])


def print_outcome(done: str, outcome: Mapping[str, Any]) -> None:
    """Report a change that makes a model version."""
    for text in outcome["notes"]:
        note(text)
    if outcome["version"]:
        print(f"{done} Version {outcome['version']} is live.")
    else:
        print(f"{done} It goes live when the registry is back.")


def _is_nested(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_is_nested, value)))


def _joined(value: Any) -> Any:
    return ", ".join(value) if isinstance(value, list) else value


def _brief(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and name.endswith(("_mhz", "_us", "confidence")):
        return round(float(value), 3)
    if value and name.endswith(("_seen", "_contact", "_pulse", "time", "created", "started")):
        return f"{value[:19]}Z"
    return None if value == "" else _joined(value)


def identify_remote(
    server: str, path: Path | str, options: "ReadOptions", pulses: bool = False, plot: bool = False
) -> dict[str, Any]:
    """The answer of POST /v1/files."""
    return _upload(server, "/v1/files", Path(path), options, {"pulses": pulses, "plot": plot})


def enroll_remote(
    server: str, name: str, path: Path | str, options: "ReadOptions", train: int | str | None
) -> dict[str, Any]:
    """The answer of POST /v1/gallery/NAME."""
    query = {"train": train, "label": options.label}
    return _upload(server, f"/v1/gallery/{segment(name)}", Path(path), options, query)


def _upload(
    server: str, route: str, path: Path, options: "ReadOptions", query: dict[str, Any]
) -> dict[str, Any]:
    paths = {"data": path}
    if path.suffix in {".sigmf-meta", ".sigmf-data"} and path.with_suffix(".sigmf-meta").exists():
        paths = {part: path.with_suffix(f".sigmf-{part}") for part in ("data", "meta")}
    try:
        with ExitStack() as stack, connect(server) as gateway:
            if str(path) == "-":
                body: dict[str, Any] = {"content": sys.stdin.buffer.read(limits.BODY_BYTES + 1)}
            elif paths["data"].stat().st_size > limits.BODY_BYTES:
                raise LimitError(
                    f"{path} is over the {limits.BODY_BYTES // limits.MIB} MiB that a request may "
                    "hold. Use a model file instead of --server."
                )
            else:
                body = {"files": {k: stack.enter_context(v.open("rb")) for k, v in paths.items()}}
            answer: dict[str, Any] = gateway.call("POST", route, _query(options) | query, **body)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    return answer


def _query(options: "ReadOptions") -> dict[str, Any]:
    from pulseid.formats.options import iso_time

    start_ns = options.start_time_ns
    return {
        "sample_rate": options.sample_rate_hz,
        "center_freq": options.center_hz,
        "sample_type": options.sample_type,
        "ppm": options.ppm,
        "start_time": None if start_ns is None else iso_time(start_ns),
        "columns": ",".join(f"{name}={source}" for name, source in options.columns.items()),
        "channel": options.channel,
        "variable": options.variable,
        "decimal": options.decimal,
    }
