import asyncio
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulseid.core import limits
from pulseid.core.errors import BusyError, ForbiddenError, InputError, LimitError
from pulseid.core.features import FeatureTable
from pulseid.core.pulses import Pulses, Samples, Snippet
from pulseid.core.trains import join_reports, train_columns
from pulseid.recognize.pipeline import Pipeline
from pulseid.recognize.recognizer import Recognizer
from pulseid.runtime.tokens import Role
from pulseid.wire import edge_client
from pulseid.wire.answers import answer_from
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.reports import report_from_proto
from pulseid.wire.signals import pulses_to_proto, samples_to_proto, table_from_proto, table_to_proto
from pulseid.wire.v1.edge_pb2 import PREVIEW_NEVER, Request, SelfTest
from tests.edge.rig import model, rows, scene, until
from tests.wire.test_convert import any_fields


@pytest.fixture
async def edge(rig):
    await rig.start("trainer")
    await rig.start_alone(site="hill")
    return rig.edge


def offline(pulses):
    pipeline = Pipeline(Recognizer(model()))
    return join_reports([pipeline.push(pulses), pipeline.flush()])


def labels(table):
    return Recognizer(model()).classify(table).label.tolist()


async def test_a_request_gives_what_the_library_gives_and_is_spooled(rig, edge):
    pulses, truth = scene()
    answer, expected = await edge.identify(pulses, want_pulse_train=True), offline(pulses)

    assert train_columns(answer.report.trains) == train_columns(expected.trains)
    np.testing.assert_array_equal(answer.report.pulse_train, expected.pulse_train)
    assert {row["label"] for row in answer.trains} >= {f"a{k}" for k in set(truth) - {-1}}
    (record,) = await rig.drained()
    stored = report_from_proto(record.report)
    assert (record.site, record.stream_id, record.final) == ("hill", answer.stream_id, True)
    assert stored.verdicts.label.tolist() == expected.verdicts.label.tolist()
    for train in expected.trains.train:
        newest = pulses.toa_ns[expected.pulse_train == train][-64:]
        np.testing.assert_array_equal(stored.pulses.toa_ns[stored.pulse_train == train], newest)


async def test_unsorted_pulses_are_answered_in_their_own_order(edge):
    pulses, _ = scene()
    order = np.random.default_rng(0).permutation(len(pulses))
    answer = await edge.identify(pulses[order], want_pulses=True)

    np.testing.assert_array_equal(answer.report.pulse_train, offline(pulses).pulse_train[order])
    np.testing.assert_array_equal(answer.report.pulses.toa_ns, pulses.toa_ns[order])
    assert answer.report.notes


async def test_a_receivers_trains_carry_on_and_a_bad_request_disturbs_nothing(rig, edge):
    pulses, _ = scene(2, 3.0)
    fields = {"receiver": "rx", "want_pulse_train": True, "preview": PREVIEW_NEVER}
    batches = [pulses[start : start + 700] for start in range(0, len(pulses), 700)]
    batches.insert(2, replace(batches[2], pw_ns=-batches[2].pw_ns))
    requests = [Request(pulses=pulses_to_proto(batch), **fields) for batch in batches]
    replies = [each async for each in rig.stub.Stream([*requests, Request(flush=True, **fields)])]

    refusal = replies.pop(2).error
    assert refusal.kind == "input" and "Row 1, column pw_ns" in refusal.message
    whole, expected = join_reports([answer_from(each).report for each in replies]), offline(pulses)
    np.testing.assert_array_equal(whole.pulse_train, expected.pulse_train)
    assert len({reply.stream_id for reply in replies}) == 1
    stored = join_reports([report_from_proto(each.report) for each in await rig.drained()])
    np.testing.assert_array_equal(stored.sightings.first_ns, expected.sightings.first_ns)
    (receiver,) = (await edge.status()).receivers
    assert (receiver.name, receiver.site, receiver.pulses) == ("rx", "hill", len(pulses))
    assert (await edge.identify(batches[0], receiver="rx")).stream_id != replies[0].stream_id


async def test_a_short_burst_is_answered_provisionally_and_that_answer_is_stored(rig, edge):
    pulses = scene()[0][:200]
    answer = await edge.identify(pulses, receiver="rx", site="mast")

    assert train_columns(answer.joined.trains) == train_columns(offline(pulses).trains)
    (record,) = await rig.drained()
    stored = join_reports([report_from_proto(record.report), report_from_proto(record.provisional)])
    assert train_columns(stored.trains) == train_columns(answer.joined.trains)
    assert (record.receiver, record.site, record.final) == ("rx", "mast", False)


