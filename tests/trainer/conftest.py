import pytest

from tests.redis_server import RedisServer
from tests.trainer.rig import Hub


@pytest.fixture
async def hub(tmp_path):
    hub = Hub(tmp_path)
    yield hub
    await hub.close()


@pytest.fixture
async def redis_hub(hub, tmp_path):
    with RedisServer(tmp_path) as hub.redis:
        yield hub
        await hub.close()


@pytest.fixture(params=["direct", "redis"])
async def either_hub(request, hub, tmp_path):
    """The same tests run with and without Redis."""
    if request.param == "direct":
        yield hub
        return
    with RedisServer(tmp_path) as hub.redis:
        yield hub
        await hub.close()
