"""The life of a service's process."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from pulseid.runtime.logs import configure_logs
from pulseid.runtime.settings import ServiceSettings

_Settings = TypeVar("_Settings", bound=ServiceSettings)
# With the parent gone, nobody else would end a clean-up that hangs.
_ORPHAN_S = 10.0
_REUSED_BYTES = 16 << 20
_log = logging.getLogger(__name__)


def run_service(
    name: str, serve: Callable[[_Settings], Coroutine[Any, Any, None]], settings: _Settings
) -> None:
    """Run `serve` until SIGTERM or SIGINT cancels it, and let it clean up."""
    configure_logs(name, settings.log_level)
    # glibc gives back, and later faults in again, each freed block that is larger than any that
    # it has seen. Having seen this one, it keeps the memory that messages pass through.
    bytes(_REUSED_BYTES)
    if settings.stop_with_parent:
        stop_with_parent()
    uvloop.run(_until_signalled(serve(settings)))
    _log.info("stopped")


async def _until_signalled(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        # A second signal must not cut the clean-up short.
        task.get_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    with suppress(asyncio.CancelledError):
        await task


def stop_with_parent() -> None:
    """The parent holds standard input's pipe open, so it closes even if the parent is killed."""
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()


def _stop_at_end_of_input() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_ORPHAN_S)
    os._exit(1)
