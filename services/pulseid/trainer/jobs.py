"""Retraining jobs: one at a time, stored as they go, and started again after a restart."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pulseid.core.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    PulseidError,
    StorageError,
    UnavailableError,
)
from pulseid.trainer import events, lineage, metrics, names, plans, training
from pulseid.trainer.publisher import Loaded, Publisher
from pulseid.trainer.self_test import SelfTests
from pulseid.trainer.store import LATEST, Connection, Store, number_in, page_bounds, set_fact
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.registry_pb2 import Version

_Result = TypeVar("_Result")
# A job that has been running at this many of the trainer's deaths may be their cause.
_ATTEMPTS = 5
_PROGRESS_EVERY_S = 0.5

_log = logging.getLogger(__name__)


class Jobs:
    def __init__(
        self, store: Store, database: Path, publisher: Publisher, tests: SelfTests
    ) -> None:
        self._store, self._database = store, database
        self._publisher, self._tests = publisher, tests
        self._starting = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._training: asyncio.Task[training.Trained] | None = None
        self._job = pb.Job()
        self._saved_at = 0.0

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def start(self, request: pb.RetrainRequest, automatic: bool = False) -> pb.Job:
        """A new job, or the one that is running."""
        async with self._starting:
            if not self.running:
                live = await self._publisher.exclusively(self._publisher.reconcile)
                if request.pin_edge:
                    self._tests.require_edge(request.pin_edge)
                plan = await self._store.read(plans.make_plan, live.model, live.lineage, 0)
                if not (plan.rirda or plan.irelnet):
                    raise _nothing_to_learn()
                job = pb.Job(state="running", stage="Starting", automatic=automatic)
                job.examples, job.base_version = plan.sightings, live.version
                job.started.GetCurrentTime()
                await asyncio.shield(self._begin(job, request))
            return self._job

    async def start_if_due(self, least: int) -> None:
        live = self._publisher.live
        if not least or self.running or live is None or self._publisher.state.held:
            return
        if await self._store.read(plans.unlearnt, live.lineage, untried=True) >= least:
            try:
                await self.start(pb.RetrainRequest(), automatic=True)
            except InputError:
                await self._store.write(_consider_all)

    async def resume(self) -> None:
        query = "UPDATE jobs SET attempts = attempts + 1 WHERE running RETURNING *"
        for row in await self._store.run(lambda db: db.execute(query).fetchall()):
            self._job = pb.Job.FromString(row["description"])
            request = pb.RetrainRequest.FromString(row["request"])
            self._task = asyncio.create_task(self._run(request, row["attempts"]))

    async def cancel(self, job_id: str) -> pb.Job:
        job = await self._store.read(get_job, job_id)
        if job.state == "cancelled":
            return job
        if not (self._task and self.running and job.id == self._job.id):
            raise ConflictError(
                f"Job {job.id} has ended, as {job.state}. To take it back, roll back."
            )
        if self._training is None or self._training.cancel():
            self._job.state = "cancelled"
        await asyncio.wait([self._task], timeout=20)
        return self._job

    async def stop(self) -> None:
        """The job stays marked as running, so the next start takes it up."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _begin(self, job: pb.Job, request: pb.RetrainRequest) -> None:
        def add(db: Connection) -> None:
            query = "INSERT INTO jobs (request, description) VALUES (?, x'')"
            job.id = str(db.execute(query, (request.SerializeToString(),)).lastrowid)
            _save(db, job)

        await self._store.write(add)
        self._job, self._training = job, None
        self._task = asyncio.create_task(self._run(request, 0))

    async def _run(self, request: pb.RetrainRequest, attempts: int) -> None:
        job = self._job
        try:
            version = await _patiently(self._published_before) if attempts else None
            if version is None and attempts >= _ATTEMPTS:
                raise PulseidError(f"The trainer stopped {attempts} times during this job.")
            while version is None and job.state == "running":
                version = await self._attempt(request)
            if version:
                await self._conclude(version, request)
        except PulseidError as error:
            job.state, job.message = "failed", str(error)
        except Exception:
            _log.exception("retraining failed")
            job.state, job.message = "failed", "The trainer's log has the cause."
        job.stage = ""
        job.finished.GetCurrentTime()
        await _patiently(lambda: self._store.write(_save, job))
        metrics.JOBS.labels(job.state).inc()
        _log.info("job ended", extra={"job": job.id, "state": job.state, "version": job.version})

    async def _attempt(self, request: pb.RetrainRequest) -> Version | None:
        publisher, job = self._publisher, self._job
        self._training = asyncio.create_task(self._train(request.seed))
        try:
            trained = await self._training
        except asyncio.CancelledError:
            if job.state != "cancelled" or (self._task and self._task.cancelling()):
                raise
            return None
        await self._progress("Judging and publishing", 1.0)
        promote = not (request.no_promote or request.pin_edge)
        published = await _patiently(
            lambda: publisher.exclusively(
                lambda: training.gate_and_publish(
                    self._store, publisher, trained, promote, job.automatic
                )
            )
        )
        if published is None and publisher.state.held:
            job.state, job.message = "cancelled", "The model was rolled back while this job ran."
        return published.info if published else None

    async def _train(self, seed: int) -> training.Trained:
        number = int(self._job.id)

        def prepare(db: Connection, live: Loaded) -> tuple[plans.Plan, dict[str, int]]:
            plan = plans.make_plan(db, live.model, live.lineage, seed)
            if not (plan.rirda or plan.irelnet):
                raise _nothing_to_learn()
            plans.record(db, number, plan, live.lineage)
            _consider_all(db)
            known = {*live.model.names, *dict(plan.rirda).values()}
            return plan, {name: names.emitter_id(db, name) for name in known}

        async def snapshot() -> tuple[Loaded, tuple[plans.Plan, dict[str, int]]]:
            live = await self._publisher.reconcile()
            return live, await self._store.write(prepare, live)

        base, (plan, emitters) = await _patiently(lambda: self._publisher.exclusively(snapshot))
        self._job.examples, self._job.base_version = plan.sightings, base.version
        await self._progress("Loading TensorFlow", 0.0)
        model, report = await training.run_child(self._database, base.model, plan, self._progress)
        return training.Trained(number, base, plan, emitters, model, report)

    async def _published_before(self) -> Version | None:
        """What the job had published, if the trainer died between that and noting it."""
        store = await self._store.read(lineage.store_id)
        for version in await self._publisher.registry.versions():
            built = lineage.built_here(version, store)
            if built and (built.job, built.weights) == (int(self._job.id), version.version):
                return version
        return None

    async def _conclude(self, version: Version, request: pb.RetrainRequest) -> None:
        job, report = self._job, json.loads(version.gate_json)
        job.version, job.progress = version.version, 1.0
        job.gate.update(report)
        if not report["passed"]:
            job.state, job.message = "rejected", " ".join(report["reasons"])
        elif edge := request.pin_edge:
            await self._progress("Testing on the pinned edge", 1.0)
            await _patiently(lambda: self._publisher.registry.pin(edge, version.version))
            try:
                job.self_test.CopyFrom(await self._tests.run(edge, request.seed, version.version))
            except PulseidError as error:
                job.self_test.message = str(error)
            job.state, job.message = "pinned", job.self_test.message
        elif self._publisher.require_live().lineage.job == int(job.id):
            job.state, job.message = "promoted", f"Version {job.version} is live."
        else:
            job.state, job.message = "passed", f"Version {job.version} is ready to be promoted."

    async def _progress(self, stage: str, done: float) -> None:
        due = stage != self._job.stage or time.monotonic() > self._saved_at + _PROGRESS_EVERY_S
        self._job.stage, self._job.progress = stage, round(done, 3)
        if due:
            self._saved_at = time.monotonic()
            with suppress(StorageError):
                await self._store.write(_save, pb.Job.FromString(self._job.SerializeToString()))


