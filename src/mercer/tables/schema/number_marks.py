"""How numbers are written: plainly, or with decimal commas and thousands marks."""

import re
from collections.abc import Collection, Sequence
from functools import cache

PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")

_SPACES = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPING = {".": "," + _SPACES, ",": "." + _SPACES, None: _SPACES}


@cache
def _pattern(decimal: str | None) -> re.Pattern[str]:
    """Return the pattern of a number in this convention, with any sign, currency and unit."""
    groups = _GROUPING[decimal]
    point = re.escape(decimal or ".")
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}|" if decimal == "." else ""
    whole = rf"(?:{lakhs}[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d*)"
    ending = r"(?:[eE][-+]?\d+)?(?:[^\d.,][^\d]{0,12}[23]?)?"
    return re.compile(rf"[^\d.,]{{0,5}}(?=[.,]?\d)({whole}(?:{point}\d+)?){ending}")


def _marks_that_fit(cell: str) -> str:
    if "." not in cell and "," not in cell:
        return ""
    return "".join(mark for mark in ".," if _pattern(mark).fullmatch(cell))


def either_way(column: Sequence[str]) -> list[str]:
    """Return the cells, such as 1.234, whose mark could be the decimal one or part thousands."""
    return [cell for cell in column if _marks_that_fit(cell) == ".,"]


def looks_grouped(column: Sequence[str], mark: str) -> bool:
    """Say whether some numbers have no mark (950), while it always has three digits after it."""
    marked = {cell for cell in column if mark in cell}
    bare = {cell for cell in column if re.fullmatch(r"[^\d.,]*[1-9]\d\d?[^\d.,]*", cell)}
    return len(marked) > 2 and len(bare) > 1 and len(either_way(list(marked))) == len(marked)


def proved_marks(cells: Sequence[str]) -> set[str]:
    """Return the marks that are the decimal one in some cell, as in 1.5 or 1,234,567."""
    return set(map(_marks_that_fit, cells)) & {".", ","}


def decimal_mark(columns: Collection[Sequence[str]]) -> str | None:
    """Return the mark that some cells prove and none contradicts, if there is one."""
    samples = (column[:: 1 + len(column) // 20_000] for column in columns)
    proved = set().union(*map(proved_marks, samples))
    if not proved and any(looks_grouped(column, ",") for column in columns):
        return "."
    return proved.pop() if len(proved) == 1 else None


def plain_number(cell: str, decimal: str | None) -> str:
    """Rewrite a number in this convention with a point alone. Other text stays as it is."""
    if not (found := _pattern(decimal).fullmatch(cell)):
        return cell
    digits = re.sub(f"[{_GROUPING[decimal]}]", "", found[1]).replace(",", ".")
    return cell[: found.start(1)] + digits + cell[found.end(1) :]
