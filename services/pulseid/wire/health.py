"""The standard gRPC health check, which needs no credential."""

from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from pulseid.wire.channel import open_sync_channel


def is_serving(address: str, authority: Path | None = None, timeout_s: float = 5.0) -> bool:
    channel = open_sync_channel(address, "", authority)
    try:
        check = health_pb2_grpc.HealthStub(channel).Check
        reply = check(health_pb2.HealthCheckRequest(), timeout=timeout_s)
        return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)
    except grpc.RpcError:
        return False
    finally:
        channel.close()
