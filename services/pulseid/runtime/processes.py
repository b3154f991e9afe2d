"""Services as child processes that cannot outlive their parent."""

import os
import random
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import IO

# Below the range that outgoing connections draw from, so that none takes a port while the service
# that owns it is being restarted.
_PORTS = range(20_000, 32_000)
# A port still looks free until the service that it was drawn for has started.
_drawn: deque[int] = deque(maxlen=100)
_STOP_S = 15.0


@dataclass(eq=False)
class Child:
    """`pulseid COMMAND`, with `settings` as PULSEID_* variables. `log` replaces standard error."""

    command: str
    settings: dict[str, str]
    log: IO[bytes] | None = None
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0.0

    @property
    def status(self) -> int | None:
        """How it ended; None while it runs, and before it starts."""
        return self.process.poll() if self.process else None

    def start(self) -> None:
        self.stop()
        settings = self.settings | {"stop_with_parent": "1"}
        self.started_at = time.monotonic()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pulseid", self.command],
            env=os.environ | {f"PULSEID_{name.upper()}": text for name, text in settings.items()},
            stdin=subprocess.PIPE,
            stdout=self.log or 2,
            stderr=self.log,
            # Ctrl-C then reaches only the parent, which stops its children in order.
            start_new_session=True,
        )

    def stop(self) -> int | None:
        """Ask it to stop, insist if it does not, and give its exit status."""
        if (process := self.process) is None:
            return None
        process.terminate()
        try:
            process.communicate(timeout=_STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        self.process = None
        return process.returncode


def is_free(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError:
            return False
    return True


def free_port(avoid: Collection[int] = ()) -> int:
    ports = random.SystemRandom().sample(_PORTS, 500)
    taken = {*avoid, *_drawn}
    _drawn.append(next(port for port in ports if port not in taken and is_free(port)))
    return _drawn[-1]
