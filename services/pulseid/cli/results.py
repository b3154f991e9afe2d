"""`pulseid results`."""

import sys
import time
from contextlib import suppress
from typing import Annotated

import orjson
import typer
from typer import Argument, Option

from pulseid.cli.output import Format, note, print_json
from pulseid.cli.remote import (
    MEASURES,
    DataDir,
    Form,
    Limit,
    Server,
    connect,
    print_listing,
    print_outcome,
)
from pulseid.core.errors import NotFoundError, UnavailableError
from pulseid.wire.rest import segment

app = typer.Typer(
    help="List, export, correct and follow what the system has heard.", no_args_is_help=True
)
Site = Annotated[str, Option(help="Only this site.", show_default=False)]
Since = Annotated[str, Option(metavar="UTC", help="As 2026-03-01T12:00Z.", show_default=False)]
Until = Annotated[str, Option(metavar="UTC", help="Likewise.", show_default=False)]
Label = Annotated[str, Option(help="Only this emitter, or `unknown`.", show_default=False)]
Receiver = Annotated[str, Option(help="Only this receiver.", show_default=False)]
TrainId = Annotated[str, Argument(help="Its id in `pulseid results trains`.")]


@app.command()
def emitters(
    site: Site = "",
    label: Label = "",
    since: Since = "",
    until: Until = "",
    interval: Annotated[str, Option(metavar="hour|day", help="A row for each.")] = "",
    limit: Limit = 1000,
    form: Form = Format.TABLE,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """List emitters by site and time."""
    query = {"site": site, "label": label, "since": since, "until": until, "limit": limit}
    with connect(server, data_dir) as gateway:
        rows = gateway.get("/v1/emitters", interval=interval, **query)["emitters"]
    print_listing(rows, form, "label", "site", *MEASURES, "pulses", "first_seen", "last_seen")


@app.command()
def trains(
    site: Site = "",
    label: Label = "",
    receiver: Receiver = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = 100,
    form: Form = Format.TABLE,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """List trains, newest first."""
    query = {"site": site, "label": label, "since": since, "until": until, "limit": limit}
    with connect(server, data_dir) as gateway:
        rows = gateway.get("/v1/trains", receiver=receiver, **query)["trains"]
    print_listing(rows, form, "id", "label", "confidence", *MEASURES, "pulses", "site", "last_seen")


@app.command()
def show(train: TrainId, server: Server = None, data_dir: DataDir = None) -> None:
    """Print all that is stored of a train, as JSON."""
    with connect(server, data_dir) as gateway:
        print_json(gateway.get(f"/v1/trains/{segment(train)}"))


@app.command()
def export(
    rows: Annotated[str, Option(metavar="trains|sightings", help="What a row is.")] = "trains",
    form: Annotated[str, Option("--format", metavar="csv|json")] = "csv",
    site: Site = "",
    label: Label = "",
    receiver: Receiver = "",
    since: Since = "",
    until: Until = "",
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Write every matching result to standard output, with UTC times and model versions."""
    query = {"site": site, "label": label, "receiver": receiver, "since": since, "until": until}
    with connect(server, data_dir) as gateway:
        sys.stdout.buffer.writelines(
            gateway.download("/v1/export", rows=rows, format=form, **query)
        )


@app.command()
def follow(
    after: Annotated[str, Option(metavar="ID", help="Begin after this event, not now.")] = "",
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Print each event as a line of JSON, until Ctrl-C. A lost link is made again."""
    with connect(server, data_dir) as gateway, suppress(KeyboardInterrupt):
        gateway.get("/healthz")
        while True:
            try:
                for event in gateway.events(after):
                    after = event["id"]
                    print(orjson.dumps(event).decode(), flush=True)
            except UnavailableError as error:
                note(str(error))
                time.sleep(2)


@app.command()
def correct(train: TrainId, name: str, server: Server = None, data_dir: DataDir = None) -> None:
    """Give a train its right name, or `unknown`."""
    with connect(server, data_dir) as gateway:
        outcome = gateway.post(f"/v1/trains/{segment(train)}/label", {"name": name})
    print_outcome(f"Corrected, as label {outcome['label']['id']}.", outcome)


@app.command()
def labels(
    limit: Limit = 100, form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None
) -> None:
    """List operators' labels and enrolments, newest first."""
    with connect(server, data_dir) as gateway:
        rows = gateway.get("/v1/labels", limit=limit)["labels"]
    print_listing(rows, form, "id", "name", "source", "time", "sightings", "snippets", "undone")


@app.command()
def undo(
    label: Annotated[str, Argument(help="Its id.", show_default="the newest")] = "",
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Take back a label or an enrolment."""
    with connect(server, data_dir) as gateway:
        if not label:
            given = gateway.get("/v1/labels", limit=1000)["labels"]
            label = next((row["id"] for row in given if not row["undone"]), "")
        if not label:
            raise NotFoundError("There is no label to undo.")
        print_outcome(
            f"Undid label {label}.", gateway.call("DELETE", f"/v1/labels/{segment(label)}")
        )
