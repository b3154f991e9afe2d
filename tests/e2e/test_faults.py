"""Real processes that are killed, cut off and starved of disk, under steady traffic."""

import asyncio
import io
import json
import random
import resource
import sqlite3
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress
from itertools import count

import httpx
import numpy as np
import polars as pl
import pytest

from pulseid.core.errors import UnavailableError
from pulseid.formats.write import feature_columns
from pulseid.wire.edge_client import EdgeClient
from tests.edge.rig import Link, until
from tests.gateway.support import client, csv_of, ok, pulse_csv
from tests.redis_server import RedisServer
from tests.signals import interleave, train
from tests.system import PATIENCE_S, System, eventually
from tests.trainer.records import table

CSV = {"Content-Type": "text/csv"}


def rows_csv(rf_mhz):
    return csv_of(feature_columns(table(rf_mhz)))


def exported(api, rows):
    reply = api.get("/v1/export", params={"rows": rows})
    assert reply.is_success, reply.text
    return pl.read_csv(io.BytesIO(reply.content), infer_schema_length=None)


def assert_sound(folder):
    databases = list(folder.rglob("*.sqlite"))
    assert len(databases) >= 3
    for path in databases:
        with closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)], path


class Traffic:
    """Clients that repeat each request until it is answered, and note every answer."""

    def __init__(self, api, far):
        self.api, self.far, self.stopping = api, far, False
        self.rows, self.trains, self.names, self.requests = [], {}, [], 0

    async def run(self):
        senders = (self.features, self.far_features, self.lone_pulses, self.receiver, self.enrol)
        await asyncio.gather(*map(self._steadily, senders, (0.05, 0.05, 0.3, 0.1, 2.0)))

    async def _steadily(self, send, pause_s):
        for number in count():
            if self.stopping:
                return
            await send(number)
            self.requests += 1
            await asyncio.sleep(pause_s)

    async def _post(self, path, body, key, **query):
        while True:
            with suppress(httpx.TransportError):
                headers = CSV | {"Idempotency-Key": key}
                reply = await self.api.post(path, content=body, params=query, headers=headers)
                if reply.status_code != 503:
                    return ok(reply)
            await asyncio.sleep(0.1)

    async def features(self, number):
        rf_mhz = 100_000.0 + 3 * number + np.arange(3)
        await self._post("/v1/features", rows_csv(rf_mhz), f"rows {number}")
        self.rows += rf_mhz.tolist()

    async def far_features(self, number):
        while True:
            with suppress(UnavailableError):
                await self.far.classify(table(500_000.0 + number), idempotency_key=str(number))
                return self.rows.append(500_000.0 + number)
            await asyncio.sleep(0.1)

    async def lone_pulses(self, number):
        pulses, _ = interleave(train(9000, 900, 5, seed=number), train(3000, 1300, 20, seed=number))
        self._note(await self._post("/v1/pulses", pulse_csv(pulses), f"pulses {number}"))

    async def receiver(self, number):
        pulses = train(5000, 1000, 10, count=40, seed=number, start_us=40_000.0 * number)
        self._note(await self._post("/v1/pulses", pulse_csv(pulses), f"rx {number}", receiver="rx"))

    async def enrol(self, number):
        name = f"E{number}"
        await self._post(f"/v1/gallery/{name}", rows_csv([1000.0 + 10 * number] * 3), name)
        self.names.append(name)

    def _note(self, answer):
        self.trains |= {each["id"]: each["pulses"] for each in answer["trains"]}


async def proxy(stack, target):
    link = Link(target)
    server = await asyncio.start_server(link.accept, "127.0.0.1", 0)
    stack.callback(link.cut)
    stack.callback(server.close)
    link.port = server.sockets[0].getsockname()[1]
    return link


async def survive(folder, with_redis, kills, seed):
    rng = random.Random(seed)
    async with AsyncExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder)) if with_redis else None
        system = stack.enter_context(System(folder, redis_url=redis and redis.url, retrain_after=0))
        system.add_edge("far")
        links = []
        for name, peer in [
            ("edge", "trainer"),
            ("far", "trainer"),
            ("far", "registry"),
            ("trainer", "registry"),
        ]:
            links.append(await proxy(stack, system.addresses[peer]))
            system.configure(name, **{peer: f"127.0.0.1:{links[-1].port}"})
        if redis:
            links.append(await proxy(stack, f"127.0.0.1:{redis.port}"))
            system.configure("trainer", redis_url=redis.url_at(links[-1].port))
        await asyncio.to_thread(system.launch, *system.children)

        options = {"headers": {"Authorization": f"Bearer {system.token}"}, "trust_env": False}
        api = httpx.AsyncClient(base_url=system.url, timeout=PATIENCE_S, **options)
        stack.push_async_callback(api.aclose)
        stack.push_async_callback((channel := system.channel("far")).close)
        traffic = Traffic(api, EdgeClient(channel))
        sending = asyncio.create_task(traffic.run())
        stack.callback(sending.cancel)

        victims = ["edge", "trainer", "registry", "gateway", *["redis"] * with_redis]
        victims = ([*victims, "far"] * kills)[:kills]
        for victim in rng.sample(victims, kills):
            enough = traffic.requests + rng.randint(5, 25)
            await until(lambda: sending.done() or traffic.requests > enough, PATIENCE_S)  # noqa: B023
            # A link breaks now, or within the next few bytes that cross it; or it goes silent.
            link, fault = rng.choice(links), rng.random()
            link.budget = rng.randint(0, 500)
            if fault < 0.5:
                link.cut()
            elif fault > 0.92 and kills > 10:
                link.budget = float("inf")
                link.stall()
            await asyncio.sleep(rng.uniform(0, 0.3))
            await asyncio.to_thread(redis.kill) if victim == "redis" else system.kill(victim)
            await asyncio.sleep(rng.uniform(0, 0.5))
            link.budget = float("inf")
            if victim == "redis":
                await asyncio.to_thread(redis.start)
            else:
                # Now and then the next fault comes while this service is still starting.
                await asyncio.to_thread(system.launch, victim, wait=rng.random() < 0.7)
        traffic.stopping = True
        await sending
        await asyncio.to_thread(check, system, traffic)
    assert_sound(folder)


