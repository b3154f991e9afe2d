"""`pulseid trainer`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pulseid.cli import service_options as shared

app = typer.Typer()


@app.command()
def trainer(
    data_dir: shared.DataDir = None,
    listen: shared.Listen = None,
    credentials: shared.Credentials = None,
    registry: shared.RegistryAddress = None,
    model: Annotated[
        Path | None, Option(help="A model to make live, unless it was also the last one given.")
    ] = None,
    redis_url: Annotated[
        str | None, Option(help="Queue results and feed events through Redis Streams.")
    ] = None,
    webhook_url: Annotated[str | None, Option(help="POST each new unknown emitter here.")] = None,
    retain_days: Annotated[
        float | None, Option(help="Remove results after this long.", show_default="90")
    ] = None,
    retain_gb: Annotated[
        float | None, Option(help="Past this size, the oldest results go.", show_default="20")
    ] = None,
    retrain_after: Annotated[
        int | None,
        Option(help="Retrain at this many new labelled sightings; 0 never.", show_default="200"),
    ] = None,
    metrics_listen: shared.MetricsListen = None,
    log_level: shared.LogLevel = None,
) -> None:
    """Run the trainer. Each option can also be a PULSEID_* environment variable."""
    options = locals().copy()
    from pulseid.runtime.service import run_service
    from pulseid.runtime.settings import load_settings
    from pulseid.trainer.service import serve
    from pulseid.trainer.settings import TrainerSettings

    run_service("trainer", serve, load_settings(TrainerSettings, **options))
