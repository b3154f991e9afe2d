"""The four services as processes on one machine."""

import http.client
import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from pulseid.core.errors import InputError, UnavailableError
from pulseid.core.storage import write_atomically
from pulseid.runtime.addresses import parse_address
from pulseid.runtime.folders import ADDRESSES_FILE
from pulseid.runtime.processes import Child, free_port, is_free
from pulseid.runtime.site import open_site, operator_token
from pulseid.runtime.tokens import Role
from pulseid.wire.channel import open_sync_channel
from pulseid.wire.health import is_serving
from pulseid.wire.status import translated
from pulseid.wire.v1.common_pb2 import Empty
from pulseid.wire.v1.edge_pb2_grpc import EdgeStub
from pulseid.wire.v1.registry_pb2_grpc import RegistryStub

INNER = ("registry", "trainer", "edge")
# Where other machines reach them, under `share`.
SHARED_PORTS = {"registry": 7401, "trainer": 7402, "edge": 7403}
# A service that fails by itself soon after starting is likely to do so again.
_PAUSE_AFTER_FAILURE_S = 5.0

_log = logging.getLogger(__name__)


class LocalSystem:
    """`share` holds the names under which other machines reach this one, if they should."""

    def __init__(
        self,
        data_dir: Path,
        port: int,
        model: Path | None = None,
        redis_url: str | None = None,
        share: Sequence[str] = (),
        metrics_port: int | None = None,
    ) -> None:
        self.data_dir = data_dir = data_dir.absolute()
        with open_site(data_dir, create=True) as site:
            site.set_up(share)
            if share:
                site.issue(Role.EDGE, "local", hosts=share)
        self.url = f"http://127.0.0.1:{port}"
        self.addresses = _inner_addresses(data_dir / ADDRESSES_FILE, port)
        self.token = operator_token(data_dir)
        self._model_given = model is not None
        # An empty value hides what the parent's own environment says.
        common = dict.fromkeys(("credentials", "metrics_listen", "model", "name"), "")
        common |= self.addresses | {"data_dir": str(data_dir), "redis_url": redis_url or ""}
        self.children = {name: Child(name, common.copy()) for name in (*INNER, "gateway")}
        for position, name in enumerate(INNER):
            shared = f",0.0.0.0:{SHARED_PORTS[name]}" if share else ""
            self.children[name].settings["listen"] = self.addresses[name] + shared
            if metrics_port:
                address = f"127.0.0.1:{metrics_port + position}"
                self.children[name].settings["metrics_listen"] = address
        self.children["trainer"].settings["model"] = str(model.absolute()) if model else ""
        self.children["gateway"].settings |= {"host": "127.0.0.1", "port": str(port)}

    def start(self) -> None:
        """The gateway comes last, so that it is never ready while an older model is served."""
        for name in INNER:
            self.children[name].start()
        self.wait_until(lambda: is_serving(self.addresses["trainer"]))
        self.wait_until(self.edge_is_current)
        self.children["gateway"].start()
        self.wait_until(self.gateway_is_ready)

    def supervise(self) -> None:
        """Start again whatever has died. Call it every moment."""
        for name, child in self.children.items():
            if (status := child.status) is None:
                continue
            if status <= 0 or time.monotonic() - child.started_at > _PAUSE_AFTER_FAILURE_S:
                _log.warning("restarting", extra={"child": name, "exit_status": status})
                child.start()

    def stop(self) -> None:
        for child in reversed(self.children.values()):
            child.stop()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """There is no deadline, because a first start compiles kernels; but a death ends it."""
        while not condition():
            for name, child in self.children.items():
                if child.status is not None:
                    kind = InputError if child.status == 2 else UnavailableError
                    raise kind(f"The {name} did not start. Its own message is above.")
            time.sleep(0.05)

    def edge_is_current(self, edge: str = "edge") -> bool:
        """Whether it serves what the registry wants of it."""
        with (
            suppress(UnavailableError),
            translated("edge"),
            closing(open_sync_channel(self.addresses["registry"], self.token)) as to_registry,
            closing(open_sync_channel(self.addresses[edge], self.token)) as to_edge,
        ):
            state = RegistryStub(to_registry).GetState(Empty(), timeout=5)
            status = EdgeStub(to_edge).Status(Empty(), timeout=5)
            if status.model_error and not self._model_given:
                return status.HasField("model")  # the operator needs the gateway to roll back
            return 0 < status.model.version == state.pins.get(status.name, state.live)
        return False

    def gateway_is_ready(self, gateway: str = "gateway") -> bool:
        connection = http.client.HTTPConnection(self.addresses[gateway], timeout=5)
        with suppress(OSError, http.client.HTTPException), closing(connection):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False


def _inner_addresses(path: Path, gateway_port: int) -> dict[str, str]:
    """Ports stay the same from one start to the next, where they can, for the receivers' sake."""
    before = json.loads(path.read_bytes()) if path.exists() else {}
    ports = {"gateway": gateway_port}
    for name in INNER:
        port = parse_address(before[name]).port if name in before else 0
        reusable = port and port not in ports.values() and is_free(port)
        ports[name] = port if reusable else free_port(ports.values())
    addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    write_atomically(path, json.dumps(addresses).encode())
    return addresses
