"""The registry's settings."""

from pulseid.runtime.settings import REGISTRY_ADDRESS, ServiceSettings


class RegistrySettings(ServiceSettings):
    listen: str = REGISTRY_ADDRESS
