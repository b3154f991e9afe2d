"""Write the gRPC stubs from the .proto files. With --check, fail if the committed ones differ."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).resolve().parent
SOURCE = PROTO.parent / "services"
PACKAGE = Path("pulseid/wire/v1")


def generate() -> dict[str, bytes]:
    """The stubs' contents, by file name."""
    # protoc finds the typing plug-ins on the path, and they are installed beside the interpreter.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as out:
        targets = [f"--{kind}_out={out}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        protos = sorted(str(file) for file in (PROTO / PACKAGE).glob("*.proto"))
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *targets, *protos]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})
        return {file.name: file.read_bytes() for file in (out / PACKAGE).iterdir()}


def main() -> None:
    folder = SOURCE / PACKAGE
    wanted = generate()
    present = {file.name: file.read_bytes() for file in folder.glob("*_pb2*")}
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `python proto/generate.py`.")
    for name in stale:
        if name in wanted:
            (folder / name).write_bytes(wanted[name])
        else:
            (folder / name).unlink()


if __name__ == "__main__":
    main()
