"""`pulseid retrain`."""

import time
from typing import Annotated, Any

import typer
from typer import Option

from pulseid.cli.output import Format, progress_bar
from pulseid.cli.remote import DataDir, Form, Limit, Server, connect, print_listing
from pulseid.core.errors import NotFoundError, PulseidError, UnavailableError
from pulseid.wire.rest import RestClient, segment

app = typer.Typer(help="Start, follow and cancel retraining.", no_args_is_help=True)
_POLL_S = 0.25
# A job survives a restart of the trainer, and so should the command that waits for it.
_OUTAGE_S = 120


@app.command()
def start(
    promote: Annotated[bool, Option(help="Make the result live if it passes the gate.")] = True,
    pin: Annotated[str, Option(metavar="EDGE", help="Instead, pin this edge and test it.")] = "",
    seed: Annotated[int, Option(min=0)] = 0,
    wait: Annotated[bool, Option(help="Show progress until it ends.")] = True,
    server: Server = None,
    data_dir: DataDir = None,
) -> None:
    """Learn from operators' labels. The exit status is 1 if the gate rejects the result."""
    with connect(server, data_dir) as gateway:
        job = gateway.post("/v1/jobs", {"promote": promote, "pin_edge": pin, "seed": seed})
        if wait:
            _report(follow_job(gateway, job))
        else:
            print(f"Job {job['id']} is running.")


@app.command()
def follow(server: Server = None, data_dir: DataDir = None) -> None:
    """Show the newest job's progress until it ends."""
    with connect(server, data_dir) as gateway:
        _report(follow_job(gateway, _newest(gateway)))


@app.command()
def cancel(server: Server = None, data_dir: DataDir = None) -> None:
    """Stop the running job. The live model stays."""
    with connect(server, data_dir) as gateway:
        job = gateway.post(f"/v1/jobs/{segment(_newest(gateway)['id'])}/cancel")
    print(f"Job {job['id']} is {job['state']}.")


@app.command("list")
def list_(
    limit: Limit = 20, form: Form = Format.TABLE, server: Server = None, data_dir: DataDir = None
) -> None:
    """List jobs, newest first."""
    with connect(server, data_dir) as gateway:
        jobs = gateway.get("/v1/jobs", limit=limit)["jobs"]
    print_listing(jobs, form, "id", "state", "automatic", "started", "version", "message")


def follow_job(gateway: RestClient, job: dict[str, Any]) -> dict[str, Any]:
    """Show a progress bar, and give the job as it ended."""
    heard_at = time.monotonic()
    with progress_bar() as show:
        while job["state"] == "running":
            show(job["stage"], job["progress"])
            time.sleep(_POLL_S)
            try:
                job, heard_at = gateway.get(f"/v1/jobs/{segment(job['id'])}"), time.monotonic()
            except UnavailableError:
                if time.monotonic() - heard_at > _OUTAGE_S:
                    raise
        show(job["state"].capitalize(), job["progress"])
    return job


def _newest(gateway: RestClient) -> dict[str, Any]:
    jobs: list[dict[str, Any]] = gateway.get("/v1/jobs", limit=1)["jobs"]
    if not jobs:
        raise NotFoundError("There has been no retraining. Begin with `pulseid retrain start`.")
    return jobs[0]


def _report(job: dict[str, Any]) -> None:
    text = f"Job {job['id']}: {job['state']}. {job['message']}"
    tested = job["self_test"] is None or job["self_test"]["passed"]
    if job["state"] not in {"promoted", "pinned", "passed"} or not tested:
        raise PulseidError(text)
    print(text)
