"""Parquet, a slice of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from pulseid.core.errors import InputError
from pulseid.formats.bounds import Bounds
from pulseid.formats.table import SAMPLE_ROWS, Block, Numeric, Table, from_series, table_of

_BLOCK_CELLS = 1 << 23


def read_parquet(source: Path | bytes, bounds: Bounds) -> Table:
    with _errors():
        frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        schema = frame.collect_schema()
        rows = frame.select(pl.len()).collect().item()
        bounds.check_table(rows, len(schema))
        # A list or a blob is neither a number nor a name, and may be of any size.
        flat = [name for name, kind in schema.items() if not kind.is_nested() and kind != pl.Binary]
        frame = frame.select(pl.nth([schema.names().index(name) for name in flat]))
        _check_text(frame, rows, bounds)
        head = frame.head(SAMPLE_ROWS).collect()
        table = table_of("Parquet", {column.name: column for column in head}, bounds)
    step = _BLOCK_CELLS // max(len(flat), 1)

    def blocks(_: Numeric) -> Iterator[Block]:
        for start in range(0, rows, step):
            with _errors():
                block = list(map(from_series, frame.slice(start, step).collect()))
            yield block

    return replace(table, blocks=blocks)


def _check_text(frame: pl.LazyFrame, rows: int, bounds: Bounds) -> None:
    """One long text, stored once, may stand in every row."""
    lengths = pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum()
    if rows and pl.String in frame.collect_schema().values():
        bounds.check_unpacked(sum(frame.select(lengths).collect(engine="streaming").row(0)))


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"The Parquet file is damaged or cut ({reason}).") from error
