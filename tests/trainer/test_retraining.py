"""Retraining in a real child process, through the gate to a real edge."""

import json
import time

import numpy as np
import psutil
import pytest

from pulseid.core.errors import ConflictError, InputError
from pulseid.core.features import Category, FeatureTable
from pulseid.core.pulses import Snippet
from pulseid.core.trains import Sightings
from pulseid.formats.options import ReadOptions
from pulseid.formats.read import read_path
from pulseid.learn.classifier import train_classifier
from pulseid.model.file import Model
from pulseid.recognize.recognizer import Recognizer
from pulseid.sim.catalogue import simulate_catalogue
from pulseid.sim.emitters import invent_emitters
from pulseid.sim.impairments import add_noise
from pulseid.sim.waveforms import paper_waveforms
from tests.edge.rig import until
from tests.trainer.records import table

EMITTERS = invent_emitters(9, 5)
OLD, NEW = EMITTERS[:6], EMITTERS[6:]


def sightings(emitters, each, seed):
    return simulate_catalogue(emitters, each * len(emitters), seed, imbalance=1)


def trained_model(rows, labels):
    trained = train_classifier(rows, labels)
    return Model(trained.classifier, training={"classifier": trained.training})


@pytest.fixture(scope="module")
def base():
    return trained_model(*sightings(OLD, 300, seed=0))


async def live_model(hub):
    return Model.from_bytes(await hub.registry.download((await hub.registry.state()).live))


def recall(model, emitters, seed=9):
    rows, truth = sightings(emitters, 100, seed)
    return np.mean(np.array(model.classifier.classify(rows).label.tolist()) == truth.tolist())


def training_processes():
    running = (p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE)
    return [each for each in running if "pulseid.trainer.child" in each.cmdline()]


async def test_labels_are_learnt_by_themselves_and_can_be_rolled_back_and_undone(hub, base):
    await hub.up(base, retrain_after=150)
    # The model's own answers are stored too, and must teach nothing.
    await hub.labels_of(sightings(EMITTERS, 50, seed=3)[0])
    first, second = [await hub.enroll(e.name, sightings([e], 100, seed=1)[0]) for e in NEW[:2]]
    job = (await hub.once("ListJobs", lambda reply: reply.jobs)).jobs[0]
    assert (job.automatic, job.examples) == (True, 200)

    await until(training_processes)
    await hub.enroll("Meanwhile", table([400.0] * 5))
    await hub.call("Rename", name=OLD[0].name, new_name="Renamed")
    job = await hub.job_ended()
    assert (job.state, job.progress, job.gate["passed"]) == ("promoted", 1, True)
    assert json.loads((await hub.registry.version(job.version)).gate_json)["held_out_rows"] > 40
    model = await live_model(hub)
    assert model.classifier.names == ("Renamed", *(each.name for each in EMITTERS[1:8]))
    assert min(recall(model, OLD[1:]), recall(model, NEW[:2])) > 0.85
    assert await hub.labels_of(table(400.0)) == ["Meanwhile"]
    with pytest.raises(ConflictError, match="has ended"):
        await hub.call("CancelJob")

    back = await hub.call("Rollback")
    await hub.enroll(NEW[2].name, sightings(NEW[2:], 200, seed=1)[0])
    gallery = await hub.gallery()
    assert back.weights_version == 1
    assert [name for name, each in gallery.items() if not each.trained] == [
        *(NEW[0].name, NEW[1].name, "Meanwhile", NEW[2].name)
    ]
    await hub.stop("trainer")
    await hub.start_trainer(retrain_after=150)  # Its first chore is to look for a job.
    assert (await hub.call("Promote", version=job.version)).weights_version == job.version
    assert len((await hub.call("ListJobs")).jobs) == 1

    undone = await hub.call("Undo", id=first.label.id)
    assert undone.weights_version == 1
    answers = await hub.labels_of(sightings(NEW[:2], 50, seed=4)[0])
    assert first.label.name not in answers
    assert answers.count(second.label.name) > 40
    with pytest.raises(InputError, match="undone"):
        await hub.call("Promote", version=job.version)


async def test_shuffled_labels_are_stopped_by_the_gate(hub, base):
    await hub.up(base, edge=False)
    rows, truth = sightings(NEW, 60, seed=1)
    shuffled = np.random.default_rng(0).permutation(truth.codes)
    for code, name in enumerate(truth.levels):
        live = (await hub.enroll(name, rows[shuffled == code])).version
    await hub.call("Retrain")
    job = await hub.job_ended()
    assert (job.state, (await hub.registry.state()).live) == ("rejected", live)
    assert any(name in job.message for name in truth.levels)
    with pytest.raises(InputError, match="gate rejected"):
        await hub.call("Promote", version=job.version)
    assert (await hub.call("Promote", version=job.version, force=True)).version == job.version


