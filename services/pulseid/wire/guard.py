"""What stands before every gRPC method: who is calling, whether they may, and how it ended."""

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from prometheus_client import Counter, Gauge

from pulseid.core.errors import (
    BusyError,
    ForbiddenError,
    InputError,
    PulseidError,
    UnauthenticatedError,
)
from pulseid.core.names import checked_name
from pulseid.runtime.credentials import Credentials
from pulseid.runtime.tokens import Identity, Role
from pulseid.wire.status import kind_of, status_of
from pulseid.wire.writing import ADMITTED

Context = grpc.aio.ServicerContext[Any, Any]

_log = logging.getLogger(__name__)
_caller: ContextVar[Identity] = ContextVar("caller")
_CALLS = Counter("pulseid_grpc_calls", "gRPC calls that ended.", ["method", "outcome"])
_STREAMS = Gauge("pulseid_grpc_open_streams", "Streaming gRPC calls in progress.")


def caller() -> Identity:
    """Who made the call that is being handled."""
    return _caller.get()


def edge_name(claimed: str) -> str:
    """The calling edge's name. Only an operator may speak for an edge of its choice."""
    identity = caller()
    if identity.role == Role.OPERATOR:
        return checked_name(claimed, "edge's name") if claimed else ""
    if claimed not in {"", identity.name}:
        raise ForbiddenError(f"This credential is for the edge {identity.name!r}, and no other.")
    return identity.name


def internal_error() -> PulseidError:
    """Log the exception being handled, and give what the caller may know of it."""
    _log.exception("a call failed")
    return PulseidError("The service failed on this call. Its log has the cause.")


class Guard:
    def __init__(self, credentials: Credentials, most_streams: int) -> None:
        self._credentials = credentials
        self._most_streams = most_streams
        self._streams: dict[asyncio.Timeout, Identity] = {}

    def handler(
        self, method: MethodDescriptor, work: Callable[..., Any], roles: Collection[Role] | None
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Operators and `roles` may call; or anyone, if it is None.

        Every method is registered as a two-way stream, which looks the same on the wire. gRPC
        would otherwise read a stranger's whole message before the credential is looked at.
        """

        async def handle(_: object, context: Context) -> None:
            outcome = "cancelled"
            try:
                try:
                    if roles is not None:
                        self._admit(context, method, roles)
                    if method.client_streaming or method.server_streaming:
                        await self._run_stream(method, work, context)
                    else:
                        await _run(method, work, context)
                    outcome = "ok"
                except (PulseidError, grpc.aio.BaseError):
                    raise
                except Exception:
                    raise internal_error() from None
            except PulseidError as error:
                outcome = kind_of(error)
                code, details, trailers = status_of(error)
                context.set_code(code)
                context.set_details(details)
                context.set_trailing_metadata(trailers)
            except grpc.aio.InternalError:
                pass  # the caller went away while a reply was being written
            finally:
                _CALLS.labels(method.name, outcome).inc()

        return grpc.stream_stream_rpc_method_handler(handle, response_serializer=_serialized)

    async def cut_revoked(self) -> None:
        """End the open streams of credentials that are revoked, for as long as this runs."""
        while True:
            await asyncio.sleep(0.5)
            for cut, identity in self._streams.items():
                if self._credentials.is_revoked(identity) and not cut.expired():
                    cut.reschedule(0)

    def _admit(self, context: Context, method: MethodDescriptor, roles: Collection[Role]) -> None:
        metadata: Any = context.invocation_metadata() or ()
        scheme, _, token = dict(metadata).get("authorization", "").partition(" ")
        identity = self._credentials.identify(token if scheme.lower() == "bearer" else "")
        if identity.role != Role.OPERATOR and identity.role not in roles:
            raise ForbiddenError(
                f"A credential of the {identity.role} role may not call {method.name}."
            )
        _caller.set(identity)

    async def _run_stream(
        self, method: MethodDescriptor, work: Callable[..., Any], context: Context
    ) -> None:
        # gRPC's own limit on calls would refuse health checks too.
        if len(self._streams) >= self._most_streams:
            raise BusyError(f"All {self._most_streams} streams are in use. Close one, or wait.")
        cut = asyncio.timeout(None)
        try:
            async with cut:
                self._streams[cut] = caller()
                if method.client_streaming:
                    await context.send_initial_metadata(((ADMITTED, "yes"),))
                with _STREAMS.track_inprogress():
                    await _run(method, work, context)
        except TimeoutError:
            if not cut.expired():
                raise
            raise UnauthenticatedError("The token has been revoked.") from None
        finally:
            del self._streams[cut]


async def _run(method: MethodDescriptor, work: Callable[..., Any], context: Context) -> None:
    request: object = (requests := _requests(method, context))
    if not method.client_streaming:
        request = await anext(requests, None)
        await requests.aclose()
        if request is None:
            raise InputError(f"The call to {method.name} ended before its message.")
    result = work(request, context)
    if inspect.isasyncgen(result):
        async with aclosing(result):
            async for reply in result:
                await context.write(reply)
    elif (reply := await result) is not None:
        await context.write(reply)


async def _requests(method: MethodDescriptor, context: Context) -> AsyncGenerator[Message, None]:
    kind = GetMessageClass(method.input_type)
    while isinstance(data := await context.read(), bytes):
        try:
            message = kind.FromString(data)
        except DecodeError:
            raise InputError(f"The message is not a valid {method.input_type.name}.") from None
        del data
        yield message


def _serialized(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()
