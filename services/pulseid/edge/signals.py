"""A request's signal, checked and corrected for its receiver's oscillator."""

from dataclasses import replace

from pulseid.core.errors import InputError
from pulseid.core.pulses import MAX_TOA_NS, Pulses, Samples, Snippet
from pulseid.edge.streams import Clock
from pulseid.formats.options import ReadOptions
from pulseid.formats.samples import corrected, decode_samples, sample_type_named
from pulseid.wire.signals import check_tuning, pulses_from_proto, snippet_from_proto
from pulseid.wire.v1 import common_pb2 as pb


def read_pulses(message: pb.Pulses, ppm: float) -> Pulses:
    pulses = pulses_from_proto(message)
    return corrected(pulses, ppm) if ppm else pulses


def read_samples(message: pb.Samples, ppm: float, clock: Clock) -> tuple[Samples, Clock]:
    """Also gives the clock after these samples."""
    check_tuning(message.rate_hz, message.center_hz)
    kind = sample_type_named(message.sample_type)
    if kind is None:
        raise InputError(
            f"sample_type is {message.sample_type[:40]!r}. "
            "Give cu8, cs8, cs16, cf32, or a SigMF type."
        )
    values = decode_samples(message.data, message.sample_type)
    if message.HasField("start_ns"):
        clock = Clock(message.start_ns, message.rate_hz)
    elif clock.rate_hz != message.rate_hz:
        clock = Clock(clock.now_ns, message.rate_hz)
    after = replace(clock, samples=clock.samples + len(values))
    if max(abs(clock.now_ns), after.now_ns) >= MAX_TOA_NS:
        raise InputError("The samples lie beyond the year 2115. Check start_ns and rate_hz.")
    center_hz = message.center_hz if message.HasField("center_hz") else None
    samples = Samples(values, message.rate_hz, center_hz, clock.now_ns, kind.real or message.real)
    return corrected(samples, ppm), after


def read_snippets(message: pb.Snippets, ppm: float) -> list[Snippet]:
    """A cut pulse whose tuning is not known has a centre of 0."""
    factor = 0.0 if message.baseband else ReadOptions(ppm=ppm).frequency_factor
    snippets = map(snippet_from_proto, message.snippets)
    return [replace(snippet, center_hz=snippet.center_hz * factor) for snippet in snippets]
