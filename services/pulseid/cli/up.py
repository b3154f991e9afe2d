"""`pulseid up`."""

import os
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pulseid.core.errors import ConflictError, InputError
from pulseid.runtime.folders import DEFAULT_DATA_DIR, private_folder, sole_owner
from pulseid.runtime.logs import configure_logs
from pulseid.runtime.processes import is_free

if TYPE_CHECKING:
    from pulseid.wire.local import LocalSystem

app = typer.Typer()
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@app.command()
def up(
    data_dir: Annotated[
        Path, Option(envvar="PULSEID_DATA_DIR", help="Where state is kept.")
    ] = DEFAULT_DATA_DIR,
    port: Annotated[
        int, Option(envvar="PULSEID_PORT", min=1, max=65535, help="For REST and the console.")
    ] = 8000,
    model: Annotated[
        Path | None,
        Option(envvar="PULSEID_MODEL", help="Make this model live, unless it was given before."),
    ] = None,
    redis_url: Annotated[
        str | None, Option(envvar="PULSEID_REDIS_URL", help="Queue results and events in Redis.")
    ] = None,
    share: Annotated[
        list[str] | None,
        Option(
            envvar="PULSEID_SHARE",
            metavar="HOST",
            help="Let other machines' edges and receivers join over TLS, on ports 7401 to 7403. "
            "HOST is this machine's name or address, as they will write it.",
        ),
    ] = None,
    metrics_port: Annotated[
        int | None,
        Option(
            envvar="PULSEID_METRICS_PORT",
            min=1,
            max=65533,
            help="Serve the registry's metrics here; the trainer's and the edge's on the next two.",
        ),
    ] = None,
) -> None:
    """Run the whole system on this machine, until Ctrl-C. A service that dies is restarted."""
    from pulseid.wire.local import LocalSystem

    if model is not None and not model.is_file():
        raise InputError(f"There is no model file at {model}. Make one with `pulseid train`.")
    configure_logs("up", "info")
    with sole_owner(private_folder(data_dir)):
        if not is_free(port):
            raise ConflictError(f"Port {port} is in use. Give another with --port.")
        system = LocalSystem(data_dir, port, model, redis_url, share or (), metrics_port)
        with suppress(KeyboardInterrupt):
            _run(system)


def _run(system: "LocalSystem") -> None:
    try:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        typer.echo("Starting. The very first start compiles kernels, and takes longer.", err=True)
        system.start()
        token_file = shlex.quote(str(system.data_dir / "token"))
        token = (
            "the one in PULSEID_TOKEN" if os.environ.get("PULSEID_TOKEN") else f"cat {token_file}"
        )
        typer.echo(
            f"pulseid is ready.\n  Console and REST:    {system.url}\n"
            f"  gRPC for receivers:  {system.addresses['edge']}\n  Token:               {token}"
        )
        while True:
            time.sleep(0.2)
            system.supervise()
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        system.stop()
