"""`pulseid candidates`."""

from typing import Annotated

import typer

from pulseid.cli.output import Format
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
from pulseid.cli.results import Since, Site, Until
from pulseid.wire.rest import segment

app = typer.Typer(help="List and label unknown emitters.", no_args_is_help=True)


@app.command("list")
def list_(
    site: Site = "",
    since: Since = "",
    until: Until = "",
    limit: Limit = 100,
    form: Form = Format.TABLE,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """List unknown signals that look like one emitter each, the most heard first."""
    with connect(server, data_dir) as gateway:
        found = gateway.get("/v1/candidates", site=site, since=since, until=until, limit=limit)
    columns = ("id", *MEASURES, "pulses", "sites", "last_seen", "best_match")
    print_listing(found["candidates"], form, *columns)


@app.command()
def label(
    candidate: Annotated[str, typer.Argument(help="Its id in the list.")],
    name: str,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Name a candidate, which enrols it at once. `pulseid results undo` takes that back."""
    with connect(server, data_dir) as gateway:
        outcome = gateway.post(f"/v1/candidates/{segment(candidate)}/label", {"name": name})
    print_outcome(f"Enrolled, as label {outcome['label']['id']}.", outcome)
