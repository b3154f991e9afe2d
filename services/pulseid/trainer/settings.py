"""The trainer's settings."""

from pathlib import Path

from pydantic import Field, SecretStr, field_validator

from pulseid.runtime.settings import TRAINER_ADDRESS, ServiceSettings


class TrainerSettings(ServiceSettings):
    """Both URLs may hold a password, so neither is ever printed."""

    listen: str = TRAINER_ADDRESS
    model: Path | None = None
    redis_url: SecretStr | None = None
    webhook_url: SecretStr | None = None
    retain_days: float = Field(90.0, gt=0, le=36_500)
    retain_gb: float = Field(20.0, gt=0, le=1e6)
    retrain_after: int = Field(200, ge=0)

    @field_validator("webhook_url")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("it must start with http:// or https://")
        return url
