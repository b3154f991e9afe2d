"""What stands before every route: the credential, the limits on bodies, refusals and metrics.

It is plain ASGI, which costs microseconds. It refuses before routing, so a new route is for
operators only until it is listed here.
"""

import asyncio
import time
import traceback
from functools import cache

from prometheus_client import Counter, Gauge, Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pulseid.core import limits
from pulseid.core.errors import BusyError, ForbiddenError, InputError, LimitError, PulseidError
from pulseid.gateway.problems import refusal
from pulseid.runtime.credentials import Credentials
from pulseid.runtime.tokens import Identity, Role
from pulseid.wire.guard import internal_error

_PUBLIC = {"/", "/healthz", "/readyz"}
_CONSOLE = "/console/"
_FOR_RECEIVERS = {"/v1/pulses", "/v1/features", "/v1/recordings", "/v1/files"}
# Bodies are held in memory until they are answered; this bounds all of them together.
_HELD_BYTES = limits.MODEL_BYTES + limits.MIB
_STALL_S = 60.0

API_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_PAGE_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
    (b"referrer-policy", b"no-referrer"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'",
    ),
]

_REQUESTS = Counter("pulseid_http_requests", "REST calls that ended.", ["route", "status"])
_SECONDS = Histogram("pulseid_http_seconds", "From a REST call to its status line.", ["route"])
_HELD = Gauge("pulseid_http_body_bytes", "Bytes of the bodies that are being handled.")


class Guard:
    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app = app
        self._credentials = credentials
        self._held_bytes = 0
        _HELD.set_function(lambda: self._held_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        public = scope["method"] in {"GET", "HEAD"} and (
            path in _PUBLIC or path.startswith(_CONSOLE)
        )
        most_bytes = limits.MODEL_BYTES if path == "/v1/models" else limits.BODY_BYTES
        body_bytes, body_open, answered = 0, True, False

        async def receive_within_limits() -> Message:
            nonlocal body_bytes, body_open
            # A small body arrives with its headers. Only a longer one is worth a timer.
            message = await (_unless_stalled(receive) if body_bytes and body_open else receive())
            size, body_open = len(message.get("body", b"")), message.get("more_body", False)
            body_bytes += size
            self._held_bytes += size
            self._check_size(body_bytes, most_bytes, self._held_bytes)
            return message

        async def send_marked(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                added = _PAGE_HEADERS if public else API_HEADERS
                message["headers"] = [*message["headers"], *added]
                route = getattr(scope.get("route"), "name", "other")
                count_call(route, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            if not public:
                scope["user"] = admit(self._credentials, headers.get(b"authorization", b""), path)
            declared = int(headers.get(b"content-length", 0))
            self._check_size(declared, most_bytes, self._held_bytes + declared)
            await self._app(scope, receive_within_limits, send_marked)
        except ClientDisconnect:
            pass
        except Exception as error:
            if answered:
                raise  # The connection is cut, so that half a file never looks whole.
            response = refusal(error if isinstance(error, PulseidError) else internal_error())
            # The error's frames hold the body, in cycles that would wait for the collector.
            traceback.clear_frames(error.__traceback__)
            await response(scope, receive, send_marked)
        finally:
            self._held_bytes -= body_bytes

    @staticmethod
    def _check_size(body_bytes: int, most_bytes: int, held_bytes: int) -> None:
        if body_bytes > most_bytes:
            raise LimitError(
                f"The body is larger than {most_bytes // limits.MIB} MiB. Send it in parts with "
                "?receiver=NAME, or use `pulseid identify` on the file."
            )
        if held_bytes > _HELD_BYTES and body_bytes > limits.MIB:
            raise BusyError("The gateway is busy with other large bodies. Try again shortly.")


def admit(credentials: Credentials, authorization: bytes, path: str) -> Identity:
    scheme, _, token = authorization.decode(errors="replace").partition(" ")
    identity = credentials.identify(token.strip() if scheme.lower() == "bearer" else "")
    if identity.role == Role.OPERATOR or (
        identity.role == Role.RECEIVER and path in _FOR_RECEIVERS
    ):
        return identity
    raise ForbiddenError(
        f"A credential of the {identity.role} role may not make this call. Use an operator's."
    )


def count_call(route: str, status: int, seconds: float) -> None:
    calls, times = _measures(route, status)
    calls.inc()
    times.observe(seconds)


@cache
def _measures(route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, status), _SECONDS.labels(route)


async def _unless_stalled(receive: Receive) -> Message:
    """A caller that stops sending must not keep its share of the memory for ever."""
    try:
        async with asyncio.timeout(_STALL_S):
            return await receive()
    except TimeoutError:
        raise InputError(f"The body stopped for {_STALL_S:.0f} s. Send it again.") from None
