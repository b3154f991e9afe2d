"""A request that comes as several messages."""

import asyncio
from collections.abc import AsyncIterator

from pulseid.core.errors import InputError
from pulseid.wire.v1.edge_pb2 import Request

# A request that stops half way holds its receiver's turn no longer than this.
_TIMEOUT_S = 120.0


class Parts:
    """The messages that follow `first`, and belong to it."""

    def __init__(self, first: Request, messages: AsyncIterator[Request] | None = None) -> None:
        self.more = first.more
        self._kind = first.WhichOneof("signal")
        self._messages = messages

    async def next(self) -> Request:
        part = await self._read()
        if part is None:
            raise InputError("The request promised more, and none came. Clear `more` at its end.")
        if self._kind not in {"samples", "features"} or part.WhichOneof("signal") != self._kind:
            raise InputError(
                "Only samples and feature rows can be continued, each by its own kind."
            )
        return part

    async def skip(self) -> None:
        """Pass over what is left of a refused request, so that it is not read as new ones."""
        while self.more:
            await self._read()

    async def _read(self) -> Request | None:
        self.more, part = False, None
        if self._messages is not None:
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    part = await anext(self._messages, None)
            except TimeoutError:
                return None
            self.more = part is not None and part.more
        return part
