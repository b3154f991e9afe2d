"""Running the retraining process, and publishing what it makes if the gate lets it."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pulseid.core.errors import ConflictError, PulseidError
from pulseid.core.storage import write_atomically
from pulseid.model.file import Model
from pulseid.recognize.gate import GateReport, gate
from pulseid.runtime.folders import private_folder
from pulseid.trainer import examples, lineage, names
from pulseid.trainer.plans import Plan
from pulseid.trainer.publisher import Loaded, Publisher
from pulseid.trainer.store import Connection, Store
from pulseid.wire.v1.registry_pb2 import Promotion, PublishInfo


@dataclass(frozen=True, eq=False)
class Trained:
    """`emitters` gives the id behind each name, as they stood when training began."""

    job: int
    base: Loaded
    plan: Plan
    emitters: Mapping[str, int]
    model: Model
    irelnet_report: dict[str, Any] | None


async def run_child(
    database: Path, base: Model, plan: Plan, on_progress: Callable[[str, float], Awaitable[None]]
) -> tuple[Model, dict[str, Any] | None]:
    """Train in a fresh process, since TensorFlow neither survives a fork nor returns its memory."""
    folder = private_folder(database.with_name("job"))
    child = None
    try:
        await asyncio.to_thread(base.save, folder / "base")
        write_atomically(folder / "plan", plan.to_json().encode())
        threads = str(max(1, len(os.sched_getaffinity(0)) // 2))
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "pulseid.trainer.child", database, folder),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={"TF_NUM_INTRAOP_THREADS": threads, **os.environ},
            start_new_session=True,
        )
        assert child.stdout
        async for line in child.stdout:
            report = json.loads(line)
            if "error" in report:
                raise PulseidError(report["error"])
            if "irelnet" in report:
                return await asyncio.to_thread(Model.load, folder / "trained"), report["irelnet"]
            await on_progress(report["stage"], report["progress"])
        raise PulseidError(
            f"Training ended with status {await child.wait()}. The trainer's log has the cause; "
            "-9 is usually a lack of memory."
        )
    finally:
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        shutil.rmtree(folder, ignore_errors=True)


async def gate_and_publish(
    store: Store, publisher: Publisher, trained: Trained, promote: bool, automatic: bool
) -> Loaded | None:
    """Publish the trained weights with today's names and enrolments, and the gate's report.

    None if they are out of date: other weights are live, or a label that they learnt is withdrawn.
    Call it through the publisher's `exclusively`.
    """
    built = replace(trained.base.lineage, weights=0, job=trained.job)

    def wanted(db: Connection) -> tuple[dict[str, str | None], str]:
        classes = {
            name: names.name_now(db, trained.emitters[name])
            for name in (trained.model.classifier.names if trained.model.classifier else ())
        }
        return classes, lineage.fingerprint(db, built, classes)

    while True:
        live = await publisher.reconcile()
        withdrawn = await store.read(lineage.untainted_weights, trained.job)
        if withdrawn or live.lineage.weights != trained.base.lineage.weights:
            return None
        classes, fingerprint = await store.read(wanted)
        rows = await store.read(examples.in_force, built.root)
        model = await asyncio.to_thread(lineage.rebuilt, trained.model, classes, rows)
        report = await asyncio.to_thread(_report, live.model, model, trained)
        note = f"Retraining job {trained.job}"
        info = PublishInfo(note=note, parent=live.version, gate_json=json.dumps(report))
        if promoted := promote and report["passed"] and not (automatic and publisher.state.held):
            revision = publisher.state.revision
            info.promotion.CopyFrom(
                Promotion(expected_revision=revision, automatic=automatic, reason=note)
            )
        with suppress(ConflictError):
            published = await publisher.publish(
                model, replace(built, fingerprint=fingerprint), info
            )
            if promoted:
                await publisher.set_live(published)
            return published


def _report(live: Model, candidate: Model, trained: Trained) -> dict[str, Any]:
    """An IRelNet that did worse has been left out already, so it stops only a job of its own."""
    waveforms = trained.irelnet_report
    if trained.plan.rirda or not waveforms:
        report = gate(live, candidate)
    else:
        report = GateReport(waveforms["passed"], tuple(waveforms["reasons"]))
    return report.to_json() | ({"irelnet": waveforms} if waveforms else {})
