"""A real redis-server on loopback, with a password and the settings that a site should use."""

import os
import secrets
import shutil
import subprocess

import pytest
import redis

from pulseid.runtime.processes import free_port
from tests.system import eventually


class RedisServer:
    def __init__(self, folder):
        if not shutil.which("redis-server"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
        self.port, self.password = free_port(), secrets.token_hex(16)
        self.url = self.url_at(self.port)
        self.client = redis.Redis.from_url(self.url, protocol=2, retry=None)
        self._folder, self._process = folder / "redis", None
        self._folder.mkdir()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def url_at(self, port):
        return f"redis://:{self.password}@127.0.0.1:{port}"

    def start(self):
        settings = {"bind": "127.0.0.1", "port": self.port, "requirepass": self.password}
        settings |= {"appendonly": "yes", "appendfsync": "always", "save": '""', "logfile": "log"}
        config = self._folder / "redis.conf"
        config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        self._process = subprocess.Popen(["redis-server", config], cwd=self._folder)
        eventually(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False
