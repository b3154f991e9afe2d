import asyncio
import json
from functools import partial

import numpy as np
import pytest

from pulseid.core.errors import InputError, PulseidError, UnavailableError
from pulseid.core.features import FeatureTable
from pulseid.core.trains import verdict_columns
from pulseid.gateway.batching import Batcher, Job
from pulseid.gateway.packed_rows import pack_table
from pulseid.recognize.recognizer import Recognizer
from pulseid.wire.signals import table_from_proto
from tests.edge.conftest import rig  # noqa: F401
from tests.edge.rig import model, rows


@pytest.fixture
async def served(rig):  # noqa: F811
    await rig.start("trainer")
    await rig.start_alone()
    batcher = Batcher(rig.edge)
    running = asyncio.create_task(batcher.run())
    yield rig, batcher
    running.cancel()
    await rig.edge.close()


def job(table, **fields):
    return Job(partial(pack_table, table), 100, **fields)


def expected(table):
    return {"model": 0, **verdict_columns(Recognizer(model()).classify(table)), "notes": []}


def tables(count):
    return [rows()[0][k : k + 1 + k % 2] for k in range(count)]


async def test_waiting_requests_share_records_and_each_gets_its_own_rows(served):
    edge, batcher = served
    some = tables(40)
    jobs = [job(table, site=f"site {k % 2}") for k, table in enumerate(some)]
    answers = await asyncio.gather(*map(batcher.answer, jobs))
    assert list(map(json.loads, answers)) == list(map(expected, some))
    stored = sorted((k.site, len(table_from_proto(k.features))) for k in await edge.drained())
    assert stored == [("site 0", 10), ("site 0", 10), ("site 1", 20), ("site 1", 20)]


async def test_a_request_that_fails_fails_alone(served):
    _, batcher = served
    jobs = list(map(job, some := tables(9)))
    jobs[1] = job(FeatureTable({"other": np.ones(1)}, {}))
    jobs[3] = Job(lambda: None, 100)
    jobs[5] = Job(lambda: 1 / 0, 100)
    jobs[7] = job(some[7], site="\ud800")
    answers = await asyncio.gather(*map(batcher.answer, jobs), return_exceptions=True)
    assert list(map(type, answers[1::2])) == [InputError, type(None), PulseidError, PulseidError]
    assert list(map(json.loads, answers[::2])) == list(map(expected, some[::2]))


async def test_a_caller_that_gives_up_does_not_shift_its_neighbours_answers(served):
    some = tables(6)
    tasks = [asyncio.create_task(served[1].answer(job(table))) for table in some]
    await asyncio.sleep(0)
    tasks.pop(1).cancel()
    del some[1]
    assert [json.loads(await task) for task in tasks] == list(map(expected, some))


async def test_requests_are_refused_while_the_edge_is_away_and_answered_once_it_is_back(served):
    edge, batcher = served
    (table,) = tables(1)
    await batcher.answer(job(table))
    await edge.stop("edge")
    jobs = [batcher.answer(job(table)) for _ in range(5)]
    assert set(map(type, await asyncio.gather(*jobs, return_exceptions=True))) == {UnavailableError}
    await edge.start_alone()
    async with asyncio.timeout(60):
        while True:
            try:
                assert json.loads(await batcher.answer(job(table))) == expected(table)
                break
            except UnavailableError:
                await asyncio.sleep(0.05)
