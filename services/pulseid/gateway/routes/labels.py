"""What operators teach: enrolments, labels, corrections, and undoing them."""

import asyncio
from typing import Annotated

from fastapi import Body, Query, Request, Response
from pydantic import Field

from pulseid.core.names import checked_emitter_name
from pulseid.gateway import shapes
from pulseid.gateway.backends import System, ask
from pulseid.gateway.encoding import json_response
from pulseid.gateway.routes.common import (
    EmitterName,
    Identifier,
    Page,
    Strict,
    Text,
    example,
    gives,
    rolled_out,
    topic,
)
from pulseid.gateway.uploads import FileQuery, query_of, takes_file, upload_of
from pulseid.wire.signals import examples_to_proto
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.common_pb2 import Empty

router = topic("Gallery and labels")
_OUTCOME = gives(pb.Outcome)


class Enrolling(FileQuery):
    train: Text | None = Field(None, description="Which of several trains: a number, or `largest`.")
    label: Text | None = Field(None, description="Take the rows with the name in this column.")


class Name(Strict):
    name: Text


Naming = Annotated[Name, Body(openapi_examples=example({"name": "Harbour radar"}))]
Renaming = Annotated[Name, Body(openapi_examples=example({"name": "Harbour north"}))]


@router.get("/v1/gallery", summary="List emitters", responses=gives(pb.GalleryEmitters))
async def list_gallery(system: System) -> Response:
    """Every emitter that the live model can name, whether trained or enrolled."""
    return json_response(await ask(system.trainer.ListGallery, Empty()))


@router.post(
    "/v1/gallery/{name:path}",
    summary="Enrol an emitter, or add examples to it",
    responses=_OUTCOME,
    openapi_extra=takes_file(Enrolling, shapes.PULSES),
)
async def enroll(system: System, request: Request, name: EmitterName) -> Response:
    """The body is a file of any kind. The edges serve the new version when the call returns."""
    name, query = checked_emitter_name(name), query_of(request, Enrolling)
    source = await (await upload_of(request, query)).read(query.read_options(label=query.label))

    def examples() -> pb.EnrollRequest:
        # Only enrolment needs the signal processing, and the memory that its compiler takes.
        from pulseid.recognize.sources import examples_from, parse_train

        found = examples_from(source, parse_train(query.train), name)
        return pb.EnrollRequest(name=name, examples=examples_to_proto(found))

    outcome = await ask(system.trainer.Enroll, await asyncio.to_thread(examples))
    outcome.notes.extend(source.notes)
    return await rolled_out(system, outcome)


@router.get(
    "/v1/gallery/{name:path}", summary="Show an emitter", responses=gives(pb.EnrolledDetail)
)
async def show_emitter(system: System, name: EmitterName) -> Response:
    detail = await ask(system.trainer.GetEnrolled, pb.Name(name=name))
    return await asyncio.to_thread(json_response, detail)


@router.patch("/v1/gallery/{name:path}", summary="Rename an emitter", responses=_OUTCOME)
async def rename_emitter(system: System, name: EmitterName, new: Renaming) -> Response:
    request = pb.RenameRequest(name=name, new_name=new.name)
    return await rolled_out(system, await ask(system.trainer.Rename, request))


@router.delete("/v1/gallery/{name:path}", summary="Remove an emitter", responses=_OUTCOME)
async def remove_emitter(system: System, name: EmitterName) -> Response:
    return await rolled_out(system, await ask(system.trainer.Remove, pb.Name(name=name)))


@router.post("/v1/candidates/{id}/label", summary="Name an unknown emitter", responses=_OUTCOME)
async def label_candidate(system: System, id: Identifier, label: Naming) -> Response:
    """It is enrolled at once, and the next retraining learns it."""
    request = pb.LabelRequest(id=id, name=label.name)
    return await rolled_out(system, await ask(system.trainer.LabelCandidate, request))


@router.post("/v1/trains/{id}/label", summary="Correct a train's verdict", responses=_OUTCOME)
async def label_train(system: System, id: Identifier, label: Naming) -> Response:
    """The name may be `unknown`."""
    request = pb.LabelRequest(id=id, name=label.name)
    return await rolled_out(system, await ask(system.trainer.LabelTrain, request))


@router.get("/v1/labels", summary="List labels, newest first", responses=gives(pb.Labels))
async def list_labels(system: System, page: Annotated[Page, Query()]) -> Response:
    return json_response(await ask(system.trainer.ListLabels, pb.Page(**page.model_dump())))


@router.delete("/v1/labels/{id}", summary="Undo a label or an enrolment", responses=_OUTCOME)
async def undo_label(system: System, id: Identifier) -> Response:
    return await rolled_out(system, await ask(system.trainer.Undo, pb.Id(id=id)))
