"""The edge daemon, put together."""

import asyncio
import gc
from collections.abc import Callable
from contextlib import closing
from functools import partial

from prometheus_client import Gauge

from pulseid.core import limits
from pulseid.core.names import checked_name
from pulseid.edge import spool_store
from pulseid.edge.identifier import Identifier
from pulseid.edge.models import Models
from pulseid.edge.servicer import Edge
from pulseid.edge.settings import EdgeSettings
from pulseid.edge.spool import Spool
from pulseid.edge.uplink import Uplink
from pulseid.runtime.credentials import Credentials, credentials_for
from pulseid.runtime.folders import sole_owner
from pulseid.runtime.sqlite import Database
from pulseid.runtime.tokens import Role
from pulseid.wire.channel import dial
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.server import Server, Service, grpc_server
from pulseid.wire.v1 import edge_pb2

_FOR_RECEIVERS = {method: {Role.RECEIVER} for method in ("Identify", "Stream", "Describe")}
_MEASURES: dict[str, tuple[str, Callable[[Models, Spool], float]]] = {
    "model_version": (
        "The version being served.",
        lambda m, _: m.serving.ref.version if m.serving else 0,
    ),
    "backlog_records": ("Spooled records that the trainer lacks.", lambda _, s: s.totals.records),
    "backlog_bytes": ("The size of those records.", lambda _, s: s.totals.size_bytes),
    "dropped_records": (
        "Records lost to the spool's limit.",
        lambda _, s: s.totals.dropped_records,
    ),
    "storage_failing": ("1 if the last commit failed.", lambda _, s: bool(s.error)),
}
_GAUGES = {name: Gauge(f"pulseid_edge_{name}", text) for name, (text, _) in _MEASURES.items()}


async def serve(settings: EdgeSettings) -> None:
    credentials = credentials_for(settings, "edge", settings.name)
    folder = settings.folder("edge")
    with (
        sole_owner(folder),
        closing(Database(folder / "spool.sqlite", spool_store.MIGRATIONS)) as db,
    ):
        spool = Spool(db, await db.run(spool_store.totals), int(settings.spool_mib * limits.MIB))
        models = Models(folder, credentials)
        await models.start_from(settings.model)
        for name, (_, measure) in _MEASURES.items():
            _GAUGES[name].set_function(partial(measure, models, spool))
        await _serve(settings, credentials, models, spool)


async def _serve(
    settings: EdgeSettings, credentials: Credentials, models: Models, spool: Spool
) -> None:
    name = credentials.identity.name
    site = checked_name(settings.site or name, "site's name")
    identifier = Identifier(models, spool, site)
    edge = Edge(name, site, models, spool, identifier)
    service = Service(edge_pb2.DESCRIPTOR.services_by_name["Edge"], edge, _FOR_RECEIVERS)
    to_registry, to_trainer = (
        dial(settings.registry, credentials),
        dial(settings.trainer, credentials),
    )
    registry = RegistryClient(to_registry)
    uplink = Uplink(to_trainer, spool, edge.status, models.swapped, identifier.self_test)
    try:
        async with (
            grpc_server(settings, credentials, [service], limits.OPEN_STREAMS) as server,
            asyncio.TaskGroup() as tasks,
        ):
            tasks.create_task(models.watch(registry))
            tasks.create_task(models.reconcile(registry))
            tasks.create_task(uplink.run())
            await _keep_house(server, models, identifier, settings.receiver_idle_s)
    finally:
        await identifier.retire(0)
        await spool.drain()
        await to_registry.close()
        await to_trainer.close()


async def _keep_house(
    server: Server, models: Models, identifier: Identifier, idle_s: float
) -> None:
    await models.loaded.wait()
    # Otherwise each full collection stalls requests while it visits all of Numba's objects.
    gc.freeze()
    gc.set_threshold(2_000)
    await server.set_ready()
    while True:
        await asyncio.sleep(min(idle_s / 2, 5.0))
        await identifier.retire(idle_s)
