"""The processor time that a real trainer takes to store results, with and without Redis."""

import asyncio
import resource
import secrets
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import psutil

from pulseid.edge.records import add_excerpt
from pulseid.model.file import Model
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.scene import simulate_scene
from pulseid.wire.reports import report_to_proto
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.trainer_pb2_grpc import TrainerStub
from tests.benchmarks.harness import Row
from tests.redis_server import RedisServer
from tests.system import System
from tests.trainer.fleet import Tally, play_edge
from tests.trainer.records import record, row_record, table

FLEET = 1000
SECONDS, BATCH = 4, 4096


def scene_records(emitters, seconds, batch, excerpt_every):
    """A real pipeline's records, without their heads, and the mean sightings in each."""
    seed = secrets.randbits(32)
    pulses, _ = simulate_scene(invent_emitters(emitters, seed), seconds, seed)
    pipeline, records, sightings = Pipeline(Recognizer(Model())), [], 0
    for at, start in enumerate(range(0, len(pulses) - batch, batch)):
        report = pipeline.push(pulses[start : start + batch])
        message = report_to_proto(report, with_pulses=False)
        if at % excerpt_every == 0:
            add_excerpt(message, report)
        records.append(record(report=message).SerializeToString())
        sightings += len(report.sightings)
    return records, sightings / len(records)


def replay(records, each):
    """`each` records a step. A field that is appended to a message replaces the earlier one."""
    name, position = secrets.token_hex(8), count()

    def records_at(_):
        laps = (divmod(next(position), len(records)) for _ in range(each))
        return [records[at] + record(f"{name}{lap}").SerializeToString() for lap, at in laps]

    return records_at


async def cost(system, processes, senders, every_s):
    """Processor seconds for each second's worth of the load, however long it takes to send."""
    channels = [system.channel("trainer") for _ in senders]
    await asyncio.gather(*(channel.channel_ready() for channel in channels))
    trainer, tally = TrainerStub(channels[0]), Tally()
    before = await trainer.GetStatus(Empty())

    async def play(at, records_at):
        await asyncio.sleep(every_s * at / len(senders))
        await play_edge(channels[at], f"edge {at}", records_at, every_s, SECONDS, tally)

    def used_s():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    start_s = used_s()
    await asyncio.gather(*(play(*each) for each in enumerate(senders)))
    deadline = time.monotonic() + 60
    while (await trainer.GetStatus(Empty())).stored_records < before.stored_records + tally.records:
        assert time.monotonic() < deadline, "some records were not stored"
        await asyncio.sleep(0.2)
    used = used_s() - start_s
    await asyncio.gather(*(channel.close() for channel in channels))
    return used / SECONDS


def run():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    busy, busy_sightings = scene_records(40, 8.0, BATCH, 120)
    light, light_sightings = scene_records(5, 8.0, 1000, 1)
    rows = [row_record(table(1000.0 + k), [f"E{k % 96}"]).SerializeToString() for k in range(960)]
    for with_redis in (False, True):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            redis = stack.enter_context(RedisServer(folder)) if with_redis else None
            system = stack.enter_context(System(folder, redis_url=redis and redis.url))
            system.launch("registry", "trainer")
            pids = [system.pid("trainer"), *([redis.client.info()["process_id"]] if redis else [])]
            loads = {
                f"an edge at 1 million pulses/s ({245 * busy_sightings:,.0f} sightings/s)": (
                    [replay(busy, 49)],
                    0.2,
                ),
                "4,000 one-row feature records/s": ([replay(rows, 800)], 0.2),
                f"{FLEET:,} edges at 1,000 pulses/s ({light_sightings:.0f} sightings/s each)": (
                    [replay(light, 1) for _ in range(FLEET)],
                    1.0,
                ),
                f"{FLEET:,} idle edges": ([replay(light, 0)] * FLEET, 1.0),
            }
            for work, load in loads.items():
                share = asyncio.run(cost(system, list(map(psutil.Process, pids)), *load))
                who = "trainer and Redis" if redis else "trainer"
                yield Row(f"{who}: {work}", 100 * share, "% of a core")
            resident_mb = psutil.Process(pids[0]).memory_info().rss / 1e6
        if not redis:
            yield Row(f"trainer's memory after {FLEET:,} edges", resident_mb, "MB")
