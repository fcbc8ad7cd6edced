"""Splits lines of text into records of cells, and finds the separator that does it best."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np

from mercer.io.files import LONGEST_LINE
from mercer.io.tables.names import n_expected
from mercer.runtime.arrays import Indices
from mercer.tables.schema.cells import NO_NUMBER
from mercer.tables.schema.quantities import CURRENCY

WHITESPACE = " "
COMMENT_MARKS = ("#", "%")
NUMBER_START = re.compile(f"(?i)^[-+\N{MINUS SIGN}( ]*(?:{CURRENCY})?[- ]*[.,]?\\d")
BARE_NUMBER = re.compile(r"[-+]?[\d.,]*\d\.?([eE][-+]?\d+)?")
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_MAX_EXTRA_LINES = 1000


class TextRecord(NamedTuple):
    """The cells of ``lines[start:stop]``, which is one line unless a quoted cell has breaks."""

    start: int
    stop: int
    cells: list[str]


def single_spaced(line: str) -> str:
    """Return a line with one space between its words."""
    return " ".join(line.split()) + "\n"


def split_records(
    lines: Iterable[str], separator: str, first_line: int = 0, **dialect: Any
) -> Iterator[TextRecord]:
    """Yield the records, and take no more lines than each needs."""
    csv.field_size_limit(LONGEST_LINE)
    lines = map(single_spaced, lines) if separator == WHITESPACE else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)
    start = first_line
    for cells in reader:
        yield TextRecord(start, stop := first_line + reader.line_num, list(map(str.strip, cells)))
        start = stop


def read_block(stream: IO[str], n_characters: int, quote: str) -> str:
    """Return whole lines of over ``n_characters``, and a few more if they close a quoted cell."""
    parts = [stream.read(n_characters) + stream.readline()]
    n_quotes = parts[0].count(quote) if quote in parts[0] else 0
    while n_quotes % 2 and len(parts) < _MAX_EXTRA_LINES:
        parts.append(stream.readline())
        n_quotes += parts[-1].count(quote)
    return "".join(parts)


def row_bounds(content: bytes, separator: str, quote: str) -> Indices:
    """Return the lines at which rows start and end, or none unless quotes enclose whole cells."""
    codes = np.frombuffer(b"\n" + content.removesuffix(b"\n") + b"\n", np.uint8)
    quotes, breaks = (np.flatnonzero(codes == ord(mark)) for mark in (quote, "\n"))
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    if len(quotes) % 2 or outside.tobytes().translate(None, f"{separator}{quote}\n".encode()):
        return breaks[:0]
    return np.flatnonzero(quotes.searchsorted(breaks) % 2 == 0)


def known(cells: Iterable[str]) -> list[str]:
    """Return the cells that are not missing."""
    return [cell for cell in cells if cell.casefold() not in NO_NUMBER]


def look_like_numbers(cells: Iterable[str]) -> bool:
    """Say whether most of the known cells start as a number does."""
    cells = known(cells)
    return 2 * sum(bool(NUMBER_START.match(cell)) for cell in cells) > len(cells)


def usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """Return the commonest number of cells, and its share. Prose and comments count for little."""
    votes: Counter[int] = Counter()
    for cells in filter(any, rows):
        has_number = len(cells) > 1 and any(map(NUMBER_START.match, cells))
        votes[len(cells)] += 1 if cells[0].startswith(COMMENT_MARKS) else 100 if has_number else 10
    width = max(votes, key=lambda width: (votes[width], width), default=0)
    return width, votes[width] / max(1, votes.total())


def _score(lines: list[str], separator: str, expected: set[str]) -> tuple[bool, int, float, bool]:
    """Rank a separator: by a table at all, its expected names, its evenness and its numbers."""
    rows = [record.cells for record in split_records(lines, separator)]
    width, evenness = usual_width(rows)
    names = [(n_expected(cells, expected), len(cells)) for cells in rows[:100]]
    n_names, n_cells = max(names, default=(0, 0))
    if width < 2 or evenness < 0.3 or (n_names and n_cells < 2):
        return False, n_names, 0, False
    cells = list(chain.from_iterable(row[:100] for row in rows[-20:]))
    is_numeric = sum(bool(BARE_NUMBER.fullmatch(cell)) for cell in cells) > 0.8 * len(cells)
    if separator == WHITESPACE and not is_numeric:  # Spaces may also be within cells.
        evenness *= 0.7
    return True, n_names, evenness, is_numeric


def find_separator(lines: list[str], expected: set[str]) -> str:
    """Return the best separator. The header may hold the ``expected`` keys."""
    return max(_SEPARATORS, key=lambda separator: _score(lines[:300], separator, expected))
