"""Prometheus's scrape port, under the same rules as every other: a credential, and TLS."""

import socket
import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from socketserver import ThreadingMixIn
from typing import Any, cast
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app

from pulseid.core.errors import ConflictError, UnauthenticatedError
from pulseid.runtime.addresses import parse_address
from pulseid.runtime.credentials import Credentials
from pulseid.runtime.settings import ServiceSettings
from pulseid.runtime.tokens import Role


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)


class _Handler(WSGIRequestHandler):
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # a caller that hangs up, stalls or fails the TLS handshake
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would bury the service's own."""


@contextmanager
def metrics_server(settings: ServiceSettings, credentials: Credentials) -> Iterator[None]:
    """Serve this process's metrics to operators on `metrics_listen`, if that is set."""
    if settings.metrics_listen is None:
        yield
        return
    address = parse_address(settings.metrics_listen)
    metrics = make_wsgi_app()

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        token = environ.get("HTTP_AUTHORIZATION", "").removeprefix("Bearer ")
        try:
            if credentials.identify(token).role == Role.OPERATOR:
                return cast(Iterable[bytes], metrics(environ, respond))
            respond("403 Forbidden", [])
        except UnauthenticatedError:
            respond("401 Unauthorized", [("WWW-Authenticate", "Bearer")])
        return [b"Metrics need an operator's token.\n"]

    try:
        server = _Server(address.host, address.port)
    except OSError as error:
        raise ConflictError(f"Cannot serve metrics on {address.target}: {error}.") from None
    with server:
        if address.tls:
            key, certificate = credentials.tls_files()
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(certificate, key)
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.set_app(app)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
