"""Services' messages as JSON, and the schema of that JSON, from one set of rules.

A timestamp or a `*_ns` field is UTC text, a `*_json` field is the value that it spells, a snippet
is its Wigner-Ville image, and whatever is absent is null.
"""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from starlette.responses import Response

from pulseid.wire.scalars import timestamp
from pulseid.wire.signals import snippet_from_proto

Json = dict[str, Any]

_IMAGE_SIZE = 64
_MESSAGE_SCHEMAS: dict[str, Json] = {
    "Timestamp": {"type": "string", "format": "date-time"},
    "Struct": {"type": "object"},
    "Snippet": {
        "type": "object",
        "description": "A Wigner-Ville image: `size` rows of `size` bytes in base64, with the "
        "highest frequency first and time from left to right.",
        "properties": {
            "size": {"type": "integer"},
            "pixels": {"type": "string"},
            "pw_us": {"type": "number"},
        },
    },
}
_SCALAR_TYPES = {
    FieldDescriptor.TYPE_STRING: "string",
    FieldDescriptor.TYPE_BOOL: "boolean",
    FieldDescriptor.TYPE_DOUBLE: "number",
}


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """`value` may be a message, or hold messages and NumPy arrays. NaN becomes null."""
    return Response(json_bytes(value), status, headers, "application/json")


def json_bytes(value: object) -> bytes:
    return orjson.dumps(value, plain, orjson.OPT_SERIALIZE_NUMPY)


def plain(message: Any) -> Any:
    match message.DESCRIPTOR.name:
        case "Timestamp":
            return message.ToJsonString()
        case "Struct":
            return MessageToDict(message)
        case "Snippet":
            return _image(message)
    return {_name(field): _value(message, field) for field in message.DESCRIPTOR.fields}


def schema_of(descriptor: Any) -> Json:
    """The JSON schema of what `plain` gives."""
    if known := _MESSAGE_SCHEMAS.get(descriptor.name):
        return known
    properties = {_name(field): _field_schema(field) for field in descriptor.fields}
    return {"title": descriptor.name, "type": "object", "properties": properties}


def _name(field: FieldDescriptor) -> str:
    return field.name.removesuffix("_ns").removesuffix("_json")


def _value(message: Message, field: FieldDescriptor) -> Any:
    value = getattr(message, field.name)
    if field.has_presence and not message.HasField(field.name):
        return None
    if field.is_repeated:
        return dict(value) if isinstance(value, Mapping) else list(value)
    if field.name.endswith("_ns"):
        return timestamp(value)
    if field.name.endswith("_json"):
        return orjson.Fragment(value) if value else None
    # Large counts travel as doubles.
    return (
        int(value) if isinstance(value, float) and value % 1 == 0 and abs(value) < 2**53 else value
    )


def _field_schema(field: FieldDescriptor) -> Json:
    kind = field.message_type
    if field.name.endswith("_ns"):
        return _MESSAGE_SCHEMAS["Timestamp"]
    if field.name.endswith("_json"):
        return {"type": ["object", "null"]}
    if kind and kind.GetOptions().map_entry:
        return {"type": "object"}
    one = schema_of(kind) if kind else {"type": _SCALAR_TYPES.get(field.type, "integer")}
    if field.is_repeated:
        return {"type": "array", "items": one}
    return one | {"type": [one["type"], "null"]} if field.has_presence else one


def _image(message: Any) -> Json:
    from pulseid.dsp.wvd import pulse_image

    snippet = snippet_from_proto(message)
    image = pulse_image(snippet, _IMAGE_SIZE).clip(0)
    pixels = np.rint(image * (255 / (image.max() or 1))).astype(np.uint8)
    return {
        "size": _IMAGE_SIZE,
        "pixels": base64.b64encode(pixels.T[::-1].tobytes()).decode(),
        "pw_us": len(snippet.samples) / snippet.rate_hz * 1e6,
    }
