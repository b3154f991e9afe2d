"""The trainer's end of each edge's stream: results and status come up, and self-tests go down."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc

from pulseid.core.errors import InputError, NotFoundError, UnavailableError
from pulseid.trainer import events, health, metrics
from pulseid.trainer.ingest import Upload
from pulseid.trainer.intake import Intake
from pulseid.trainer.store import Connection, Store
from pulseid.wire.guard import edge_name
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.edge_pb2 import Down, EdgeStatus, Reply, Request, SelfTest, SelfTestResult, Up

_SELF_TEST_TIMEOUT_S = 120.0


@dataclass(eq=False)
class _Link:
    context: grpc.aio.ServicerContext[Any, Any]
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    tests: dict[str, asyncio.Future[SelfTestResult]] = field(default_factory=dict)

    async def send(self, message: Down) -> None:
        async with self.writing:  # gRPC allows one write at a time.
            await self.context.write(message)


class Uplink:
    """Statuses are kept in memory, and written only by `save`, so a heartbeat costs no commit."""

    def __init__(self, store: Store, intake: Intake) -> None:
        self._store, self._intake = store, intake
        self._links: dict[str, _Link] = {}
        self._heard: dict[str, tuple[int, EdgeStatus]] = {}
        self._announced: dict[str, tuple[str, int, str]] = {}

    async def Connect(
        self, messages: AsyncIterator[Up], context: grpc.aio.ServicerContext[Any, Any]
    ) -> None:
        name, link = "", _Link(context)
        try:
            async for message in messages:
                if not name:
                    name = edge_name(message.status.name) if message.HasField("status") else ""
                    if not name:
                        raise InputError("Start with a status that names the edge.")
                    self._links[name] = link
                    metrics.EDGES.set(len(self._links))
                if message.HasField("status"):
                    self._heard[name] = time.time_ns(), message.status
                elif message.HasField("self_test"):
                    if (asked := link.tests.get(message.self_test.id)) and not asked.done():
                        asked.set_result(message.self_test)
                elif message.records.entries:
                    await self._intake.accept(Upload(name, message.records))
                    await link.send(Down(ack=message.records.entries[-1].sequence))
        finally:
            # After a cut, the edge's new stream may be here before the old one is seen to end.
            if self._links.get(name) is link:
                del self._links[name]
            metrics.EDGES.set(len(self._links))
            for asked in link.tests.values():
                if not asked.done():
                    asked.set_exception(UnavailableError(f"The link to {name!r} was lost."))

    def connected(self, edge: str) -> str:
        """This edge if it is connected, or any if no name is given."""
        if (edge := edge or min(self._links, default="")) in self._links:
            return edge
        if edge:
            raise NotFoundError(
                f"No edge named {edge[:200]!r} is connected. See `pulseid edges list`."
            )
        raise UnavailableError("No edge is connected. Start one.")

    def version_at(self, edge: str) -> int:
        return self._heard[edge][1].model.version if edge in self._links else 0

    async def ask(self, edge: str, requests: Sequence[Request]) -> Sequence[Reply]:
        link, test = self._links[self.connected(edge)], secrets.token_hex(8)
        link.tests[test] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(_SELF_TEST_TIMEOUT_S):
                await link.send(Down(self_test=SelfTest(id=test, requests=requests)))
                return (await link.tests[test]).replies
        except (TimeoutError, grpc.aio.BaseError):
            raise UnavailableError(f"The edge {edge!r} did not answer the self-test.") from None
        finally:
            del link.tests[test]

    async def edges(self) -> list[pb.EdgeHealth]:
        rows = await self._store.read(lambda db: db.execute("SELECT * FROM edges").fetchall())
        saved = {name: (contact_ns, EdgeStatus.FromString(data)) for name, contact_ns, data in rows}
        return [self._health(name, *heard) for name, heard in sorted((saved | self._heard).items())]

    async def save(self) -> None:
        """Write the statuses, with an event for each edge whose state or version has changed."""
        heard = dict(self._heard)
        now = {name: self._health(name, *each) for name, each in heard.items()}
        marks = {name: (edge.state, edge.model_version, edge.error) for name, edge in now.items()}
        rows = [(name, at_ns, each.SerializeToString()) for name, (at_ns, each) in heard.items()]

        def commit(db: Connection) -> None:
            db.executemany("INSERT OR REPLACE INTO edges VALUES (?, ?, ?)", rows)
            for name, edge in now.items():
                if marks[name] != self._announced.get(name):
                    message = f"Edge {name} is {edge.state}, on version {edge.model_version}."
                    events.add(
                        db,
                        pb.Event(kind="edge", message=f"{message} {edge.error}".strip(), edge=edge),
                    )

        if heard:
            await self._store.write(commit)
        self._announced = marks
        metrics.show_edges(now.values())
        for name in heard:
            if (
                name not in self._links
                and self._heard[name] is heard[name]
                and marks[name][0] == "offline"
            ):
                del self._heard[name]

    def _health(self, name: str, contact_ns: int, status: EdgeStatus) -> pb.EdgeHealth:
        return health.edge_health(name, status, contact_ns, name in self._links)
