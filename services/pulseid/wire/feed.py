"""The live feed of events: from Redis where there is one, and otherwise from the trainer."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from pulseid.core.errors import InputError, UnavailableError
from pulseid.wire.scalars import is_number
from pulseid.wire.status import translated
from pulseid.wire.v1.trainer_pb2 import Event, Id

EVENTS = "pulseid:events"
_RETRY_S = 0.3
_TIMEOUT_S = 15.0


def open_redis(url: str) -> Any:
    """An asyncio client that never repeats a command by itself, and notices a silent link."""
    from redis.asyncio import Redis  # An edge's install has no Redis client.
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    try:
        return Redis.from_url(
            url,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=_TIMEOUT_S,
            socket_connect_timeout=_TIMEOUT_S,
        )
    except ValueError:
        raise InputError("The Redis URL is not of the form redis://:PASSWORD@HOST:PORT.") from None


def check_event_id(text: str) -> None:
    if text and not is_number(text):
        raise InputError(f"{text[:40]!r} is not the id of an event. Give the last one received.")


async def follow_events(
    trainer: Any, redis_url: str | None, after: str = ""
) -> AsyncGenerator[Event, None]:
    """Events after id `after`, or from now on. A lost link is taken up where it broke off."""
    check_event_id(after)
    feed = _from_redis(redis_url, after) if redis_url else _from_trainer(trainer, after)
    async with aclosing(feed):
        async for event in feed:
            yield event


async def _from_trainer(trainer: Any, after: str) -> AsyncGenerator[Event, None]:
    while True:
        call = trainer.WatchEvents(Id(id=after))
        try:
            with suppress(UnavailableError), translated("trainer"):
                async for event in call:
                    after = event.id
                    if event.kind:
                        yield event
        finally:
            call.cancel()
        await asyncio.sleep(_RETRY_S)


async def _from_redis(url: str, after: str) -> AsyncGenerator[Event, None]:
    from redis.exceptions import RedisError

    async with aclosing(open_redis(url)) as redis:
        while True:
            try:
                if not after:
                    newest = await redis.xrevrange(EVENTS, count=1)
                    after = newest[0][0].decode() if newest else "0"
                for _, entries in await redis.xread({EVENTS: after}, count=64, block=5_000):
                    for key, fields in entries:
                        after = key.decode()
                        yield Event.FromString(fields[b"event"])
            except RedisError:
                await asyncio.sleep(_RETRY_S)
