import json
import resource
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from itertools import takewhile

import httpx
import numpy as np
import psutil
import pytest

from pulseid.core.errors import StorageError
from pulseid.edge.spool_store import MIGRATIONS
from pulseid.runtime.processes import free_port
from pulseid.runtime.sqlite import open_database
from pulseid.runtime.tokens import Role
from pulseid.wire.v1.edge_pb2 import Record
from tests.edge.rig import model, rows, scene
from tests.system import System, eventually


@pytest.fixture
def system(tmp_path):
    """An edge on its own."""
    model().save(tmp_path / "model")
    with System(tmp_path) as system:
        system.configure("edge", model=tmp_path / "model")
        yield system


def spooled(system):
    db = open_database(system.data_dir / "edge" / "spool.sqlite", MIGRATIONS)
    assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    records = [Record.FromString(data) for (data,) in db.execute("SELECT record FROM records")]
    db.close()
    return records


def test_what_was_answered_survives_a_kill_and_a_receiver_waits_out_the_restart(system):
    system.launch("edge")
    with system.receiver("rx", patience_s=480) as receiver:
        for _ in receiver.stream(rows()[0][:k] for k in range(1, 41)):
            pass
        system.kill("edge")
        assert [len(each.verdicts.known) for each in spooled(system)] == [*range(1, 41)]
        system.launch("edge", wait=False)
        assert receiver.identify(scene()[0]).trains


def test_a_full_disk_refuses_clearly_stores_no_half_and_passes(system):
    system.launch("edge")
    unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
    resource.prlimit(system.pid("edge"), resource.RLIMIT_FSIZE, (300_000, unlimited[1]))
    answered = 0
    with system.receiver("rx") as receiver:
        with pytest.raises(StorageError, match="disk is full"):
            while answered < 1_000:
                stream_id = receiver.identify(scene(answered % 3)[0]).stream_id
                answered += 1
        assert system.is_ready("edge")
        resource.prlimit(system.pid("edge"), resource.RLIMIT_FSIZE, unlimited)
        assert receiver.identify(scene()[0]).stream_id != stream_id
    system.kill("edge")
    assert len(spooled(system)) == answered + 1


def test_sigterm_flushes_and_the_logs_and_metrics_tell_no_secret(system):
    system.configure("edge", metrics_listen=(address := f"127.0.0.1:{free_port()}"))
    system.launch("edge")
    with system.receiver("rx") as receiver:
        receiver.identify(pulses := scene()[0])
    headers = {"Authorization": f"Bearer {system.token}"}
    metrics = httpx.get(f"http://{address}/metrics", headers=headers, trust_env=False).text
    assert f'pulseid_edge_heard_total{{kind="pulses"}} {len(pulses)}.0' in metrics
    assert "pulseid_edge_backlog_records 1.0" in metrics
    libraries = " ".join(each.path for each in psutil.Process(system.pid("edge")).memory_maps())
    assert "numba" in libraries and "tensorflow" not in libraries and "polars" not in libraries

    assert system.terminate("edge") == 0
    assert [record.final for record in spooled(system)] == [False, True]
    lines = [json.loads(line) for line in system.logs("edge").splitlines()]
    assert (lines[-1]["service"], lines[-1]["message"]) == ("edge", "stopped")
    assert system.token not in system.logs("edge") + metrics


def test_a_wrong_setting_is_bad_input(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pulseid",
        "edge",
        "--data-dir",
        tmp_path,
        "--listen",
        "nowhere",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "host:port" in result.stderr


def test_a_spool_that_filled_its_disk_empties_when_the_trainer_is_back(system, tmp_path):
    """The edge runs in a private mount namespace, on a real file system of 24 MB."""
    (disk := tmp_path / "disk").mkdir()
    small = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=24m none "$0" && exec "$@"',
        disk,
    ]
    if not shutil.which("unshare") or subprocess.run([*small, "true"]).returncode:
        pytest.skip("this machine does not allow mount namespaces")
    options = {"data-dir": disk, "credentials": system.issue(Role.EDGE, "small")}
    options |= {"model": tmp_path / "model", "listen": system.addresses["edge"]}
    options |= {peer: system.addresses[peer] for peer in ("registry", "trainer")}
    command = [sys.executable, "-m", "pulseid", "edge", *(f"--{k}={v}" for k, v in options.items())]
    table = rows()[0][np.arange(2_000) % 97]

    def stored():
        with suppress(StorageError):
            return receiver.identify(table)

    with (
        subprocess.Popen([*small, *command]) as edge,
        ExitStack() as stack,
        system.receiver("rx", patience_s=480) as receiver,
    ):
        stack.callback(edge.terminate)
        assert 20 < len(list(takewhile(bool, (stored() for _ in range(200))))) < 200
        system.launch("registry", "trainer")
        assert all(eventually(stored) for _ in range(150))
