"""The gateway's process."""

import asyncio
import gc
import logging
import socket
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, cast

import uvicorn

from pulseid.core.errors import ConflictError
from pulseid.gateway.app import create_app
from pulseid.gateway.backends import open_backends
from pulseid.gateway.express import Express
from pulseid.gateway.settings import GatewaySettings
from pulseid.runtime.addresses import Address, is_loopback
from pulseid.runtime.credentials import credentials_for
from pulseid.runtime.metrics import metrics_server

_GRACE_S = 5
# Longer than a receiver's usual pause, so that its next request meets no closing connection.
_KEEP_ALIVE_S = 75

_log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """`run_service` handles signals, by cancelling `serve`."""
        return nullcontext()


async def serve(settings: GatewaySettings) -> None:
    """Answer until cancelled, and then finish the requests in progress."""
    credentials = credentials_for(settings, "gateway")
    address = Address(settings.host, settings.port, tls=not is_loopback(settings.host))
    tls: dict[str, Any] = {}
    if address.tls:
        tls["ssl_keyfile"], tls["ssl_certfile"] = credentials.tls_files()
    with _listen(address) as listener, metrics_server(settings, credentials):
        async with open_backends(settings, credentials) as backends:
            config = uvicorn.Config(
                create_app(backends),
                http=cast(Any, partial(Express, backends)),
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_S,
                timeout_graceful_shutdown=_GRACE_S,
                **tls,
            )
            server = _Server(config)
            gc.freeze()  # What has been imported lives for ever, and need not be scanned again.
            running = asyncio.create_task(server.serve([listener]))
            scheme = "https" if address.tls else "http"
            _log.info("listening", extra={"url": f"{scheme}://{address.target}"})
            try:
                await asyncio.shield(running)
            finally:
                backends.closing.set()
                server.should_exit = True
                await running


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise ConflictError(
            f"Cannot listen on {address.target}: {error.strerror}. Choose another --port or --host."
        ) from None
