"""How much one read may take in. A request gets less room than a file on the user's own disk."""

from dataclasses import dataclass

from pulseid.core import limits
from pulseid.core.errors import LimitError


@dataclass(frozen=True)
class Bounds:
    """`cells` counts table cells or samples held in memory; `unpacked_bytes` is after inflating.

    Files spell an empty cell as NaN often enough to allow it. In a request it is a fault.
    """

    rows: int
    cells: int
    unpacked_bytes: int
    nan_is_empty: bool

    def check_table(self, rows: int, columns: int) -> None:
        if columns > limits.COLUMNS:
            raise LimitError(
                f"The table has {columns:,} columns. The limit is {limits.COLUMNS:,}: "
                "leave out those that are not needed."
            )
        if rows > self.rows:
            raise LimitError(f"The table has over {self.rows:,} rows, the limit. Split it.")
        self.check_cells(rows * columns)

    def check_cells(self, cells: int) -> None:
        if cells > self.cells:
            raise LimitError(f"The data has over {self.cells:,} values, the limit. Split it.")

    def check_unpacked(self, size: int) -> None:
        if size > self.unpacked_bytes:
            raise LimitError(
                f"The data unpacks to over {self.unpacked_bytes // limits.MIB:,} MiB, the limit. "
                "Split it, or save it in a form that is not compressed."
            )


FILE = Bounds(limits.FILE_ROWS, 16 * limits.FILE_ROWS, 1 << 40, nan_is_empty=True)
REQUEST = Bounds(
    limits.REQUEST_ROWS, 16 * limits.REQUEST_ROWS, 2 * limits.BODY_BYTES, nan_is_empty=False
)
