"""An edge's status, read so that a quiet band differs from a dead receiver and a lost link."""

from google.protobuf.timestamp_pb2 import Timestamp

from pulseid.wire.scalars import timestamp
from pulseid.wire.v1 import trainer_pb2 as pb
from pulseid.wire.v1.edge_pb2 import EdgeStatus, ReceiverStatus

_RECENT_NS = 60 * 10**9
_STATES = ("active", "quiet", "silent")
_COUNTS = ("backlog_records", "backlog_bytes", "dropped_records", "dropped_sightings")


def edge_health(name: str, status: EdgeStatus, contact_ns: int, connected: bool) -> pb.EdgeHealth:
    """Ages are taken on the edge's own clock, so one that is set wrong misleads no one."""

    def utc(edge_ns: int) -> Timestamp | None:
        age_ns = min(max(status.time_ns - edge_ns, 0), contact_ns)
        return timestamp(contact_ns - age_ns) if edge_ns else None

    def state(receiver: ReceiverStatus) -> str:
        ages = (
            status.time_ns - receiver.last_pulse_ns,
            status.time_ns - receiver.last_contact_ns,
            0,
        )
        return next(name for name, age in zip(_STATES, ages, strict=True) if age < _RECENT_NS)

    receivers = [
        pb.ReceiverHealth(
            name=each.name,
            site=each.site,
            last_contact=utc(each.last_contact_ns),
            last_pulse=utc(each.last_pulse_ns),
            pulses=each.pulses,
            state=state(each) if connected else "offline",
        )
        for each in status.receivers
    ]
    if not connected:
        overall = "offline"
    elif status.last_pulse_ns and status.time_ns - status.last_pulse_ns < _RECENT_NS:
        overall = "active"
    else:
        overall = min((each.state for each in receivers), key=_STATES.index, default="idle")
    return pb.EdgeHealth(
        name=name,
        site=status.site,
        state=overall,
        model_version=min(status.model.version, (1 << 32) - 1),
        last_contact=timestamp(contact_ns),
        last_pulse=utc(status.last_pulse_ns),
        receivers=receivers,
        release=status.release,
        error=f"{status.model_error} {status.storage_error}".strip(),
        **{key: getattr(status, key) for key in _COUNTS},
    )
