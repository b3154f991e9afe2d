"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from pulseid.core.errors import InputError

EMPTY_WORDS = frozenset({"", "-", "--", "?", "na", "n/a", "#n/a", "null", "none", "<na>"})

_PLAIN = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.ASCII)
_NUMBER_LIKE = re.compile(r"[-+(]?[.,]?\d[\d.,' ]*(?:e[+-]?\d+)?[-)]?|[+-]?(?:nan|inf|infinity)")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,' ])\d{3}(?:\1\d{3})*(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.' ])\d{3}(?:\1\d{3})*(?:,\d*)?"),
}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_ISO_TIME = re.compile(r"\s*\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d")


@dataclass(frozen=True)
class Notation:
    """A file's decimal mark. `grouped` says that the other mark is known to group thousands."""

    mark: str = "."
    grouped: bool = False

    def plain(self, cell: str) -> str | None:
        """`cell` as Python spells it, "" if it says "no value", and None if it is no number."""
        text = _folded(cell)
        if text in EMPTY_WORDS:
            return ""
        if text[0] == "(" and text[-1] == ")":
            text = "-" + text[1:-1]
        elif text[-1] == "-":
            text = "-" + text[:-1]
        other = "," if self.mark == "." else "."
        if groups := _GROUPED[self.mark].fullmatch(text):
            if groups[1] == other and not self.grouped and _EITHER_WAY.fullmatch(text):
                return None
            text = text.replace(groups[1], "")
        if other in text:
            return None
        text = text.replace(",", ".")
        return text if _PLAIN.fullmatch(text) else None


POINT = Notation()


def notation_of(cells: Iterable[str], given: str | None, usual: str | None) -> Notation:
    """The notation that `cells` show. If each reads both ways (1,234), take `usual` or refuse."""
    if given:
        return Notation(given, grouped=True)
    votes = {".": 0, ",": 0}
    grouped, doubtful = False, None
    for text in map(_folded, cells):
        if not _NUMBER_LIKE.fullmatch(text):
            continue
        marks = re.findall(r"[.,]", text)
        if _EITHER_WAY.fullmatch(text.strip("()-")):
            doubtful = text if "," in text else doubtful
        elif len(marks) == 1:
            votes[marks[0]] += 1
        elif marks:
            for mark, pattern in _GROUPED.items():
                if pattern.fullmatch(text):
                    votes[mark] += 1
                    grouped = True
    if votes[","] > votes["."]:
        return Notation(",", grouped)
    if votes["."] or doubtful is None:
        return Notation(".", grouped)
    if usual is None:
        raise InputError(
            f"The comma in {doubtful} could be a decimal mark or could group thousands. "
            "Give --decimal , or --decimal ."
        )
    return Notation(usual)


def is_number_like(cell: object) -> bool:
    """Whether `cell` is a number in any notation."""
    if isinstance(cell, str):
        return _NUMBER_LIKE.fullmatch(_folded(cell)) is not None
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def is_time_like(cell: object) -> bool:
    return isinstance(cell, str) and _ISO_TIME.match(cell) is not None


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and _folded(cell) in EMPTY_WORDS)


def _folded(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "'")
    return cell.strip().lower()
