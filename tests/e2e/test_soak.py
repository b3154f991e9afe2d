"""Fifty edges report to one trainer for ten minutes."""

import asyncio
import random
import time

import numpy as np
import psutil
import pytest

from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.trainer_pb2_grpc import TrainerStub
from tests.system import System
from tests.trainer.fleet import Tally, play_edge
from tests.trainer.records import record, report

EDGES, MINUTES = 50, 10


async def edge(system, number, tally):
    """Each minute it reconnects with a new stream, whose stranger has never been heard before."""
    rng, name = random.Random(number), f"edge {number}"
    await asyncio.sleep(number / EDGES)
    for minute in range(MINUTES):
        stranger_mhz = rng.uniform(1000, 9000)

        def records_at(step, minute=minute, stranger_mhz=stranger_mhz):
            trains = {
                1: (f"E{number % 7}", 9000, 4, 4 * step),
                2: (None, stranger_mhz, 2, 2 * step),
            }
            made = {"report": report(trains), "provisional": report({3: (None, 500, 1, 1)})}
            return [record(f"{number}m{minute}", site=name, **made).SerializeToString()]

        channel = system.channel("trainer")
        await play_edge(channel, name, records_at, 2.0, 60, tally)
        await channel.close()


@pytest.mark.slow
@pytest.mark.timeout(1_500)
async def test_memory_stays_flat(tmp_path):
    with System(tmp_path, retain_gb=0.012) as system:
        system.launch("registry", "trainer")
        trainer, tally = psutil.Process(system.pid("trainer")), Tally()
        playing = asyncio.gather(*(edge(system, number, tally) for number in range(EDGES)))
        samples, start = [], time.monotonic()
        while not playing.done():
            samples.append(
                (time.monotonic() - start, trainer.memory_info().rss / 1e6, trainer.num_fds())
            )
            await asyncio.wait([playing], timeout=2)
        await playing
        channel = system.channel("trainer")
        status = await TrainerStub(channel).GetStatus(Empty())
        await channel.close()

    seconds, resident_mb, files = np.array(samples).T
    by_minute = [
        float(np.median(resident_mb[seconds // 60 == minute])) for minute in range(MINUTES)
    ]
    print(f"{tally.records} records; resident MB by minute: {np.round(by_minute, 1)}")
    assert (status.stored_records, status.dropped_records) == (tally.records, 0)
    assert status.expired_sightings > 0
    assert status.store_bytes < 14e6
    # The first minutes fill SQLite's page caches.
    assert by_minute[-1] - by_minute[3] < 3
    assert np.median(files[-30:]) <= np.median(files[5:35]) + 2
