"""Links to the hub, which may be away for months."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from pulseid.core.errors import PulseidError, UnavailableError

_LOG_EVERY_S = 60.0
# Services that are started together do not come up together, and that is no cause for a warning.
_START_S = 15.0
_log = logging.getLogger(__name__)


async def keep_trying(peer: str, connect: Callable[[], Awaitable[None]]) -> None:
    """Call `connect` again whenever it ends. gRPC spaces out the attempts on the network."""
    started_at, logged_at = time.monotonic(), -_LOG_EVERY_S
    while True:
        try:
            await connect()
        except PulseidError as error:
            now = time.monotonic()
            expected = isinstance(error, UnavailableError) and now - started_at < _START_S
            if not expected and now - logged_at > _LOG_EVERY_S:
                logged_at = now
                _log.warning("no link: %s", error, extra={"peer": peer})
        # At random, so that a site's edges do not all come back at the same moment.
        await asyncio.sleep(random.uniform(0.1, 0.4))
