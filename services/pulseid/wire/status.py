"""The one table between pulseid's errors and gRPC's statuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import grpc
from grpc import StatusCode

from pulseid.core import errors
from pulseid.core.errors import PulseidError
from pulseid.wire.v1.common_pb2 import Error

KIND_TRAILER = "pulseid-error"
# A status travels in HTTP/2 headers, which hold 8 KiB, and a character may take 12 bytes there.
_DETAIL_CHARACTERS = 600

# Narrower kinds come before the wider ones that they belong to.
_KINDS: dict[str, tuple[type[PulseidError], StatusCode]] = {
    "limit": (errors.LimitError, StatusCode.OUT_OF_RANGE),
    "model": (errors.ModelError, StatusCode.INVALID_ARGUMENT),
    "not_found": (errors.NotFoundError, StatusCode.NOT_FOUND),
    "input": (errors.InputError, StatusCode.INVALID_ARGUMENT),
    "conflict": (errors.ConflictError, StatusCode.ABORTED),
    "busy": (errors.BusyError, StatusCode.RESOURCE_EXHAUSTED),
    "unavailable": (errors.UnavailableError, StatusCode.UNAVAILABLE),
    "storage": (errors.StorageError, StatusCode.RESOURCE_EXHAUSTED),
    "unauthenticated": (errors.UnauthenticatedError, StatusCode.UNAUTHENTICATED),
    "forbidden": (errors.ForbiddenError, StatusCode.PERMISSION_DENIED),
    "internal": (PulseidError, StatusCode.INTERNAL),
}


def kind_of(error: PulseidError) -> str:
    return next(kind for kind, (type_, _) in _KINDS.items() if isinstance(error, type_))


def status_of(error: PulseidError) -> tuple[StatusCode, str, tuple[tuple[str, str], ...]]:
    """The code, details and trailers of a call that `error` ends."""
    kind, text = kind_of(error), _printable(error)
    if len(text) > _DETAIL_CHARACTERS:
        # The cause is at the start, and the remedy at the end.
        text = f"{text[: _DETAIL_CHARACTERS // 2]} ... {text[-_DETAIL_CHARACTERS // 2 :]}"
    return _KINDS[kind][1], text, ((KIND_TRAILER, kind),)


def error_message(error: PulseidError) -> Error:
    return Error(kind=kind_of(error), message=_printable(error))


def error_from(message: Error) -> PulseidError:
    return _KINDS.get(message.kind, _KINDS["internal"])[0](message.message)


@contextmanager
def translated(peer: str) -> Iterator[None]:
    """Raise what the service raised, or say that `peer` could not be reached."""
    try:
        yield
    except grpc.RpcError as error:
        call = cast(grpc.Call, error)
        details = call.details() or ""
        for key, kind in cast(list[tuple[str, str]], call.trailing_metadata() or ()):
            if key == KIND_TRAILER:
                raise error_from(Error(kind=kind, message=details)) from None
        if call.code() == StatusCode.RESOURCE_EXHAUSTED:
            raise errors.LimitError(f"{details}. Send it in smaller parts.") from None
        raise errors.UnavailableError(
            f"The {peer} does not answer. Check that it is running, and its address. ({details})"
        ) from None


def _printable(error: Exception) -> str:
    return str(error).encode(errors="replace").decode()
