"""Links to the hub, which may be away for months."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from pulseid.core.errors import PulseidError

_LOG_EVERY_S = 60.0
_log = logging.getLogger(__name__)


async def keep_trying(peer: str, connect: Callable[[], Awaitable[None]]) -> None:
    """Call `connect` again whenever it ends. gRPC spaces out the attempts on the network."""
    logged_at = -_LOG_EVERY_S
    while True:
        try:
            await connect()
        except PulseidError as error:
            if time.monotonic() - logged_at > _LOG_EVERY_S:
                logged_at = time.monotonic()
                _log.warning("no link: %s", error, extra={"peer": peer})
        # At random, so that a site's edges do not all come back at the same moment.
        await asyncio.sleep(random.uniform(0.1, 0.4))