def check(system, traffic):
    system.wait_ready(*system.children)
    with client(system.url, system.token) as api:

        def settled():
            edges, status = api.get("/v1/edges"), api.get("/v1/gallery")
            if not (edges.is_success and status.is_success):
                return False
            names = {each["name"] for each in status.json()["emitters"]}
            backlogs = [edge["backlog_records"] for edge in edges.json()["edges"]]
            trains = exported(api, "trains")
            return (
                backlogs == [0, 0]
                and names == set(traffic.names)
                and trains.filter(kind_is_rows)["sightings"].sum() >= len(traffic.rows)
                and trains["pulses"].sum() >= sum(traffic.trains.values())
            )

        kind_is_rows = pl.col("pulses") == 0
        eventually(settled, PATIENCE_S)
        system.wait_until(lambda: system.edge_is_current() and system.edge_is_current("far"))
        sightings, trains = exported(api, "sightings"), exported(api, "trains")
        assert Counter(sightings.filter(kind_is_rows)["rf_mean_mhz"]) == Counter(traffic.rows)
        assert dict(trains.filter(~kind_is_rows).select("train", "pulses").rows()) == traffic.trains
        assert sightings.filter(~kind_is_rows).select("train", "toa_ns").is_unique().all()
        assert not any(edge["dropped_records"] for edge in ok(api.get("/v1/edges"))["edges"])
    print(f"{traffic.requests} requests answered; {len(traffic.names)} enrolments")


@pytest.mark.parametrize("with_redis", [False, True])
async def test_each_service_is_killed_once(tmp_path, with_redis):
    await survive(tmp_path, with_redis, kills=4 + with_redis, seed=1)


@pytest.mark.slow
@pytest.mark.timeout(3_600)
@pytest.mark.parametrize("with_redis", [False, True])
async def test_fifty_kills(tmp_path, with_redis):
    await survive(tmp_path, with_redis, kills=50, seed=2)


def test_a_full_disk_and_a_second_gateway(tmp_path):
    """Two checks share one system, since starting it is most of their time."""
    with (
        RedisServer(tmp_path) as redis,
        System(tmp_path, redis_url=redis.url) as system,
        client(system.url, system.token) as api,
        client(system.add_gateway("second"), system.token) as second,
    ):
        system.launch(*system.children)
        full_disk_is_reported_and_loses_nothing(system, api)
        ok(second.post("/v1/gallery/Last", content=rows_csv(700.0), headers=CSV))
        events = [events_until_last(each) for each in (api, second)]
        assert events[0] == events[1]
        assert {"model", "trains", "label"} <= {event["kind"] for event in events[0]}
    assert_sound(tmp_path)


def full_disk_is_reported_and_loses_nothing(system, api):
    def post(rf_mhz):
        ok(api.post("/v1/features", content=rows_csv(rf_mhz), headers=CSV))

    def limit_files(size):
        resource.prlimit(
            system.pid("trainer"), resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    post(1.0)
    eventually(lambda: len(exported(api, "sightings")) == 1)
    limit_files(1)  # From now on the kernel refuses every write, as a full disk does.
    post(2.0)
    eventually(lambda: "disk is full" in api.get("/v1/status").text)
    refusal = api.post("/v1/gallery/X", content=rows_csv(600.0), headers=CSV)
    assert (refusal.status_code, "disk is full" in refusal.text) == (507, True)
    post(3.0)
    assert len(exported(api, "sightings")) == 1

    limit_files(resource.RLIM_INFINITY)
    eventually(lambda: len(exported(api, "sightings")) == 3)
    assert sorted(exported(api, "sightings")["rf_mean_mhz"]) == [1, 2, 3]
    assert not ok(api.get("/v1/gallery"))["emitters"]


def events_until_last(api):
    events = []
    with api.stream("GET", "/v1/events?after=0") as reply:
        for line in reply.iter_lines():
            if line.startswith("data:"):
                events.append(json.loads(line.removeprefix("data:")))
                if events[-1]["kind"] == "label":
                    break
    return events
