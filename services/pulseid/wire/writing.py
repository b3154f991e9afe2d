"""Writing to a streaming call without losing the reason why it was refused.

In `grpc.aio`, a write that fails because the server has ended the call replaces the server's status
with "Internal error from Core" (grpc/grpc#36066). So a service says in its initial metadata that it
has admitted a call, and nothing is written until then.
"""

import asyncio
from contextlib import suppress
from typing import Any

import grpc

ADMITTED = "pulseid-admitted"


async def write(
    call: grpc.aio.StreamStreamCall[Any, Any] | grpc.aio.StreamUnaryCall[Any, Any], message: object
) -> bool:
    """False if the call has ended. Reading it then gives the reason."""
    if (await call.initial_metadata()).get(ADMITTED):
        with suppress(asyncio.InvalidStateError, grpc.RpcError):
            await call.write(message)
            return True
    return False
