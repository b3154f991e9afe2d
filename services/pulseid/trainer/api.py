"""The operator's gRPC methods, each a thin call into the rest of the trainer."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from pulseid.core.errors import InputError
from pulseid.core.examples import Examples
from pulseid.core.names import checked_emitter_name
from pulseid.recognize.recognizer import snippet_features
from pulseid.trainer import events, examples, gallery, jobs, labels, plans, queries
from pulseid.trainer.export import export
from pulseid.trainer.publisher import Publisher
from pulseid.trainer.retention import used_bytes
from pulseid.trainer.self_test import SelfTests
from pulseid.trainer.store import Connection, Store, fact
from pulseid.trainer.uplink import Uplink
from pulseid.wire.feed import check_event_id
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.common_pb2 import Empty

_COUNTS = (
    *("stored_records", "stored_sightings", "repeated_records"),
    *("dropped_records", "expired_sightings"),
)


@dataclass(frozen=True, eq=False)
class Trainer:
    """`intake_error` says why results cannot be taken at present, if they cannot."""

    store: Store
    uplink: Uplink
    publisher: Publisher
    retraining: jobs.Jobs
    tests: SelfTests
    queue: str
    intake_error: Callable[[], str]

    async def ListEmitters(self, request: pb.ResultFilter, _: object) -> pb.HeardEmitters:
        return await self.store.read(queries.list_emitters, request)

    async def ListTrains(self, request: pb.ResultFilter, _: object) -> pb.StoredTrains:
        return await self.store.read(queries.list_trains, request)

    async def GetTrain(self, request: pb.Id, _: object) -> pb.TrainDetail:
        detail = await self.store.read(queries.train_detail, request.id)
        if live := self.publisher.live:
            detail.nearest.extend(await asyncio.to_thread(gallery.nearest, live.model, detail))
        return detail

    async def Export(self, request: pb.ExportRequest, _: object) -> AsyncIterator[pb.ExportChunk]:
        async for data in export(self.store, request):
            yield pb.ExportChunk(data=data)

    async def ListCandidates(self, request: pb.ResultFilter, _: object) -> pb.Candidates:
        return await self.store.read(queries.list_candidates, request)

    async def ListEdges(self, request: Empty, _: object) -> pb.Edges:
        edges = await self.uplink.edges()
        for edge in edges:
            edge.pinned_version = self.publisher.state.pins.get(edge.name, 0)
        return pb.Edges(edges=edges)

    async def GetStatus(self, request: Empty, _: object) -> pb.TrainerStatus:
        live = self.publisher.live
        status = pb.TrainerStatus(
            queue=self.queue,
            error=self.intake_error() or self.publisher.error,
            held=self.publisher.state.held,
        )

        def fill(db: Connection) -> None:
            for name in _COUNTS:
                setattr(status, name, fact(db, name))
            status.store_bytes = used_bytes(db)
            if live:
                status.live_version, status.weights_version = live.version, live.lineage.weights
                status.new_examples = plans.unlearnt(db, live.lineage)

        await self.store.read(fill)
        return status

    async def WatchEvents(self, request: pb.Id, _: object) -> AsyncIterator[pb.Event | bytes]:
        check_event_id(request.id)
        after = int(request.id) if request.id else await self.store.read(events.last_id)
        yield pb.Event(id=str(after))
        async with aclosing(events.follow(self.store, after)) as feed:
            async for _number, data in feed:
                yield data

    async def Enroll(self, request: pb.EnrollRequest, _: object) -> pb.Outcome:
        given = examples.from_message(request.examples)
        if given.snippets and not len(given.features):
            measured = await asyncio.to_thread(snippet_features, given.snippets)
            given = Examples(measured, given.snippets)
        live = self.publisher.live
        if not (
            given.features.is_standard or (live and plans.usable_rows(live.model, given.features))
        ):
            raise InputError(
                "The examples have neither the twelve standard features nor the columns of the "
                "live model. Enrol from pulses, or add the missing columns."
            )
        return await self.publisher.change(
            lambda db: labels.enroll(db, request.name, given), "Enrolled"
        )

    async def Rename(self, request: pb.RenameRequest, _: object) -> pb.Outcome:
        return await self.publisher.rename(request.name, checked_emitter_name(request.new_name))

    async def Remove(self, request: pb.Name, _: object) -> pb.Outcome:
        return await self.publisher.rename(request.name, None)

    async def LabelCandidate(self, request: pb.LabelRequest, _: object) -> pb.Outcome:
        return await self.publisher.change(
            lambda db: labels.label_candidate(db, request.id, request.name), "Labelled"
        )

    async def LabelTrain(self, request: pb.LabelRequest, _: object) -> pb.Outcome:
        return await self.publisher.change(
            lambda db: labels.label_train(db, request.id, request.name), "Labelled"
        )

    async def Undo(self, request: pb.Id, _: object) -> pb.Outcome:
        return await self.publisher.change(
            lambda db: labels.undo(db, request.id), "Undid a label of"
        )

    async def ListGallery(self, request: Empty, _: object) -> pb.GalleryEmitters:
        return await asyncio.to_thread(gallery.list_gallery, self.publisher.require_live().model)

    async def GetEnrolled(self, request: pb.Name, _: object) -> pb.EnrolledDetail:
        return await asyncio.to_thread(
            gallery.detail, self.publisher.require_live().model, request.name
        )

    async def ListLabels(self, request: pb.Page, _: object) -> pb.Labels:
        return await self.store.read(labels.list_labels, request)

    async def Retrain(self, request: pb.RetrainRequest, _: object) -> pb.Job:
        return await self.retraining.start(request)

    async def GetJob(self, request: pb.Id, _: object) -> pb.Job:
        return await self.store.read(jobs.get_job, request.id)

    async def ListJobs(self, request: pb.Page, _: object) -> pb.Jobs:
        return await self.store.read(jobs.list_jobs, request)

    async def CancelJob(self, request: pb.Id, _: object) -> pb.Job:
        return await self.retraining.cancel(request.id)

    async def Promote(self, request: pb.WeightsRequest, _: object) -> pb.Outcome:
        return await self.publisher.promote(request, rollback=False)

    async def Rollback(self, request: pb.WeightsRequest, _: object) -> pb.Outcome:
        return await self.publisher.promote(request, rollback=True)

    async def RunSelfTest(self, request: pb.SelfTestRequest, _: object) -> pb.SelfTestReport:
        return await self.tests.run(request.edge, request.seed)
