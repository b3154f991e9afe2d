"""Run a compose project's own commands, environment, volumes and health checks under Buildah.

For Linux machines without a Docker engine. Every service shares the caller's network, under names
that resolve to loopback, so run it in a network namespace of its own, as docs/compose.md shows.
It does not exercise published ports, restart policies or dropped capabilities.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

import psutil

from tests.deploy.files import DEMO, TOLD, resolved

_PATIENCE_S = 1800


def _buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], text=True).strip()


class Container:
    """A service of `project`, from the image pulseid-TARGET. Volumes are folders in `folder`."""

    def __init__(self, project, name, folder):
        self.name, self.log = name, folder / f"{name}.log"
        self._service = service = project["services"][name]
        image = f"localhost/pulseid-{service['build']['target']}"
        self._image = json.loads(_buildah("inspect", "--type=image", image))["Docker"]["config"]
        self._id = _buildah("from", "--pull-never", image)
        self._process = None
        hosts = folder / f"{name}.hosts"
        hosts.write_text(f"127.0.0.1 localhost {' '.join(project['services'])}\n")
        self._options = ["--no-hosts", f"--volume={hosts}:/etc/hosts:ro"]
        self._options += [f"--env={k}={v}" for k, v in service.get("environment", {}).items()]
        root = Path(_buildah("mount", self._id))
        for mount in service["volumes"]:
            volume = folder / project["volumes"][mount["source"]]["name"]
            if not volume.exists():  # Docker fills a new volume from the image, owner included.
                subprocess.run(["cp", "-a", root / mount["target"][1:], volume], check=True)
            mode = "ro" if mount.get("read_only") else "rw"
            self._options.append(f"--volume={volume}:{mount['target']}:{mode}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        _buildah("rm", self._id)

    def command(self, *words):
        return ["buildah", "run", "--isolation=chroot", *self._options, self._id, "--", *words]

    def start(self):
        entrypoint, command = self._service.get("entrypoint"), self._service.get("command")
        if not entrypoint:
            entrypoint = self._image.get("Entrypoint") or []
            command = command or self._image.get("Cmd")
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                self.command(*entrypoint, *(command or ())),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def stop(self):
        """Its exit status after SIGTERM, which is sent to the service itself, not to Buildah."""
        if not self._process:
            return None
        if self._process.poll() is None:
            family = psutil.Process(self._process.pid).children(recursive=True)
            inside = (each for each in family if not each.cmdline()[0].startswith("buildah"))
            next(inside, self._process).terminate()
        return self._process.wait()

    def is_healthy(self):
        kind, *words = self._image["Healthcheck"]["Test"]
        probe = self.command(*(["sh", "-c", *words] if kind == "CMD-SHELL" else words))
        return subprocess.run(probe, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.name} failed:\n{self.log.read_text()}")
            time.sleep(3)

    def wait_for_success(self):
        if self._process.wait(_PATIENCE_S):
            raise RuntimeError(f"{self.name} failed:\n{self.log.read_text()}")


def bring_up(project, folder, stack):
    """Start each service once those that it depends on are ready. `stack` stops them."""
    needs = {name: each.get("depends_on", {}) for name, each in project["services"].items()}
    containers = {}
    for name in TopologicalSorter(needs).static_order():
        containers[name] = stack.enter_context(Container(project, name, folder))
        for other, need in needs[name].items():
            if need["condition"] == "service_healthy":
                containers[other].wait_until(containers[other].is_healthy)
            else:
                containers[other].wait_for_success()
        print(f"Starting {name}.", file=sys.stderr)
        containers[name].start()
    return containers


def main():
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        receiver = bring_up(resolved(DEMO), Path(folder), stack)["receiver"]
        receiver.wait_until(lambda: TOLD in receiver.log.read_text())
        print(receiver.log.read_text())


if __name__ == "__main__":
    main()
