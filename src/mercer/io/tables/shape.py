"""What a table's rows look like, by which data are told from headings and remarks."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Literal, TypeAlias

from mercer.io.tables.names import key_of, n_expected
from mercer.io.tables.records import (
    BARE_NUMBER,
    COMMENT_MARKS,
    NUMBER_START,
    known,
    look_like_numbers,
)

LineKind: TypeAlias = Literal["empty", "remark", "heading", "data"]
DASHES = re.compile(r"[+:| ]*[-=\N{EN DASH}\N{EM DASH}][-=\N{EN DASH}\N{EM DASH}+:| ]*")
"""The joined cells of a ruled line, or of a row of dashes in place of units."""
_FOOTNOTE = re.compile(r"[^\d:]+: |[-=+`*_]{3}")


class RowShape:
    """The width of a sample's usual rows, their columns of numbers, and their words."""

    def __init__(
        self, rows: list[list[str]], width: int, expected: set[str], missing: Sequence[str] = ()
    ) -> None:
        self.width, self.expected = width, expected
        self._missing = set(map(key_of, missing))
        distinct = list(dict.fromkeys(tuple(cells) for cells in rows if len(cells) == width))
        lower = distinct[min(3, len(distinct) // 2) :: 1 + len(distinct) // 200]
        self.are_numbers = list(map(look_like_numbers, zip(*lower, strict=True)))
        self.counts = list(map(Counter, zip(*distinct, strict=True)))
        self.most_filled = max(sum(map(bool, cells)) for cells in distinct)
        numeric = filter(self.has_number, distinct)
        self._beside_numbers = list(map(set, zip(*numeric, strict=True))) or [set()] * width

    def has_number(self, cells: Sequence[str]) -> bool:
        """Say whether a row has a number where the table has."""
        return any(map(NUMBER_START.match, compress(cells, self.are_numbers)))

    def words(self, cells: list[str]) -> list[str]:
        """Return the words that a row has where the table has numbers."""
        over_numbers = known(compress(cells, self.are_numbers))
        words = (cell for cell in over_numbers if not NUMBER_START.match(cell))
        return [word for word in words if key_of(word) not in self._missing]

    def is_like_row(self, cells: list[str]) -> bool:
        """Say whether cells have the width, and the numbers or else the labels, of a row."""
        if len(cells) != self.width or self.words(cells):
            return False
        pairs = zip(cells, self.counts, strict=True)
        labels = [cell in counts for cell, counts in pairs if 2 * len(counts) < counts.total()]
        return self.has_number(cells) or (bool(labels) and all(labels))

    def kind_of(self, cells: list[str], above: LineKind) -> LineKind:
        """Return what a row is. One of the wrong length is data, unless it is plainly a remark."""
        if not any(cells):
            return "empty"
        if above == "heading" and DASHES.fullmatch("".join(cells)):
            return "heading"
        if self._is_remark(cells, above):
            return "remark"
        return "heading" if self._is_heading(cells, above) else "data"

    def _is_remark(self, cells: list[str], above: LineKind) -> bool:
        """Say whether a row is a comment, prose that is set apart, or a cell that stands alone."""
        text, *others = filter(None, cells)
        is_comment, is_footnote = cells[0].startswith(COMMENT_MARKS), bool(_FOOTNOTE.match(text))
        is_apart = above in ("empty", "remark")
        if len(cells) != self.width:
            if len(cells) == 1 and " " in text and self.width > 2:
                return True
            is_named = others and n_expected(cells, self.expected)
            is_prose = is_apart and not is_named and not any(map(BARE_NUMBER.fullmatch, cells))
            return is_comment or is_footnote or (is_prose and not self.has_number(cells))
        if is_comment:  # A row of data may start with #12.
            return bool(self.words(cells)) and (self.are_numbers[0] or not self.has_number(cells))
        is_alone = is_apart and not others and self.most_filled > (1 if is_footnote else 2)
        return is_alone and not self.has_number(cells) and all(n[text] < 2 for n in self.counts)

    def _is_heading(self, cells: list[str], above: LineKind) -> bool:
        """Say whether a row has words in place of numbers, and no cell that rows of data have.

        Those may lack their numbers too, so more is asked of a row that is not set apart.
        """
        words = self.words(cells)
        if self.has_number(cells):
            return above != "data" and n_expected(words, self.expected) > 0
        places = [k for k, cell in enumerate(cells[: self.width]) if known([cell])]
        if any(cells[k] in self._beside_numbers[k] or self.counts[k][cells[k]] > 2 for k in places):
            return False
        if above == "data":
            is_named = n_expected(words, self.expected) > 0
            return is_named or len(set(words)) > max(1, sum(self.are_numbers) / 2)
        if (
            len(set(words)) > 1
            or n_expected(cells, self.expected)
            or (words and above != "heading")
        ):
            return True
        n_odd = sum(self.are_numbers[k] or max(self.counts[k].values()) > 2 for k in places)
        return bool(words) and n_odd >= min(2, len(places))
