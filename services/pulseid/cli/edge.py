"""`pulseid edge`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pulseid.cli import service_options as shared

app = typer.Typer()


@app.command()
def edge(
    data_dir: shared.DataDir = None,
    listen: shared.Listen = None,
    credentials: shared.Credentials = None,
    registry: shared.RegistryAddress = None,
    trainer: shared.TrainerAddress = None,
    name: Annotated[
        str | None, Option(help="Its name, if it has no --credentials.", show_default="local")
    ] = None,
    site: Annotated[
        str | None, Option(help="The site of receivers that name none.", show_default="its name")
    ] = None,
    model: Annotated[
        Path | None, Option(help="A model to serve until the registry has given one.")
    ] = None,
    spool_mib: Annotated[
        float | None, Option(help="Past this, the oldest results go.", show_default="1024")
    ] = None,
    receiver_idle_s: Annotated[
        float | None, Option(help="End a stream that is silent this long.", show_default="600")
    ] = None,
    metrics_listen: shared.MetricsListen = None,
    log_level: shared.LogLevel = None,
) -> None:
    """Run the edge daemon. Each option can also be a PULSEID_* environment variable."""
    options = locals().copy()
    from pulseid.core.jit import load_without_blas
    from pulseid.edge.service import serve
    from pulseid.edge.settings import EdgeSettings
    from pulseid.runtime.service import run_service
    from pulseid.runtime.settings import load_settings

    settings = load_settings(EdgeSettings, **options)
    load_without_blas()
    run_service("edge", serve, settings)
