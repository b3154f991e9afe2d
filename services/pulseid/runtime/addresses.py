"""Network addresses, and the rule for when traffic is encrypted."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from pulseid.core.errors import InputError


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool

    @property
    def target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(text: str) -> Address:
    """Read host:port. TLS is used off loopback, and on it too after the prefix tls://."""
    text = text.strip()
    bare = text.removeprefix("tls://")
    try:
        parts = urlsplit(f"//{bare}")
        if parts.hostname and parts.port is not None and parts.netloc == bare and "@" not in bare:
            return Address(
                parts.hostname, parts.port, tls=bare != text or not is_loopback(parts.hostname)
            )
    except ValueError:
        pass
    raise InputError(f"{text!r} is not an address. Write host:port, as in 127.0.0.1:7403.")
