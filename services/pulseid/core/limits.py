"""Sizes past which input is refused. docs/limits.md lists them for users."""

from pulseid.core.errors import LimitError

MIB = 1 << 20

BODY_BYTES = 256 * MIB
MODEL_BYTES = 512 * MIB
REQUEST_ROWS = 4_000_000
FILE_ROWS = 200_000_000
COLUMNS = 1_024
CLASSES = 10_000
PULSE_SAMPLES = 1 << 22
OPEN_STREAMS = 256
RECEIVERS = 256
GALLERY_EMITTERS = 5_000
NAME_CHARACTERS = 128


def check_model_size(size_bytes: int) -> None:
    if size_bytes > MODEL_BYTES:
        raise LimitError(f"A model file holds at most {MODEL_BYTES // MIB} MiB.")
