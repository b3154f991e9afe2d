"""The real trainer, registry and edge in the test's own event loop."""

import asyncio
import io

import polars as pl

from pulseid.core.examples import Examples
from pulseid.trainer import service
from pulseid.trainer.settings import TrainerSettings
from pulseid.wire.signals import examples_to_proto
from pulseid.wire.status import translated
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.edge_pb2 import EdgeStatus, Up
from pulseid.wire.v1.edge_pb2_grpc import UplinkStub
from pulseid.wire.v1.trainer_pb2_grpc import TrainerStub
from tests.edge.rig import Rig, until


class Hub(Rig):
    redis = None

    async def up(self, model=None, edge=True, **settings):
        if model:
            model.save(path := self.folder / "given.model")
            settings["model"] = path
        await self.start("registry")
        await self.start_trainer(**settings)
        if edge:
            await self.start("edge", site="north")

    async def start_trainer(self, **settings):
        where = {"listen": self.addresses["trainer"], "registry": self.addresses["registry"]}
        defaults = {"retrain_after": 0, "redis_url": self.redis and self.redis.url}
        made = TrainerSettings(data_dir=self.folder, **where | defaults | settings)
        task = self._tasks["trainer"] = asyncio.create_task(service.serve(made))

        async def ready():
            assert not task.done(), task.result()
            return await self.is_serving("trainer")

        await until(ready, 480)
        self.api = TrainerStub(self.channel("trainer"))

    async def call(self, method, **fields):
        kind = pb.DESCRIPTOR.services_by_name["Trainer"].methods_by_name[method].input_type.name
        with translated("trainer"):
            return await getattr(self.api, method)(getattr(pb, kind, Empty)(**fields))

    async def enroll(self, name, table, snippets=()):
        examples = examples_to_proto(Examples(table, tuple(snippets)))
        return await self.call("Enroll", name=name, examples=examples)

    async def gallery(self):
        return {each.name: each for each in (await self.call("ListGallery")).emitters}

    async def labels_of(self, table):
        """What the edge answers, once it serves the live version."""
        await self.serves((await self.registry.state()).live)
        return (await self.edge.classify(table)).verdicts.label.tolist()

    async def once(self, method, condition, **fields):
        """The method's reply, once it meets the condition."""

        async def so():
            reply = await self.call(method, **fields)
            return condition(reply) and [reply]

        return (await until(so, 480))[0]

    async def stored(self, records):
        return await self.once("GetStatus", lambda status: status.stored_records >= records)

    async def job_ended(self):
        return await self.once("GetJob", lambda job: job.state != "running")

    async def exported(self, **fields):
        parts = [part.data async for part in self.api.Export(pb.ExportRequest(**fields))]
        return pl.read_csv(io.BytesIO(b"".join(parts)), infer_schema_length=None)

    async def upload(self, *batches, edge="far"):
        """Send as an edge would, and give the acknowledgements."""
        call, acks = UplinkStub(self.channel("trainer")).Connect(), []
        with translated("trainer"):
            await call.write(Up(status=EdgeStatus(name=edge)))
            for batch in batches:
                await call.write(Up(records=batch))
                acks.append((await call.read()).ack)
        call.cancel()
        return acks