def get_job(db: Connection, job_id: str) -> pb.Job:
    span = (number_in(job_id, "job"),) * 2 if job_id else (0, LATEST)
    query = "SELECT description FROM jobs WHERE id BETWEEN ? AND ? ORDER BY id DESC"
    if not (row := db.execute(query, span).fetchone()):
        raise NotFoundError(f"There is no job {job_id}." if job_id else "No job has been started.")
    return pb.Job.FromString(row[0])


def list_jobs(db: Connection, page: pb.Page) -> pb.Jobs:
    below, limit = page_bounds(page.page, page.limit)
    query = "SELECT description FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?"
    jobs = [pb.Job.FromString(data) for (data,) in db.execute(query, (below, limit))]
    return pb.Jobs(jobs=jobs, next_page=jobs[-1].id if len(jobs) == limit else "")


def _save(db: Connection, job: pb.Job) -> None:
    row = (job.SerializeToString(), job.state == "running", int(job.id))
    db.execute("UPDATE jobs SET description = ?, running = ? WHERE id = ?", row)
    message = f"Job {job.id}: {job.stage or job.state}. {job.message}".strip()
    events.add(db, pb.Event(kind="job", message=message, job=job))


def _consider_all(db: Connection) -> None:
    (newest,) = db.execute("SELECT coalesce(max(id), 0) FROM examples").fetchone()
    set_fact(db, "considered_example", newest)


def _nothing_to_learn() -> InputError:
    return InputError(
        "There is nothing new to learn. Label a candidate or a train first; a new emitter needs "
        f"{plans.LEAST_SIGHTINGS} sightings, with the columns that the live model reads."
    )


async def _patiently(call: Callable[[], Awaitable[_Result]]) -> _Result:
    """Wait for the registry to come back, or for space on the disk."""
    while True:
        with suppress(UnavailableError, StorageError):
            return await call()
        await asyncio.sleep(1)
