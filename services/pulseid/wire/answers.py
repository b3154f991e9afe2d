"""An edge's reply, as its clients hand it on."""

from dataclasses import dataclass
from typing import Any

from pulseid.core.errors import InputError
from pulseid.core.trains import Report, as_rows, join_reports, train_columns
from pulseid.core.verdicts import Verdicts
from pulseid.wire.reports import report_from_proto, verdicts_from_proto
from pulseid.wire.status import error_from
from pulseid.wire.v1.edge_pb2 import Reply


@dataclass(frozen=True, eq=False)
class Answer:
    """Pulses and samples give a `report` of what has settled, and may give a `provisional` one
    of what a flush would add. Feature rows and cut pulses give `verdicts`.
    """

    version: int
    digest: str
    stream_id: str = ""
    report: Report | None = None
    provisional: Report | None = None
    verdicts: Verdicts | None = None
    replayed: bool = False

    @property
    def joined(self) -> Report:
        """The settled and the provisional report as one."""
        if self.report is None:
            raise InputError("Feature rows and cut pulses have no trains. Read `verdicts`.")
        if self.provisional is None:
            return self.report
        return join_reports([self.report, self.provisional])

    @property
    def trains(self) -> list[dict[str, Any]]:
        """The trains that changed, with the columns that `pulseid identify` prints."""
        return as_rows(train_columns(self.joined.trains))


def answer_from(reply: Reply) -> Answer:
    """Raises the error that a refusal holds."""
    if reply.HasField("error"):
        raise error_from(reply.error)
    return Answer(
        reply.model.version,
        reply.model.digest,
        reply.stream_id,
        report_from_proto(reply.report) if reply.HasField("report") else None,
        report_from_proto(reply.provisional) if reply.HasField("provisional") else None,
        verdicts_from_proto(reply.verdicts) if reply.HasField("verdicts") else None,
        reply.replayed,
    )
