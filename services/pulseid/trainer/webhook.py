"""A POST for each new unknown emitter: in order, at least once, and across restarts."""

import asyncio
import logging
import time
from contextlib import suppress

import httpx
from google.protobuf.json_format import MessageToDict

from pulseid.core.errors import StorageError
from pulseid.trainer import events, metrics
from pulseid.trainer.store import Connection, Store, fact, set_fact
from pulseid.wire.v1.trainer_pb2 import Event

_POSITION = "webhook_event"
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.5, 60.0
_GIVE_UP_S = 24 * 3_600
_WORTH_REPEATING = (408, 425, 429)

_log = logging.getLogger(__name__)


def start_position(db: Connection, wanted: bool) -> int:
    """A webhook that has just been set is not told of the past."""
    if not wanted:
        db.execute("DELETE FROM facts WHERE name = ?", (_POSITION,))
        return 0
    set_fact(db, _POSITION, position := fact(db, _POSITION, events.last_id(db)))
    return position


async def deliver(store: Store, url: str, after: int) -> None:
    async with httpx.AsyncClient(timeout=10) as client:
        async for number, data in events.follow(store, after, kind="candidate"):
            event, wait_s = Event.FromString(data), _FIRST_WAIT_S
            while not await _settled(client, url, event):
                await asyncio.sleep(wait_s)
                wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            with suppress(StorageError):
                await store.run(set_fact, _POSITION, number)


async def _settled(client: httpx.AsyncClient, url: str, event: Event) -> bool:
    """The URL may hold a secret, so neither it nor an error that quotes it is logged."""
    body = MessageToDict(event, preserving_proto_field_name=True)
    try:
        headers = {"Idempotency-Key": event.id}
        async with client.stream("POST", url, json=body, headers=headers) as reply:
            status, cause = reply.status_code, f"HTTP {reply.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        status, cause = 503, type(error).__name__
    if status < 300:
        metrics.WEBHOOKS.labels("delivered").inc()
        return True
    passing = status >= 500 or status in _WORTH_REPEATING
    again = passing and time.time() < event.time.seconds + _GIVE_UP_S
    metrics.WEBHOOKS.labels("retried" if again else "abandoned").inc()
    _log.warning("the webhook failed", extra={"event": event.id, "cause": cause, "again": again})
    return not again
