"""`pulseid registry`."""

import typer

from pulseid.cli.service_options import Credentials, DataDir, Listen, LogLevel, MetricsListen

app = typer.Typer()


@app.command()
def registry(
    data_dir: DataDir = None,
    listen: Listen = None,
    credentials: Credentials = None,
    metrics_listen: MetricsListen = None,
    log_level: LogLevel = None,
) -> None:
    """Run the model registry. Each option can also be a PULSEID_* environment variable."""
    options = locals().copy()
    from pulseid.registry.service import serve
    from pulseid.registry.settings import RegistrySettings
    from pulseid.runtime.service import run_service
    from pulseid.runtime.settings import load_settings

    run_service("registry", serve, load_settings(RegistrySettings, **options))
