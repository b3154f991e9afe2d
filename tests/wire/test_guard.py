import asyncio
import inspect

import grpc
import pytest

from pulseid.core import errors
from pulseid.core.errors import InputError, PulseidError, UnavailableError
from pulseid.runtime.credentials import credentials_for
from pulseid.runtime.processes import free_port
from pulseid.runtime.settings import ServiceSettings
from pulseid.runtime.site import open_site
from pulseid.wire.channel import open_channel
from pulseid.wire.health import is_serving
from pulseid.wire.registry_client import RegistryClient
from pulseid.wire.server import Service, grpc_server
from pulseid.wire.status import translated
from pulseid.wire.v1 import registry_pb2
from pulseid.wire.v1.registry_pb2_grpc import RegistryServicer

ERRORS = [kind for _, kind in inspect.getmembers(errors, inspect.isclass)]


class Failing(RegistryServicer):
    error = None

    async def GetState(self, request, context):
        raise self.error


@pytest.fixture
async def served(tmp_path):
    """A server with a plain port and a TLS one, and a client on the first."""
    settings = ServiceSettings(data_dir=tmp_path, listen="127.0.0.1:0,tls://127.0.0.1:0")
    credentials, servicer = credentials_for(settings, "registry"), Failing()
    service = Service(registry_pb2.DESCRIPTOR.services_by_name["Registry"], servicer)
    async with grpc_server(settings, credentials, [service]) as server:
        await server.set_ready()
        servicer.plain, servicer.tls = (f"127.0.0.1:{port}" for port in server.ports)
        servicer.channel = open_channel(servicer.plain, credentials.token)
        yield servicer
        await servicer.channel.close()


async def test_every_error_crosses_as_itself(served):
    for kind in ERRORS:
        served.error = kind("Cause 100%\né. Remedy.")
        with pytest.raises(PulseidError) as caught:
            await RegistryClient(served.channel).state()
        assert (type(caught.value), str(caught.value)) == (kind, str(served.error))


async def test_a_message_too_long_for_a_status_keeps_its_cause_and_remedy(served):
    served.error = InputError("Cause " + "\U0001f4e1\ud800" * 9_000 + " Remedy.")
    with pytest.raises(InputError, match=r"^Cause .* Remedy\.$"):
        await RegistryClient(served.channel).state()


async def test_a_crash_is_logged_and_tells_the_caller_nothing(served, caplog):
    served.error = KeyError("private detail")
    with pytest.raises(PulseidError, match="log has the cause") as caught:
        await RegistryClient(served.channel).state()
    assert "private detail" in caplog.text and "private" not in str(caught.value)


async def test_bytes_that_are_no_message_are_bad_input(served):
    with pytest.raises(grpc.RpcError) as caught:
        await served.channel.unary_unary("/pulseid.wire.v1.Registry/GetState")(b"\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_a_service_that_is_not_there_is_named():
    channel = open_channel(f"127.0.0.1:{free_port()}", "token")
    with pytest.raises(UnavailableError, match="registry does not answer"), translated("registry"):
        await RegistryClient(channel).state()
    await channel.close()


async def test_tls_is_trusted_only_from_the_sites_own_authority(served, tmp_path):
    with open_site(tmp_path / "other", create=True):
        pass

    def probe(address, folder):
        return asyncio.to_thread(is_serving, address, folder / "authority.pem")

    assert await probe(f"tls://{served.tls}", tmp_path)
    assert not await probe(f"tls://{served.tls}", tmp_path / "other")
    assert not await probe(served.tls, tmp_path)
    with pytest.raises(InputError, match="authority"):
        open_channel(f"tls://{served.tls}", "token")
