"""A real edge and registry in the test's own event loop, with a trainer that only listens."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import cache

import numpy as np

from pulseid.core.examples import Examples
from pulseid.dsp.features import sightings_of
from pulseid.edge import service as edge_service
from pulseid.edge.settings import EdgeSettings
from pulseid.model.file import Model
from pulseid.recognize.enrolment import with_enrolled
from pulseid.registry import service as registry_service
from pulseid.registry.settings import RegistrySettings
from pulseid.runtime.credentials import credentials_for
from pulseid.runtime.processes import free_port
from pulseid.runtime.settings import ServiceSettings
from pulseid.runtime.site import open_site, operator_token
from pulseid.runtime.tokens import Role
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from pulseid.wire.channel import open_channel
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.health import is_serving
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.server import Service, grpc_server
from pulseid.wire.v1 import edge_pb2, registry_pb2
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub

# One mode each, and always heard, so that any scene shows what was enrolled.
EMITTERS = [replace(each, modes=each.modes[:1], scan_s=None) for each in invent_emitters(4, 11)]


@cache
def scene(seed=1, duration_s=0.5):
    """Pulses, and each one's position in `EMITTERS` (-1 for a stray)."""
    pulses, truth = simulate_scene(EMITTERS, duration_s, seed)
    return pulses, truth.codes_in(tuple(each.name for each in EMITTERS)).astype(np.int64)


@cache
def rows():
    """Feature rows, and each one's position in `EMITTERS`."""
    pulses, truth = scene(0, 4.0)
    sightings = sightings_of(pulses, truth)
    return sightings.features, sightings.train


@cache
def model(prefix="a"):
    """Knows `EMITTERS` as PREFIX0, PREFIX1 and so on, so that an answer shows its model."""
    table, truth = rows()
    examples = {f"{prefix}{k}": Examples(table[truth == k]) for k in range(len(EMITTERS))}
    return with_enrolled(Model(), examples)


async def until(condition, seconds=120):
    """Poll a function or a coroutine function until it gives something true, and return that."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := (await result if asyncio.iscoroutine(result) else result):
                return result
            await asyncio.sleep(0.01)


class Collector:
    """The trainer's end of the uplink. `acknowledging` False takes records and says nothing."""

    def __init__(self):
        self.records, self.deliveries, self.statuses = {}, 0, []
        self.uploads, self.acknowledging = 0, True
        self.tests, self.results = [], []

    async def Connect(self, messages, _):
        async for message in messages:
            while self.tests:
                yield edge_pb2.Down(self_test=self.tests.pop())
            if message.HasField("status"):
                self.statuses.append(message.status)
            if message.HasField("self_test"):
                self.results.append(message.self_test)
            for entry in message.records.entries:
                record = edge_pb2.Record.FromString(entry.record)
                assert (
                    self.records.setdefault((message.records.spool_id, entry.sequence), record)
                    == record
                )
                self.deliveries += 1
            self.uploads += bool(message.records.entries)
            if message.records.entries and self.acknowledging:
                yield edge_pb2.Down(ack=message.records.entries[-1].sequence)

    async def serve(self, settings):
        service = Service(
            edge_pb2.DESCRIPTOR.services_by_name["Uplink"], self, {"Connect": {Role.EDGE}}
        )
        async with grpc_server(settings, credentials_for(settings, "trainer"), [service]) as server:
            await server.set_ready()
            await asyncio.Future()


class Rig:
    def __init__(self, folder):
        self.folder, self.trainer = folder, Collector()
        with open_site(folder, create=True) as site:
            site.set_up()
        self.token = operator_token(folder)
        names = ("registry", "trainer", "edge")
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in names}
        self._tasks, self._stack = {}, AsyncExitStack()

    async def start(self, name, wait=True, **settings):
        """Clients made before a start would be backing off from it, so they are made afresh."""
        serve, kind = {
            "registry": (registry_service.serve, RegistrySettings),
            "trainer": (self.trainer.serve, ServiceSettings),
            "edge": (edge_service.serve, EdgeSettings),
        }[name]
        common = {"data_dir": self.folder, "listen": self.addresses[name]}
        peers = {peer: self.addresses[peer] for peer in ("registry", "trainer")}
        task = self._tasks[name] = asyncio.create_task(serve(kind(**common | peers | settings)))

        async def ready():
            assert not task.done(), task.result()
            return await self.is_serving(name)

        if wait:
            await until(ready, 480)
        if name == "registry":
            self.registry = RegistryClient(self.channel("registry"))
        if name == "edge":
            self.edge, self.stub = EdgeClient(channel := self.channel("edge")), EdgeStub(channel)

    async def start_alone(self, **settings):
        """An edge with a model file, and nothing else."""
        model().save(path := self.folder / "alone.model")
        await self.start("edge", model=path, **settings)

    async def stop(self, name):
        (task := self._tasks.pop(name)).cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def close(self):
        await self._stack.aclose()
        for name in ("edge", "trainer", "registry"):
            if name in self._tasks:
                await self.stop(name)

    async def is_serving(self, name):
        return await asyncio.to_thread(is_serving, self.addresses[name])

    def channel(self, name, token=None):
        channel = open_channel(self.addresses[name], self.token if token is None else token)
        self._stack.push_async_callback(channel.close)
        return channel

    def issue(self, role, name):
        with open_site(self.folder) as site:
            return (site.issue(role, name) / "token").read_text().strip()

    def revoke(self, name):
        with open_site(self.folder) as site:
            site.revoke(name)

    async def publish(self, prefix, promote=True):
        info = registry_pb2.PublishInfo(promotion=registry_pb2.Promotion() if promote else None)
        return (await self.registry.publish(model(prefix).to_bytes(), info)).version

    async def serves(self, version):
        async def so():
            return (await self.edge.status()).model.version == version

        await until(so)

    async def drained(self):
        """The records that the trainer has, once the edge has no more."""

        async def empty():
            return not (await self.edge.status()).backlog_records

        await until(empty)
        return list(self.trainer.records.values())

    async def link_to(self, name):
        link = Link(self.addresses[name])
        server = await asyncio.start_server(link.accept, "127.0.0.1", 0)
        link.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._stack.callback(link.cut)
        self._stack.callback(server.close)
        return link


class Link:
    """A bad link to a service. It breaks once `budget` more bytes have come back through it."""

    def __init__(self, target):
        self.budget, self.connections = float("inf"), 0
        self._target, self._open, self._stalled = target, set(), set()

    def stall(self):
        """Connections that are open lose everything from now on, without a word."""
        self._stalled |= self._open

    def cut(self):
        for writer in self._open:
            writer.transport.abort()

    async def accept(self, reader, writer):
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*self._target.split(":"))
            self.connections += 1
            self._open |= {writer, far_writer}
            await asyncio.gather(
                self._copy(reader, far_writer, 0), self._copy(far_reader, writer, 1)
            )
        writer.close()

    async def _copy(self, reader, writer, cost):
        with suppress(OSError):
            while data := await reader.read(4096):
                self.budget -= cost * len(data)
                if self.budget < 0:
                    self.cut()
                    break
                if writer not in self._stalled:
                    writer.write(data)
        writer.close()
        self._open.discard(writer)
