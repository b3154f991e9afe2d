"""Connections to a service, and the transport settings that both ends must agree on."""

from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import grpc

from pulseid.core import limits
from pulseid.core.errors import InputError
from pulseid.runtime.addresses import parse_address

if TYPE_CHECKING:
    from pulseid.runtime.credentials import Credentials

MESSAGE_BYTES = limits.BODY_BYTES
_KEEPALIVE_MS = 10_000

_BOTH_ENDS = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    # Without pings, a link that silently drops everything would hold a stream open for ever.
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
]
SERVER_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2),
    # Otherwise a second server on the same port would start, and take half of the calls.
    ("grpc.so_reuseport", 0),
    # A fixed window. Left to grow, it lets each fast sender park tens of megabytes here.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", limits.MIB),
]
_CLIENT_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.enable_retries", 0),
    # A site's own traffic is not for the web proxy that the environment may name.
    ("grpc.enable_http_proxy", 0),
]


def open_channel(address: str, token: str, authority: Path | None = None) -> grpc.aio.Channel:
    """A channel that presents `token` on every call. TLS trusts `authority` alone."""
    return cast(grpc.aio.Channel, _open(grpc.aio, address, token, authority))


def open_sync_channel(address: str, token: str, authority: Path | None = None) -> grpc.Channel:
    return cast(grpc.Channel, _open(grpc, address, token, authority))


def dial(address: str, credentials: "Credentials") -> grpc.aio.Channel:
    """A channel from one service to another."""
    return open_channel(address, credentials.token, credentials.authority)


def _open(api: ModuleType, address: str, token: str, authority: Path | None) -> "_WithToken":
    where = parse_address(address)
    if not (token.isascii() and token.isprintable()):
        raise InputError("The token holds characters that no token has. Copy it again.")
    if not where.tls:
        return _WithToken(api.insecure_channel(where.target, _CLIENT_OPTIONS), token)
    if authority is None or not authority.is_file():
        raise InputError(
            f"{address} is reached over TLS, which needs the site's authority.pem. "
            "Give the credentials folder that `pulseid site` issued."
        )
    trust = grpc.ssl_channel_credentials(authority.read_bytes())
    return _WithToken(api.secure_channel(where.target, trust, _CLIENT_OPTIONS), token)


class _WithToken:
    """Stands for a channel in a stub. Unlike an interceptor, it adds nothing to each message."""

    def __init__(self, channel: object, token: str) -> None:
        self._channel = channel
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._channel, name)
        if name in {"unary_unary", "unary_stream", "stream_unary", "stream_stream"}:
            return lambda *args, **kwargs: partial(found(*args, **kwargs), metadata=self._metadata)
        return found
