"""Every method that the running servers say they have, called with every kind of credential."""

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from pulseid.runtime.site import open_site
from pulseid.runtime.tokens import Role
from pulseid.wire.channel import open_sync_channel
from tests.system import System

OPEN = {"Health/Check"}
ANY_CREDENTIAL = {"Health/Watch", "ServerReflection/ServerReflectionInfo"}
ALLOWED = {
    "edge": {"Registry/Watch", "Registry/Download", "Uplink/Connect"},
    "receiver": {"Edge/Identify", "Edge/Stream", "Edge/Describe"},
}


def methods_of(channel):
    def ask(**fields):
        requests = iter([ServerReflectionRequest(**fields)])
        return next(ServerReflectionStub(channel).ServerReflectionInfo(requests))

    for service in ask(list_services="").list_services_response.service:
        files = ask(file_containing_symbol=service.name).file_descriptor_response
        for each in FileDescriptorProto.FromString(files.file_descriptor_proto[0]).service:
            if service.name.endswith(f".{each.name}"):
                yield from (f"/{service.name}/{method.name}" for method in each.method)


def refusal(channel, method):
    """Bytes that are no message: whoever is let in gets no further than the parser."""
    call = channel.stream_stream(method)(iter([b"\xff"]), timeout=60)
    code = call.code()
    return None if code == grpc.StatusCode.INVALID_ARGUMENT else code.name


def test_every_method_refuses_a_missing_wrong_or_lesser_credential(tmp_path):
    with System(tmp_path) as system, open_site(tmp_path / "other", create=True) as other:
        folders = {role.value: system.issue(role, f"some {role}") for role in Role}
        folders["revoked"] = system.issue(Role.OPERATOR, "gone")
        folders["foreign"] = other.issue(Role.OPERATOR, "operator")
        with open_site(system.data_dir) as site:
            site.revoke("gone")
        tokens = {name: (folder / "token").read_text().strip() for name, folder in folders.items()}
        tokens |= {"missing": "", "wrong": "sesame"}
        system.launch("registry", "trainer", "edge")

        seen = set()
        for server in ("registry", "trainer", "edge"):
            channels = {
                k: open_sync_channel(system.addresses[server], v) for k, v in tokens.items()
            }
            for method in methods_of(channels["operator"]):
                seen.add(name := method.rsplit(".", 1)[1])
                expected = dict.fromkeys(tokens, None if name in OPEN else "UNAUTHENTICATED")
                expected["operator"] = None
                for role, allowed in ALLOWED.items():
                    may = name in allowed | OPEN | ANY_CREDENTIAL
                    expected[role] = None if may else "PERMISSION_DENIED"
                assert {k: refusal(v, method) for k, v in channels.items()} == expected, method
            for channel in channels.values():
                channel.close()
    assert seen > {"Registry/Publish", "Trainer/Promote"}.union(
        OPEN, ANY_CREDENTIAL, *ALLOWED.values()
    )
