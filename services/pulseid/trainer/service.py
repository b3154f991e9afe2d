"""The trainer's process: its parts wired together, and the chores that it repeats."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pulseid.core.errors import PulseidError
from pulseid.recognize.grouping import Groups
from pulseid.runtime.credentials import credentials_for
from pulseid.runtime.folders import sole_owner
from pulseid.runtime.tokens import Role
from pulseid.trainer import candidates, lineage, metrics, retention, webhook
from pulseid.trainer.api import Trainer
from pulseid.trainer.ingest import Upload, ingest
from pulseid.trainer.intake import Intake
from pulseid.trainer.jobs import Jobs
from pulseid.trainer.publisher import Publisher
from pulseid.trainer.schema import DAY_NS
from pulseid.trainer.self_test import SelfTests
from pulseid.trainer.settings import TrainerSettings
from pulseid.trainer.store import Connection, Store
from pulseid.trainer.uplink import Uplink
from pulseid.wire.channel import dial
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.server import Service, grpc_server
from pulseid.wire.v1 import edge_pb2, trainer_pb2
from pulseid.wire.v1.common_pb2 import Empty

Loop = Callable[[], Coroutine[Any, Any, None]]

_CHORES_EVERY_S = 2.0
# A candidate that is no longer heard weighs half as much after a day.
_FADE = 0.5 ** (1 / 24)

_log = logging.getLogger(__name__)


async def serve(settings: TrainerSettings) -> None:
    credentials = credentials_for(settings, "trainer")
    database = settings.folder("trainer") / "trainer.sqlite"
    async with AsyncExitStack() as stack:
        stack.enter_context(sole_owner(database.parent))
        store = stack.enter_context(closing(Store(database)))
        channel = dial(settings.registry, credentials)
        stack.push_async_callback(channel.close, None)
        trainer, loops = await _assemble(settings, store, database, RegistryClient(channel))
        services = [
            Service(trainer_pb2.DESCRIPTOR.services_by_name["Trainer"], trainer),
            Service(
                edge_pb2.DESCRIPTOR.services_by_name["Uplink"],
                trainer.uplink,
                {"Connect": {Role.EDGE}},
            ),
        ]
        stack.push_async_callback(trainer.publisher.stop)
        server = await stack.enter_async_context(grpc_server(settings, credentials, services))
        stack.push_async_callback(trainer.retraining.stop)

        async def keep_models() -> None:
            # Results are taken meanwhile, since they need no registry.
            await trainer.publisher.start(settings.model)
            await trainer.retraining.resume()
            await server.set_ready()
            await asyncio.gather(
                trainer.publisher.follow(), _repeat(partial(_model_chores, trainer, settings))
            )

        tasks = [asyncio.create_task(loop()) for loop in (*loops, keep_models)]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _assemble(
    settings: TrainerSettings, store: Store, database: Path, registry: RegistryClient
) -> tuple[Trainer, list[Loop]]:
    groups = await store.read(candidates.load_groups)
    await asyncio.to_thread(groups.assign, np.empty((0, 6)))  # Compile before any result waits.

    def store_uploads(db: Connection, uploads: Sequence[Upload]) -> None:
        with metrics.COMMIT_SECONDS.time():
            ingest(db, groups, uploads)

    loops: list[Loop] = []
    queue = None
    if settings.redis_url:
        from pulseid.trainer.redis_queue import RedisQueue  # Redis's client is optional.

        queue = RedisQueue(settings.redis_url.get_secret_value(), store, store_uploads)
        loops.append(queue.run)
    intake = Intake(queue.push if queue else lambda uploads: store.write(store_uploads, uploads))
    uplink = Uplink(store, intake)
    publisher = Publisher(store, registry, await store.read(lineage.store_id))
    tests = SelfTests(uplink, publisher)
    trainer = Trainer(
        store,
        uplink,
        publisher,
        Jobs(store, database, publisher, tests),
        tests,
        "redis" if queue else "direct",
        lambda: (queue and queue.error) or intake.error,
    )
    position = await store.run(webhook.start_position, settings.webhook_url is not None)
    if settings.webhook_url:
        loops.append(
            partial(webhook.deliver, store, settings.webhook_url.get_secret_value(), position)
        )
    chores = partial(_store_chores, trainer, settings)
    return trainer, [*loops, intake.run, partial(_repeat, chores), partial(_fade, store, groups)]


async def _repeat(chores: Callable[[], Awaitable[None]]) -> None:
    failing = False
    while True:
        try:
            await chores()
            failing = False
        except PulseidError as error:
            if not failing:
                _log.error("%s", error)
            failing = True
        await asyncio.sleep(_CHORES_EVERY_S)


async def _store_chores(trainer: Trainer, settings: TrainerSettings) -> None:
    metrics.show_status(await trainer.GetStatus(Empty(), None))
    before_ns = time.time_ns() - int(settings.retain_days * DAY_NS)
    until = time.monotonic() + 5 * _CHORES_EVERY_S
    more = True
    while more and time.monotonic() < until:
        more = await trainer.store.run(retention.expire, before_ns, int(settings.retain_gb * 1e9))
    await trainer.uplink.save()


async def _model_chores(trainer: Trainer, settings: TrainerSettings) -> None:
    if not trainer.publisher.error or await trainer.publisher.try_to_reconcile():
        await trainer.retraining.start_if_due(settings.retrain_after)


async def _fade(store: Store, groups: Groups) -> None:
    while True:
        await asyncio.sleep(3_600)
        await store.run(lambda _: groups.fade(_FADE))  # The writer's thread owns the groups.
