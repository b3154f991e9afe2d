"""Real services, as processes on loopback, for tests and benchmarks."""

import time
from contextlib import ExitStack, suppress

import psutil

from pulseid.runtime.processes import Child, free_port
from pulseid.runtime.site import open_site
from pulseid.runtime.tokens import Role
from pulseid.wire.channel import open_channel
from pulseid.wire.health import is_serving
from pulseid.wire.local import LocalSystem
from pulseid.wire.receiver import Receiver

# A first start compiles kernels, perhaps on a busy machine.
PATIENCE_S = 480


def eventually(condition, seconds=120):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)
    return result


def all_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


class System(LocalSystem):
    """`start()` runs all four services; `launch` runs any one. Leaving the block stops them.

    Keywords are settings, such as `retrain_after=0`. Each service logs to `logs(name)`.
    """

    def __init__(self, folder, model=None, redis_url=None, share=(), **settings):
        super().__init__(folder / "data", free_port(), model, redis_url, share)
        self._folder, self._files = folder, ExitStack()
        for name in self.children:
            self._open_log(name)
            self.configure(name, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._files.close()

    def configure(self, name, **settings):
        """Change a service's settings, from its next start."""
        self.children[name].settings |= {key: str(value) for key, value in settings.items()}

    def add_edge(self, name, **settings):
        """A further edge, with a data folder of its own. It is not started."""
        own = {"credentials": self.issue(Role.EDGE, name), "data_dir": self._folder / name}
        self._add(name, "edge")
        self.configure(name, **own | {"listen": self.addresses[name]} | settings)

    def add_gateway(self, name, **settings):
        """A further gateway, which is not started. Gives its URL."""
        self._add(name, "gateway")
        self.configure(name, port=self.addresses[name].split(":")[1], **settings)
        return f"http://{self.addresses[name]}"

    def issue(self, role, name):
        """The folder of a new credential. Its token is in the file `token`."""
        with open_site(self.data_dir) as site:
            return site.issue(role, name, hosts=() if role == Role.EDGE else None)

    def launch(self, *names, wait=True):
        """Start, or restart, each on its usual port."""
        for name in names:
            self.children[name].start()
        if wait:
            self.wait_ready(*names)

    def wait_ready(self, *names):
        self.wait_until(lambda: all(map(self.is_ready, names)))

    def is_ready(self, name):
        if self.children[name].command == "gateway":
            return self.gateway_is_ready(name)
        return is_serving(self.addresses[name])

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        try:
            super().wait_until(lambda: condition() or time.monotonic() > deadline)
            assert time.monotonic() <= deadline, "the services did not get there in time"
        except Exception as error:
            for name in self.children:
                error.add_note(f"--- {name}\n{self.logs(name)[-3000:]}")
            raise

    def kill(self, name):
        """kill -9."""
        self.children[name].process.kill()
        self.children[name].stop()

    def terminate(self, name):
        """SIGTERM. Gives the exit status."""
        return self.children[name].stop()

    def pid(self, name):
        return self.children[name].process.pid

    def logs(self, name):
        return (self._folder / f"{name}.log").read_text()

    def channel(self, name, token=None):
        """An asyncio channel, as the operator. Close it."""
        return open_channel(self.addresses[name], self.token if token is None else token)

    def receiver(self, name, edge="edge", **options):
        return Receiver(self.addresses[edge], name, token=self.token, **options)

    def _add(self, name, command):
        self.addresses[name] = f"127.0.0.1:{free_port()}"
        self.children[name] = Child(command, self.children[command].settings.copy())
        self._open_log(name)

    def _open_log(self, name):
        log = (self._folder / f"{name}.log").open("ab")
        self.children[name].log = self._files.enter_context(log)
