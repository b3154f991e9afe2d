import asyncio
import shutil
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulseid.core.errors import ConflictError
from pulseid.edge import spool_store as store
from pulseid.edge.spool import Spool
from pulseid.edge.spool_store import Remembered, Spooled
from pulseid.runtime.sqlite import Database, open_database
from tests.edge.rig import rows, scene, until


@given(st.lists(st.integers(1, 400) | st.sampled_from(["send", "ack"]), max_size=80))
def test_every_record_is_delivered_or_counted_and_never_both(steps):
    with closing(open_database(":memory:", store.MIGRATIONS)) as db:
        delivered, acknowledged, sent, accepted = set(), 0, 0, 0
        totals = store.totals(db)
        for step in [*steps, *["send", "ack"] * len(steps), "send"]:
            if step == "send":
                batch, totals = store.take(db, acknowledged, 250)
                delivered |= {entry.sequence for entry in batch.entries}
                sent = batch.entries[-1].sequence if batch.entries else sent
            elif step == "ack":
                acknowledged = sent
            else:
                totals = store.append(db, "id", [Spooled(bytes(step), 3)], [], 1_000, 1 << 30)
                accepted += 1
                assert totals.size_bytes <= 1_000
            held = db.execute("SELECT count(*), total(length(record)) FROM records").fetchone()
            assert held == (totals.records, totals.size_bytes)
        assert accepted == len(delivered) + totals.dropped_records
        assert (totals.records, totals.dropped_sightings) == (0, 3 * totals.dropped_records)


def test_the_oldest_replies_are_forgotten_first():
    with closing(open_database(":memory:", store.MIGRATIONS)) as db:
        for k in range(20):
            store.append(db, "id", [], [Remembered(bytes([k]), b"d", bytes(872))], 1 << 30, 5_000)
        assert [k for k in range(20) if store.recall(db, bytes([k]))] == [15, 16, 17, 18, 19]


async def test_appends_that_wait_together_share_one_commit(tmp_path):
    with closing(Database(tmp_path / "spool.sqlite", store.MIGRATIONS)) as db:
        spool, statements = Spool(db, await db.run(store.totals), 1 << 20), []
        await db.run(lambda connection: connection.set_trace_callback(statements.append))
        statements.clear()
        await asyncio.gather(*(spool.append([Spooled(b"x", 1)]) for _ in range(50)))
        assert (statements.count("COMMIT"), spool.totals.records) == (1, 50)


async def test_results_wait_for_the_trainer_across_a_restart(rig):
    await rig.start_alone()
    streams = [(await rig.edge.identify(scene(seed)[0])).stream_id for seed in (1, 2)]
    assert (await rig.edge.status()).backlog_records == 2
    await rig.stop("edge")
    await rig.start_alone()
    streams.append((await rig.edge.identify(scene(3)[0])).stream_id)

    await rig.start("trainer")
    assert [record.stream_id for record in await rig.drained()] == streams


async def test_a_backlog_goes_up_a_quick_link_in_messages_that_the_trainer_does_not_space_out(rig):
    await rig.start_alone()
    for _ in range(19):  # of 0.6 MiB each, so that two do not fit in a mebibyte
        await rig.edge.classify(rows()[0][np.arange(6_500) % 97])
    await rig.start("trainer")
    assert len(await rig.drained()) == 19
    assert rig.trainer.uploads <= 7


async def test_what_is_not_acknowledged_is_sent_again_under_the_same_number(rig):
    rig.trainer.acknowledging = False
    await rig.start("trainer")
    link = await rig.link_to("trainer")
    await rig.start_alone(trainer=link.address)
    await rig.edge.identify(scene()[0])
    await until(lambda: rig.trainer.deliveries)
    assert (await rig.edge.status()).backlog_records == 1

    rig.trainer.acknowledging = True
    link.cut()
    assert (len(await rig.drained()), rig.trainer.deliveries) == (1, 2)


async def test_an_edge_restored_from_a_copy_of_its_disk_reuses_no_number(rig):
    await rig.start("trainer")
    await rig.start_alone()
    await rig.stop("edge")
    shutil.copytree(rig.folder / "edge", rig.folder / "copy")
    for expected in (1, 2):
        shutil.copytree(rig.folder / "copy", rig.folder / "edge", dirs_exist_ok=True)
        await rig.start_alone()
        await rig.edge.identify(scene(expected)[0])
        assert len(await rig.drained()) == expected
        await rig.stop("edge")


async def test_at_the_limit_the_oldest_go_and_the_trainer_hears_how_many(rig):
    await rig.start_alone(spool_mib=0.02)
    for k in range(40):
        await rig.edge.classify(rows()[0][:10], site=str(k))
        await asyncio.sleep(0.015)  # long enough for the uplink to try, and fail, meanwhile
    status = await rig.edge.status()
    assert status.backlog_bytes <= 0.02 * 2**20 < status.backlog_bytes * 1.2

    await rig.start("trainer")
    assert [int(each.site) for each in await rig.drained()] == [*range(status.dropped_records, 40)]
    assert rig.trainer.statuses[0].dropped_sightings == 10 * status.dropped_records > 0


async def test_a_repeated_key_counts_once_even_when_it_races_or_follows_a_restart(rig):
    await rig.start("trainer")
    await rig.start_alone()
    pulses, fields = scene()[0], {"receiver": "rx", "idempotency_key": "k"}
    answers = await asyncio.gather(*(rig.edge.identify(pulses, **fields) for _ in range(5)))
    assert (await rig.edge.status()).receivers[0].pulses == len(pulses)
    await rig.stop("edge")
    await rig.start_alone()
    answers.append(await rig.edge.identify(pulses, **fields))

    assert sum(not answer.replayed for answer in answers) == 1
    assert all(answer.trains == answers[0].trains for answer in answers)
    # The request, and the flush that a clean stop gives an open stream.
    assert [record.final for record in await rig.drained()] == [False, True]
    with pytest.raises(ConflictError, match="different request"):
        await rig.edge.identify(pulses[1:], **fields)
    assert not (await rig.edge.identify(pulses, receiver="other", idempotency_key="k")).replayed
