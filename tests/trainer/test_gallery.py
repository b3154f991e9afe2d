"""Enrolments and labels, from the call to what a real edge then answers."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from pulseid.core.errors import ConflictError, InputError, NotFoundError, UnavailableError
from pulseid.core.examples import Examples
from pulseid.core.features import FeatureTable
from pulseid.core.pulses import Samples, Snippet
from pulseid.model.file import Model
from pulseid.recognize.enrolment import enroll
from pulseid.wire.v1.registry_pb2 import Promotion, PublishInfo
from tests.edge.rig import model, until
from tests.signals import chirps
from tests.trainer.records import table

X, Y, Z = (table(np.full(6, rf_mhz)) for rf_mhz in (400.0, 500.0, 600.0))
ALL = table([400.0, 500.0, 600.0])


async def test_enrol_add_rename_and_remove(hub):
    await hub.up()
    assert await hub.labels_of(ALL) == ["unknown"] * 3
    assert (await hub.enroll("X", X)).version == 2
    await hub.enroll("Y", Y)
    await hub.enroll("X", Z)
    assert await hub.labels_of(ALL) == ["X", "Y", "X"]
    assert {k: v.sightings for k, v in (await hub.gallery()).items()} == {"X": 12, "Y": 6}

    with pytest.raises(ConflictError, match="already named"):
        await hub.call("Rename", name="X", new_name="Y")
    for old, new in [("X", "spare"), ("Y", "X"), ("spare", "Y")]:
        await hub.call("Rename", name=old, new_name=new)
    await hub.stored(2)
    heard = {each.label: each.sightings for each in (await hub.call("ListEmitters")).emitters}
    assert heard == {"unknown": 3, "Y": 2, "X": 1}
    assert await hub.labels_of(ALL) == ["Y", "X", "Y"]

    await hub.call("Remove", name="Y")
    await hub.enroll("Y", Z)
    assert await hub.labels_of(ALL) == ["unknown", "X", "Y"]


async def test_bad_changes_are_refused_and_publish_nothing(hub):
    await hub.up(edge=False)
    for name, rows in [("unknown", X), (" ", X), ("a\nb", X), ("X", X[:0])]:
        with pytest.raises(InputError):
            await hub.enroll(name, rows)
    with pytest.raises(InputError, match="standard features"):
        await hub.enroll("X", FeatureTable({"gain": np.ones(3)}, {}))
    for method, fields in {
        "Remove": {"name": "X"},
        "Rename": {"name": "X", "new_name": "Y"},
        "GetEnrolled": {"name": "X"},
        "LabelCandidate": {"id": "7", "name": "X"},
        "LabelTrain": {"id": "no-such", "name": "X"},
        "Undo": {},
        "GetJob": {},
        "CancelJob": {"id": "1"},
        "Promote": {"version": 9},
    }.items():
        with pytest.raises(NotFoundError):
            await hub.call(method, **fields)
    with pytest.raises(InputError, match="nothing new"):
        await hub.call("Retrain")
    with pytest.raises(InputError, match="nothing to roll back"):
        await hub.call("Rollback")
    with pytest.raises(UnavailableError, match="No edge"):
        await hub.call("RunSelfTest")
    assert len(await hub.registry.versions()) == 1
    assert not (await hub.call("ListLabels")).labels


async def test_enrolments_made_at_once_all_arrive(hub):
    await hub.up(edge=False)
    await asyncio.gather(*(hub.enroll(f"E{k}", table(1000.0 + 100 * k)) for k in range(8)))
    live = await hub.registry.version((await hub.registry.state()).live)
    assert sorted(live.emitters) == [f"E{k}" for k in range(8)]


async def test_a_labelled_candidate_is_recognised_by_its_waveform_until_that_is_undone(hub):
    await hub.up()

    async def heard(sweep_hz, seed):
        await hub.serves((await hub.registry.state()).live)
        samples = Samples(chirps(1e6, sweep_hz, count=24, seed=seed), 20e6, 3e9)
        return (await hub.edge.identify([samples])).report.trains.verdicts.label.tolist()

    assert await heard(4e6, seed=0) == ["unknown"]
    (candidate,) = (await hub.once("ListCandidates", lambda reply: reply.candidates)).candidates
    outcome = await hub.call("LabelCandidate", id=candidate.id, name="Up")
    assert outcome.label.snippets > 0
    detail = await hub.call("GetTrain", id=candidate.train)
    assert detail.nearest[0].snippets[0] in detail.snippets
    assert await heard(4e6, seed=1) == ["Up"]
    assert await heard(-4e6, seed=1) == ["unknown"]

    stored = (await hub.stored(3)).stored_sightings
    test = await hub.call("RunSelfTest")
    assert (test.passed, test.mean_recall, test.emitters[0].name) == (True, 1, "Up")
    await hub.call("Undo", id=outcome.label.id)
    assert await heard(4e6, seed=0) == ["unknown"]
    assert (await hub.stored(4)).stored_sightings == stored + candidate.sightings


async def test_iq_alone_is_enrolled_with_its_measured_carrier(hub):
    await hub.up(edge=False)
    await hub.enroll("Tone", X[:0], [Snippet(np.ones(200, np.complex64), 10e6, 3e9)] * 2)
    features = (await hub.gallery())["Tone"].features
    assert (features.rf_mean_mhz, features.pw_mean_us) == pytest.approx((3000, 20), abs=0.5)
    assert not features.HasField("pri_mean_us")


async def test_a_given_model_is_adopted_once_and_its_enrolments_stay(hub):
    await hub.up(model("a"), edge=False)
    await hub.enroll("X", X)
    await hub.call("Rename", name="a0", new_name="first")
    expected = {"first", "a1", "a2", "a3", "X"}
    assert set(await hub.gallery()) == expected

    await hub.stop("trainer")
    await hub.start_trainer(model=hub.folder / "given.model")
    assert (set(await hub.gallery()), len(await hub.registry.versions())) == (expected, 3)

    await hub.stop("trainer")
    model("b").save(hub.folder / "other.model")
    await hub.start_trainer(model=hub.folder / "other.model")
    assert set(await hub.gallery()) == {"b0", "b1", "b2", "b3", "X"}

    await hub.enroll("Y", Y)
    outcome = await hub.call("Rollback")
    assert (set(await hub.gallery()), outcome.weights_version) == (expected | {"Y"}, 1)
    assert (await hub.registry.state()).held
    with pytest.raises(InputError, match="nothing to roll back"):
        await hub.call("Rollback")


async def test_a_model_made_from_the_live_one_does_not_keep_an_undone_label(hub):
    await hub.up()
    first = await hub.enroll("X", X)
    theirs = enroll(Model.from_bytes(await hub.registry.download(first.version)), "Y", Examples(Y))
    await hub.registry.publish(theirs.to_bytes(), PublishInfo(promotion=Promotion()))
    await hub.enroll("Z", Z)
    assert {k: v.sightings for k, v in (await hub.gallery()).items()} == dict.fromkeys("XYZ", 6)
    await hub.call("Undo", id=first.label.id)
    assert await hub.labels_of(ALL) == ["unknown", "Y", "Z"]


async def test_a_model_that_lacks_nothing_is_served_under_its_own_number(hub):
    await hub.up(edge=False)
    for prefix in "ab":
        version = await hub.publish(prefix, promote=False)
        assert (await hub.call("Promote", version=version)).version == version
    await hub.registry.rollback()
    await hub.once("GetStatus", lambda status: status.live_version == 2)
    assert (await hub.call("Rollback")).version == 1
    assert len(await hub.registry.versions()) == 3


async def test_an_edges_copy_is_never_stripped_of_its_gallery(hub):
    await hub.up(replace(model(), training={}), edge=False)
    outcome = await hub.enroll("X", X)
    assert outcome.version == 0
    assert "edge's copy" in outcome.notes[0]
    assert set(await hub.gallery()) == set(model().names)


async def test_a_label_given_while_the_registry_is_away_is_published_later(hub):
    await hub.up(edge=False)
    await hub.stop("registry")
    outcome = await hub.enroll("X", X)
    assert (outcome.version, "not yet published" in outcome.notes[0]) == (0, True)
    await hub.start("registry")

    async def published():
        return "X" in (await hub.registry.versions())[0].emitters

    await until(published)
    assert (await hub.once("GetStatus", lambda status: not status.error)).live_version == 2
