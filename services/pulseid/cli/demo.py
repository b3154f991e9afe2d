"""`pulseid demo`."""

import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pulseid.cli import story
from pulseid.cli.remote import connect
from pulseid.core.errors import UnavailableError
from pulseid.runtime.processes import free_port
from pulseid.wire.rest import RestClient

app = typer.Typer()
_PATIENCE_S = 600
_LOG_LINES = 60


@app.command()
def demo(
    server: Annotated[
        str | None, Option(help="Play against this gateway, instead of starting a system.")
    ] = None,
    keep_playing: Annotated[
        bool, Option("--keep-playing", help="Then go on as a receiver, until Ctrl-C.")
    ] = False,
    seed: Annotated[int, Option(min=0, help="For the simulated scenes.")] = 0,
    notice: Annotated[
        str, Option(envvar="PULSEID_DEMO_NOTICE", help="A line to print before and after.")
    ] = "",
) -> None:
    """Start the system in a temporary folder, and watch it learn a new emitter."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    told = False
    if notice:
        typer.echo(notice)
    try:
        with _running(server) if server else _temporary_system(keep_playing) as gateway:
            # After a restart, whatever the operator has since done in the console stays done.
            if not (keep_playing and story.was_told(gateway)):
                story.play(gateway, seed)
            told = True
            if notice:
                typer.echo(f"\n{notice}")
            if keep_playing:
                story.keep_playing(gateway, seed)
    except KeyboardInterrupt:
        raise typer.Exit(0 if told else 130) from None


@contextmanager
def _running(server: str) -> Iterator[RestClient]:
    """It may have been started at the same moment as the demo."""
    deadline = time.monotonic() + _PATIENCE_S
    with connect(server) as gateway:
        typer.echo(f"Waiting for {server}.", err=True)
        while True:
            try:
                gateway.get("/readyz")
                gateway.get("/v1/status")
                break
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)
        yield gateway


@contextmanager
def _temporary_system(show_console: bool) -> Iterator[RestClient]:
    from pulseid.wire.local import LocalSystem

    for needed in ("fastapi", "tensorflow"):
        if find_spec(needed) is None:
            import_module(needed)  # Its error says which extra to install, before any work.
    with (
        tempfile.TemporaryDirectory(prefix="pulseid-demo-") as folder,
        Path(folder, "services.log").open("a+b") as log,
    ):
        system = LocalSystem(Path(folder), free_port())
        for child in system.children.values():
            child.log = log
            child.settings |= {"retrain_after": "0", "webhook_url": ""}
        try:
            typer.echo("Starting the registry, trainer, edge and gateway.", err=True)
            typer.echo("The very first start compiles kernels, and takes longer.", err=True)
            system.start()
            if show_console:
                typer.echo(f"Console: {system.url}\nToken:   {system.token}")
            with RestClient(system.url, system.token) as gateway:
                yield gateway
        except Exception:
            log.seek(0)
            typer.echo(b"".join(log.readlines()[-_LOG_LINES:]), err=True)
            raise
        finally:
            system.stop()
