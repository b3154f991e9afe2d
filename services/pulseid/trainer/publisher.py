"""Keeping the live model equal to its weights plus today's labels.

Every change is stored first and published second, and one routine compares what is live with what
should be. So a crash, an absent registry and a promotion from outside all end the same way.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pulseid.core.errors import ConflictError, InputError, PulseidError, UnavailableError
from pulseid.model.file import Model
from pulseid.trainer import events, examples, lineage, names
from pulseid.trainer.lineage import Lineage
from pulseid.trainer.store import Connection, Store, fact, set_fact
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.registry_pb2 import Promotion, PublishInfo, RegistryState, Version

_Result = TypeVar("_Result")
_RETRY_S = 0.3
_ATTEMPTS = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Loaded:
    info: Version
    model: Model
    lineage: Lineage

    @property
    def version(self) -> int:
        return self.info.version


class Publisher:
    """`live` and `state` are as last seen. Only work that runs `exclusively` may publish."""

    def __init__(self, store: Store, registry: RegistryClient, store_id: int) -> None:
        self.registry = registry
        self._lock = asyncio.Lock()
        self.live: Loaded | None = None
        self.state = RegistryState()
        self.error = ""
        self._store, self._store_id = store, store_id
        self._tasks: set[asyncio.Task[object]] = set()

    def require_live(self) -> Loaded:
        if self.live is None:
            raise UnavailableError("The trainer has not reached the registry yet. Try again.")
        return self.live

    async def start(self, given: Path | None) -> None:
        """Return once a model is live. A given file takes over once, not at every start."""
        model = await asyncio.to_thread(Model.load, given) if given else None
        mark = int(model.digest[:15], 16) if model else 0
        while True:
            try:
                new = model is not None and mark != await self._store.read(fact, "given_model")
                if new or not (await self.registry.state()).live:
                    data = (model or await asyncio.to_thread(Model.starter)).to_bytes()
                    note = given.name if given else "The starter model"
                    await self.registry.publish(data, PublishInfo(note=note, promotion=Promotion()))
                    await self._store.write(set_fact, "given_model", mark)
                break
            except UnavailableError:
                await asyncio.sleep(_RETRY_S)
        while True:
            if await self.try_to_reconcile() or self.live:
                return
            await asyncio.sleep(_RETRY_S)

    async def follow(self) -> None:
        """Look again after every change in the registry."""
        while True:
            try:
                async for _ in self.registry.watch():
                    await self.try_to_reconcile()
            except PulseidError as error:
                self._note(error)
            await asyncio.sleep(_RETRY_S)

    async def try_to_reconcile(self) -> bool:
        try:
            await self.exclusively(self.reconcile)
        except PulseidError as error:
            self._note(error)
        return not self.error

    async def exclusively(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Run `work` to its end even if its caller hangs up."""

        async def locked() -> _Result:
            async with self._lock:
                return await work()

        self._tasks.add(task := asyncio.create_task(locked()))
        task.add_done_callback(self._tasks.discard)
        return await asyncio.shield(task)

    async def stop(self) -> None:
        """What was stored and not yet published is published at the next start."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def reconcile(self, note: str = "Enrolments carried over") -> Loaded:
        """Make the live version what it should be. Call it `exclusively`."""
        for _ in range(_ATTEMPTS):
            source = live = await self._observe()
            earlier = await self._store.read(lineage.untainted_weights, live.lineage.job)
            if earlier:
                source, note = await self.load(earlier), "Without what a withdrawn label taught"
                await self._store.write(set_fact, "considered_example", 0)
            try:
                live = await self._serve(source, Promotion(reason=note), back=bool(earlier))
            except ConflictError:
                continue
            self.error = ""
            return live
        raise ConflictError("The live version keeps changing. Try again.")

    async def change(self, work: Callable[[Connection], pb.Label], note: str) -> pb.Outcome:
        """Store a label or its undoing, and publish that now if the registry can be reached."""

        async def run() -> pb.Outcome:
            label, before = await self._store.write(work), self.live
            outcome = await self._published(f"{note} {label.name}")
            outcome.label.CopyFrom(label)
            if before and outcome.weights_version not in {0, before.lineage.weights}:
                outcome.notes.append(
                    "The live weights had learnt from a label that no longer holds, so those of "
                    f"version {outcome.weights_version} are back. Other labels stay enrolled."
                )
            return outcome

        return await self.exclusively(run)

    async def rename(self, old: str, new: str | None) -> pb.Outcome:
        """Rename an emitter, or with None remove it."""
        message = f"Removed {old}" if new is None else f"Renamed {old} to {new}"

        def commit(db: Connection, live: Loaded, newest: int) -> None:
            known = {
                *live.model.names,
                *(r["name"] for r in examples.in_force(db, live.lineage.root, "1")),
            }
            if old not in known:
                raise names.no_emitter(old)
            if new is None:
                names.remove(db, old, newest)
            else:
                names.rename(db, old, new, newest, taken=new in known)
            events.add(db, pb.Event(kind="rename" if new else "remove", message=f"{message}."))

        async def run() -> pb.Outcome:
            live = await self.reconcile()
            await self._store.write(commit, live, (await self.registry.versions(1))[0].version)
            return await self._published(message)

        return await self.exclusively(run)

    async def promote(self, request: pb.WeightsRequest, rollback: bool) -> pb.Outcome:
        async def run() -> pb.Outcome:
            for _ in range(_ATTEMPTS):
                live = await self._observe()
                source = await self._chosen(request, live, rollback)
                reason = f"The weights of version {source.lineage.weights}"
                try:
                    live = await self._serve(
                        source, Promotion(rollback=rollback, reason=reason), rollback
                    )
                except ConflictError:
                    continue
                for edge, pinned in dict(self.state.pins).items():
                    if pinned == source.version and not rollback:
                        self.state = await self.registry.pin(edge, 0)
                return pb.Outcome(version=live.version, weights_version=live.lineage.weights)
            raise ConflictError("The live version keeps changing. Try again.")

        return await self.exclusively(run)

    async def load(self, version: int) -> Loaded:
        if self.live and self.live.version == version:
            return self.live
        info = await self.registry.version(version)
        model = await asyncio.to_thread(Model.from_bytes, await self.registry.download(version))
        found = lineage.built_here(info, self._store_id)
        return Loaded(
            info, model, found or await self._store.write(lineage.adopted, version, model)
        )

    async def publish(self, model: Model, built: Lineage, info: PublishInfo) -> Loaded:
        info.meta_json = built.to_json(self._store_id)
        published = await self.registry.publish(await asyncio.to_thread(model.to_bytes), info)
        return Loaded(published, model, replace(built, weights=built.weights or published.version))

    async def set_live(self, live: Loaded, back: bool = False) -> None:
        def commit(db: Connection) -> None:
            lineage.note_live(db, live.lineage, back)
            if fact(db, "live_version") != live.version:
                set_fact(db, "live_version", live.version)
                message = f"Version {live.version} is live. {live.info.note}".strip()
                events.add(db, pb.Event(kind="model", message=message, model_version=live.version))

        await self._store.write(commit)
        self.live = live

    async def _observe(self) -> Loaded:
        self.state = await self.registry.state()
        live = await self.load(self.state.live)
        if live is not self.live:
            history = await self.registry.history()
            moves = (each.action for each in history if each.action in {"promote", "rollback"})
            await self.set_live(live, back=next(moves, "") == "rollback")
        return live

    async def _serve(self, source: Loaded, promotion: Promotion, back: bool) -> Loaded:
        """Make `source` live; or, if it lacks today's labels, a new version that has them."""

        def wanted(db: Connection) -> tuple[dict[str, str | None], str]:
            classes = lineage.present_classes(db, source.model, source.version)
            return classes, lineage.fingerprint(db, source.lineage, classes)

        promotion.expected_revision = self.state.revision
        classes, fingerprint = await self._store.run(wanted)
        if fingerprint != source.lineage.fingerprint:
            rows = await self._store.read(examples.in_force, source.lineage.root)
            model = await asyncio.to_thread(lineage.rebuilt, source.model, classes, rows)
            info = PublishInfo(
                note=promotion.reason,
                parent=source.version,
                gate_json=source.info.gate_json,
                promotion=promotion,
            )
            source = await self.publish(
                model, replace(source.lineage, fingerprint=fingerprint), info
            )
        elif source.version != self.state.live or promotion.rollback:
            await self.registry.promote(source.version, promotion)
        else:
            return source
        await self.set_live(source, back)
        self.state = await self.registry.state()
        return source

    async def _chosen(self, request: pb.WeightsRequest, live: Loaded, rollback: bool) -> Loaded:
        if request.version or not rollback:
            source = await self.load(request.version)
            if not request.force:
                lineage.check_gate(source.info)
            if await self._store.read(lineage.untainted_weights, source.lineage.job):
                raise InputError(
                    f"Version {source.version} learnt from a label that has since been undone or "
                    "corrected. Retrain instead."
                )
            return source
        for weights in await self._store.read(lineage.served):
            if weights != live.lineage.weights:
                source = await self.load(weights)
                if not await self._store.read(lineage.untainted_weights, source.lineage.job):
                    return source
        raise InputError(
            "No other weights have been live, so there is nothing to roll back to. "
            "To take back a label or an enrolment, undo it."
        )

    async def _published(self, note: str) -> pb.Outcome:
        try:
            live = await self.reconcile(note)
        except PulseidError as error:
            self._note(error)
            return pb.Outcome(notes=[f"The change is stored, and not yet published. {error}"])
        return pb.Outcome(version=live.version, weights_version=live.lineage.weights)

    def _note(self, error: PulseidError) -> None:
        if not self.error:
            _log.warning("cannot keep the live model up to date: %s", error)
        self.error = str(error)
