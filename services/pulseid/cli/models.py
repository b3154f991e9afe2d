"""`pulseid models`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pulseid.cli.output import Format, note, print_json
from pulseid.cli.remote import DataDir, Form, Limit, Server, connect, print_listing, print_outcome
from pulseid.core.errors import InputError
from pulseid.core.storage import write_atomically

app = typer.Typer(help="List, publish, promote and roll back model versions.", no_args_is_help=True)
Version = Annotated[int, Argument(min=1, metavar="VERSION")]


@app.command("list")
def list_(
    limit: Limit = 100, form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None
) -> None:
    """List versions, newest first."""
    with connect(server, data_dir) as gateway:
        models = gateway.get("/v1/models", limit=limit)
    rows = [row | {"live": row["version"] == models["live"]} for row in models["versions"]]
    if form is not Format.JSON:
        for row in rows:
            row["emitters"] = len(row["emitters"])
            row["gate"] = row["gate"] and ("passed" if row["gate"]["passed"] else "rejected")
    print_listing(rows, form, "version", "live", "created", "emitters", "gate", "note")
    if models["held"]:
        note(
            "Automatic promotion is held after a rollback. End that with `pulseid models release`."
        )


@app.command()
def show(version: Version, server: Server = None, data_dir: DataDir = None) -> None:
    """Print a version's emitters, metrics and gate report, as JSON."""
    with connect(server, data_dir) as gateway:
        print_json(gateway.get(f"/v1/models/{version}"))


@app.command()
def publish(
    model: Annotated[Path, Argument(metavar="MODEL", help="From `pulseid train` or `enroll`.")],
    promote: Annotated[bool, Option("--promote", help="Also make it live.")] = False,
    text: Annotated[str, Option("--note", help="Kept with the version.")] = "",
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Add a model file as a new version."""
    try:
        data = model.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {model}: {error.strerror}.") from error
    with connect(server, data_dir) as gateway:
        version = gateway.call("POST", "/v1/models", {"note": text}, content=data)["version"]
        print(f"Published version {version}.")
        if promote:
            print_outcome("Promoted.", gateway.post(f"/v1/models/{version}/promote"))


@app.command()
def download(
    version: Version,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Save a version as a model file."""
    with connect(server, data_dir) as gateway:
        write_atomically(out, b"".join(gateway.download(f"/v1/models/{version}/file")))


@app.command()
def promote(
    version: Version,
    force: Annotated[bool, Option("--force", help="Although the gate rejected it.")] = False,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Serve a version's weights, with today's enrolments."""
    with connect(server, data_dir) as gateway:
        print_outcome("Promoted.", gateway.post(f"/v1/models/{version}/promote", force=force))


@app.command()
def rollback(
    to: Annotated[int, Option(min=0, help="A version.", show_default="the previous weights")] = 0,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Serve earlier weights, keep the enrolments, and hold automatic promotion."""
    with connect(server, data_dir) as gateway:
        print_outcome("Rolled back.", gateway.post("/v1/rollout/rollback", to=to))


@app.command()
def release(server: Server = None, data_dir: DataDir = None) -> None:
    """Allow automatic promotion again, after a rollback."""
    with connect(server, data_dir) as gateway:
        gateway.post("/v1/rollout/release")
    print("Automatic promotion is allowed.")


@app.command()
def history(
    limit: Limit = 100, form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None
) -> None:
    """List what was live when, newest first."""
    with connect(server, data_dir) as gateway:
        changes = gateway.get("/v1/rollout", limit=limit)["changes"]
    print_listing(changes, form, "time", "action", "live", "edge", "reason")