async def test_a_job_can_be_cancelled_outlives_a_restart_and_tries_one_edge_first(hub, base):
    await hub.up(base)
    live = (await hub.enroll("New", sightings(NEW[:1], 100, seed=1)[0])).version
    started = await hub.call("Retrain")
    assert (await hub.call("Retrain")).id == started.id
    await until(training_processes)
    assert (await hub.call("CancelJob")).state == "cancelled"
    assert not training_processes()

    await hub.once("ListEdges", lambda reply: reply.edges)
    started = await hub.call("Retrain", pin_edge="local")
    await until(training_processes)
    await hub.stop("trainer")
    assert not training_processes()
    await hub.start_trainer()
    job = await hub.job_ended()
    state = await hub.registry.state()
    assert (job.id, job.state, state.live, state.pins) == (
        started.id,
        "pinned",
        live,
        {"local": job.version},
    )
    assert (job.self_test.passed, job.self_test.model_version) == (True, job.version)
    assert len(job.self_test.emitters) == 7
    assert (await hub.call("GetStatus")).stored_records == 0

    assert (await hub.call("Promote", version=job.version)).version == job.version
    assert not (await hub.registry.state()).pins


@pytest.mark.slow
async def test_labelled_iq_fine_tunes_irelnet_and_embeds_the_gallery_again(hub):
    await hub.up()
    rng = np.random.default_rng(0)

    def shots(waveform, count):
        return [
            Snippet(add_noise(waveform.render(500, 100e6, rng), 10, rng), 100e6)
            for _ in range(count)
        ]

    waveforms = dict(zip("ABC", paper_waveforms()[::3], strict=True))
    for name, waveform in waveforms.items():
        await hub.enroll(name, Sightings.empty().features, shots(waveform, 20))
    await hub.call("Retrain")
    job = await hub.job_ended()
    assert (job.state, job.gate["irelnet"]["held_out_pulses"]) == ("promoted", 12), job.message
    assert (await live_model(hub)).irelnet.digest != Model.starter().irelnet.digest
    await hub.serves(job.version)
    for name, waveform in waveforms.items():
        answer = await hub.edge.identify_snippets(shots(waveform, 10), baseband=True)
        assert answer.verdicts.label.tolist().count(name) >= 9


@pytest.mark.slow
async def test_a_model_of_the_users_own_columns_learns_from_a_correction(hub):
    def rows(centre, seed):
        return FeatureTable({"gain": np.random.default_rng(seed).normal(centre, 1, 80)}, {})

    labels = Category.of(["low"] * 80 + ["high"] * 80)
    await hub.up(trained_model(FeatureTable.concatenate([rows(20, 0), rows(60, 0)]), labels))
    assert set(await hub.labels_of(rows(40, 1))) == {"unknown"}
    for train in (await hub.once("ListTrains", lambda reply: reply.trains)).trains:
        await hub.call("LabelTrain", id=train.id, name="middle")
    await hub.call("Retrain")
    assert (await hub.job_ended()).state == "promoted"
    assert (await hub.labels_of(rows(40, 2))).count("middle") > 70


@pytest.mark.slow
async def test_the_catalogues_strangers_are_added_from_fifty_rows_each(hub, shared_data):
    train, test, strangers = (
        read_path(shared_data / "catalogue" / f"{name}.csv", ReadOptions(label="emitter"))
        for name in ("train", "test", "strangers")
    )
    await hub.up(before := trained_model(train.table, train.labels), edge=False)
    others = np.ones(len(strangers.table), bool)
    for code, name in enumerate(strangers.labels.levels):
        others[own := np.flatnonzero(strangers.labels.codes == code)[:50]] = False
        await hub.enroll(name, strangers.table[own])
    started = time.monotonic()
    await hub.call("Retrain")
    job = await hub.job_ended()
    seconds, after = time.monotonic() - started, await live_model(hub)

    def right(model, rows, labels):
        verdicts = Recognizer(model).classify(rows)
        return [
            np.mean(np.array(said.tolist()) == labels.tolist())
            for said in (verdicts.best, verdicts.label)
        ]

    new = right(after, strangers.table[others], strangers.labels[others])
    old = [right(model, test.table, test.labels) for model in (before, after)]
    print(f"{seconds:.0f} s; by best match and by label: new {new}, old {old[0]} then {old[1]}")
    assert job.state == "promoted", job.message
    assert min(new) >= 0.9
    assert old[0][0] - old[1][0] < 0.01
