"""The FastAPI application: the routes, the console's files, and the guard before them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from pulseid.core.errors import InputError, NotFoundError
from pulseid.gateway.backends import Backends
from pulseid.gateway.guard import Guard
from pulseid.gateway.problems import Problem, invalid, refusal
from pulseid.gateway.routes import edges, events, health, identify, labels, models, results

_CONSOLE = Path(__file__).parent / "console"


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        description = super().openapi()
        bearer = {"token": {"type": "http", "scheme": "bearer"}}
        description["components"]["securitySchemes"] = bearer
        description["security"] = [{"token": []}]
        return description


def create_app(backends: Backends) -> FastAPI:
    app = _Application(
        title="pulseid",
        version=version("pulseid"),
        summary="Passive recognition of radar and other pulsed emitters.",
        # FastAPI's own API pages load scripts from the internet. The console has one instead.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": {"model": Problem, "description": "A refusal."}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _no_route, RequestValidationError: _invalid},
    )
    app.state.backends = backends
    app.add_middleware(Guard, credentials=backends.credentials)
    # Routes are tried in order, so the busiest come first.
    for topic in (identify, results, events, labels, models, edges, health):
        app.include_router(topic.router)
    app.add_route("/", _console, ["GET"], include_in_schema=False)
    app.mount("/console", StaticFiles(directory=_CONSOLE))
    return app


async def _console(request: Request) -> Response:
    return FileResponse(_CONSOLE / "index.html")


async def _no_route(request: Request, error: HTTPException) -> Response:
    kind = NotFoundError if error.status_code == 404 else InputError
    response = refusal(kind(f"{error.detail}. /openapi.json lists the calls."))
    response.status_code = error.status_code
    response.headers.update(error.headers or {})
    return response


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    return refusal(invalid(error.errors()))