async def test_a_silent_receiver_is_flushed_and_stays_listed(rig):
    await rig.start("trainer")
    await rig.start_alone(receiver_idle_s=0.1)
    pulses, _ = scene()
    await rig.edge.identify(pulses, receiver="rx")
    (before,) = (await rig.edge.status()).receivers

    await until(lambda: any(record.final for record in rig.trainer.records.values()))
    stored = join_reports([report_from_proto(each.report) for each in await rig.drained()])
    assert len(stored.sightings) == len(offline(pulses).sightings)
    assert list((await rig.edge.status()).receivers) == [before]


async def test_an_empty_batch_shows_a_receiver_alive_on_a_quiet_band(edge):
    await edge.identify(Pulses.empty(), receiver="rx")
    (receiver,) = (await edge.status()).receivers
    assert receiver.last_contact_ns > 0 == receiver.last_pulse_ns


async def test_the_frequency_correction_is_applied(edge):
    pulses, _ = scene()
    heard = replace(pulses, rf_hz=pulses.rf_hz / (1 + 500e-6))
    answer = await edge.identify(heard, ppm=500, want_pulses=True)
    np.testing.assert_allclose(answer.report.pulses.rf_hz, pulses.rf_hz, rtol=1e-12)


async def test_a_receivers_correction_raises_the_carriers_of_its_feature_rows(rig, edge):
    table = rows()[0][:20]
    answer = await edge.classify(table.retuned(1 / 1.0009), ppm=900)
    assert answer.verdicts.label.tolist() == labels(table)
    (record,) = await rig.drained()
    for name, column in table_from_proto(record.features).numbers.items():
        np.testing.assert_allclose(column, table.numbers[name], rtol=1e-12)


async def test_a_receivers_rows_do_not_wait_for_its_recording(rig, edge):
    call, noise = rig.stub.Stream(), Samples(np.zeros(100, np.complex64), 1e6)
    await call.write(Request(samples=samples_to_proto(noise), receiver="rx", more=True))

    async def has_its_turn():
        return len((await edge.status()).receivers)

    await until(has_its_turn)
    async with asyncio.timeout(60):
        assert len((await edge.classify(rows()[0][:3], receiver="rx")).verdicts) == 3
    call.cancel()


async def test_a_table_in_parts_is_one_answer_and_all_of_it_is_stored(rig, edge, monkeypatch):
    monkeypatch.setattr(edge_client, "_PART_BYTES", 2 * limits.MIB)
    table = rows()[0][np.arange(60_000) % 97]
    assert (await edge.classify(table)).verdicts.label.tolist() == labels(table)
    records = await rig.drained()
    stored = FeatureTable.concatenate([table_from_proto(each.features) for each in records])
    np.testing.assert_array_equal(stored.numbers["pri_mean_us"], table.numbers["pri_mean_us"])
    assert max(record.ByteSize() for record in records) < 1.5 * limits.MIB


async def test_the_rest_of_a_refused_request_is_not_read_as_new_requests(rig, edge):
    good = table_to_proto(rows()[0][:3])
    requests = [
        Request(features=good, more=True),
        Request(features={"number_names": ["x"], "numbers": b"odd"}, more=True),
        Request(features=good),
        Request(features=good),
        Request(features=good, more=True),
    ]
    assert [each.error.kind async for each in rig.stub.Stream(requests)] == ["input", "", "input"]
    assert len(await rig.drained()) == 1


@pytest.mark.slow
async def test_the_largest_requests_cross(edge):
    count = limits.REQUEST_ROWS
    table = rows()[0][np.arange(count) % 97]
    assert len((await edge.classify(table)).verdicts) == count
    level = np.zeros(count, np.float32)
    pulses = Pulses(
        np.arange(count) * 10**6, np.full(count, 3e9), np.full(count, 1e3), level, level
    )
    assert len((await edge.identify(pulses, want_pulses=True)).report.pulses) == count


async def test_a_request_past_the_default_message_size_crosses_and_past_the_limit_does_not(
    edge, monkeypatch
):
    pulses = Pulses(np.arange(200_000) * 10**6, np.full(200_000, 3e9), np.full(200_000, 1e3))
    answer = await edge.identify(pulses, want_pulses=True)
    assert answer.report.trains.pulses.tolist() == [len(answer.report.pulses)] == [200_000]
    monkeypatch.setattr(limits, "REQUEST_ROWS", 1_000)
    with pytest.raises(LimitError):
        await edge.identify(pulses)


async def test_cut_pulses_get_a_verdict_each(rig, edge):
    tone = np.exp(2j * np.pi * 0.1 * np.arange(200)).astype(np.complex64)
    answer = await edge.identify_snippets([Snippet(tone, 1e6, 1e8)] * 10)
    assert answer.verdicts.label.tolist() == ["unknown"] * 10
    (record,) = await rig.drained()
    assert table_from_proto(record.features).numbers["rf_mean_mhz"] == pytest.approx([100.1] * 10)
    assert len(record.snippets) == 8


