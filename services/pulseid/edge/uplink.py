"""The stream on which an edge sends its results and its status, and is asked to test itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc

from pulseid.core.errors import UnavailableError
from pulseid.core.limits import MIB
from pulseid.edge.retry import keep_trying
from pulseid.edge.spool import Spool
from pulseid.wire.status import translated
from pulseid.wire.v1.edge_pb2 import Down, EdgeStatus, SelfTest, SelfTestResult, Up
from pulseid.wire.v1.edge_pb2_grpc import UplinkStub
from pulseid.wire.writing import write

_STATUS_EVERY_S = 2.0
# Short of a full batch, results gather for this long, which spares both ends a commit for each.
_GATHER_S = 0.1
# A slow link carries a mebibyte at a time. A quick one carries more, which the trainer stores at
# less cost for each sighting.
_QUICK_BYTES, _QUICK_BYTES_PER_S = 4 * MIB, MIB / 2
# A trainer that answers pings but has stopped storing is left, and dialled again.
_ACK_TIMEOUT_S = 120.0


class Uplink:
    def __init__(
        self,
        channel: grpc.aio.Channel,
        spool: Spool,
        status: Callable[[], EdgeStatus],
        changed: asyncio.Event,
        self_test: Callable[[SelfTest], Awaitable[SelfTestResult]],
    ) -> None:
        self._stub = UplinkStub(channel)
        self._spool = spool
        self._status = status
        self._changed = changed
        self._self_test = self_test

    async def run(self) -> None:
        await keep_trying("trainer", self._connect)

    async def _connect(self) -> None:
        link = _Link(self._stub.Connect())
        acks: asyncio.Queue[int] = asyncio.Queue()
        tests: asyncio.Queue[SelfTest] = asyncio.Queue()
        tasks = []
        try:
            # Without a link nothing is taken from the spool, where it would count as sent.
            connected = await link.send(Up(status=self._status()))
            loops = [_listen(link, acks, tests)]
            if connected:
                loops += self._report(link), self._upload(link, acks), self._test(link, tests)
            tasks = [asyncio.create_task(each) for each in loops]
            await asyncio.gather(*tasks)
        finally:
            link.call.cancel()
            for task in tasks:
                task.cancel()

    async def _report(self, link: "_Link") -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_STATUS_EVERY_S):
                    await self._changed.wait()
            self._changed.clear()
            await link.send(Up(status=self._status()))

    async def _upload(self, link: "_Link", acks: asyncio.Queue[int]) -> None:
        quick = False
        while True:
            self._spool.grown.clear()
            most_bytes = min(_QUICK_BYTES if quick else MIB, self._spool.largest_batch_bytes)
            batch = await self._spool.take(most_bytes)
            sent_bytes = sum(len(each.record) for each in batch.entries)
            if not batch.entries:
                await self._spool.grown.wait()
            else:
                began = time.monotonic()
                await link.send(Up(records=batch))
                await _acknowledged(acks, last := batch.entries[-1].sequence)
                self._spool.acknowledge(last)
                quick = sent_bytes > (time.monotonic() - began) * _QUICK_BYTES_PER_S
            if self._spool.totals.size_bytes - sent_bytes < most_bytes or not batch.entries:
                await asyncio.sleep(_GATHER_S)

    async def _test(self, link: "_Link", tests: asyncio.Queue[SelfTest]) -> None:
        while True:
            await link.send(Up(self_test=await self._self_test(await tests.get())))


class _Link:
    """gRPC allows one write at a time."""

    def __init__(self, call: grpc.aio.StreamStreamCall[Up, Down]) -> None:
        self.call = call
        self._writing = asyncio.Lock()

    async def send(self, message: Up) -> bool:
        async with self._writing:
            return await write(self.call, message)


async def _listen(link: _Link, acks: asyncio.Queue[int], tests: asyncio.Queue[SelfTest]) -> None:
    with translated("trainer"):
        async for message in link.call:
            if message.HasField("self_test"):
                tests.put_nowait(message.self_test)
            else:
                acks.put_nowait(message.ack)
    raise UnavailableError("The trainer has stopped.")


async def _acknowledged(acks: asyncio.Queue[int], sequence: int) -> None:
    try:
        async with asyncio.timeout(_ACK_TIMEOUT_S):
            while await acks.get() < sequence:
                pass
    except TimeoutError:
        raise UnavailableError(
            "The trainer takes results, but does not acknowledge them."
        ) from None
