"""`pulseid gateway`."""

from typing import Annotated

import typer
from typer import Option

from pulseid.cli import service_options as shared

app = typer.Typer()


@app.command()
def gateway(
    data_dir: shared.DataDir = None,
    host: Annotated[
        str | None, Option(help="Off loopback it uses TLS.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[
        int | None, Option(help="For REST and the console.", show_default="8000")
    ] = None,
    credentials: shared.Credentials = None,
    edge: Annotated[str | None, Option(help="An edge's host:port, or several with commas.")] = None,
    registry: shared.RegistryAddress = None,
    trainer: shared.TrainerAddress = None,
    redis_url: Annotated[str | None, Option(help="Read events from the trainer's Redis.")] = None,
    metrics_listen: shared.MetricsListen = None,
    log_level: shared.LogLevel = None,
) -> None:
    """Run the REST gateway. Each option can also be a PULSEID_* environment variable."""
    options = locals().copy()
    from pulseid.gateway.service import serve
    from pulseid.gateway.settings import GatewaySettings
    from pulseid.runtime.service import run_service
    from pulseid.runtime.settings import load_settings

    run_service("gateway", serve, load_settings(GatewaySettings, **options))