async def test_receivers_past_the_limit_wait_for_a_place(edge, monkeypatch):
    monkeypatch.setattr(limits, "RECEIVERS", 3)
    pulses = scene()[0][:50]
    for name in "abc":
        await edge.identify(pulses, receiver=name)
    with pytest.raises(BusyError, match="3 receivers"):
        await edge.identify(pulses, receiver="d")
    await edge.identify(pulses)
    await edge.identify(None, receiver="b", flush=True)
    await edge.identify(pulses, receiver="d")
    assert [each.name for each in (await edge.status()).receivers] == ["a", "c", "d"]


@pytest.mark.parametrize(
    "fields",
    [
        {"receiver": "a\nb"},
        {"site": "x" * 200},
        {"ppm": float("nan")},
        {"idempotency_key": "k" * 256},
    ],
)
async def test_bad_fields_are_refused(rig, fields):
    await rig.start_alone()
    with pytest.raises(InputError):
        await rig.edge.identify(scene()[0], **fields)


async def test_a_receivers_credential_speaks_for_that_receiver_only(rig, edge):
    client = EdgeClient(rig.channel("edge", rig.issue(Role.RECEIVER, "mast")))
    assert (await client.identify(scene()[0], receiver="mast")).trains
    with pytest.raises(ForbiddenError):
        await client.identify(None, receiver="roof", flush=True)


async def test_a_self_test_is_answered_and_leaves_no_trace(rig):
    pulses, _ = scene()
    requests = [
        Request(pulses=pulses_to_proto(pulses), receiver="rx"),
        Request(pulses={"toa_ns": b"1"}),
    ]
    rig.trainer.tests.append(SelfTest(id="t", requests=requests))
    await rig.start("trainer")
    await rig.start_alone()

    (result,) = await until(lambda: rig.trainer.results)
    trains = answer_from(result.replies[0]).report.trains
    assert (result.id, result.replies[1].error.kind) == ("t", "input")
    assert train_columns(trains) == train_columns(offline(pulses).trains)
    status = await rig.edge.status()
    assert not (await rig.drained() or status.receivers or status.last_pulse_ns)


async def test_a_recording_that_breaks_off_stores_nothing(rig, edge):
    def runs(broken):
        for k in range(3):
            yield Samples(np.zeros(1_000, np.complex64), 1e6, 1e8, k * 10**6)
        if broken:
            raise InputError("The file is cut.")

    with pytest.raises(InputError, match="cut"):
        await edge.identify(runs(True), receiver="rx", idempotency_key="k")
    for replayed in (False, True):
        answer = await edge.identify(runs(False), receiver="rx", idempotency_key="k", flush=True)
        assert answer.replayed == replayed
    assert len(await rig.drained()) == 1


async def test_no_request_makes_the_edge_fail(rig, edge):
    requests = []

    @settings(max_examples=200)
    @given(any_fields(Request.DESCRIPTOR), st.sampled_from(["", "rx"]))
    def collect(fields, receiver):
        requests.append(Request(**fields | {"ppm": 0, "more": False, "receiver": receiver}))

    collect()
    kinds = {reply.error.kind async for reply in rig.stub.Stream(requests)}
    assert {"", "input"} <= kinds <= {"", "input", "limit", "conflict"}
    for record in await rig.drained():
        report_from_proto(record.report)


async def test_a_provisional_answer_stays_in_the_store_until_it_has_settled(rig, edge):
    pulses = scene(4, 8.0)[0]
    await edge.identify(pulses[:8_000], receiver="rx")
    for start in range(8_000, len(pulses), 1_000):
        batch = pulses_to_proto(pulses[start : start + 1_000])
        reply = await rig.stub.Identify(Request(pulses=batch, receiver="rx", preview=PREVIEW_NEVER))
        assert not reply.HasField("provisional")

    records, settled = await rig.drained(), []
    for record in records:
        settled.append(report_from_proto(record.report))
        stored = join_reports([*settled, report_from_proto(record.provisional)])
        assert stored.trains.pulses.sum() >= 0.9 * 8_000
    assert not records[-1].HasField("provisional")


async def test_a_caller_that_hangs_up_on_a_large_request_can_collect_its_answer(rig, edge):
    count = 400_000
    pulses = Pulses(np.arange(count) * 10**6, np.full(count, 3e9), np.full(count, 1e3))
    fields = {"receiver": "rx", "idempotency_key": "k"}
    first = asyncio.create_task(edge.identify(pulses, **fields))

    async def begun():
        return (await edge.status()).receivers

    await until(begun)
    first.cancel()
    answer = await edge.identify(pulses, **fields)
    assert answer.replayed and answer.joined.trains.pulses.tolist() == [count]
    assert len(await rig.drained()) == 1
