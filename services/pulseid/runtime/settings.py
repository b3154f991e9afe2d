"""What every service can be told, by option or by a PULSEID_* environment variable."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from pulseid.core.errors import InputError
from pulseid.runtime.folders import DEFAULT_DATA_DIR, private_folder

REGISTRY_ADDRESS = "127.0.0.1:7401"
TRAINER_ADDRESS = "127.0.0.1:7402"
EDGE_ADDRESS = "127.0.0.1:7403"


class ServiceSettings(BaseSettings):
    """`listen` is one host:port, or several with commas between them."""

    model_config = SettingsConfigDict(env_prefix="PULSEID_", env_ignore_empty=True, frozen=True)

    data_dir: Path = DEFAULT_DATA_DIR
    credentials: Path | None = None
    token: SecretStr | None = None
    listen: str = "127.0.0.1:0"
    metrics_listen: str | None = None
    registry: str = REGISTRY_ADDRESS
    trainer: str = TRAINER_ADDRESS
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    stop_with_parent: bool = False

    def folder(self, service: str) -> Path:
        """Where one service keeps its state."""
        return private_folder(self.data_dir / service)


_Settings = TypeVar("_Settings", bound=BaseSettings)


def load_settings(kind: type[_Settings], **options: object) -> _Settings:
    """Options that were given (are not None) beat the environment."""
    try:
        return kind(**{name: value for name, value in options.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else "settings"
        raise InputError(
            f"--{name.replace('_', '-')} (PULSEID_{name.upper()}): {first['msg']}."
        ) from None
