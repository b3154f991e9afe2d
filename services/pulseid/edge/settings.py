"""The edge daemon's settings."""

from pathlib import Path

from pydantic import Field

from pulseid.runtime.settings import EDGE_ADDRESS, ServiceSettings


class EdgeSettings(ServiceSettings):
    """`name` is only used to make credentials; an edge that is given some takes its name there."""

    listen: str = EDGE_ADDRESS
    name: str = "local"
    site: str | None = None
    model: Path | None = None
    spool_mib: float = Field(1024, gt=0, le=1 << 30)
    receiver_idle_s: float = Field(600, gt=0)
