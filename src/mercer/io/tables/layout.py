"""Where a text table's cells are: its separator, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from mercer.preparation.cells import CURRENCY, NO_NUMBER, NO_VALUE, folded
from mercer.preparation.number_marks import decimal_mark

WHITESPACE = " "
MOST_COLUMNS, CHUNK_CELLS = 50_000, 2**20
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_DATA_CELL = re.compile(rf"(?i)[-+\N{{MINUS SIGN}}(\s]*(?:{CURRENCY})?[-\s]*[.,]?\d")
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_SPACED_NUMBERS = re.compile(r"\S*\d\.\d\S* +[-+]?[\d.]+")
_MOST_TITLE_ROWS = 50

Row = tuple[int, list[str]]
"""How many lines have been read when a row ends, and its cells."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file. None leaves it to be worked out."""

    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    expects_commas: bool = False
    """Whether decimal commas are likely, as after training on a file that had them."""


@dataclass(frozen=True)
class Layout:
    """``names`` has an entry for every cell of a row, or is None if there is no header."""

    separator: str
    lines_above: int
    width: int
    names: list[str] | None
    holds_numbers: list[bool]
    decimal: str | None


def key_of(name: object) -> str:
    """Return a column's name as it is matched: whatever its case and spacing."""
    return folded(str(name))


def column_names(given: list[str] | None, width: int) -> list[str]:
    """Return the header's names, trimmed, with one made up for each column that has none."""
    if width > MOST_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MOST_COLUMNS:,}")
    names = [
        " ".join(name.split()) or f"column_{k + 1}" for k, name in enumerate(given or [""] * width)
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}. Rename one")
    return names


def _rows(lines: list[str], separator: str) -> list[Row]:
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):  # With the wrong separator, a quote may never close.
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((reader.line_num, cells))
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _separator(lines: list[str], expected: set[str]) -> str:
    def merit(separator: str) -> tuple[bool, int, float, bool]:
        rows = _rows(lines, separator)
        width, count = _usual_width(rows)
        found = max(
            (len(expected & set(map(key_of, c))) for _, c in rows[:_MOST_TITLE_ROWS]), default=0
        )
        named = [len(c) for _, c in rows[:_MOST_TITLE_ROWS] if expected & set(map(key_of, c))]
        if width < 2 or max(named, default=2) < 2 or count < 0.3 * len(rows):
            return False, found, 0, False
        # Spaces may also be within cells, so they count only where they part numbers.
        cells = [cell for _, cells in rows[-20:] for cell in cells[:100]]
        n_numbers = sum("," not in cell and bool(_PLAIN_NUMBER.fullmatch(cell)) for cell in cells)
        is_numeric = n_numbers > 0.8 * len(cells)
        is_doubtful = sum(bool(_SPACED_NUMBERS.match(cell)) for cell in cells) > 0.2 * len(cells)
        is_doubtful |= separator == WHITESPACE and not is_numeric
        share = count / len(rows) * (0.7 if is_doubtful else 1)
        return True, found, share, is_numeric

    return max(_SEPARATORS, key=merit)


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    known = [cell for cell in cells if cell.casefold() not in NO_VALUE + NO_NUMBER]
    return 2 * sum(bool(pattern.match(cell)) for cell in known) > len(known)


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    return [[cells[k] for _, cells in rows if k < len(cells)] for k in range(width)]


def _is_header(cells: list[str], columns: list[list[str]]) -> bool:
    if len(cells) > 2 and cells == [str(k) for k in range(len(cells))]:  # As pandas names them.
        return True
    pairs = [
        (c, column)
        for c, column in zip(cells, columns, strict=False)
        if _mostly(_DATA_CELL, column)
    ]
    if not pairs:
        return not any(map(_PLAIN_NUMBER.fullmatch, cells))
    return any(
        c.casefold() not in NO_VALUE + NO_NUMBER and not _DATA_CELL.match(c) for c, _ in pairs
    )


def _first_row(rows: list[Row], width: int, expected: set[str]) -> tuple[int, bool]:
    """Return the first row below any title, and whether it has the expected names."""
    top = [cells for _, cells in rows[:_MOST_TITLE_ROWS]]
    filled = [sum(map(bool, cells)) for cells in top]
    named = [k for k, cells in enumerate(top) if expected & set(map(key_of, cells))]
    if named:
        return max(named, key=filled.__getitem__), True
    for k, cells in enumerate(top):
        is_full = len(cells) >= width - (not top[-1][-1]) and 2 * filled[k] > max(filled)
        if (is_full and not cells[0].startswith("#")) or any(
            map(_PLAIN_NUMBER.fullmatch, cells[:1])
        ):
            return k, False
    return 0, False


def _has_row_names(header: list[str], body: list[Row], width: int) -> bool:
    """R writes a name for each row, and none for that column."""
    firsts = [cells[0] for _, cells in body]
    if len(header) != width - 1 or len(set(firsts)) < max(5, len(firsts)) or width < 3:
        return False
    is_counter = all(map(str.isdecimal, firsts)) and all(
        int(b) - int(a) == 1 for a, b in pairwise(firsts)
    )
    return all(cells[-1] for _, cells in body) and (is_counter or not _mostly(_DATA_CELL, firsts))


def find_layout(lines: list[str], options: ReadOptions, expected: Collection[str]) -> Layout:
    """Work out the layout from a file's first lines. The header may hold ``expected`` names."""
    skipped, keys = options.skip_rows or 0, set(map(key_of, expected))
    separator = options.separator or _separator(lines[skipped : skipped + 200], keys)
    rows = _rows(lines[skipped:], separator)
    if not rows:
        raise ValueError("it has no rows")
    width = _usual_width(rows)[0]
    first, is_named = _first_row(rows if options.skip_rows is None else rows[:1], width, keys)
    end, cells = rows[first]
    has_header = options.header
    if has_header is None:
        has_header = is_named or _is_header(cells, _columns(rows[first + 1 : first + 100], width))
    body, names = rows[first + has_header :], None
    if has_header:
        names = ["", *cells] if _has_row_names(cells, body, width) else cells
        # Cells under no name must be empty, as after a separator that ends each line.
        names += [""] * (width - len(names)) * (not any(any(row[len(names) :]) for _, row in body))
    width = len(names or []) or width
    columns = _columns(body, width)
    holds_numbers = [_mostly(_DATA_CELL, column) for column in columns]
    cells = [
        c for column, is_used in zip(columns, holds_numbers, strict=True) if is_used for c in column
    ]
    decimal = options.decimal or decimal_mark(cells, separator == ";" or options.expects_commas)
    lines_above = skipped + (end if has_header else rows[first - 1][0] if first else 0)
    return Layout(separator, lines_above, width, names, holds_numbers, decimal)
