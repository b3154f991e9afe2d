"""Options that the services' commands share. Each has a PULSEID_* variable of the same name."""

from pathlib import Path
from typing import Annotated

from typer import Option

DataDir = Annotated[Path | None, Option(help="Where state is kept.", show_default="pulseid-data")]
Listen = Annotated[
    str | None, Option(help="host:port, or several with commas. Off loopback it uses TLS.")
]
Credentials = Annotated[
    Path | None,
    Option(help="A folder that `pulseid site` issued.", show_default="the data folder's own"),
]
MetricsListen = Annotated[str | None, Option(help="host:port for Prometheus to scrape.")]
LogLevel = Annotated[str | None, Option(help="debug, info, warning or error.")]
RegistryAddress = Annotated[str | None, Option(help="The registry's host:port.")]
TrainerAddress = Annotated[str | None, Option(help="The trainer's host:port.")]
