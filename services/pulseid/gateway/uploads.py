"""Files in requests: the options that describe them, and reading them without stalling others."""

import asyncio
import io
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, TypeVar, cast
from urllib.parse import parse_qsl

from pydantic import Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from pulseid.core.errors import InputError
from pulseid.formats.options import ReadOptions, parse_columns, parse_start_time
from pulseid.formats.read import read_bytes
from pulseid.formats.sources import Source
from pulseid.gateway.encoding import Json
from pulseid.gateway.problems import invalid
from pulseid.gateway.routes.common import Strict, Text

# JSON of this size parses in about a millisecond, and holds the GIL in any thread.
_INLINE_BYTES = 1 << 18
_FORM = (
    "Send the file as the body (curl --data-binary @FILE), as a form with one file "
    "(-F file=@FILE), or as SigMF's two files (-F meta=@X.sigmf-meta -F data=@X.sigmf-data)."
)
_FILE = {"type": "string", "format": "binary"}


class FileQuery(Strict):
    """The command line's file options."""

    sample_rate: float | None = Field(None, description="Samples a second. Beats the file's own.")
    center_freq: float | None = Field(None, description="The receiver's tuning, in hertz.")
    sample_type: Text | None = Field(None, description="`cu8`, `cs8`, `cs16`, `cf32`, or SigMF's.")
    ppm: float = Field(0.0, description="How fast the receiver's oscillator runs.")
    start_time: Text = Field("", description="The UTC time of the first sample or pulse.")
    columns: str = Field("", description="Names and units, such as `toa_s=TOA,rf_hz=2`.")
    channel: int | None = Field(None, description="Which channel of a recording, from 0.")
    variable: Text | None = Field(None, description="Which array of a MATLAB or HDF5 file.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark of a table.")
    filename: Text = Field("", description="The file's name, where its suffix tells the format.")

    def read_options(self, **more: Any) -> ReadOptions:
        return ReadOptions(
            sample_rate_hz=self.sample_rate,
            center_hz=self.center_freq,
            sample_type=self.sample_type,
            ppm=self.ppm,
            start_time_ns=parse_start_time(self.start_time),
            columns=parse_columns(self.columns),
            channel=self.channel,
            variable=self.variable,
            decimal=self.decimal,
            **more,
        )


_Query = TypeVar("_Query", bound=FileQuery)


def query_of(request: Request, kind: type[_Query]) -> _Query:
    """FastAPI would check each parameter on each call, which takes longer than a small request."""
    return parse_query(request.scope["query_string"], kind)


def parse_query(text: bytes, kind: type[_Query]) -> _Query:
    return cast(_Query, _parsed_query(text, kind))


@lru_cache(maxsize=1024)
def _parsed_query(text: bytes, kind: type[FileQuery]) -> FileQuery:
    pairs = parse_qsl(text.decode(errors="replace"))
    try:
        return kind.model_validate({name.replace("-", "_"): value for name, value in pairs})
    except ValidationError as error:
        raise invalid(error.errors()) from None


@dataclass(frozen=True)
class Upload:
    """`metadata` is the SigMF metadata that came beside the data, if any."""

    data: bytes
    filename: str
    media_type: str = ""
    metadata: bytes | None = None

    async def read(self, options: ReadOptions) -> Source:
        if len(self.data) <= _INLINE_BYTES and self.data.startswith(b"{"):
            return self._read(options)
        return await asyncio.to_thread(self._read, options)

    def _read(self, options: ReadOptions) -> Source:
        return read_bytes(
            self.data,
            options,
            filename=self.filename,
            media_type=self.media_type,
            metadata=self.metadata,
        )


async def body_of(request: Request) -> bytes:
    """Unlike `Request.body`, which joins its pieces at the end, it holds a body only once."""
    body = io.BytesIO()
    async for piece in request.stream():
        body.write(piece)
    return body.getvalue()


async def upload_of(request: Request, query: FileQuery) -> Upload:
    media_type = request.headers.get("content-type", "").lower()
    if not media_type.startswith("multipart/form-data"):
        return Upload(await body_of(request), query.filename, media_type)
    parser = MultiPartParser(request.headers, request.stream(), max_files=2, max_fields=0)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError, LookupError):
        raise InputError(f"The form cannot be read. {_FORM}") from None
    try:
        files = {name: file for name, file in form.items() if isinstance(file, UploadFile)}
        meta = files.pop("meta", None)
        if len(files) != 1 or len(form.multi_items()) != len(form):
            raise InputError(f"The form does not hold one file of data. {_FORM}")
        (file,) = files.values()
        upload = Upload(await file.read(), query.filename or file.filename or "")
        return replace(upload, metadata=await meta.read()) if meta else upload
    finally:
        await form.close()


def takes_file(query: type[FileQuery], content: Json, *parameters: Json) -> Json:
    """The `openapi_extra` of a route that calls `query_of` and `upload_of`."""
    described = [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in query.model_json_schema()["properties"].items()
    ]
    form = {"type": "object", "properties": {"data": _FILE, "meta": _FILE}, "required": ["data"]}
    files = {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": form}}
    return {
        "parameters": [*described[::-1], *parameters],
        "requestBody": {"required": True, "content": content | files},
    }
