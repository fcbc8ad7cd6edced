"""Finds the separator that splits a text's lines most evenly."""

import re
from typing import NamedTuple

from mercer.io.tables.first_rows import (
    BARE_NUMBER,
    MAX_TITLE_ROWS,
    WHITESPACE,
    n_expected,
    split_rows,
    usual_width,
)

_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SPACED_NUMBERS = re.compile(r"\S*\d\.\d\S* +[-+]?[\d.]+")


class _Merit(NamedTuple):
    """Separators are ranked by these, in this order."""

    makes_table: bool
    n_names: int
    """The most expected names in one row."""
    evenness: float = 0.0
    """The share of the rows that have the usual width."""
    is_numeric: bool = False


def _merit(lines: list[str], separator: str, expected: set[str]) -> _Merit:
    rows = split_rows(lines, separator)
    width, n_usual = usual_width(rows)
    named = [cells for _, cells in rows[:MAX_TITLE_ROWS] if n_expected(cells, expected)]
    n_names = max((n_expected(cells, expected) for cells in named), default=0)
    is_one_column = width < 2 or (named and all(len(cells) < 2 for cells in named))
    if is_one_column or n_usual < 0.3 * len(rows):
        return _Merit(False, n_names)
    # Spaces may also be within cells, so they count only where they part numbers.
    cells = [cell for _, cells in rows[-20:] for cell in cells[:100]]
    n_numbers = sum("," not in cell and bool(BARE_NUMBER.fullmatch(cell)) for cell in cells)
    is_numeric = n_numbers > 0.8 * len(cells)
    n_spaced = sum(bool(_SPACED_NUMBERS.match(cell)) for cell in cells)
    evenness = n_usual / len(rows)
    if n_spaced > 0.2 * len(cells) or (separator == WHITESPACE and not is_numeric):
        evenness *= 0.7
    return _Merit(True, n_names, evenness, is_numeric)


def find_separator(lines: list[str], expected: set[str]) -> str:
    """Return the best separator. The header may hold the ``expected`` keys."""
    return max(_SEPARATORS, key=lambda separator: _merit(lines, separator, expected))
