"""Health, readiness and metrics."""

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pulseid.core.errors import UnavailableError
from pulseid.gateway.backends import System, ask
from pulseid.gateway.encoding import json_response
from pulseid.gateway.routes.common import gives, topic
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.trainer_pb2 import TrainerStatus

router = topic("Health")
_STATUS = gives({"type": "object", "properties": {"status": {"type": "string"}}})


@router.get("/healthz", summary="Is it running?", responses=_STATUS, openapi_extra={"security": []})
async def health() -> Response:
    """Needs no token."""
    return json_response({"status": "ok"})


@router.get(
    "/readyz", summary="Can it identify?", responses=_STATUS, openapi_extra={"security": []}
)
async def readiness(system: System) -> Response:
    """200 while an edge serves a model, even if the trainer or registry is away. Needs no token."""
    if not system.edges.ready:
        raise UnavailableError("No edge serves a model yet. Wait, or check the edge's log.")
    return json_response({"status": "ready"})


@router.get("/v1/status", summary="Totals of the store", responses=gives(TrainerStatus))
async def status(system: System) -> Response:
    return json_response(await ask(system.trainer.GetStatus, Empty()))


@router.get(
    "/metrics",
    summary="The gateway's Prometheus metrics",
    response_class=Response,
    responses=gives({"type": "string"}, media="text/plain"),
)
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
