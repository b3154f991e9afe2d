"""What the gateway can be told."""

from pydantic import Field, SecretStr

from pulseid.runtime.settings import EDGE_ADDRESS, ServiceSettings


class GatewaySettings(ServiceSettings):
    """`edge` is one host:port, or several with commas between them."""

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    edge: str = EDGE_ADDRESS
    redis_url: SecretStr | None = None
