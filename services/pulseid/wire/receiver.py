"""The client that a receiver's own program uses to reach an edge."""

import os
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pulseid.core.errors import InputError, UnavailableError
from pulseid.core.features import FeatureTable
from pulseid.core.pulses import Pulses, Samples
from pulseid.runtime.site import AUTHORITY, TOKEN
from pulseid.wire.answers import Answer, answer_from
from pulseid.wire.channel import open_sync_channel
from pulseid.wire.signals import pulses_to_proto, samples_to_proto, table_to_proto
from pulseid.wire.status import translated
from pulseid.wire.v1 import common_pb2 as pb
from pulseid.wire.v1.edge_pb2 import PREVIEW_ALWAYS, Request
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub


@dataclass(frozen=True)
class RawSamples:
    """I/Q as the radio delivers it. Without `start_ns`, a run follows on from the one before."""

    data: bytes
    sample_type: str
    rate_hz: float
    center_hz: float | None = None
    start_ns: int | None = None


Signal = Pulses | Samples | RawSamples | FeatureTable


class Receiver:
    """One named source of signals. Its trains carry on from call to call, until `flush`.

    `credentials` is the folder that `pulseid site add-receiver` issued. On loopback a `token`, or
    PULSEID_TOKEN, will do instead. `ppm` is how fast the receiver's oscillator runs.
    """

    def __init__(
        self,
        address: str,
        name: str,
        *,
        credentials: str | Path | None = None,
        token: str | None = None,
        site: str = "",
        ppm: float = 0.0,
        patience_s: float = 10.0,
    ) -> None:
        authority = Path(credentials, AUTHORITY) if credentials else None
        self._channel = open_sync_channel(address, token or _token(credentials), authority)
        self._stub = EdgeStub(self._channel)
        self._fields = Request(receiver=name, site=site, ppm=ppm, want_pulse_train=True)
        self._patience_s = patience_s

    def identify(self, signal: Signal) -> Answer:
        """The answer so far. If the edge is away, try for `patience_s`; it still counts once."""
        request = self._request(signal)
        request.preview = PREVIEW_ALWAYS
        return self._ask(request)

    def stream(self, signals: Iterable[Signal]) -> Iterator[Answer]:
        """One answer a signal, with later ones sent ahead: the fastest way. It never retries."""
        failures: list[Exception] = []

        def requests() -> Iterator[Request]:
            # gRPC runs this in a thread of its own, where an exception would be lost.
            try:
                yield from map(self._request, signals)
            except Exception as error:
                failures.append(error)

        call = self._stub.Stream(requests())
        try:
            with translated("edge"):
                yield from map(answer_from, call)
        finally:
            call.cancel()
        if failures:
            raise failures[0]

    def flush(self) -> Answer:
        """Settle what is left. The next signal starts a new stream, with new trains."""
        request = Request(flush=True)
        request.MergeFrom(self._fields)
        return self._ask(request)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, signal: Signal) -> Request:
        match signal:
            case Pulses():
                request = Request(pulses=pulses_to_proto(signal))
            case Samples():
                request = Request(samples=samples_to_proto(signal))
            case RawSamples():
                request = Request(samples=pb.Samples(**vars(signal)))
            case FeatureTable():
                request = Request(features=table_to_proto(signal))
            case _:
                raise InputError("Give Pulses, Samples, RawSamples or a FeatureTable.")
        request.MergeFrom(self._fields)
        return request

    def _ask(self, request: Request) -> Answer:
        request.idempotency_key = secrets.token_hex(16)
        deadline = time.monotonic() + self._patience_s
        while True:
            try:
                with translated("edge"):
                    return answer_from(self._stub.Identify(request))
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


def _token(credentials: str | Path | None) -> str:
    if credentials is None:
        return os.environ.get("PULSEID_TOKEN", "")
    try:
        return Path(credentials, TOKEN).read_text().strip()
    except OSError as error:
        raise InputError(
            f"Cannot read the token in {credentials}: {error.strerror}. "
            "Give the folder that `pulseid site add-receiver` issued."
        ) from None
