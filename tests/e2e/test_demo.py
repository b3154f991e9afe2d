import os
import re
import subprocess
import sys

import pytest

from pulseid.cli import story
from pulseid.core.errors import ConflictError
from pulseid.sim.cast import KNOWN, LATECOMER, STRANGER
from pulseid.wire.rest import RestClient
from tests.gateway.support import pulse_csv, scene
from tests.system import System, eventually

DEMO = [sys.executable, "-m", "pulseid", "demo"]


def test_the_demo_tells_its_story_and_leaves_nothing_behind(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    run = subprocess.run(DEMO, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.findall(rf"^{STRANGER.name} +(\S+)", run.stdout, re.M) == ["unknown", STRANGER.name]
    for emitter in KNOWN:
        assert re.findall(rf"^{emitter.name} +(\S+)", run.stdout, re.M) == [emitter.name] * 2
    assert not list(tmp_path.glob("pulseid*"))


@pytest.mark.slow
def test_against_a_running_system_it_resumes_plays_on_and_can_fail(tmp_path):
    with System(tmp_path) as system, RestClient(system.url, system.token) as gateway:
        command = [*DEMO, "--server", system.url, "--keep-playing"]
        environment = os.environ | {"PULSEID_TOKEN": system.token}
        player = subprocess.Popen(command, env=environment)  # It waits for the system.
        try:
            system.start()

            def latecomers():
                assert player.poll() is None
                candidates = gateway.get("/v1/candidates")["candidates"]
                return [
                    c for c in candidates if c["pw_us"] * 1e3 > 0.9 * LATECOMER.modes[0].pw_ns[0]
                ]

            eventually(latecomers, 480)
        finally:
            player.terminate()
        assert player.wait() == 0

        versions = len(gateway.get("/v1/models")["versions"])
        story.play(gateway, 5)
        assert len(gateway.get("/v1/models")["versions"]) == versions

        gateway.call("PUT", "/v1/edges/local/pin", json={"version": 1})
        run = subprocess.run(command[:-1], env=environment, capture_output=True, text=True)
        assert (run.returncode, "The story failed" in run.stderr) == (1, True)

        gateway.call(
            "POST", "/v1/gallery/ours", content=pulse_csv(scene(1, [LATECOMER], stray=0)[0])
        )
        for emitter in KNOWN[1:]:
            gateway.call("PATCH", f"/v1/gallery/{emitter.name}", json={"name": emitter.name[5:]})
        gateway.call("DELETE", f"/v1/gallery/{KNOWN[0].name}")
        with pytest.raises(ConflictError, match="emitters of its own"):
            story.play(gateway, 0)
