"""`pulseid gallery`."""

import typer

from pulseid.cli.output import Format
from pulseid.cli.remote import DataDir, Form, Server, connect, print_listing, print_outcome
from pulseid.wire.rest import segment

app = typer.Typer(
    help="List, rename and remove a running system's emitters. `pulseid enroll --server` adds one.",
    no_args_is_help=True,
)


@app.command("list")
def list_(form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None) -> None:
    """List every emitter that the live model can name."""
    with connect(server, data_dir) as gateway:
        emitters = gateway.get("/v1/gallery")["emitters"]
    measures = ("rf_mean_mhz", "pw_mean_us", "pri_mean_us")
    rows = [row | {k: (row["features"] or {}).get(k) for k in measures} for row in emitters]
    print_listing(rows, form, "name", "trained", "sightings", "snippets", *measures)


@app.command()
def rename(name: str, new_name: str, server: Server = None, data_dir: DataDir = None) -> None:
    """Give an emitter another name, in stored results too."""
    with connect(server, data_dir) as gateway:
        outcome = gateway.call("PATCH", f"/v1/gallery/{segment(name)}", json={"name": new_name})
    print_outcome("Renamed.", outcome)


@app.command()
def remove(name: str, server: Server = None, data_dir: DataDir = None) -> None:
    """Remove an emitter. Its signals are unknown from then on."""
    with connect(server, data_dir) as gateway:
        print_outcome("Removed.", gateway.call("DELETE", f"/v1/gallery/{segment(name)}"))
