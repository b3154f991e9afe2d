import subprocess
import sys
from pathlib import Path


def test_the_committed_stubs_are_what_the_protos_give():
    script = Path(__file__).parents[2] / "proto" / "generate.py"
    result = subprocess.run([sys.executable, script, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
