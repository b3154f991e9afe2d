"""The FastAPI application: the routes, the console's files, and the guard before them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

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


class _ShortCut:
    """Calls the identifying routes directly. They take the raw request and give a response, so
    FastAPI's routing and injection would only add to their time.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._routes = {r.path: r for r in identify.router.routes if isinstance(r, APIRoute)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"])
        if route is None or scope["method"] != "POST":
            await self._app(scope, receive, send)
        else:
            scope["route"] = route
            response = await route.endpoint(Request(scope, receive))
            await response(scope, receive, send)


def create_app(backends: Backends) -> FastAPI:
    app = _Application(
        title="pulseid",
        version=version("pulseid"),
        summary="Passive recognition of radar and other pulsed emitters.",
        # FastAPI's own API pages load scripts from the internet. The console has one instead.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={"default": {"model": Problem, "description": "A refusal."}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _no_route, RequestValidationError: _invalid},
    )
    app.state.backends = backends
    app.add_middleware(_ShortCut)
    app.add_middleware(Guard, credentials=backends.credentials)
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
