"""Passive recognition of radar and other pulsed emitters.

>>> import pulseid
>>> pulseid.load("site.model").identify("pulses.csv").rows  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pulseid.api.identifier import Identifier, load, train
    from pulseid.api.result import Result
    from pulseid.core.errors import InputError, PulseidError
    from pulseid.core.pulses import Pulses, Samples
    from pulseid.wire.receiver import Receiver

__all__ = [
    "Identifier",
    "InputError",
    "PulseidError",
    "Pulses",
    "Receiver",
    "Result",
    "Samples",
    "load",
    "train",
]

# Imported on first use, so that no command pays for parts that it does not run.
_HOMES = {
    "Identifier": "api.identifier",
    "load": "api.identifier",
    "train": "api.identifier",
    "Result": "api.result",
    "InputError": "core.errors",
    "PulseidError": "core.errors",
    "Pulses": "core.pulses",
    "Samples": "core.pulses",
    "Receiver": "wire.receiver",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pulseid' has no attribute {name!r}")
    return getattr(import_module(f"pulseid.{_HOMES[name]}"), name)
