"""`pulseid edges`."""

from typing import Annotated

import typer

from pulseid.cli.output import Format
from pulseid.cli.remote import DataDir, Form, Server, connect, print_listing
from pulseid.core.errors import PulseidError
from pulseid.wire.rest import segment

app = typer.Typer(help="Show, pin and test edges.", no_args_is_help=True)


@app.command("list")
def list_(form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None) -> None:
    """List each edge's state, model, backlog and drops."""
    with connect(server, data_dir) as gateway:
        edges = gateway.get("/v1/edges")["edges"]
    if form is Format.TABLE:
        edges = [
            edge
            | {"model": edge["model_version"], "pinned": bool(edge["pinned_version"])}
            | {"backlog": edge["backlog_records"], "dropped": edge["dropped_records"]}
            for edge in edges
        ]
    columns = ("model", "pinned", "last_contact", "last_pulse", "backlog", "dropped", "error")
    print_listing(edges, form, "name", "site", "state", *columns)


@app.command()
def receivers(form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None) -> None:
    """List receivers. A quiet one sends but hears no pulse; a silent one has stopped sending."""
    with connect(server, data_dir) as gateway:
        edges = gateway.get("/v1/edges")["edges"]
    rows = [row | {"edge": edge["name"]} for edge in edges for row in edge["receivers"]]
    print_listing(
        rows, form, "name", "site", "edge", "state", "last_contact", "last_pulse", "pulses"
    )


@app.command()
def pin(
    edge: str,
    version: Annotated[int, typer.Argument(min=1)],
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Make one edge serve a version, whatever is live."""
    with connect(server, data_dir) as gateway:
        gateway.call("PUT", f"/v1/edges/{segment(edge)}/pin", json={"version": version})
    print(f"Pinned to version {version}.")


@app.command()
def unpin(edge: str, server: Server = None, data_dir: DataDir = None) -> None:
    """Let an edge follow the live version again."""
    with connect(server, data_dir) as gateway:
        state = gateway.call("DELETE", f"/v1/edges/{segment(edge)}/pin")
    print(f"It follows the live version, {state['live']}.")


@app.command("test")
def self_test(
    edge: Annotated[str, typer.Argument(show_default="any that is connected")] = "",
    form: Form = Format.TABLE,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Send labelled signals through an edge and score its replies. Exit status 1 if it fails."""
    with connect(server, data_dir) as gateway:
        report = gateway.post(f"/v1/edges/{segment(edge)}/self-test")
    print_listing(report["emitters"], form, "name", "sent", "right", "unknown")
    if not report["passed"]:
        raise PulseidError(f"The self-test failed. {report['message']}")
    typer.echo(f"Passed. {report['message']}", err=True)
