"""From an edge to the store and on to the feeds, with and without Redis."""

import asyncio
import json
import time
from contextlib import aclosing

import numpy as np
import pytest

from pulseid.core.errors import InputError, StorageError, UnavailableError
from pulseid.trainer import redis_queue
from pulseid.trainer.health import edge_health
from pulseid.wire.feed import follow_events
from pulseid.wire.v1.edge_pb2 import EdgeStatus, ReceiverStatus
from tests.edge.rig import model, scene, until
from tests.trainer.records import batch, record, report, row_record, table


def rows(*rf_mhz):
    return [row_record(table(each), ["A"]) for each in rf_mhz]


def stranger(stream, rf_mhz):
    return record(stream, report=report({1: (None, rf_mhz, 2, 2)}))


async def stored_carriers(hub):
    return sorted((await hub.exported(rows="sightings"))["rf_mean_mhz"])


async def test_repeats_are_stored_once_even_across_a_restart(either_hub):
    hub = either_hub
    await hub.up(edge=False)
    assert await hub.upload(batch(rows(1, 2)), batch(rows(1, 2, 3))) == [2, 3]
    await hub.stop("trainer")
    await hub.start_trainer()
    await hub.upload(batch(rows(3, 4), first=3), batch(rows(5), spool="next"))
    await hub.upload(batch(rows(6)), edge="another")
    status = await hub.stored(6)
    assert await stored_carriers(hub) == [1, 2, 3, 4, 5, 6]
    assert (status.stored_records, status.dropped_records) == (6, 0)
    assert status.repeated_records >= 3


async def test_what_a_real_edge_answers_is_what_is_stored(either_hub):
    hub = either_hub
    await hub.up(model())
    pulses, _ = scene()
    whole = await hub.edge.identify(pulses)
    for start in range(0, len(pulses), 300):
        await hub.edge.identify(pulses[start : start + 300], receiver="rx", site="south")
    await hub.edge.identify(None, receiver="rx", site="south", flush=True)

    answered = whole.report.trains
    expected = sorted(zip(answered.verdicts.label.tolist(), answered.pulses.tolist(), strict=True))
    await hub.once("GetStatus", lambda s: s.stored_sightings == 2 * len(whole.report.sightings))
    for site in ("north", "south"):
        trains = (await hub.call("ListTrains", site=site)).trains
        assert sorted((train.label, train.pulses) for train in trains) == expected
        assert sum(train.sightings for train in trains) == len(whole.report.sightings)
        assert not any(train.provisional for train in trains)

    largest = answered[[answered.pulses.argmax()]]
    detail = await hub.call("GetTrain", id=f"{whole.stream_id}-{largest.train[0]}")
    assert (
        detail.nearest[0].emitter.name == detail.train.label == largest.verdicts.label.tolist()[0]
    )
    assert len(detail.nearest) == 3
    assert np.median(np.diff(detail.pulses.toa_us)) == pytest.approx(detail.train.pri_us, rel=0.3)

    (edge,) = (
        await hub.once("ListEdges", lambda r: r.edges and r.edges[0].state == "active")
    ).edges
    assert (edge.name, edge.model_version) == ("local", 1)
    await hub.stop("edge")
    await hub.once("ListEdges", lambda reply: reply.edges[0].state == "offline")


async def test_two_feeds_show_the_same_events_and_miss_none_over_a_restart(either_hub):
    hub = either_hub
    await hub.up(edge=False)

    async def read(after):
        found = []
        async with aclosing(follow_events(hub.api, hub.redis and hub.redis.url, after)) as feed:
            async for event in feed:
                found.append(event)
                if sum(each.kind == "candidate" for each in found) == 2:
                    return found
        return None

    readers = asyncio.gather(read("0"), read("0"))
    await hub.upload(batch([stranger("a", 9000)]))
    await hub.stored(1)
    await hub.stop("trainer")
    if hub.redis:
        hub.redis.kill()
        hub.redis.start()
    await hub.start_trainer()
    await hub.upload(batch([stranger("b", 3000)], first=2))
    first, second = await asyncio.wait_for(readers, 120)
    assert first == second
    assert [int(each.id) for each in first] == sorted({int(each.id) for each in first})
    assert [e.candidate.rf_mhz for e in first if e.kind == "candidate"] == [9000, 3000]
    assert [train.id for event in first for train in event.trains] == ["a-1"]
    with pytest.raises(InputError, match="id of an event"):
        await read("yesterday")


