"""What the routes share: strict parameters, small JSON bodies, and documented answers."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from fastapi.routing import APIRoute
from google.protobuf.message import Message
from pydantic import BaseModel, ConfigDict, Field
from starlette.datastructures import MutableHeaders

from pulseid.core.errors import LimitError
from pulseid.gateway.backends import Backends
from pulseid.gateway.encoding import Json, json_response, schema_of

MOST_UINT32 = 2**32 - 1
_MOST_JSON_BYTES = 1 << 16

Text = Annotated[str, Field(max_length=512)]
Version = Annotated[int, Path(ge=1, le=MOST_UINT32, description="A model version.", examples=[1])]
EmitterName = Annotated[str, Path(max_length=512, description="The emitter.", examples=["Harbour"])]
Identifier = Annotated[str, Path(max_length=512, description="As the list gives it.")]


class Strict(BaseModel):
    """A misspelt name is refused, because ignoring it would change the answer silently."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Page(Strict):
    limit: int = Field(100, ge=1, le=1000, description="The most rows to list, newest first.")
    page: Text = Field("", description="`next_page` of the previous answer.")


class _JsonRoute(APIRoute):
    """Reads a declared body as JSON whatever its content type, since `curl -d` calls it a form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def as_json(request: Request) -> Response:
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            request = Request(request.scope, request.receive)
            if len(await request.body()) > _MOST_JSON_BYTES:
                raise LimitError("This call takes a small JSON object. See /openapi.json.")
            return await handler(request)

        return as_json if self.body_field else handler


def topic(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_JsonRoute)


def gives(kind: type[Message] | Json, status: int = 200, media: str = "application/json") -> Any:
    """A route's `responses`, from a message or a schema."""
    schema = kind if isinstance(kind, dict) else schema_of(kind.DESCRIPTOR)
    return {status: {"description": "Done.", "content": {media: {"schema": schema}}}}


def example(value: Json) -> Any:
    """A body's `openapi_examples`."""
    return {"example": {"value": value}}


async def rolled_out(system: Backends, outcome: object, status: int = 200) -> Response:
    """Answer a change of model once the edges serve it."""
    await system.edges.catch_up(system.registry)
    return json_response(outcome, status)
