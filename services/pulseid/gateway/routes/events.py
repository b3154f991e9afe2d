"""The live event stream."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Query, Request, Response
from prometheus_client import Gauge
from pydantic import Field
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from pulseid.core import limits
from pulseid.core.errors import BusyError
from pulseid.gateway.backends import Backends, System
from pulseid.gateway.encoding import json_bytes, schema_of
from pulseid.gateway.routes.common import Strict, gives, topic
from pulseid.runtime.tokens import Identity
from pulseid.wire.feed import follow_events
from pulseid.wire.v1.trainer_pb2 import Event

router = topic("Results")
_EVENT_ID = "^[0-9]{0,18}$"
_CHECK_S = 0.5
# Proxies close a connection that stays silent.
_CHECKS_A_HEARTBEAT = 20
_LINE = {
    "type": "object",
    "properties": {
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": schema_of(Event.DESCRIPTOR),
        }
    },
}

_open: set[Response] = set()
Gauge("pulseid_http_event_streams", "Open event streams.").set_function(lambda: len(_open))


class Resuming(Strict):
    after: str = Field("", pattern=_EVENT_ID, description="Begin after this event, instead of now.")


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(_open) >= limits.OPEN_STREAMS:
            raise BusyError(f"All {limits.OPEN_STREAMS} event streams are in use. Close one.")
        _open.add(self)
        try:
            await super().__call__(scope, receive, send)
        finally:
            _open.remove(self)


@router.get(
    "/v1/events",
    summary="Follow events",
    response_class=Response,
    responses=gives(_LINE, media="text/event-stream"),
)
async def follow(
    system: System,
    request: Request,
    options: Annotated[Resuming, Query()],
    last_event_id: Annotated[str, Header(pattern=_EVENT_ID, description="As `after`.")] = "",
) -> Response:
    """Server-sent events: trains as they change, new unknowns, labels, models, jobs and edges."""
    lines = _lines(system, request.user, last_event_id or options.after)
    return _EventStream(lines, headers={"X-Accel-Buffering": "no"})


async def _lines(system: Backends, caller: Identity, after: str) -> AsyncIterator[bytes]:
    waiting: asyncio.Queue[Event] = asyncio.Queue(1)

    async def read() -> None:
        async with aclosing(follow_events(system.trainer, system.redis_url, after)) as events:
            async for event in events:
                await waiting.put(event)

    reader, idle = asyncio.create_task(read()), 0
    try:
        while not (
            reader.done() or system.closing.is_set() or system.credentials.is_revoked(caller)
        ):
            try:
                event = await asyncio.wait_for(waiting.get(), _CHECK_S)
            except TimeoutError:
                if (idle := idle + 1) % _CHECKS_A_HEARTBEAT == 0:
                    yield b":\n\n"
            else:
                head = f"id: {event.id}\nevent: {event.kind}\ndata: "
                yield head.encode() + json_bytes(event) + b"\n\n"
    finally:
        reader.cancel()
