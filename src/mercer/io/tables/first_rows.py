"""Splits a text table's first lines into cells, and finds the separator that does it best."""

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from mercer.io.tables.names import key_of
from mercer.tables.schema.cells import NO_NUMBER
from mercer.tables.schema.quantities import CURRENCY

WHITESPACE = " "
DATA_CELL = re.compile(rf"(?i)[-+\N{{MINUS SIGN}}(\s]*(?:{CURRENCY})?[-\s]*[.,]?\d")
BARE_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
RULE = re.compile(r"[-=+:| ]*(---|===)[-=+:| ]*")
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_SPACED_NUMBERS = re.compile(r"\S*\d\.\d\S* +[-+]?[\d.]+")
MAX_TITLE_ROWS = 50

Row = tuple[int, list[str]]
"""How many lines have been read when a row ends, and its cells."""


def split_rows(lines: list[str], separator: str) -> list[Row]:
    """Return the rows, but for empty ones and ruled lines."""
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # With the wrong separator, a quote may never close.
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and not RULE.fullmatch("".join(cells)):
                rows.append((reader.line_num, cells))
    return rows


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def n_expected(cells: list[str], expected: set[str]) -> int:
    """Count the ``expected`` keys that occur among the cells."""
    return len(expected & set(map(key_of, cells)))


def holds_numbers(cells: list[str]) -> bool:
    """Say whether most of the known cells start as a number does."""
    cells = known(cells)
    return 2 * sum(bool(DATA_CELL.match(cell)) for cell in cells) > len(cells)


def columns_of(rows: list[Row], width: int) -> list[list[str]]:
    """Return the cells of each column. A short row has none in the last ones."""
    return [[cells[k] for _, cells in rows if k < len(cells)] for k in range(width)]


def known(cells: list[str]) -> list[str]:
    """Return the cells that are not missing."""
    return [cell for cell in cells if cell.casefold() not in NO_NUMBER]


class _SeparatorScore(NamedTuple):
    """A separator's ranking score. The fields are compared in this order."""

    makes_table: bool
    n_names: int
    """The most expected names in one row."""
    evenness: float = 0.0
    """The share of the rows that have the usual width."""
    is_numeric: bool = False


def _separator_score(lines: list[str], separator: str, expected: set[str]) -> _SeparatorScore:
    rows = split_rows(lines, separator)
    width, n_usual = usual_width(rows)
    named = [cells for _, cells in rows[:MAX_TITLE_ROWS] if n_expected(cells, expected)]
    n_names = max((n_expected(cells, expected) for cells in named), default=0)
    is_one_column = width < 2 or (named and all(len(cells) < 2 for cells in named))
    if is_one_column or n_usual < 0.3 * len(rows):
        return _SeparatorScore(False, n_names)
    # Spaces may also be within cells, so they count only where they part numbers.
    cells = [cell for _, cells in rows[-20:] for cell in cells[:100]]
    n_numbers = sum("," not in cell and bool(BARE_NUMBER.fullmatch(cell)) for cell in cells)
    is_numeric = n_numbers > 0.8 * len(cells)
    n_spaced = sum(bool(_SPACED_NUMBERS.match(cell)) for cell in cells)
    evenness = n_usual / len(rows)
    if n_spaced > 0.2 * len(cells) or (separator == WHITESPACE and not is_numeric):
        evenness *= 0.7
    return _SeparatorScore(True, n_names, evenness, is_numeric)


def find_separator(lines: list[str], expected: set[str]) -> str:
    """Return the best separator. The header may hold the ``expected`` keys."""
    return max(_SEPARATORS, key=lambda separator: _separator_score(lines, separator, expected))
