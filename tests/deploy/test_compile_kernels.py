"""Only an image's build runs this script, so nothing else would notice it break."""

import subprocess
import sys

from tests.deploy.files import ROOT


def test_it_runs_on_the_base_install():
    blocked = "import sys; sys.modules.update(tensorflow=None, fastapi=None, redis=None)"
    script = f"{blocked}; import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
    command = [sys.executable, "-c", script, ROOT / "deploy/compile_kernels.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
