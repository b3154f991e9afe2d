"""A tree of parts as one safetensors file, with a format version and a hash of every byte."""

import hashlib
from typing import Any

import numpy as np
import orjson
import safetensors.numpy
from numpy.typing import NDArray

from pulseid.core import limits
from pulseid.core.errors import ModelError
from pulseid.core.parts import Part

FORMAT_VERSION = 1

# safetensors orders metadata keys at random, so everything goes under one key.
_KEY = "pulseid"
_BLANK = "0" * 64
_LENGTH_BYTES = 8


def pack(root: Part) -> bytes:
    """The same tree always gives the same bytes. The hash is taken with its own field at zero."""
    tensors: dict[str, NDArray[Any]] = {}
    header = {"format": FORMAT_VERSION, "hash": _BLANK, "root": _flatten(root, "", tensors)}
    text = orjson.dumps(header, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()
    data = safetensors.numpy.save(tensors, {_KEY: text})
    limits.check_model_size(len(data))
    return data.replace(_BLANK.encode(), hashlib.sha256(data).hexdigest().encode(), 1)


def unpack(data: bytes) -> Part:
    """Verify the hash and rebuild the tree."""
    limits.check_model_size(len(data))
    header = _header(data)
    blanked = data.replace(header["hash"].encode(), _BLANK.encode(), 1)
    if hashlib.sha256(blanked).hexdigest() != header["hash"]:
        raise ModelError("The model file is cut or altered: its hash differs. Copy it again.")
    try:
        return _rebuild(header["root"], "", safetensors.numpy.load(data))
    except (safetensors.SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"The model file is malformed: {error}.") from error


def stated_hash(data: bytes) -> str:
    return str(_header(data)["hash"])


def _header(data: bytes) -> dict[str, Any]:
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    try:
        header = orjson.loads(orjson.loads(data[_LENGTH_BYTES:end])["__metadata__"][_KEY])
        version, header["hash"] = header["format"], str(header["hash"])
    except (orjson.JSONDecodeError, KeyError, TypeError) as error:
        raise ModelError(
            "This is not a pulseid model file, or it is cut or altered. "
            "Make one with `pulseid train` or `pulseid enroll`."
        ) from error
    if version != FORMAT_VERSION:
        raise ModelError(
            f"The model file has format {version!r}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade pulseid."
        )
    return dict(header)


def _flatten(part: Part, path: str, tensors: dict[str, NDArray[Any]]) -> dict[str, Any]:
    for name, tensor in part.tensors.items():
        tensors[path + name] = np.asarray(tensor, order="C")
    return {
        "meta": dict(part.meta),
        "tensors": list(part.tensors),
        # A list, because the keys of an object would come back sorted.
        "parts": [[k, _flatten(v, f"{path}{k}/", tensors)] for k, v in part.parts.items()],
    }


def _rebuild(node: dict[str, Any], path: str, tensors: dict[str, NDArray[Any]]) -> Part:
    return Part(
        node["meta"],
        {name: tensors[path + name] for name in node["tensors"]},
        {name: _rebuild(child, f"{path}{name}/", tensors) for name, child in node["parts"]},
    )
