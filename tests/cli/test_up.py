import json
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx
import psutil

from pulseid.runtime.processes import free_port, is_free
from pulseid.runtime.site import operator_token
from pulseid.wire.channel import open_sync_channel
from pulseid.wire.receiver import Receiver
from pulseid.wire.v1.trainer_pb2 import RenameRequest
from pulseid.wire.v1.trainer_pb2_grpc import TrainerStub
from tests.edge.rig import model, rows
from tests.system import PATIENCE_S, all_gone, eventually

PULSEID = [sys.executable, "-m", "pulseid"]


def run(*arguments):
    return subprocess.run([*PULSEID, *map(str, arguments)], capture_output=True, text=True)


class Up:
    def __init__(self, data_dir, *options):
        port = free_port()
        command = [*PULSEID, "up", "--data-dir", data_dir, "--port", str(port), *options]
        self.data_dir, self.url = data_dir, f"http://127.0.0.1:{port}"
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def is_ready(self):
        assert self.process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success

    def children(self):
        found = psutil.Process(self.process.pid).children()
        return {each.cmdline()[-1]: each for each in found if each.cmdline()}

    def address(self, service):
        return json.loads((self.data_dir / "addresses.json").read_text())[service]

    def names(self):
        """What the edge calls each of the four emitters."""
        token = operator_token(self.data_dir)
        with Receiver(self.address("edge"), "rx", token=token, patience_s=PATIENCE_S) as receiver:
            return set(receiver.identify(rows()[0]).verdicts.best.tolist())


@contextmanager
def running(data_dir, *options):
    up = Up(data_dir, *options)
    try:
        eventually(up.is_ready, PATIENCE_S)
        yield up
    finally:
        up.process.terminate()
        up.process.communicate()


def test_up_starts_from_the_starter_restarts_the_dead_and_leaves_no_orphans(tmp_path):
    port = next(at for at in iter(free_port, None) if is_free(at + 1) and is_free(at + 2))
    with running(tmp_path, "--metrics-port", str(port)) as up:
        printed = "".join(up.process.stdout.readline() for _ in range(4))
        assert up.url in printed and f"cat {tmp_path}/token" in printed
        assert operator_token(tmp_path) not in printed
        assert up.names() == {None}
        headers = {"Authorization": f"Bearer {operator_token(tmp_path)}"}
        metrics = httpx.get(f"http://127.0.0.1:{port + 2}", headers=headers, trust_env=False)
        assert "pulseid_edge_model_version 1.0" in metrics.text

        first = up.children()
        assert set(first) == {"registry", "trainer", "edge", "gateway"}
        first["edge"].kill()
        assert up.names() == {None}
        children = up.children()
        assert [name for name in first if children[name] != first[name]] == ["edge"]

        up.process.kill()
        eventually(lambda: all_gone(children.values()))


def test_a_restart_or_a_restore_keeps_what_was_learnt_and_another_model_takes_over(tmp_path):
    for prefix in "ab":
        model(prefix).save(tmp_path / prefix)
    with running(tmp_path / "data", "--model", tmp_path / "a") as up:
        assert up.names() == {"a0", "a1", "a2", "a3"}
        with closing(open_sync_channel(up.address("trainer"), operator_token(up.data_dir))) as link:
            TrainerStub(link).Rename(RenameRequest(name="a0", new_name="learnt"))
        eventually(lambda: "learnt" in up.names())
        backup = run("site", "backup", tmp_path / "backup.tgz", "--data-dir", up.data_dir)
        assert backup.returncode == 0, backup.stderr
        children = up.children()
    assert up.process.returncode == 0 and all_gone(children.values())

    run("site", "restore", tmp_path / "backup.tgz", "--data-dir", tmp_path / "restored")
    with running(tmp_path / "restored", "--model", tmp_path / "a") as up:
        assert up.names() == {"learnt", "a1", "a2", "a3"}
    with running(tmp_path / "restored", "--model", tmp_path / "b") as up:
        headers = {"Authorization": f"Bearer {operator_token(up.data_dir)}"}
        assert "b0" in httpx.get(f"{up.url}/v1/gallery", headers=headers, trust_env=False).text


def test_a_bad_model_stops_up_as_bad_input(tmp_path):
    (tmp_path / "cut").write_bytes(model().to_bytes()[:-1])
    for name, cause in {"absent": "no model file", "cut": "cut"}.items():
        result = run(
            "up", "--data-dir", tmp_path / "d", "--port", free_port(), "--model", tmp_path / name
        )
        assert result.returncode == 2 and cause in result.stderr.replace(str(tmp_path / name), "")


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("up", "--data-dir", tmp_path, "--port", taken.getsockname()[1])
    assert result.returncode == 1 and "--port" in result.stderr
