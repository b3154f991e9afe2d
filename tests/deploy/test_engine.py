"""`docker compose up` on a real engine. It builds gigabytes of images, so it runs only if asked."""

import os
import secrets
import subprocess
import time
from contextlib import closing

import docker
import pytest

from pulseid.runtime.processes import free_port
from pulseid.wire.health import is_serving
from pulseid.wire.rest import RestClient
from tests.deploy.files import DEMO, ROOT, TOLD, written

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(
        os.environ.get("PULSEID_TEST_DOCKER") != "1",
        reason="set PULSEID_TEST_DOCKER=1 where a Docker engine runs",
    ),
]


class Project:
    """The demo, under a name and ports of its own."""

    def __init__(self, engine):
        self.name = f"pulseid-test-{secrets.token_hex(4)}"
        self.port, self.edge_port = free_port(), free_port()
        self._engine = engine

    def compose(self, *words):
        ports = {"PULSEID_PORT": str(self.port), "PULSEID_EDGE_PORT": str(self.edge_port)}
        command = ["docker", "compose", "--project-name", self.name, "--file", ROOT / DEMO[0]]
        return subprocess.check_output([*command, *words], env=os.environ | ports, text=True)

    def containers(self):
        label = {"label": f"com.docker.compose.project={self.name}"}
        found = self._engine.containers.list(all=True, filters=label)
        return {each.labels["com.docker.compose.service"]: each for each in found}


@pytest.fixture(scope="module")
def demo():
    with closing(docker.from_env()) as engine:
        project = Project(engine)
        try:
            project.compose("up", "--build", "--detach")
            receiver = project.containers()["receiver"]
            while TOLD not in (log := receiver.logs().decode()):
                receiver.reload()
                assert (receiver.status, receiver.attrs["RestartCount"]) == ("running", 0), log
                time.sleep(2)
            yield project
        finally:
            project.compose("down", "--volumes", "--rmi", "local")


def test_every_service_is_healthy_and_none_is_root(demo):
    containers = demo.containers()
    assert containers.keys() == written(*DEMO)["services"].keys()
    assert containers.pop("site").attrs["State"]["ExitCode"] == 0
    for name, container in containers.items():
        assert container.exec_run("id -u").output == b"10001\n"
        assert name == "receiver" or container.health == "healthy"


def test_an_edge_has_no_tensorflow(demo):
    edge = demo.containers()["edge-1"]
    assert b"No module named" in edge.exec_run(["python", "-c", "import tensorflow"]).output


def test_the_printed_address_and_token_work(demo, tmp_path):
    url, authority = f"https://localhost:{demo.port}", tmp_path / "authority.pem"
    assert url in demo.containers()["receiver"].logs().decode()
    token = demo.compose("run", "--rm", "-T", "site", "cat", "token").strip()
    authority.write_text(demo.compose("run", "--rm", "-T", "site", "cat", "authority.pem"))
    with RestClient(url, token, authority) as gateway:
        edges = gateway.get("/v1/edges")["edges"]
    assert sorted(edge["name"] for edge in edges) == ["edge-1", "edge-2"]
    assert is_serving(f"tls://127.0.0.1:{demo.edge_port}", authority)


def test_no_secret_is_logged_or_shown_by_inspect(demo):
    read = "cat credentials/*/token; cut -d ' ' -f 2 credentials/redis/password.conf"
    hidden = demo.compose("run", "--rm", "-T", "site", "sh", "-c", read).split()
    assert len(hidden) == 9
    for container in demo.containers().values():
        shown = container.logs().decode() + str(container.attrs)
        assert not any(secret in shown for secret in hidden)
