"""The edges behind one gateway, and which of them takes a request."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from pulseid.core.errors import PulseidError, UnavailableError
from pulseid.gateway.batching import Batcher
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.registry_client import RegistryClient

_CHECK_S = 1.0
_RECHECK_S = 0.1
_ANSWER_S = 10.0
_ROLLOUT_S = 10.0

_log = logging.getLogger(__name__)


class Needs(NamedTuple):
    """The columns that a model reads from a feature table. Without RIR-DA there are none."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...]


class Edge:
    """`needs` are those of the model that it last served, and None while it does not answer."""

    def __init__(self, address: str, client: EdgeClient) -> None:
        self.address, self.client, self.batcher = address, client, Batcher(client)
        self.needs: Needs | None = None

    async def describe(self) -> Needs:
        try:
            async with asyncio.timeout(_ANSWER_S):
                model = await self.client.describe()
        except (PulseidError, TimeoutError) as error:
            if self.needs is not None:
                _log.warning("an edge is away", extra={"edge": self.address, "cause": str(error)})
            self.needs = None
            raise UnavailableError(str(error) or "The edge does not answer in time.") from None
        self.needs = Needs(tuple(model.numbers), tuple(model.categories))
        return self.needs

    async def watch(self) -> None:
        while True:
            with suppress(UnavailableError):
                await self.describe()
            await asyncio.sleep(_CHECK_S if self.needs else _RECHECK_S)


class Edges:
    def __init__(self, edges: Sequence[Edge]) -> None:
        self._edges = edges
        self._turns = count()

    @property
    def ready(self) -> list[Edge]:
        return [edge for edge in self._edges if edge.needs]

    def choose(self, receiver: str, idempotency_key: str) -> Edge:
        """A receiver, or else a key, always has the same edge, even while that edge is away.

        Only that edge holds the receiver's open trains and remembers the key. The highest hash
        wins, so gateways agree whatever the order of their lists, and adding an edge moves only
        the receivers that it takes. Other requests go round the edges that answer.
        """
        if len(self._edges) == 1:
            return self._edges[0]
        if key := receiver or idempotency_key:
            return max(
                self._edges, key=lambda e: hashlib.sha256(f"{e.address} {key}".encode()).digest()
            )
        choices = self.ready or self._edges
        return choices[next(self._turns) % len(choices)]

    async def catch_up(self, registry: RegistryClient) -> None:
        """Wait briefly for the edges to swap, so that a caller's next request sees its change."""

        async def follow(edge: Edge) -> None:
            with suppress(PulseidError, TimeoutError):
                async with asyncio.timeout(_ROLLOUT_S):
                    while True:
                        state, status = await registry.state(), await edge.client.status()
                        if status.model.version == state.pins.get(status.name, state.live):
                            await edge.describe()
                            return
                        await asyncio.sleep(_RECHECK_S / 2)

        await asyncio.gather(*map(follow, self.ready))
