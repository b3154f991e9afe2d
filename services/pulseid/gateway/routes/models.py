"""Model versions, their rollout, and retraining."""

from typing import Annotated

from fastapi import Body, Query, Request, Response
from pydantic import Field

from pulseid.gateway.backends import System, ask
from pulseid.gateway.encoding import json_response, plain, schema_of
from pulseid.gateway.routes.common import (
    MOST_UINT32,
    Identifier,
    Page,
    Strict,
    Text,
    Version,
    example,
    gives,
    rolled_out,
    topic,
)
from pulseid.gateway.uploads import body_of
from pulseid.wire.v1 import registry_pb2 as registry
from pulseid.wire.v1 import trainer_pb2 as pb

router = topic("Models")
_FILE = {"type": "string", "format": "binary"}
_BINARY = "application/octet-stream"
_MODELS = {
    "allOf": [schema_of(kind.DESCRIPTOR) for kind in (registry.RegistryState, registry.Versions)]
}


class Older(Strict):
    limit: int = Field(100, ge=1, le=1000, description="The most rows to list, newest first.")
    before: int = Field(0, ge=0, le=MOST_UINT32, description="List only numbers below this one.")


class Publishing(Strict):
    note: Text = Field("", description="Kept with the version.")
    promote: bool = Field(False, description="Also make it live.")


class Promoting(Strict):
    force: bool = Field(False, description="Promote it although the gate rejected it.")


class RollingBack(Strict):
    to: int = Field(0, ge=0, le=MOST_UINT32, description="A version, if not the previous weights.")


class Retraining(Strict):
    promote: bool = Field(True, description="Make the result live if it passes the gate.")
    pin_edge: Text = Field("", description="Instead, pin this edge to the result and test it.")
    seed: int = Field(0, ge=0, le=MOST_UINT32)


@router.get("/v1/models", summary="List versions, and which is live", responses=gives(_MODELS))
async def list_models(system: System, page: Annotated[Older, Query()]) -> Response:
    """Each has its emitters, its metrics and, if it came from retraining, the gate's report."""
    state = await system.registry.state()
    versions = await system.registry.versions(page.limit, page.before)
    return json_response(plain(state) | {"versions": versions})


@router.post(
    "/v1/models",
    summary="Publish a model file",
    status_code=201,
    responses=gives(registry.Version, 201),
    openapi_extra={"requestBody": {"required": True, "content": {_BINARY: {"schema": _FILE}}}},
)
async def publish_model(
    system: System, request: Request, options: Annotated[Publishing, Query()]
) -> Response:
    """The body is a file from `pulseid train` or `pulseid enroll`."""
    info = registry.PublishInfo(note=options.note)
    version = await system.registry.publish(await body_of(request), info)
    if options.promote:
        await ask(system.trainer.Promote, pb.WeightsRequest(version=version.version))
    return await rolled_out(system, version, 201)


@router.get("/v1/rollout", summary="List what was live when", responses=gives(registry.Changes))
async def rollout_history(system: System, page: Annotated[Older, Query()]) -> Response:
    return json_response({"changes": await system.registry.history(page.limit, page.before)})


@router.get("/v1/models/{version}", summary="Show a version", responses=gives(registry.Version))
async def show_model(system: System, version: Version) -> Response:
    return json_response(await system.registry.version(version))


@router.get(
    "/v1/models/{version}/file",
    summary="Download a version",
    response_class=Response,
    responses=gives(_FILE, media=_BINARY),
)
async def download_model(system: System, version: Version) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="pulseid-{version}.safetensors"'}
    return Response(await system.registry.download(version), headers=headers, media_type=_BINARY)


@router.post("/v1/models/{version}/promote", summary="Promote", responses=gives(pb.Outcome))
async def promote_model(
    system: System, version: Version, options: Annotated[Promoting, Query()]
) -> Response:
    """Serves its weights with today's enrolments, so the live version may have a new number."""
    request = pb.WeightsRequest(version=version, force=options.force)
    return await rolled_out(system, await ask(system.trainer.Promote, request))


@router.post("/v1/rollout/rollback", summary="Roll back", responses=gives(pb.Outcome))
async def roll_back(system: System, options: Annotated[RollingBack, Query()]) -> Response:
    """Serves the previous weights with today's enrolments, and holds automatic promotion."""
    request = pb.WeightsRequest(version=options.to)
    return await rolled_out(system, await ask(system.trainer.Rollback, request))


@router.post(
    "/v1/rollout/release",
    summary="Allow automatic promotion again",
    responses=gives(registry.RegistryState),
)
async def release_hold(system: System) -> Response:
    return json_response(await system.registry.release())


@router.post("/v1/jobs", summary="Retrain", status_code=202, responses=gives(pb.Job, 202))
async def start_job(
    system: System,
    options: Annotated[Retraining | None, Body(openapi_examples=example({"promote": True}))] = None,
) -> Response:
    """Starts learning from operators' labels, or gives the job that is already running."""
    options = options or Retraining.model_validate({})
    request = pb.RetrainRequest(
        no_promote=not options.promote, pin_edge=options.pin_edge, seed=options.seed
    )
    return json_response(await ask(system.trainer.Retrain, request), 202)


@router.get("/v1/jobs", summary="List retraining jobs", responses=gives(pb.Jobs))
async def list_jobs(system: System, page: Annotated[Page, Query()]) -> Response:
    return json_response(await ask(system.trainer.ListJobs, pb.Page(**page.model_dump())))


@router.get("/v1/jobs/{id}", summary="Show a job's progress", responses=gives(pb.Job))
async def show_job(system: System, id: Identifier) -> Response:
    return json_response(await ask(system.trainer.GetJob, pb.Id(id=id)))


@router.post("/v1/jobs/{id}/cancel", summary="Cancel a job", responses=gives(pb.Job))
async def cancel_job(system: System, id: Identifier) -> Response:
    return json_response(await ask(system.trainer.CancelJob, pb.Id(id=id)))
