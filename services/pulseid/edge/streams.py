"""The receivers that an edge hears from, each with its open stream."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from fractions import Fraction

from pulseid.core import limits
from pulseid.core.errors import BusyError
from pulseid.recognize.pipeline import Pipeline
from pulseid.wire.v1.edge_pb2 import ReceiverStatus


@dataclass(frozen=True)
class Clock:
    """Time as a count of samples, so that rounding does not build up from run to run."""

    origin_ns: int = 0
    rate_hz: float = 1.0
    samples: int = 0

    @property
    def now_ns(self) -> int:
        return self.origin_ns + round(self.samples * 10**9 / Fraction(self.rate_hz))


@dataclass(eq=False)
class Stream:
    """One pipeline, from its first pulse to its flush. Times ending in `_at` are monotonic."""

    pipeline: Pipeline
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    excerpt_at: float = float("-inf")
    # Pulses that have been answered provisionally, and have not settled yet.
    promised: int = 0
    clock: Clock = field(default_factory=Clock)


@dataclass(eq=False)
class Source:
    """A receiver. Its requests take turns, whichever connection they come on."""

    status: ReceiverStatus
    stream: Stream | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    heard_at: float = float("-inf")
    users: int = 0


class Sources:
    """Receivers without an open stream stay listed until their place is needed."""

    def __init__(self) -> None:
        self.by_name: dict[str, Source] = {}

    def get(self, name: str) -> Source:
        if name not in self.by_name:
            if len(self.by_name) >= limits.RECEIVERS:
                self._forget_one()
            self.by_name[name] = Source(ReceiverStatus(name=name))
        return self.by_name[name]

    def idle(self, seconds: float) -> list[Source]:
        since = time.monotonic() - seconds
        return [each for each in self.by_name.values() if each.stream and each.heard_at <= since]

    def _forget_one(self) -> None:
        closed = [each for each in self.by_name.values() if not each.stream and not each.users]
        if not closed:
            raise BusyError(
                f"This edge already has {limits.RECEIVERS} receivers. Flush one that has finished, "
                "or use another edge."
            )
        del self.by_name[min(closed, key=lambda each: each.heard_at).status.name]
