"""A small client of the gateway's REST API. Refusals arrive as pulseid's own errors."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import orjson

from pulseid.core.errors import InputError, PulseidError, UnavailableError
from pulseid.runtime.addresses import is_loopback

# A reply may take as long as its work does; only reaching the gateway has a deadline.
_TIMEOUT = httpx.Timeout(None, connect=10.0)


def segment(name: object) -> str:
    """A name as one segment of a path, whatever it holds. Bare dots would be resolved away."""
    return quote(str(name), safe="", errors="replace").replace(".", "%2E")


class RestClient:
    """TLS trusts `authority` if it is given, and otherwise what the system trusts."""

    def __init__(self, url: str, token: str, authority: Path | None = None) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in {"http", "https"} or not address.host:
            raise InputError(f"{url!r} is not a gateway's URL. Write http://127.0.0.1:8000.")
        if address.scheme == "http" and not is_loopback(address.host):
            raise InputError(f"{url} would send the token in the clear. Use https.")
        if not (token.isascii() and token.isprintable()):
            raise InputError("The token holds characters that no token has. Copy it again.")
        try:
            trust = ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise InputError(f"Cannot read the authority {authority}: {error}.") from None
        self.url = url
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}".strip()},
            verify=trust,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(address.host),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, **query: object) -> Any:
        return self.call("GET", path, query)

    def post(self, path: str, json: object = None, **query: object) -> Any:
        return self.call("POST", path, query, json=json)

    def call(
        self, method: str, path: str, query: Mapping[str, object] | None = None, **body: Any
    ) -> Any:
        """The reply's JSON. `body` is httpx's `json`, `content`, `files` or `headers`."""
        with self._reply(method, path, query or {}, **body) as reply:
            return self._json(reply)

    def download(self, path: str, **query: object) -> Iterator[bytes]:
        with self._reply("GET", path, query) as reply:
            yield from reply.iter_bytes()

    def events(self, after: str = "") -> Iterator[dict[str, Any]]:
        """Go on until the link is lost, which is an `UnavailableError`."""
        with self._reply("GET", "/v1/events", {"after": after}) as reply:
            # Not iter_lines, which also breaks at separators that JSON text may hold.
            rest = b""
            for piece in reply.iter_bytes():
                *lines, rest = (rest + piece).split(b"\n")
                yield from (orjson.loads(line[5:]) for line in lines if line.startswith(b"data:"))
        raise UnavailableError("The gateway has ended the event stream.")

    @contextmanager
    def _reply(
        self, method: str, path: str, query: Mapping[str, object], **body: Any
    ) -> Iterator[httpx.Response]:
        params = {name: str(value) for name, value in query.items() if value not in (None, "")}
        try:
            with self._http.stream(method, path, params=params, **body) as reply:
                if not reply.is_success:
                    raise self._refusal(reply)
                yield reply
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"The gateway at {self.url} does not answer ({error}). Check that it is running "
                "and, for https, that PULSEID_AUTHORITY names the site's authority.pem."
            ) from None

    def _refusal(self, reply: httpx.Response) -> PulseidError:
        from pulseid.wire.status import error_from
        from pulseid.wire.v1.common_pb2 import Error

        match self._json(reply):
            case {"error": str(kind), "detail": str(detail)}:
                return error_from(Error(kind=kind, message=detail))
        return self._stranger(reply)

    def _json(self, reply: httpx.Response) -> Any:
        try:
            return orjson.loads(reply.read())
        except orjson.JSONDecodeError:
            raise self._stranger(reply) from None

    def _stranger(self, reply: httpx.Response) -> UnavailableError:
        return UnavailableError(
            f"{self.url} answered {reply.status_code}, but not as a pulseid gateway does. "
            "Check the address."
        )
