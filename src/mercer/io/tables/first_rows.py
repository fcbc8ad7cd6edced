"""A text table's first rows, and what the guesses at its layout ask about their cells."""

import csv
import re
from collections import Counter
from contextlib import suppress

from mercer.io.tables.names import key_of
from mercer.tables.schema.cells import NO_NUMBER
from mercer.tables.schema.quantities import CURRENCY

WHITESPACE = " "
DATA_CELL = re.compile(rf"(?i)[-+\N{{MINUS SIGN}}(\s]*(?:{CURRENCY})?[-\s]*[.,]?\d")
BARE_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
RULE = re.compile(r"[-=+:| ]*(---|===)[-=+:| ]*")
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
    """Count the cells that are among these keys."""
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
