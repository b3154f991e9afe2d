"""A gRPC server as every service runs it: guarded, with health, reflection and metrics."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from pulseid.core.errors import ConflictError
from pulseid.runtime.addresses import parse_address
from pulseid.runtime.credentials import Credentials
from pulseid.runtime.metrics import metrics_server
from pulseid.runtime.settings import ServiceSettings
from pulseid.runtime.tokens import Role
from pulseid.wire.channel import SERVER_OPTIONS
from pulseid.wire.guard import Guard

# Every edge holds one stream to the registry and one to the trainer.
HUB_STREAMS = 4_096
_GRACE_S = 1.0
_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """Operators may call every method. `roles` says who else may; None is anyone at all."""

    descriptor: ServiceDescriptor
    servicer: object
    roles: Mapping[str, Collection[Role] | None] = field(default_factory=dict)


class Server:
    def __init__(self, names: Sequence[str]) -> None:
        self.ports: list[int] = []
        self.health = health.aio.HealthServicer()
        self._names = ["", *names]

    async def set_ready(self, ready: bool = True) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in self._names:
            await self.health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)


@asynccontextmanager
async def grpc_server(
    settings: ServiceSettings,
    credentials: Credentials,
    services: Sequence[Service],
    most_streams: int = HUB_STREAMS,
) -> AsyncIterator[Server]:
    """Listen until the block ends. Health says "not serving" until `set_ready`."""
    names = [service.descriptor.full_name for service in services]
    server = Server(names)
    await server.set_ready(False)
    mirror = reflection.aio.ReflectionServicer([*names, _HEALTH.full_name, _REFLECTION.full_name])
    standard = [
        Service(_HEALTH, server.health, {"Check": None, "Watch": set(Role)}),
        Service(_REFLECTION, mirror, {"ServerReflectionInfo": set(Role)}),
    ]
    guard = Guard(credentials, most_streams)
    transport = grpc.aio.server(
        handlers=[_handlers(service, guard) for service in [*services, *standard]],
        options=SERVER_OPTIONS,
    )
    server.ports = [_bind(transport, text, credentials) for text in settings.listen.split(",")]
    with metrics_server(settings, credentials):
        await transport.start()
        _log.info("listening", extra={"listen": settings.listen})
        cutting = asyncio.create_task(guard.cut_revoked())
        try:
            yield server
        finally:
            cutting.cancel()
            await server.set_ready(False)
            await transport.stop(_GRACE_S)


def _handlers(service: Service, guard: Guard) -> grpc.GenericRpcHandler:
    handlers = {
        method.name: guard.handler(
            method, getattr(service.servicer, method.name), service.roles.get(method.name, ())
        )
        for method in service.descriptor.methods
    }
    return grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)


def _bind(transport: grpc.aio.Server, text: str, credentials: Credentials) -> int:
    address = parse_address(text)
    try:
        if not address.tls:
            return transport.add_insecure_port(address.target)
        key, certificate = credentials.tls_files()
        proof = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
        return transport.add_secure_port(address.target, proof)
    except RuntimeError:
        raise ConflictError(
            f"Cannot listen on {address.target}: the port is in use, or the address is not this "
            "machine's. Choose another."
        ) from None
