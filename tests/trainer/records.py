"""Records built by hand, so that a test knows exactly what must be stored."""

import time

import numpy as np

from pulseid.core.features import Category, FeatureTable
from pulseid.core.trains import Report, Sightings, Trains
from pulseid.core.verdicts import Verdicts
from pulseid.wire.reports import report_to_proto, verdicts_to_proto
from pulseid.wire.signals import table_to_proto
from pulseid.wire.v1.edge_pb2 import Record, Records

PULSES = 32


def table(rf_mhz, pri_us=1000.0, pw_us=10.0):
    means = np.array(np.broadcast_arrays(rf_mhz, pri_us, pw_us), float).reshape(3, -1)
    numbers = np.repeat(means, 3, axis=0) * np.tile([0.9999, 1, 1.0001], 3)[:, None]
    return FeatureTable.standard(numbers, np.zeros((3, means.shape[1]), np.int32))


def verdicts(names):
    """None is unknown."""
    best = Category.of(names)
    return Verdicts(best, best.codes >= 0, np.full(len(best), 0.5, "f4"), np.ones(len(best), "u1"))


def report(trains, merges=(), toa_ns=0):
    """`trains` maps a number to (name, carrier, new sightings, sightings so far)."""
    names, rf_mhz, new, total = map(np.array, zip(*trains.values(), strict=True))
    number, each = np.array([*trains]), np.repeat(np.arange(len(trains)), new)

    def filled(size, value, dtype=np.float32):
        return np.full(size, value, dtype)

    def span(size):
        return filled(size, toa_ns, np.int64), filled(size, toa_ns + 1000, np.int64)

    n, k = len(each), len(trains)
    seen = Sightings(
        number[each],
        *span(n),
        filled(n, PULSES, np.int32),
        table(rf_mhz[each]),
        *[filled(n, -40)] * 3,
    )
    summary = Trains(
        number,
        total * PULSES,
        *span(k),
        rf_mhz * 1e6,
        filled(k, 1e4, float),
        filled(k, 1e6, float),
        filled(k, 0, np.int32),
        *[filled(k, -40)] * 3,
        verdicts(names),
    )
    pairs = np.array(merges, np.int64).reshape(-1, 2)
    whole = Report(summary, seen, verdicts(names[each]), np.empty(0, np.int64), pairs)
    return report_to_proto(whole, with_pulses=False)


def record(stream="s", version=1, time_ns=None, site="north", **fields):
    made = Record(stream_id=stream, time_ns=time_ns or time.time_ns(), site=site, **fields)
    made.model.version = version
    return made


def row_record(features, names, **fields):
    return record(
        features=table_to_proto(features),
        verdicts=verdicts_to_proto(verdicts(names)),
        **fields,
    )


def batch(records, first=1, spool="spool"):
    message = Records(spool_id=spool)
    for sequence, each in enumerate(records, first):
        data = each if isinstance(each, bytes) else each.SerializeToString()
        message.entries.add(sequence=sequence, record=data)
    return message
