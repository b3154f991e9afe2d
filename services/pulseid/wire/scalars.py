"""Times and ids, as the trainer's messages hold them."""

from google.protobuf.timestamp_pb2 import Timestamp


def timestamp(time_ns: int) -> Timestamp:
    return Timestamp(seconds=time_ns // 10**9, nanos=time_ns % 10**9)


def is_number(text: str) -> bool:
    """Whether `text` is a whole number that fits 64 bits."""
    return text.isascii() and text.isdigit() and len(text) < 19
