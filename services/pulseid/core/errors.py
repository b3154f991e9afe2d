"""Every error that pulseid raises on purpose. A message states the cause and the remedy."""


class PulseidError(Exception):
    """Something that the user can act on; interfaces show it without a traceback."""


class InputError(PulseidError):
    """The data or the options are wrong."""


class LimitError(InputError):
    """The input is larger than a stated limit."""


class ModelError(InputError):
    """A model file is cut, altered, or of a format that this release does not know."""


class NotFoundError(InputError):
    """A named version, emitter, train or edge does not exist."""


class ConflictError(PulseidError):
    """Something changed between reading it and writing it, or exists already."""


class BusyError(PulseidError):
    """A service is at one of its limits; the same call may succeed later."""


class UnavailableError(PulseidError):
    """A service, or an optional part of the installation, is not there."""


class StorageError(PulseidError):
    """The disk is full or cannot be written."""


class UnauthenticatedError(PulseidError):
    """The credential is missing or wrong."""


class ForbiddenError(PulseidError):
    """The credential is valid, but not for this call."""
