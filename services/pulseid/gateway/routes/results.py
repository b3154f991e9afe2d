"""What the system has heard: emitters, trains, unknown candidates, and exports."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import Query, Response
from pydantic import Field
from starlette.responses import StreamingResponse

from pulseid.core.errors import InputError
from pulseid.formats.options import iso_time_ns
from pulseid.gateway.backends import System, ask
from pulseid.gateway.encoding import json_response
from pulseid.gateway.routes.common import Identifier, Strict, Text, gives, topic
from pulseid.wire.scalars import timestamp
from pulseid.wire.status import translated
from pulseid.wire.v1 import trainer_pb2 as pb

router = topic("Results")
_MEDIA = {"csv": "text/csv", "json": "application/json"}
_EXPORT = gives({"type": "string"}, media="text/csv")
_EXPORT[200]["content"]["application/json"] = {"schema": {"type": "array"}}
Limit = Annotated[int, Field(ge=1, le=10_000, description="The most rows to list.")]


class Heard(Strict):
    site: Text = Field("", description="Only this site.")
    since: Text = Field("", description="A UTC time, such as `2026-05-01T12:00:00Z`.")
    until: Text = Field("", description="A UTC time.")

    def to_proto(self) -> pb.ResultFilter:
        given = self.model_dump(include=set(pb.ResultFilter.DESCRIPTOR.fields_by_name))
        for name in ("since", "until"):
            if text := given.pop(name):
                if (time_ns := iso_time_ns(text)) is None:
                    raise InputError(f"{name}: {text!r} is not a time. Write 2026-05-01T12:00:00Z.")
                given[name] = timestamp(time_ns)
        return pb.ResultFilter(**given)


class Named(Heard):
    label: Text = Field("", description="Only this emitter, or `unknown`.")


class Sourced(Named):
    edge: Text = Field("", description="Only this edge.")
    receiver: Text = Field("", description="Only this receiver.")
    candidate: Text = Field("", description="Only the trains of this candidate.")


class CandidateQuery(Heard):
    limit: Limit = 100


class EmitterQuery(Named):
    interval: Literal["", "hour", "day"] = Field("", description="A row an `hour`, or a `day`.")
    limit: Limit = 1000


class TrainQuery(Sourced):
    limit: Limit = 100
    page: Text = Field("", description="`next_page` of the previous answer.")


class ExportQuery(Sourced):
    rows: Literal["trains", "sightings"] = Field("trains", description="`trains` or `sightings`.")
    format: Literal["csv", "json"] = Field("csv", description="`csv` or `json`.")


@router.get("/v1/emitters", summary="List emitters by site", responses=gives(pb.HeardEmitters))
async def list_emitters(system: System, query: Annotated[EmitterQuery, Query()]) -> Response:
    return json_response(await ask(system.trainer.ListEmitters, query.to_proto()))


@router.get("/v1/trains", summary="List trains, newest first", responses=gives(pb.StoredTrains))
async def list_trains(system: System, query: Annotated[TrainQuery, Query()]) -> Response:
    return json_response(await ask(system.trainer.ListTrains, query.to_proto()))


@router.get("/v1/trains/{id}", summary="Show a train", responses=gives(pb.TrainDetail))
async def show_train(system: System, id: Identifier) -> Response:
    """Its sightings, a run of its pulses, its images, and the nearest enrolled emitters."""
    detail = await ask(system.trainer.GetTrain, pb.Id(id=id))
    return await asyncio.to_thread(json_response, detail)


@router.get("/v1/candidates", summary="List unknown emitters", responses=gives(pb.Candidates))
async def list_candidates(system: System, query: Annotated[CandidateQuery, Query()]) -> Response:
    """Unknown trains that look like one emitter, across time and sites. The most heard first."""
    return json_response(await ask(system.trainer.ListCandidates, query.to_proto()))


@router.get("/v1/export", summary="Export results", response_class=Response, responses=_EXPORT)
async def export(system: System, query: Annotated[ExportQuery, Query()]) -> Response:
    """Every matching train or sighting, with UTC times and model versions."""
    request = pb.ExportRequest(filter=query.to_proto(), rows=query.rows, format=query.format)

    async def pieces() -> AsyncIterator[bytes]:
        call = system.trainer.Export(request)
        try:
            with translated("trainer"):
                async for chunk in call:
                    yield chunk.data
        finally:
            call.cancel()

    # A refusal comes before the first piece, while there is still a status line to carry it.
    rest = pieces()
    first = await anext(rest, b"")

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for piece in rest:
            yield piece

    headers = {"Content-Disposition": f'attachment; filename="{query.rows}.{query.format}"'}
    return StreamingResponse(whole(), headers=headers, media_type=_MEDIA[query.format])
