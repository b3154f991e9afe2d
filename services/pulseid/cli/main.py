"""The `pulseid` command. Each subcommand is a module with a Typer `app`, imported when it runs."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from pulseid.core.errors import InputError, PulseidError

# The extra that installs each optional library.
_EXTRAS = {
    **dict.fromkeys(
        ["fastapi", "starlette", "uvicorn", "httptools", "simdjson", "redis"], "server"
    ),
    **dict.fromkeys(["tensorflow", "keras"], "train"),
    "matplotlib": "plot",
}

# These spend most of their time loading Numba, whose objects are never garbage. The edge sets the
# collector back once it is ready.
_QUICK = {"identify", "enroll", "evaluate", "inspect", "edge"}

COMMANDS = {
    "identify": "Name the emitters in pulse lists, feature tables or recordings.",
    "enroll": "Teach a new emitter from a few pulses, with no training.",
    "train": "Train a model on labelled pulses, features or I/Q.",
    "evaluate": "Score a model on labelled data.",
    "inspect": "Say what a file holds, and what was assumed in reading it.",
    "simulate": "Write pulse lists, feature tables and recordings of invented emitters.",
    "demo": "Start the system and watch it learn a new emitter.",
    "up": "Run the whole system on this machine.",
    "models": "List, publish, promote and roll back model versions.",
    "gallery": "List, rename and remove enrolled emitters.",
    "results": "List, export, correct and follow what the system has heard.",
    "candidates": "List and label unknown emitters.",
    "retrain": "Start, follow and cancel retraining.",
    "edges": "Show, pin and test edges.",
    "site": "Issue credentials; back up and restore the data folder.",
    "edge": "Run the edge daemon.",
    "registry": "Run the model registry.",
    "trainer": "Run the trainer.",
    "gateway": "Run the REST gateway and the console.",
}


def main() -> None:
    # Threads only slow down the small matrices here, and take long to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in _QUICK:
        gc.set_threshold(200_000)
    try:
        if name in COMMANDS:
            app = import_module(f"pulseid.cli.{name}").app
            app._add_completion = False
            typer.main.get_command(app)(arguments, prog_name=f"pulseid {name}")
        else:
            _overview()([name, *arguments], prog_name="pulseid")
    except PulseidError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        extra = _EXTRAS[error.name]
        sys.exit(f'error: This needs {error.name}. In the checkout, run: pip install ".[{extra}]"')
    finally:
        gc.freeze()  # Spares the exit its last collections.


def _overview() -> typer.Typer:
    """The list of commands, built without importing any."""
    app = typer.Typer(add_completion=False)

    @app.callback(invoke_without_command=True)
    def pulseid(
        version: Annotated[bool, typer.Option("--version", help="Print it.")] = False,
    ) -> None:
        """Passive recognition of radar and other pulsed emitters."""
        if version:
            print(import_module("importlib.metadata").version("pulseid"))

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app
