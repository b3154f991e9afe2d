"""Small `POST /v1/features` requests, answered straight from the connection.

ASGI's task and messages cost several times what one row does. Every connection starts here, and
goes to uvicorn for good, with all its unanswered bytes, at the first request that is anything but
a small table of plain JSON from a caller who may send it. So each refusal of a request is the
application's own.
"""

import asyncio
import time
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any, NamedTuple, cast

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from pulseid.core.errors import InputError, PulseidError
from pulseid.formats.options import ReadOptions
from pulseid.gateway.backends import Backends
from pulseid.gateway.batching import SMALL_BYTES, Job, Outcome
from pulseid.gateway.edges import Needs
from pulseid.gateway.guard import API_HEADERS, admit, count_call
from pulseid.gateway.packed_rows import pack_json
from pulseid.gateway.problems import refusal
from pulseid.gateway.routes import identify
from pulseid.gateway.uploads import parse_query

_PATH = "/v1/features"
_START = f"POST {_PATH}".encode()
_HEAD_BYTES = 4096
_FOR_UVICORN = {b"expect", b"idempotency-key", b"transfer-encoding", b"upgrade"}
_JSON = b"content-length: %d\r\ncontent-type: application/json\r\n"


class _Head(NamedTuple):
    body_bytes: int
    authorization: bytes
    query_text: bytes
    query: identify.SignalQuery


class Express(asyncio.Protocol):
    """uvicorn makes one for each connection, with the arguments that follow `backends`."""

    def __init__(
        self, backends: Backends, config: uvicorn.Config, server_state: ServerState, **more: Any
    ) -> None:
        self._backends, self._server = backends, server_state
        self._successor = partial(HttpToolsProtocol, config, server_state, **more)
        self._keep_alive_s = config.timeout_keep_alive
        self._unanswered: list[bytes] = []
        self._size = 0
        self._wanted = 1
        self._asked = 0  # the length of the request that the edge has
        self._blocked = self._closing = False
        self._heard_at = time.perf_counter()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connections.add(cast(Any, self))
        self._expire()

    def connection_lost(self, _: Exception | None) -> None:
        self._server.connections.discard(cast(Any, self))
        self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.perf_counter()
        self._unanswered.append(data)
        self._size += len(data)
        self._advance()

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        self._advance()

    def shutdown(self) -> None:
        """uvicorn calls this when it stops. A request that has begun is still answered."""
        self._closing = True
        if not self._size:
            self._transport.close()

    def _advance(self) -> None:
        if self._asked or self._blocked:
            if self._size > 2 * SMALL_BYTES:
                self._transport.pause_reading()
        elif self._size >= self._wanted:
            try:
                taken = self._take()
            except PulseidError:
                taken = False
            if not taken:
                self._hand_over()

    def _take(self) -> bool:
        """Whether the next request is one to answer here. It starts once all of it has come."""
        data = b"".join(self._unanswered)
        self._unanswered = [data]
        start = data.find(b"\r\n\r\n", 0, _HEAD_BYTES) + 4
        if start < 4 or not data.startswith(_START) or not (head := _parse_head(data[:start])):
            return False
        query = head.query
        identify.check_receiver(admit(self._backends.credentials, head.authorization, _PATH), query)
        self._wanted = end = start + head.body_bytes
        if len(data) < end:
            self._transport.resume_reading()
            return True
        edge = self._backends.edges.choose(query.receiver.strip(), "")
        if edge.needs is None:
            return False
        pack = partial(pack_json, data[start:end], _options(head.query_text, edge.needs))
        self._asked, done = end, partial(self._answer, self._heard_at)
        edge.batcher.add(Job(pack, head.body_bytes, query.receiver, query.site), done)
        return True

    def _answer(self, began: float, outcome: Outcome) -> None:
        if self._transport.is_closing():
            return
        if isinstance(outcome, bytes):
            status, body, headers = 200, outcome, _JSON % len(outcome)
        elif outcome is None or isinstance(outcome, InputError):
            # Nothing was stored. The route says what is wrong, or reads a body that is not plain.
            self._hand_over()
            return
        else:
            response = refusal(outcome)
            status, body = response.status_code, bytes(response.body)
            headers = _lines(response.raw_headers)
        if self._closing:
            headers += b"connection: close\r\n"
        self._transport.write(
            b"".join([_top(status, *self._server.default_headers), headers, b"\r\n", body])
        )
        self._heard_at = time.perf_counter()
        count_call(identify.identify_features.__name__, status, self._heard_at - began)
        self._size -= self._asked
        self._unanswered = [b"".join(self._unanswered)[self._asked :]] if self._size else []
        self._asked, self._wanted = 0, 1
        if self._closing:
            self._transport.close()
        elif self._size:
            self._advance()
        elif not self._transport.is_reading():
            self._transport.resume_reading()

    def _hand_over(self) -> None:
        self.connection_lost(None)
        successor = self._successor()
        self._transport.set_protocol(successor)
        self._transport.resume_reading()
        successor.connection_made(self._transport)
        successor.data_received(b"".join(self._unanswered))
        if self._closing:
            successor.shutdown()

    def _expire(self) -> None:
        """One timer serves all of a connection's requests. A body that has stalled expires too."""
        left_s = self._keep_alive_s
        if not self._asked:
            left_s = round(left_s + self._heard_at - time.perf_counter())
        if left_s > 0:
            self._timer = asyncio.get_running_loop().call_later(left_s, self._expire)
        else:
            self._transport.abort()


class _HeadReader:
    def __init__(self) -> None:
        self.url = b""
        self.headers: dict[bytes, bytes] = {}

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.rstrip(b" \t")


@lru_cache(maxsize=1024)
def _parse_head(head: bytes) -> _Head | None:
    """One caller's requests mostly start alike."""
    parser = httptools.HttpRequestParser(cast(Any, read := _HeadReader()))
    try:
        parser.feed_data(head)
        url = httptools.parse_url(read.url)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    headers, query_text = read.headers, url.query or b""
    body_bytes = int(headers.get(b"content-length", 0))
    if (
        url.path != _PATH.encode()
        or not 0 < body_bytes <= SMALL_BYTES
        or parser.get_http_version() != "1.1"
        or not parser.should_keep_alive()
        or headers.keys() & _FOR_UVICORN
        or headers.get(b"content-type", b"").lower().startswith(b"multipart")
    ):
        return None
    query = parse_query(query_text, identify.SignalQuery)
    if query.filename:
        return None
    return _Head(body_bytes, headers.get(b"authorization", b""), query_text, query)


@lru_cache(maxsize=256)
def _options(query_text: bytes, needs: Needs) -> ReadOptions:
    """Text is quicker to look up than the query that it spells."""
    return identify.read_options(parse_query(query_text, identify.SignalQuery), "features", needs)


@lru_cache(maxsize=8)
def _top(status: int, *headers: tuple[bytes, bytes]) -> bytes:
    line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode()
    return line + _lines([*headers, *API_HEADERS])


def _lines(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])
