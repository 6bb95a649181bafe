import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis

from jitney_runtime.cache.memory_store import MemoryStore
from jitney_runtime.cache.redis_store import RedisStore
from tests.runtime.server.harness import MINILM, NLI, eventually, hub_folder


class RedisServer:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.socket = folder / "redis.sock"
        self.url = f"unix://{self.socket}"
        self.client = redis.Redis.from_url(self.url)
        self._command = [programs / "redis-server", "--port", "0", "--unixsocket", self.socket, "--save", ""]

    def start(self) -> None:
        self.socket.unlink(missing_ok=True)
        self.process = subprocess.Popen(self._command, cwd=self.socket.parent, stdout=subprocess.DEVNULL)
        eventually(self._answers, "Redis answers")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _answers(self) -> bool:
        try:
            return os.access(self.socket, os.W_OK) and self.client.ping()
        except redis.ConnectionError:
            return False


@contextmanager
def running_redis(programs):
    # pytest's own folders have names too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(programs, Path(folder))
        server.start()
        yield server
        server.kill()


@pytest.fixture
def redis_server(programs):
    with running_redis(programs) as server:
        yield server


@pytest.fixture
async def make_redis_store(redis_server):
    stores = []

    def make(max_bytes=2**24, model="m"):
        stores.append(RedisStore(redis_server.url, model, max_bytes))
        return stores[-1]

    yield make
    for store in stores:
        await store.close()


@pytest.fixture(params=["memory", "redis"])
def make_store(request):
    if request.param == "memory":
        return lambda max_bytes=2**24: MemoryStore(max_bytes)
    return request.getfixturevalue("make_redis_store")


@pytest.fixture(scope="package")
def matcher():
    import torch

    from jitney_runtime.cache.matcher import Matcher

    threads = torch.get_num_threads()
    yield Matcher(hub_folder(MINILM), hub_folder(NLI))
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def patient_cache(monkeypatch):
    """On a busy machine the real time limits would turn hits into bypasses."""
    monkeypatch.setattr("jitney_runtime.cache.redis_store.TIMEOUT", 60)
    monkeypatch.setattr("jitney_runtime.cache.response_cache.MODEL_TIMEOUT", 60)
