"""The one table between pulseid's errors and HTTP's statuses, and the body of a refusal."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field
from starlette.responses import Response

from pulseid.core.errors import InputError, PulseidError
from pulseid.gateway.encoding import json_response
from pulseid.wire.status import error_message

_STATUSES = {
    "input": 400,
    "model": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "limit": 413,
    "busy": 429,
    "internal": 500,
    "unavailable": 503,
    "storage": 507,
}
_HEADERS = {
    "unauthenticated": {"WWW-Authenticate": "Bearer"},
    "busy": {"Retry-After": "1"},
    "unavailable": {"Retry-After": "1"},
}


class Problem(BaseModel):
    """The body of every refusal."""

    error: str = Field(description=f"One of: {', '.join(_STATUSES)}.")
    detail: str = Field(description="The cause and the remedy.")


def refusal(error: PulseidError) -> Response:
    message = error_message(error)
    body = {"error": message.kind, "detail": message.message}
    return json_response(body, _STATUSES[message.kind], _HEADERS.get(message.kind))


def invalid(errors: Sequence[Mapping[str, Any]]) -> InputError:
    """The first of pydantic's complaints about a query or a small JSON body."""
    first = errors[0]
    name = str(first["loc"][-1])[:80] if first["loc"] else "query"
    if first["type"] == "extra_forbidden":
        return InputError(f"This call takes no {name!r}. Check its spelling in /openapi.json.")
    if first["type"] == "json_invalid":
        return InputError(f"The body is not JSON (at character {name}). See /openapi.json.")
    return InputError(f"{name}: {first['msg'].removeprefix('Value error, ').rstrip('.')}.")