async def test_results_trimmed_from_redis_are_counted_and_the_rest_stored(redis_hub, monkeypatch):
    hub, client = redis_hub, redis_hub.redis.client

    async def never(*_):
        await asyncio.Future()

    async def queue_unstored(*batches):
        with monkeypatch.context() as patch:
            patch.setattr(redis_queue.RedisQueue, "_take", never)
            await hub.start_trainer()
            await hub.upload(*batches)
            await hub.stop("trainer")

    await hub.start("registry")
    await queue_unstored(batch(rows(1, 2)), batch(rows(3), first=3), batch(rows(4, 5), first=4))
    # An entry that was read and not acknowledged is the case that trips consumers up.
    client.xreadgroup(redis_queue.GROUP, "dead", {redis_queue.RESULTS: ">"})
    client.xtrim(redis_queue.RESULTS, maxlen=2, approximate=False)
    await hub.start_trainer()
    status = await hub.stored(3)
    assert (status.stored_records, status.dropped_records) == (3, 2)
    await until(lambda: client.xlen(redis_queue.RESULTS) == 0)
    assert client.xpending(redis_queue.RESULTS, redis_queue.GROUP)["pending"] == 0

    await hub.stop("trainer")
    await queue_unstored(batch(rows(6), first=6))
    client.delete(redis_queue.RESULTS)
    await hub.start_trainer()
    await hub.once("GetStatus", lambda status: status.dropped_records == 3)
    await hub.upload(batch(rows(7), first=7))
    status = await hub.stored(4)
    assert int(client.get(redis_queue.ACCEPTED)) == status.stored_records + status.dropped_records
    assert await stored_carriers(hub) == [3, 4, 5, 7]


async def test_nothing_is_acknowledged_while_redis_is_away_and_an_empty_one_will_do(redis_hub):
    hub = redis_hub
    await hub.up(edge=False)
    await hub.upload(batch(rows(1)))
    await hub.stored(1)
    hub.redis.client.flushall()
    hub.redis.kill()
    with pytest.raises(UnavailableError, match="Redis"):
        await hub.upload(batch(rows(2), first=2))
    assert hub.redis.password not in (await hub.once("GetStatus", lambda s: s.error)).error

    hub.redis.start()
    await until(lambda: hub.redis.client.exists(redis_queue.RESULTS))
    await hub.upload(batch(rows(2), first=2))
    assert (await hub.stored(2)).dropped_records == 0
    assert await stored_carriers(hub) == [1, 2]


async def test_a_failing_store_holds_results_back_until_it_recovers(either_hub, monkeypatch):
    hub = either_hub
    await hub.up(model())

    def full(*_):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr("pulseid.trainer.service.ingest", full)
        await hub.edge.classify(table([1.0, 2.0]))
        await hub.once("GetStatus", lambda status: "disk is full" in status.error)
        await hub.edge.classify(table(3.0))
    await hub.once("GetStatus", lambda status: status.stored_records == 2 and not status.error)
    assert await stored_carriers(hub) == [1, 2, 3]


async def test_the_webhook_hears_of_each_new_unknown_despite_failures_and_a_restart(hub, caplog):
    calls, statuses = [], [503]

    async def receive(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        calls.append((statuses[0], json.loads(await reader.readexactly(length))))
        writer.write(
            b"HTTP/1.1 %d .\r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % statuses[0]
        )
        writer.close()

    async with await asyncio.start_server(receive, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/secret-path"
        await hub.up(edge=False, webhook_url=url)
        await hub.upload(batch([stranger("a", 9000), stranger("b", 9000), stranger("c", 3000)]))
        await until(lambda: len(calls) >= 2)
        await hub.stop("trainer")
        statuses[0] = 200
        await hub.start_trainer(webhook_url=url)
        await until(lambda: sum(status == 200 for status, _ in calls) == 2)
    assert [body["candidate"]["rf_mhz"] for status, body in calls if status == 200] == [9000, 3000]
    assert "webhook failed" in caplog.text
    assert "secret-path" not in caplog.text


def test_a_quiet_band_differs_from_a_dead_receiver_whatever_the_edges_clock():
    edge_ns, hour_ns, now_ns = 10**18, 3_600 * 10**9, time.time_ns()
    receivers = [
        ReceiverStatus(last_contact_ns=edge_ns, last_pulse_ns=edge_ns),
        ReceiverStatus(last_contact_ns=edge_ns, last_pulse_ns=edge_ns - hour_ns),
        ReceiverStatus(last_contact_ns=edge_ns - hour_ns, last_pulse_ns=edge_ns - hour_ns),
    ]

    def health(first, connected=True):
        status = EdgeStatus(time_ns=edge_ns, receivers=receivers[first:])
        return edge_health("e", status, now_ns, connected)

    assert [health(first).state for first in range(4)] == ["active", "quiet", "silent", "idle"]
    assert health(0, connected=False).state == "offline"
    assert health(2).receivers[0].last_pulse.ToNanoseconds() == now_ns - hour_ns
