"""The trainer's Prometheus metrics."""

from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram

from pulseid.wire.v1.trainer_pb2 import EdgeHealth, TrainerStatus

EDGES = Gauge("pulseid_trainer_connected_edges", "Edges with an open uplink.")
JOBS = Counter("pulseid_trainer_jobs", "Retraining jobs that ended.", ["state"])
WEBHOOKS = Counter("pulseid_trainer_webhook_calls", "Calls to the webhook.", ["outcome"])
COMMIT_SECONDS = Histogram("pulseid_trainer_commit_seconds", "Storing one group of uploads.")
QUEUED = Gauge("pulseid_trainer_queued_entries", "Entries in Redis that are not yet stored.")
_FAILING = Gauge("pulseid_trainer_failing", "1 while storing or publishing fails.")

# Counts are since the store was made, so they are gauges that a restart does not reset.
_OF_STATUS = {
    name: Gauge(f"pulseid_trainer_{name}", text)
    for name, text in {
        "stored_records": "Answered requests that are stored.",
        "stored_sightings": "Sightings ever stored.",
        "repeated_records": "Records that came again, and were stored once.",
        "dropped_records": "Records that were unreadable, or were removed from Redis too early.",
        "expired_sightings": "Sightings that retention has removed.",
        "store_bytes": "The part of the database that is in use.",
        "live_version": "The live model version.",
        "held": "1 while a rollback holds automatic promotion.",
        "new_examples": "Labelled sightings that the live weights have not learnt.",
    }.items()
}
_OF_EDGE = {
    name: Gauge(f"pulseid_trainer_edge_{name}", text, ["edge"])
    for name, text in {
        "model_version": "The version that the edge serves.",
        "backlog_records": "Records that wait in the edge's spool.",
        "dropped_records": "Records lost to the spool's size limit.",
    }.items()
}
_EDGE_TIMES = {
    name: Gauge(f"pulseid_trainer_edge_{name}_timestamp_seconds", "Unix time.", ["edge"])
    for name in ("last_contact", "last_pulse")
}


def show_status(status: TrainerStatus) -> None:
    _FAILING.set(bool(status.error))
    for name, gauge in _OF_STATUS.items():
        gauge.set(getattr(status, name))


def show_edges(edges: Iterable[EdgeHealth]) -> None:
    for edge in edges:
        for name, gauge in _OF_EDGE.items():
            gauge.labels(edge.name).set(getattr(edge, name))
        for name, gauge in _EDGE_TIMES.items():
            gauge.labels(edge.name).set(getattr(edge, name).seconds)
