"""Parquet, a slice of rows at a time.

Polars trusts the sizes in a file, so a damaged one can abort the process. A child process, which
runs this module, therefore reads each file through first.
"""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from pulseid.core.errors import InputError
from pulseid.formats.bounds import Bounds
from pulseid.formats.table import SAMPLE_ROWS, Block, Numeric, Table, from_series, table_of

_BLOCK_CELLS = 1 << 22
_TRIAL_BYTES = 3 << 30


def read_parquet(source: Path | bytes, bounds: Bounds) -> Table:
    rows, columns, size = _tried(source, bounds)
    bounds.check_table(rows, columns)
    bounds.check_unpacked(size)
    frame = _scanned(source)
    head = frame.head(SAMPLE_ROWS).collect()
    table = table_of("Parquet", {column.name: column for column in head}, bounds)

    def blocks(_: Numeric) -> Iterator[Block]:
        return (list(map(from_series, block)) for block in _slices(frame, rows))

    return replace(table, blocks=blocks)


def _tried(source: Path | bytes, bounds: Bounds) -> list[int]:
    """Rows, columns and unpacked bytes, as far as the child had to count."""
    path, data = (str(source.absolute()), b"") if isinstance(source, Path) else ("", source)
    limits = map(str, (bounds.rows, bounds.cells, bounds.unpacked_bytes))
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, path, *limits],
        input=data,
        capture_output=True,
        env=os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"},
    )
    if child.returncode:
        raise InputError(
            "The Parquet file is damaged or cut, or a part of it unpacks to gigabytes. "
            "Save it again, in smaller row groups."
        )
    return list(map(int, child.stdout.split()[-3:]))


def _trial(path: str, most_rows: int, most_cells: int, most_bytes: int) -> None:
    if not path:
        resource.setrlimit(resource.RLIMIT_DATA, (_TRIAL_BYTES, _TRIAL_BYTES))
    frame = _scanned(Path(path) if path else sys.stdin.buffer.read())
    rows, columns = frame.select(pl.len()).collect().item(), len(frame.collect_schema())
    size = 0
    if rows <= most_rows and rows * columns <= most_cells:
        for block in _slices(frame, rows):
            # One long text, stored once, may stand in every row.
            texts = (text for text in map(from_series, block) if text.dtype == pl.String)
            size += sum(int(text.str.len_bytes().cast(pl.Int64).sum()) for text in texts)
            if size > most_bytes:
                break
    print(rows, columns, size)


def _scanned(source: Path | bytes) -> pl.LazyFrame:
    """Without lists and blobs, which are neither numbers nor names."""
    frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    kinds = enumerate(frame.collect_schema().values())
    return frame.select(pl.nth([at for at, k in kinds if not k.is_nested() and k != pl.Binary]))


def _slices(frame: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    step = max(1, _BLOCK_CELLS // max(len(frame.collect_schema()), 1))
    return (frame.slice(start, step).collect() for start in range(0, rows, step))


if __name__ == "__main__":
    _trial(sys.argv[1], *map(int, sys.argv[2:]))
