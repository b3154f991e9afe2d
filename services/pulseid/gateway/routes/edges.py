"""Edges' health, pins and self-tests."""

from typing import Annotated

from fastapi import Body, Path, Response
from pydantic import Field

from pulseid.gateway.backends import System, ask
from pulseid.gateway.encoding import json_response
from pulseid.gateway.routes.common import MOST_UINT32, Strict, example, gives, rolled_out, topic
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.registry_pb2 import RegistryState

router = topic("Edges")
EdgeName = Annotated[str, Path(max_length=512, description="The edge.", examples=["local"])]


class Pin(Strict):
    version: int = Field(ge=1, le=MOST_UINT32)


@router.get("/v1/edges", summary="List edges and their receivers", responses=gives(pb.Edges))
async def list_edges(system: System) -> Response:
    """A `quiet` receiver sends, but hears no pulse. A `silent` one has stopped sending."""
    return json_response(await ask(system.trainer.ListEdges, Empty()))


@router.put("/v1/edges/{name:path}/pin", summary="Pin an edge", responses=gives(RegistryState))
async def pin_edge(
    system: System,
    name: EdgeName,
    pin: Annotated[Pin, Body(openapi_examples=example({"version": 1}))],
) -> Response:
    """It serves that version, whatever is live, until it is unpinned."""
    return await rolled_out(system, await system.registry.pin(name, pin.version))


@router.delete("/v1/edges/{name:path}/pin", summary="Unpin an edge", responses=gives(RegistryState))
async def unpin_edge(system: System, name: EdgeName) -> Response:
    return await rolled_out(system, await system.registry.pin(name, 0))


@router.post(
    "/v1/edges/{name:path}/self-test", summary="Test an edge", responses=gives(pb.SelfTestReport)
)
async def test_edge(system: System, name: EdgeName) -> Response:
    """Sends labelled signals through the edge and scores its replies. None of them is stored."""
    return json_response(await ask(system.trainer.RunSelfTest, pb.SelfTestRequest(edge=name)))
