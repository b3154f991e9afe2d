"""The services behind the gateway."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import grpc
from fastapi import Depends, Request

from pulseid.gateway.edges import Edge, Edges
from pulseid.gateway.settings import GatewaySettings
from pulseid.runtime.credentials import Credentials
from pulseid.wire.channel import dial
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.feed import open_redis
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.status import translated
from pulseid.wire.v1 import trainer_pb2_grpc

# The slowest call is a promotion that embeds a whole gallery again.
_TRAINER_TIMEOUT_S = 300.0
_Reply = TypeVar("_Reply")


@dataclass(frozen=True)
class Backends:
    credentials: Credentials
    edges: Edges
    registry: RegistryClient
    trainer: "trainer_pb2_grpc.TrainerAsyncStub"
    redis_url: str | None
    closing: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def open_backends(
    settings: GatewaySettings, credentials: Credentials
) -> AsyncIterator[Backends]:
    """Channels connect by themselves, so the services may start in any order."""
    redis_url = settings.redis_url.get_secret_value() if settings.redis_url else None
    if redis_url:
        await open_redis(redis_url).aclose()  # A malformed URL stops the start, not each stream.
    async with AsyncExitStack() as stack:

        def channel(address: str) -> grpc.aio.Channel:
            opened = dial(address, credentials)
            stack.push_async_callback(opened.close)
            return opened

        addresses = dict.fromkeys(address.strip() for address in settings.edge.split(","))
        edges = [Edge(address, EdgeClient(channel(address))) for address in addresses]
        for edge in edges:
            stack.push_async_callback(edge.client.close)
            stack.callback(asyncio.create_task(edge.watch()).cancel)
            stack.callback(asyncio.create_task(edge.batcher.run()).cancel)
        yield Backends(
            credentials,
            Edges(edges),
            RegistryClient(channel(settings.registry)),
            trainer_pb2_grpc.TrainerStub(channel(settings.trainer)),
            redis_url,
        )


async def ask(method: Callable[..., Awaitable[_Reply]], request: object) -> _Reply:
    """Call one of the trainer's methods."""
    with translated("trainer"):
        return await method(request, timeout=_TRAINER_TIMEOUT_S)


async def _backends(request: Request) -> Backends:
    backends: Backends = request.app.state.backends
    return backends


System = Annotated[Backends, Depends(_backends)]
