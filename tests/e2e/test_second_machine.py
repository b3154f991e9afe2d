"""The steps of docs/security.md, between two private network namespaces joined by one cable."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.edge.rig import model
from tests.system import PATIENCE_S, eventually

HUB, FAR = "10.99.0.1", "10.99.0.2"
PULSEID = [sys.executable, "-m", "pulseid"]
HOLD = ["sh", "-c", "echo; exec cat"]
RECEIVE = f"""
import sys
from pulseid.wire.receiver import Receiver
from tests.edge.rig import scene
with Receiver("{FAR}:7403", "mast", credentials=sys.argv[1], patience_s={PATIENCE_S}) as receiver:
    print(*sorted({{row["label"] for row in receiver.identify(scene()[0]).trains}}))
"""


class Machine:
    def __init__(self, stack, unshare):
        self._stack = stack
        self.holder = self._start([*unshare, *HOLD], stdin=subprocess.PIPE)
        if not self.holder.stdout.readline():
            pytest.skip("this machine does not allow network namespaces")
        self.enter = ["nsenter", "-t", str(self.holder.pid), "-U", "-n", "--preserve-credentials"]

    def run(self, *command):
        result = subprocess.run([*self.enter, *map(str, command)], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *command):
        return self._start([*self.enter, *map(str, command)])

    def _start(self, command, **options):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process


@pytest.mark.skipif(
    not all(map(shutil.which, ["unshare", "nsenter", "ip"])), reason="needs iproute2"
)
def test_an_edge_on_another_machine_joins_over_tls(tmp_path):
    data, copied = ["--data-dir", tmp_path / "hub"], tmp_path / "copied"
    model().save(tmp_path / "model")
    with ExitStack() as stack:
        hub = Machine(stack, ["unshare", "-rn"])
        far = Machine(stack, [*hub.enter, "unshare", "-n"])
        hub.run(*f"ip link add name cable type veth peer name cable netns {far.holder.pid}".split())
        for machine, address in ((hub, HUB), (far, FAR)):
            machine.run("ip", "address", "add", f"{address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                machine.run("ip", "link", "set", "dev", device, "up")

        up = hub.start(*PULSEID, "up", *data, "--share", HUB, "--model", tmp_path / "model")
        assert "ready" in up.stdout.readline()
        shutil.copytree(
            hub.run(*PULSEID, "site", "add-edge", "north", "--host", FAR, *data).strip(), copied
        )
        far.start(
            *(*PULSEID, "edge", "--credentials", copied, "--data-dir", tmp_path / "far"),
            *("--registry", f"{HUB}:7401", "--trainer", f"{HUB}:7402", "--listen", "0.0.0.0:7403"),
        )
        mast = hub.run(*PULSEID, "site", "add-receiver", "mast", *data).strip()
        assert hub.run(sys.executable, "-c", RECEIVE, mast).split()[:2] == ["a0", "a1"]

        def heard_at_the_hub():
            listed = hub.run(*PULSEID, "results", "trains", "--format", "json", *data)
            return {(row["edge"], row["receiver"]) for row in json.loads(listed)}

        assert eventually(heard_at_the_hub) == {("north", "mast")}
