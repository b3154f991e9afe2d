"""Signals in, verdicts out. These are the busy routes, so they read the raw request."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal, TypeVar

from fastapi import Request, Response
from pydantic import Field

from pulseid.core.errors import ForbiddenError, InputError
from pulseid.core.limits import MIB
from pulseid.dsp.timeline import time_order
from pulseid.formats.options import ReadOptions
from pulseid.formats.sources import FeatureRows, PulseList, PulseStack, Recording, Source
from pulseid.formats.tables import empty_pulse_list
from pulseid.gateway import shapes
from pulseid.gateway.answers import rows_answer, trains_answer
from pulseid.gateway.batching import SMALL_BYTES, Job
from pulseid.gateway.edges import Edge, Needs
from pulseid.gateway.encoding import Json, json_response
from pulseid.gateway.packed_rows import merged, pack_json, pack_table
from pulseid.gateway.routes.common import Text, gives, topic
from pulseid.gateway.uploads import FileQuery, Upload, query_of, takes_file, upload_of
from pulseid.runtime.tokens import Identity, Role
from pulseid.wire.edge_client import EdgeClient
from pulseid.wire.v1 import edge_pb2

router = topic("Identify")

_PLAIN_BYTES = 8 * MIB
_Result = TypeVar("_Result")
_Table = Literal["pulses", "features"] | None
_HOMES = {
    PulseList: ("a pulse list", "/v1/pulses"),
    FeatureRows: ("a feature table", "/v1/features"),
    Recording: ("a recording", "/v1/recordings"),
    PulseStack: ("a stack of cut pulses", "/v1/recordings"),
}


class RowsQuery(FileQuery):
    site: Text = Field("", description="Where it was heard, if not at the edge's own site.")
    receiver: Text = Field("", description="Its trains carry on from request to request.")


class SignalQuery(RowsQuery):
    plot: bool = Field(False, description="Add `plot`: a sample of the pulses, for drawing.")
    flush: bool = Field(False, description="Settle everything, and end the receiver's stream.")
    pulses: bool = Field(False, description="Add `pulse_train`: each pulse's train, in order.")


def _described(query: type[FileQuery], content: Json, answer: Json) -> dict[str, Any]:
    extra = takes_file(query, content, shapes.IDEMPOTENCY_KEY)
    return {"openapi_extra": extra, "responses": gives(answer)}


@router.post(
    "/v1/features",
    summary="Name each row of a feature table",
    **_described(RowsQuery, shapes.FEATURES, shapes.VERDICTS),
)
async def identify_features(request: Request) -> Response:
    """The table needs the columns that the live model was trained on. Others are ignored."""
    return await _identify(request, "features", "/v1/features")


@router.post(
    "/v1/pulses",
    summary="Sort pulses into trains, and name them",
    **_described(SignalQuery, shapes.PULSES, shapes.TRAINS),
)
async def identify_pulses(request: Request) -> Response:
    """The body is a pulse list: CSV, JSON, JSON Lines, Parquet, xlsx or HDF5."""
    return await _identify(request, "pulses", "/v1/pulses")


@router.post(
    "/v1/recordings",
    summary="Find the pulses in I/Q, and name them",
    **_described(SignalQuery, {}, shapes.EITHER),
)
async def identify_recording(request: Request) -> Response:
    """The body is raw samples, a SigMF archive, WAV, `.npy`, MATLAB or HDF5, or a form with
    SigMF's `meta` and `data`. A stack of cut pulses gets one verdict a pulse.
    """
    return await _identify(request, None, "/v1/recordings")


@router.post(
    "/v1/files",
    summary="Identify a file of any kind",
    **_described(SignalQuery, {"text/csv": shapes.PULSES["text/csv"]}, shapes.EITHER),
)
async def identify_file(request: Request) -> Response:
    """Answers as the route for that kind of file would."""
    return await _identify(request, None, None)


async def _identify(request: Request, table: _Table, route: str | None) -> Response:
    query = query_of(request, SignalQuery)
    caller, key = request.user, request.headers.get("idempotency-key", "")
    check_receiver(caller, query)
    # The edge sees one caller, the gateway, so different callers' keys are kept apart here.
    key = key and hashlib.sha256(f"{caller.name}\n{key}".encode()).hexdigest()
    edge: Edge = request.app.state.backends.edges.choose(query.receiver.strip(), key)
    upload = await upload_of(request, query)
    fields = {"receiver": query.receiver, "site": query.site, "idempotency_key": key}

    async def attempt(needs: Needs) -> Response:
        options = read_options(query, table, needs)
        if table == "features" and (body := await _plain_rows(edge, upload, options, fields)):
            return Response(body, media_type="application/json")
        source = await _read(upload, options, query, route)
        if isinstance(source, FeatureRows | PulseStack):
            return Response(await _rows(edge, source, fields), media_type="application/json")
        return await _trains(edge.client, source, query, fields)

    needs = edge.needs or await edge.describe()
    try:
        return await attempt(needs)
    except InputError:
        # The edge may have just swapped to a model with other columns. A refusal stores nothing.
        if table == "pulses" or (newer := await edge.describe()) == needs:
            raise
    return await attempt(newer)


def check_receiver(caller: Identity, query: RowsQuery) -> None:
    if caller.role == Role.RECEIVER and query.receiver.strip() not in {"", caller.name}:
        raise ForbiddenError(f"This credential is for the receiver {caller.name!r}, and no other.")


@lru_cache(maxsize=256)
def read_options(query: FileQuery, table: _Table, needs: Needs) -> ReadOptions:
    features = (*needs.numbers, *needs.categories) or None
    return query.read_options(expect=table, features=features, categories=needs.categories)


async def _read(
    upload: Upload, options: ReadOptions, query: SignalQuery, route: str | None
) -> Source:
    if query.flush and not upload.data and upload.metadata is None:
        return empty_pulse_list(options)
    source = await upload.read(options)
    kind, home = _HOMES[type(source)]
    if route not in {None, home}:
        raise InputError(f"The body is {kind}. Post it to {home}.")
    return source


async def _plain_rows(
    edge: Edge, upload: Upload, options: ReadOptions, fields: dict[str, Any]
) -> bytes | None:
    """The answer to JSON that needs no tidying, which is most JSON that programs send."""
    data = upload.data
    if upload.filename or upload.metadata is not None or len(data) > _PLAIN_BYTES:
        return None
    pack = partial(pack_json, data, options)
    if len(data) <= SMALL_BYTES and not fields["idempotency_key"]:
        return await edge.batcher.answer(Job(pack, len(data), fields["receiver"], fields["site"]))
    rows = await _aside(len(data), pack)
    if rows is None:
        return None
    table = await _aside(len(data), partial(merged, [rows]))
    answer = await edge.client.ask(edge_pb2.Request(features=table, **fields))
    return await _aside(len(data), partial(rows_answer, answer, ()))


async def _rows(
    edge: Edge, source: FeatureRows | PulseStack, fields: dict[str, Any]
) -> bytes | None:
    if isinstance(source, PulseStack):
        answer = await edge.client.identify_snippets(source.snippets, source.baseband, **fields)
        return rows_answer(answer, source.notes)
    table = source.table
    size_bytes = 8 * len(table) * (len(table.numbers) + len(table.categories))
    if size_bytes <= SMALL_BYTES and not fields["idempotency_key"]:
        rest = fields["receiver"], fields["site"], source.notes
        return await edge.batcher.answer(Job(partial(pack_table, table), size_bytes, *rest))
    answer = await edge.client.classify(table, **fields)
    return await _aside(size_bytes, partial(rows_answer, answer, source.notes))


async def _aside(size_bytes: int, work: Callable[[], _Result]) -> _Result:
    """In a thread, if it would otherwise hold up other requests."""
    return work() if size_bytes <= SMALL_BYTES else await asyncio.to_thread(work)


async def _trains(
    edge: EdgeClient, source: PulseList | Recording, query: SignalQuery, fields: dict[str, Any]
) -> Response:
    order, each_pulse = None, query.pulses or query.plot
    fields = fields | {"flush": query.flush, "want_pulse_train": each_pulse}
    if isinstance(source, Recording):
        # Parts of one endless recording carry no time of their own.
        follow_on = bool(query.receiver) and not any(c.start_ns for c in source.captures)
        answer = await edge.identify(
            source.chunks(), want_pulses=each_pulse, follow_on=follow_on, **fields
        )
    else:
        if query.receiver:  # The edge sorts only a request that stands alone.
            order, notes = await asyncio.to_thread(time_order, source.pulses)
            source = replace(source, notes=(*source.notes, *notes))
        pulses = source.pulses if order is None else source.pulses[order]
        answer = await edge.identify(pulses, **fields)
    return await asyncio.to_thread(
        lambda: json_response(trains_answer(answer, source, order, query.pulses, query.plot))
    )
