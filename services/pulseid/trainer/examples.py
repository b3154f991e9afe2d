"""Labelled examples: their stored form, and which of them are held out of training for good."""

import hashlib
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pulseid.core.arrays import Bools, Int64s
from pulseid.core.examples import Examples
from pulseid.core.features import FeatureTable
from pulseid.core.trains import Sightings
from pulseid.trainer.store import Connection
from pulseid.wire.signals import examples_to_proto, snippet_from_proto, table_from_proto
from pulseid.wire.v1 import common_pb2 as pb

_TRAINED_ON, _HELD, _BY_BLOCKS = range(3)
# With fewer trains than this, an emitter cannot spare a whole one, and spares blocks of time.
_LEAST_TRAINS = 3
_LEAST_SHARE, _MOST_SHARE = 0.15, 0.4
_BLOCKS, _HELD_BLOCKS = 10, (3, 8)


@dataclass(frozen=True, eq=False)
class Piece:
    """The examples from one stored train, or from an upload (`train` 0)."""

    examples: Examples
    train: int = 0
    is_one_train: bool = False


def from_message(message: pb.Examples) -> Examples:
    """Unlike an enrolment in a model file, these may have the user's own columns."""
    table = table_from_proto(message.features)
    snippets = tuple(map(snippet_from_proto, message.snippets))
    return Examples(table if len(table) else Sightings.empty().features, snippets)


def decoded(row: sqlite3.Row) -> Examples:
    return from_message(pb.Examples.FromString(row["data"]))


def held_out(row: sqlite3.Row) -> tuple[Bools, Bools]:
    """Of a stored example's sightings, and of its snippets."""
    flags = np.frombuffer(row["held"], bool)
    return flags[: row["sightings"]], flags[row["sightings"] :]


def for_gallery(examples: Examples) -> Examples:
    standard = FeatureTable.standard(*examples.features.standard_arrays())
    return Examples(standard, examples.snippets)


def keys_of(examples: Examples) -> list[bytes]:
    """A hash of each sighting, then of each snippet."""
    numbers = examples.features.numbers
    rows = np.array([numbers[name] for name in sorted(numbers)]).T.copy()
    text = zip(*(column.tolist() for column in examples.features.categories.values()), strict=True)
    contents = [row.tobytes() for row in rows] or [repr(row).encode() for row in text]
    contents += [snippet.samples.tobytes() for snippet in examples.snippets]
    return [hashlib.blake2b(content, digest_size=12).digest() for content in contents]


def add(db: Connection, label: int, emitter: int, pieces: Sequence[Piece]) -> None:
    earlier = db.execute(
        "SELECT train, held FROM valid_examples WHERE emitter = ?", (emitter,)
    ).fetchall()
    trains = {row["train"] for row in earlier} | {p.train for p in pieces if p.is_one_train}
    keys = [keys_of(piece.examples) for piece in pieces]
    total = sum(map(len, keys)) + sum(len(row["held"]) for row in earlier)
    held = sum(sum(row["held"]) for row in earlier)
    for piece, own in zip(pieces, keys, strict=True):
        role = _BY_BLOCKS
        if piece.is_one_train:
            if len(trains) >= _LEAST_TRAINS:
                wanted = held < _LEAST_SHARE * total and held + len(own) <= _MOST_SHARE * total
                role = _HELD if wanted else _TRAINED_ON
            role = _decided(db, b"train %d" % piece.train, role)
        sizes = len(piece.examples.features), len(piece.examples.snippets)
        choice = np.concatenate([_choose(size, role) for size in sizes]).tolist()
        flags = bytes(_decided(db, key, flag) for key, flag in zip(own, choice, strict=True))
        held += sum(flags)
        data = examples_to_proto(piece.examples).SerializeToString()
        db.execute(
            "INSERT INTO examples VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            (label, piece.train, piece.examples.features.is_standard, *sizes, flags, data),
        )


def time_blocks(size: int) -> Int64s:
    return np.arange(size) * _BLOCKS // max(size, 1)


def _choose(size: int, role: int) -> Bools:
    if role != _BY_BLOCKS:
        return np.full(size, role == _HELD)
    return np.isin(time_blocks(size), _HELD_BLOCKS) & (size >= _BLOCKS // 2)


def _decided(db: Connection, key: bytes, choice: int) -> int:
    """The first choice ever made for `key`, so that labelling something again cannot move it."""
    query = "INSERT INTO splits VALUES (?, ?) ON CONFLICT DO UPDATE SET held = held RETURNING held"
    return int(db.execute(query, (key, choice)).fetchall()[0][0])


def in_force(db: Connection, root: int, columns: str = "valid_examples.*") -> list[sqlite3.Row]:
    """With `name`: the examples that count while the weights descend from published file `root`."""
    return db.execute(
        f"SELECT {columns}, name FROM valid_examples JOIN emitters ON emitters.id = emitter"
        " WHERE NOT removed AND origin IN (0, ?) ORDER BY valid_examples.id",
        (root,),
    ).fetchall()
