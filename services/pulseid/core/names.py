"""Names that users give to emitters, receivers, edges and sites."""

import unicodedata

from pulseid.core import limits
from pulseid.core.errors import InputError, LimitError

UNKNOWN = "unknown"


def checked_name(name: str, what: str = "name") -> str:
    """Return `name` without surrounding space, or refuse it if it is empty, long or unprintable."""
    name = name.strip()
    if not name:
        raise InputError(f"The {what} is empty. Give one.")
    if len(name) > limits.NAME_CHARACTERS:
        raise LimitError(
            f"The {what} has {len(name)} characters. Use at most {limits.NAME_CHARACTERS}."
        )
    if any(unicodedata.category(character) in {"Cc", "Cs", "Zl", "Zp"} for character in name):
        raise InputError(f"The {what} {name!r} holds a control character. Remove it.")
    return name


def checked_emitter_name(name: str) -> str:
    """Like `checked_name`, and refuse the word that verdicts use for no emitter."""
    name = checked_name(name, "emitter name")
    if name.casefold() == UNKNOWN:
        raise InputError(
            f"{name!r} is the verdict for an unrecognised emitter. Choose another name."
        )
    return name
