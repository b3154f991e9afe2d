import asyncio
from pathlib import Path

from typer.testing import CliRunner

from pulseid.cli.site import app
from pulseid.core.errors import UnavailableError
from pulseid.runtime.certificates import hosts_of
from tests.edge.conftest import rig as rig
from tests.edge.rig import until


def site(folder, *arguments, **environment):
    return CliRunner().invoke(app, [*arguments, "--data-dir", str(folder)], env=environment)


def test_credentials_are_issued_listed_and_revoked(tmp_path):
    site(tmp_path, "init", "--host", "hub.test", "--edge", "edge-1", "--receiver", "mast")
    north = Path(site(tmp_path, "add-edge", "north", "--host", "10.0.0.2").stdout.strip())
    site(tmp_path, "revoke", "mast")

    for name, host in {"registry": "hub.test", "edge-1": "edge-1", north: "10.0.0.2"}.items():
        assert host in hosts_of((tmp_path / "credentials" / name / "certificate.pem").read_bytes())
    listed = [line.split() for line in site(tmp_path, "list").stdout.splitlines()]
    assert ["edge", "valid", "north"] in listed and ["receiver", "revoked", "mast"] in listed


async def test_the_probe_reads_a_services_own_environment(rig):
    address = f"tls://{rig.addresses['registry']}"
    environment = {
        "PULSEID_LISTEN": rig.addresses["registry"].replace("127.0.0.1", "0.0.0.0"),
        "PULSEID_CREDENTIALS": str(rig.folder / "credentials" / "registry"),
    }

    def probe():
        return asyncio.to_thread(site, "unused", "probe", **environment)

    assert isinstance((await probe()).exception, UnavailableError)
    await rig.start("registry", listen=f"{address},{rig.addresses['edge']}", wait=False)
    await until(lambda: rig.is_serving("edge"))
    assert (await probe()).exit_code == 0
