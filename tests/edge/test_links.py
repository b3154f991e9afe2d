import asyncio
import gc
import shutil

import psutil
import pytest

from pulseid.core import limits
from pulseid.core.errors import ConflictError, UnauthenticatedError
from pulseid.runtime.tokens import Role
from pulseid.wire import channel
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.signals import table_to_proto
from pulseid.wire.status import translated
from pulseid.wire.v1.edge_pb2 import Request
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub
from tests.edge.rig import Rig, rows, scene, until


async def opened(stub):
    call = stub.Stream()
    await call.write(Request(features=table_to_proto(rows()[0][:1])))
    assert (await call.read()).HasField("verdicts")
    return call


async def test_too_many_streams_are_refused_at_once_while_health_answers(rig):
    await rig.start_alone()
    calls = await asyncio.gather(*(opened(rig.stub) for _ in range(limits.OPEN_STREAMS)))
    extra = rig.stub.Stream()
    assert (await extra.code()).name == "RESOURCE_EXHAUSTED"
    assert "streams are in use" in await extra.details()
    assert await rig.is_serving("edge")
    assert (await rig.edge.identify(scene()[0])).trains

    await calls[0].done_writing()
    await calls[0].code()
    await opened(rig.stub)


async def test_two_hundred_reconnects_leak_nothing(rig):
    await rig.start_alone()

    async def reconnect(times):
        for _ in range(times):
            link = channel.open_channel(rig.addresses["edge"], rig.token)
            await opened(EdgeStub(link))
            await link.close()

    def held():
        gc.collect()
        return psutil.Process().num_fds(), len(asyncio.all_tasks())

    await reconnect(3)
    before = held()
    await reconnect(200)
    await until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


@pytest.fixture(params=[20, pytest.param(1, marks=pytest.mark.slow)])
def keepalive_s(request, monkeypatch):
    """Both ends' own settings, with every keepalive time divided by the parameter."""
    for name in ("pulseid.wire.channel._CLIENT_OPTIONS", "pulseid.wire.server.SERVER_OPTIONS"):
        options = getattr(channel, name.rsplit(".")[-1])
        timed = {
            key
            for key, _ in options
            if key.endswith("_ms") and ("ping" in key or "keepalive" in key)
        }
        monkeypatch.setattr(
            name, [(k, v // request.param if k in timed else v) for k, v in options]
        )
    return channel._KEEPALIVE_MS / request.param / 1000


async def test_a_stalled_link_times_out_and_recovers(rig, keepalive_s):
    await rig.start("trainer")
    await rig.start("registry")
    await rig.publish("a")
    links = {name: await rig.link_to(name) for name in ("registry", "trainer")}
    await rig.start("edge", **{name: link.address for name, link in links.items()})
    await until(lambda: rig.trainer.statuses)

    for link in links.values():
        link.stall()
    await rig.edge.identify(scene()[0])
    await rig.serves(await rig.publish("b"))
    assert len(await rig.drained()) == 1
    assert all(link.connections >= 2 for link in links.values())


@pytest.mark.slow
async def test_a_quiet_stream_is_not_cut_for_its_pings(rig):
    await rig.start_alone()
    call = await opened(rig.stub)
    await asyncio.sleep(6 * channel._KEEPALIVE_MS / 1000)
    assert not call.done()


async def test_a_second_server_cannot_share_a_port(rig, tmp_path_factory):
    await rig.start("registry")
    other = Rig(tmp_path_factory.mktemp("other"))
    other.addresses = rig.addresses
    await other.start("registry", wait=False)
    await asyncio.wait(other._tasks.values())
    with pytest.raises(ConflictError, match="port is in use"):
        await other.close()


async def test_a_revocation_reaches_a_remote_edge_cuts_streams_and_outlives_the_link(
    rig, tmp_path_factory
):
    await rig.start("registry")
    await rig.publish("a")
    token = rig.issue(Role.RECEIVER, "mast")
    rig.issue(Role.EDGE, "north")
    copied = shutil.copytree(
        rig.folder / "credentials" / "north", tmp_path_factory.mktemp("far") / "c"
    )
    await rig.start("edge", credentials=copied)
    call = await opened(EdgeStub(rig.channel("edge", token)))

    rig.revoke("mast")
    with pytest.raises(UnauthenticatedError, match="revoked"), translated("edge"):
        await call.read()
    await rig.stop("registry")
    await rig.stop("edge")
    await rig.start("edge", credentials=copied)
    with pytest.raises(UnauthenticatedError, match="revoked"):
        await EdgeClient(rig.channel("edge", token)).describe()
    await EdgeClient(rig.channel("edge", rig.issue(Role.RECEIVER, "mast"))).describe()
