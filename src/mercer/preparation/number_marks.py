"""Decimal commas and thousands marks."""

import re
from typing import Any

_SPACES = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPING = {".": "," + _SPACES, ",": "." + _SPACES, None: _SPACES}


def _pattern(decimal: str | None) -> str:
    """Return the pattern of a number in this convention, with any sign, currency and unit."""
    groups, point = _GROUPING[decimal], re.escape(decimal or ".")
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d*)"
    return rf"[^\d.,]{{0,5}}{whole}(?:{point}\d+)?(?:[eE][-+]?\d+)?(?:[^\d.,][^\d]{{0,12}}[23]?)?"


def decimal_mark(cells: list[str], expects_commas: bool) -> str | None:
    """Return the mark that some cells prove and none contradicts, if there is one."""
    point, comma = re.compile(_pattern(".")), re.compile(_pattern(","))
    marked = [cell for cell in cells[:: 1 + len(cells) // 20_000] if "." in cell or "," in cell]
    readings = {(bool(point.fullmatch(cell)), bool(comma.fullmatch(cell))): cell for cell in marked}
    proved = [mark for mark, key in ((".", (True, False)), (",", (False, True))) if key in readings]
    if not proved and expects_commas and (True, True) in readings:
        raise ValueError(
            f"a number such as {readings[True, True]!r} could have a decimal mark or a thousands "
            "mark. Say which is the decimal one, with --decimal . or --decimal ,"
        )
    return proved[0] if len(proved) == 1 else None


def with_plain_numbers(values: Any, decimal: str | None) -> Any:
    """Rewrite the cells that are numbers in this convention. Others stay, to be refused by name."""
    text, groups = values.astype("string").str.strip(), _GROUPING[decimal]
    is_marked = text.str.contains(rf"\d[{groups}]\d" + "|," * (decimal == ",")).fillna(False)
    if not is_marked.any():
        return values
    plain = text.str.replace(rf"[{groups}](\d\d\d)", r"\1", regex=True).str.replace(",", ".")
    return plain.where(is_marked & text.str.fullmatch(_pattern(decimal)).fillna(False), text)
