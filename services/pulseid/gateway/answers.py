"""An edge's answer as the body of a REST reply."""

import numpy as np
import orjson

from pulseid.core.arrays import Int64s
from pulseid.core.pulses import STRAY, Pulses
from pulseid.core.trains import as_rows, train_columns, verdict_columns
from pulseid.formats.plot import thinned
from pulseid.formats.sources import PulseList, Source
from pulseid.gateway.encoding import Json
from pulseid.wire.answers import Answer

_PLOT_POINTS = 30_000


def rows_answer(answer: Answer, notes: tuple[str, ...]) -> bytes:
    assert answer.verdicts is not None
    return rows_body(answer.version, verdict_columns(answer.verdicts), notes)


def rows_body(version: int, verdicts: Json, notes: tuple[str, ...]) -> bytes:
    return orjson.dumps({"model": version, **verdicts, "notes": notes})


def trains_answer(
    answer: Answer, source: Source, order: Int64s | None, pulses: bool, plot: bool
) -> Json:
    """`order` is the order in which a list's pulses were sent, if not the list's own."""
    report = answer.joined
    columns = train_columns(report.trains)
    ids = [f"{answer.stream_id}-{train}" for train in columns["train"]]
    carriers = [
        {
            "rf_mhz": round(carrier.rf_hz / 1e6, 6),
            "first_seen_us": carrier.first_ns / 1e3,
            "last_seen_us": carrier.last_ns / 1e3,
            "amplitude_db": round(carrier.amplitude_db, 1),
        }
        for carrier in report.carriers
    ]
    body: Json = {
        "model": answer.version,
        "stream": answer.stream_id,
        "trains": as_rows(columns | {"id": ids}),
        "merges": report.merges.tolist(),
        "carriers": carriers,
        "baseband": report.baseband,
        "notes": [*source.notes, *report.notes],
    }
    if not (pulses or plot):
        return body
    heard, train = report.pulses, report.pulse_train
    if isinstance(source, PulseList):
        # A receiver's answer starts with the pulses that earlier requests left unsettled.
        heard, train = source.pulses, train[len(train) - len(source.pulses) :]
        train = train if order is None else train[np.argsort(order)]
    if plot:
        body["plot"] = _plot(heard, train)
    if pulses and isinstance(source, PulseList):
        body["pulse_train"] = _with_nulls(source.in_input_rows(train, STRAY))
    elif pulses:
        body["pulse_train"] = _with_nulls(train)
        body["pulses"] = {
            name: column for name, column in vars(heard).items() if isinstance(column, np.ndarray)
        }
    return body


def _with_nulls(train: Int64s) -> orjson.Fragment:
    """Trains are positive, so only a stray is spelled with a minus."""
    text = orjson.dumps(np.ascontiguousarray(train), option=orjson.OPT_SERIALIZE_NUMPY)
    return orjson.Fragment(text.replace(b"%d" % STRAY, b"null"))


def _plot(pulses: Pulses, train: Int64s) -> Json:
    rows = thinned(train, _PLOT_POINTS)
    first_ns = pulses.toa_ns.min() if len(pulses) else 0
    return {
        "time_s": (pulses.toa_ns[rows] - first_ns) / 1e9,
        "rf_mhz": (pulses.rf_hz[rows] / 1e6).round(6),
        "train": _with_nulls(train[rows]),
    }
