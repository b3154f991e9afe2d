import asyncio
import hashlib
import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pulseid.core import limits
from pulseid.core.errors import (
    ConflictError,
    ForbiddenError,
    InputError,
    LimitError,
    ModelError,
    NotFoundError,
    UnauthenticatedError,
)
from pulseid.core.parts import Part
from pulseid.model.file import Model
from pulseid.runtime.tokens import Role
from pulseid.wire.channel import open_sync_channel
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.status import translated
from pulseid.wire.v1.registry_pb2 import Promotion, PublishInfo, PublishPart
from pulseid.wire.v1.registry_pb2_grpc import RegistryStub
from tests.edge.rig import model


@pytest.fixture
async def registry(rig):
    await rig.start("registry")
    return rig.registry


async def test_a_version_keeps_its_file_and_its_gate_report_across_a_restart(rig, registry):
    data = model("a").to_bytes()
    await registry.publish(data, PublishInfo(note="first", gate_json='{"passed": true}'))
    await rig.stop("registry")
    await rig.start("registry")

    version = await rig.registry.version(1)
    assert (version.note, version.gate_json) == ("first", '{"passed": true}')
    assert (version.digest, version.created_by) == (model("a").digest, "operator")
    assert tuple(version.emitters) == ("a0", "a1", "a2", "a3")
    assert await rig.registry.download(1) == data
    assert not Model.from_bytes(await rig.registry.download(1, for_edge=True)).training
    assert (await rig.registry.state()).live == 0


async def test_parallel_publishes_get_distinct_versions_and_ten_follows_nine(rig, registry):
    numbers = await asyncio.gather(*(rig.publish(f"p{k}", promote=False) for k in range(12)))
    assert sorted(numbers) == list(range(1, 13))
    for k, number in enumerate(numbers):
        assert (await registry.version(number)).emitters[0] == f"p{k}0"
    assert [each.version for each in await registry.versions(4)] == [12, 11, 10, 9]
    assert [each.version for each in await registry.versions(2, before=9)] == [8, 7]


async def test_history_says_what_was_live_when(rig, registry):
    for prefix in "abc":
        await rig.publish(prefix)
    await registry.pin("north", 1)
    await registry.rollback(reason="worse")

    history = (await registry.history())[::-1]
    assert [(each.revision, each.action, each.live) for each in history] == [
        (1, "promote", 1),
        (2, "promote", 2),
        (3, "promote", 3),
        (4, "pin", 3),
        (5, "rollback", 2),
    ]
    assert [each.time_ns for each in history] == sorted(each.time_ns for each in history)
    assert (history[-1].by, history[-1].reason) == ("operator", "worse")


async def test_of_racing_promotions_from_one_revision_exactly_one_wins(rig, registry):
    for prefix in "abcd":
        await rig.publish(prefix, promote=False)
    racing = (registry.promote(number, Promotion(expected_revision=0)) for number in (1, 2, 3, 4))
    results = await asyncio.gather(*racing, return_exceptions=True)

    assert sum(isinstance(each, ConflictError) for each in results) == 3
    assert await registry.state() in results


async def test_a_change_that_was_undone_still_fails_the_comparison(rig, registry):
    await rig.publish("a")
    seen = await registry.state()
    await rig.publish("b")
    assert (await registry.promote(1)).live == seen.live
    with pytest.raises(ConflictError):
        await registry.promote(2, Promotion(expected_revision=seen.revision))


async def test_a_refused_promotion_publishes_nothing(rig, registry):
    await rig.publish("a")
    info = PublishInfo(promotion=Promotion(expected_revision=0))
    with pytest.raises(ConflictError):
        await registry.publish(model("b").to_bytes(), info)
    assert len(await registry.versions()) == 1

    await rig.stop("registry")
    await rig.start("registry")
    assert len(os.listdir(rig.folder / "registry" / "models")) == 2


async def test_rollbacks_walk_backwards_and_hold_automatic_promotion(rig, registry):
    for prefix in "abc":
        await rig.publish(prefix)
    await registry.promote(3)
    assert [(await registry.rollback()).live for _ in range(2)] == [2, 1]
    with pytest.raises(InputError, match="No version was live before"):
        await registry.rollback()
    with pytest.raises(ConflictError, match="held"):
        await registry.promote(3, Promotion(automatic=True))

    by_hand = await registry.promote(2)
    assert (by_hand.live, by_hand.held, by_hand.previous) == (2, True, 1)
    await registry.release()
    assert (await registry.promote(3, Promotion(automatic=True))).live == 3


async def test_a_pinned_edge_is_told_its_own_version(rig, registry):
    await rig.publish("a")
    await rig.publish("b", promote=False)
    north = RegistryClient(rig.channel("registry", rig.issue(Role.EDGE, "north")))
    pinned, others = north.watch(), registry.watch()
    assert (await anext(pinned)).model.version == (await anext(others)).model.version == 1

    await registry.pin("north", 2)
    assignment = await anext(pinned)
    assert (assignment.model.version, (await anext(others)).model.version) == (2, 1)
    assert hashlib.sha256(await north.download(2, True)).hexdigest() == assignment.edge_sha256
    await registry.pin("north", 0)
    assert (await anext(pinned)).model.version == 1


async def test_an_edge_gets_neither_the_examples_nor_another_edges_watch(rig, registry):
    await rig.publish("a")
    north = RegistryClient(rig.channel("registry", rig.issue(Role.EDGE, "north")))
    with pytest.raises(ForbiddenError):
        await north.download(1)
    with pytest.raises(ForbiddenError):
        await anext(north.watch("south"))


async def test_what_is_not_a_whole_model_or_a_version_is_refused(registry):
    data = model("a").to_bytes()
    for bad in (b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1])):
        with pytest.raises(ModelError):
            await registry.publish(bad, PublishInfo())
    with pytest.raises(InputError, match="gate_json"):
        await registry.publish(data, PublishInfo(gate_json="{"))
    for number in (0, 1, 2**64 - 1):
        for call in (registry.promote, registry.download, registry.version):
            with pytest.raises(NotFoundError):
                await call(number)
    with pytest.raises(NotFoundError):
        await registry.pin("north", 1)
    assert (await registry.state()).revision == 0


@pytest.mark.parametrize("mebibytes", [9, pytest.param(511, marks=pytest.mark.slow)])
async def test_a_model_far_past_the_default_message_size_crosses(registry, mebibytes):
    ballast = Part(tensors={"x": np.arange(mebibytes * limits.MIB // 4, dtype=np.int32)})
    data = replace(model("a"), training={"irelnet": ballast}).to_bytes()
    version = await registry.publish(data, PublishInfo())
    assert await registry.download(version.version) == data


async def test_a_model_past_the_limit_is_refused(rig, registry, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_BYTES", limits.MIB)
    with pytest.raises(LimitError):
        await registry.publish(bytes(8 * limits.MIB), PublishInfo())
    with closing(open_sync_channel(rig.addresses["registry"], rig.token)) as channel:
        parts = iter([PublishPart(data=bytes(limits.MIB))] * 8)
        with pytest.raises(LimitError), translated("registry"):
            await asyncio.to_thread(RegistryStub(channel).Publish, parts)


async def test_a_refused_upload_always_gives_its_reason(rig, registry):
    stranger = RegistryClient(rig.channel("registry", "wrong"))
    for _ in range(400):  # Writing at once lost the reason in 2% of calls, and more under load.
        with pytest.raises(UnauthenticatedError):
            await stranger.publish(bytes(4 * limits.MIB), PublishInfo())
