"""The first start's credentials, and Redis started on them as its container starts it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import redis

from pulseid.runtime.certificates import hosts_of
from pulseid.runtime.processes import free_port
from pulseid.runtime.site import open_site
from tests.deploy.files import DEMO, ROOT, arguments, written
from tests.system import eventually

SERVICES = written(*DEMO)["services"]


def set_up(folder, *options):
    _, _, *own = SERVICES["site"]["command"]
    script = ROOT / "deploy/set_up_site.py"
    command = [sys.executable, script, *own, f"--data-dir={folder}", *options]
    return subprocess.run(command, capture_output=True, text=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = set_up(folder, "--host=192.0.2.10")
    assert (done.returncode, done.stdout + done.stderr) == (
        0,
        "The site's credentials are ready.\n",
    )
    return folder


def test_each_container_gets_its_role_and_its_names(site):
    with open_site(site) as opened:
        roles = {each.identity.name: each.identity.role.value for each in opened.issued()}
    assert roles == {
        **dict.fromkeys(["operator", "demo", "registry", "trainer", "gateway"], "operator"),
        **dict.fromkeys(["edge-1", "edge-2"], "edge"),
        "redis": "receiver",
    }
    for name in ("registry", "trainer", "gateway", "edge-1", "edge-2"):
        certificate = site / "credentials" / name / "certificate.pem"
        assert hosts_of(certificate.read_bytes()) >= {name, "localhost", "192.0.2.10"}


def test_a_second_start_changes_nothing(site):
    before = contents(site)
    assert set_up(site, "--host=192.0.2.10").returncode == 0
    assert contents(site) == before


def test_the_redis_password_is_new_and_only_for_those_who_need_it(site, tmp_path):
    password = (site / "credentials/redis/password.conf").read_bytes().split()[1]
    holders = [path for path, data in contents(site).items() if password in data]
    assert sorted(path.parent.name for path in holders) == ["gateway", "redis", "trainer"]
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}
    assert set_up(tmp_path).returncode == 0
    assert password not in (tmp_path / "credentials/redis/password.conf").read_bytes()


def test_a_host_with_a_port_is_refused(tmp_path):
    done = set_up(tmp_path, "--host=hub:7401")
    assert done.returncode != 0
    assert done.stderr.startswith("error: 'hub:7401' is not a host name")


def test_redis_is_durable_and_needs_tls_and_the_password(site, tmp_path):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    port, credentials = free_port(), site / "credentials"
    here = {"/data": str(tmp_path), "6379": str(port)}
    words = json.loads(*arguments("redis", "ENTRYPOINT")) + SERVICES["redis"]["command"]
    words = [here.get(w, w.replace("/credentials/", f"{credentials}/redis/")) for w in words]
    url = (credentials / "trainer/redis-url").read_text()
    url = url.replace("/credentials/", f"{credentials}/trainer/")
    url = url.replace("@redis:6379", f"@127.0.0.1:{port}")

    def connect(url):
        return redis.Redis.from_url(url, protocol=2, retry=None)

    def answers():
        assert server.poll() is None
        try:
            return client.ping()
        except redis.ConnectionError:
            return False

    with subprocess.Popen([*words, "--bind", "127.0.0.1"]) as server, connect(url) as client:
        try:
            eventually(answers)
            wanted = {"appendonly": "yes", "appendfsync": "always"}
            wanted |= {"maxmemory-policy": "noeviction", "port": "0"}
            assert client.config_get(*wanted) == wanted
            with pytest.raises(redis.AuthenticationError):
                connect(f"rediss://{url.partition('@')[2]}").ping()
        finally:
            server.kill()
