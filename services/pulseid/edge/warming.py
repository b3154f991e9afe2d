"""Getting a model ready to answer, without compiling in the daemon.

Compiling stalls requests for seconds, and leaves 200 MB that is never given back. So where Numba's
cache lacks a kernel, a child process (this module, run as a program) fills the cache first.
"""

import asyncio
import logging
import sys
import threading
from contextlib import suppress

from numba.core import event

from pulseid.model.file import Model
from pulseid.recognize.recognizer import Recognizer
from pulseid.runtime.service import stop_with_parent

_log = logging.getLogger(__name__)


class _NotCachedError(Exception):
    pass


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    """Numba announces a compilation only after it has looked in its cache."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def on_start(self, _: object) -> None:
        if threading.get_ident() == self._thread:
            raise _NotCachedError

    def on_end(self, _: object) -> None:
        pass


async def warmed(data: bytes) -> Recognizer:
    """The model in `data`, with every kernel that it needs loaded."""
    recognizer = await asyncio.to_thread(lambda: Recognizer(Model.from_bytes(data).for_edge()))
    try:
        await asyncio.to_thread(_warm_from_cache, recognizer)
    except _NotCachedError:
        _log.info("compiling kernels, which is done once")
        await _fill_cache(data)
        await asyncio.to_thread(recognizer.warm)
    return recognizer


def _warm_from_cache(recognizer: Recognizer) -> None:
    with event.install_listener("numba:compile", _RefuseToCompile()):
        recognizer.warm()


async def _fill_cache(data: bytes) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(len(data))]
    child = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)
    assert child.stdin is not None
    try:
        child.stdin.write(data)
        await child.wait()
    finally:
        with suppress(ProcessLookupError):
            child.kill()


if __name__ == "__main__":
    model = Model.from_bytes(sys.stdin.buffer.read(int(sys.argv[1])))
    stop_with_parent()
    Recognizer(model).warm()
