"""The edge as receivers meet it: over gRPC, authenticated, synced to disk, with the hub running."""

import asyncio
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import uvloop

from pulseid.learn.classifier import train_classifier
from pulseid.model.file import Model
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.signals import pulses_to_proto
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.edge_pb2 import Reply, Request
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub
from pulseid.wire.v1.registry_pb2 import PublishInfo
from tests.benchmarks.harness import Row
from tests.system import System

EMITTERS = invent_emitters(16, seed=70)
PACED_PULSES_PER_S = 250_000


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield commit_time(Path(folder))
        trained_model().save(path := Path(folder, "model"))
        with System(Path(folder), path) as system:
            system.launch("registry", "trainer", "edge")
            yield from uvloop.run(measure(system))
            yield restart_time(system)


def trained_model():
    trained = train_classifier(*simulate_catalogue(EMITTERS, 8_000, seed=71, imbalance=1))
    return Model(trained.classifier, Model.starter().irelnet)


def requests(receiver, batch, count, seed):
    """Serialized beforehand, so that the client takes little of the machine."""
    pulses_per_s = len(simulate_scene(EMITTERS, 2.0, seed, mode=0)[0]) / 2
    pulses, _ = simulate_scene(EMITTERS, 1.3 * batch * count / pulses_per_s, seed, mode=0)
    batches = (pulses[k * batch : (k + 1) * batch] for k in range(count))
    assert len(pulses) >= batch * count
    return [
        Request(pulses=pulses_to_proto(each), receiver=receiver).SerializeToString()
        for each in batches
    ]


async def exchange(channel, messages, interval_s=0.0):
    """When each message was sent and answered. The sender never waits for an answer."""
    call = channel.stream_stream("/pulseid.wire.v1.Edge/Stream")()
    sent, answered, replies = [], [], []

    async def send():
        start = time.perf_counter()
        for k, message in enumerate(messages):
            if (wait_s := start + k * interval_s - time.perf_counter()) > 0:
                await asyncio.sleep(wait_s)
            # A message that is late counts from when it was due, so a stall cannot hide.
            sent.append(min(time.perf_counter(), start + k * interval_s))
            await call.write(message)
        await call.done_writing()

    sending = asyncio.create_task(send())
    async for reply in call:
        answered.append(time.perf_counter())
        replies.append(reply)
    await sending
    assert not any(Reply.FromString(reply).HasField("error") for reply in replies)
    return np.array(sent), np.array(answered)


async def measure(system):
    channel = system.channel("edge")
    edge = EdgeStub(channel)

    async def settled():
        while (await edge.Status(Empty())).backlog_records:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    await exchange(channel, requests("warm", 4096, 20, seed=72))
    sent, answered = await exchange(channel, requests("fast", 4096, 1000, seed=73))
    rate = 4096 * len(sent) / (answered[-1] - sent[0])
    await settled()
    paced = requests("paced", 256, 5500, seed=74)
    sent, answered = await exchange(channel, paced, 256 / PACED_PULSES_PER_S)
    p50, p99 = np.percentile((answered - sent)[500:] * 1e3, [50, 99])
    await settled()
    swap_ms = await promotion_times(system, edge)
    status = Path(f"/proc/{system.pid('edge')}/status").read_text()
    peak_mb = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    await channel.close()
    stream = "gRPC stream, batches of"
    return [
        Row(f"{stream} 4096", rate, "pulses/s", "1,000,000", rate >= 1e6, higher_is_better=True),
        Row(f"{stream} 256 at 250,000 pulses/s, median", p50, "ms"),
        Row(f"{stream} 256 at 250,000 pulses/s, p99", p99, "ms", "under 5", p99 < 5),
        Row("promotion to edge, slowest of 20", swap_ms, "ms", "under 1,000", swap_ms < 1e3),
        Row("edge daemon, peak resident", peak_mb, "MB", "under 300", peak_mb < 300),
    ]


async def promotion_times(system, edge):
    registry = RegistryClient(channel := system.channel("registry"))
    live = (await registry.state()).live
    other = (await registry.publish(await registry.download(live), PublishInfo())).version
    slowest = 0.0
    for version in [other, live] * 10:
        start = time.perf_counter()
        await registry.promote(version)
        while (await edge.Status(Empty())).model.version != version:  # noqa: ASYNC110
            await asyncio.sleep(0.002)
        slowest = max(slowest, time.perf_counter() - start)
    await channel.close()
    return slowest * 1e3


def restart_time(system):
    times = []
    for _ in range(3):
        system.terminate("edge")
        start = time.perf_counter()
        system.launch("edge")
        times.append(time.perf_counter() - start)
    ready_s = float(np.median(times))
    return Row("edge daemon, start to ready", ready_s, "s", "under 3", ready_s < 3)


def commit_time(folder):
    times = []
    with (folder / "probe").open("wb", buffering=0) as file:
        for _ in range(300):
            start = time.perf_counter()
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - start)
    return Row("the disk's commit time, median", float(np.median(times)) * 1e3, "ms")
