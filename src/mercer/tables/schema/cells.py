"""A column's cells as text, each distinct one parsed once. pandas is imported only when used."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.tables.schema.messages import places

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
NO_VALUE = frozenset(
    ["", "na", "n/a", "n.a.", "nan", "nat", "null", r"\n", "?", *_SPREADSHEET_ERRORS]
)
NO_NUMBER = NO_VALUE | {"none", "-", "--", "---", ".", "\N{EN DASH}", "\N{EM DASH}", "0000-00-00"}
"""These are missing among numbers and dates. Among categories, "none" is one of them."""
SAMPLE_SIZE = 2000
_NON_ZERO_DIGITS = frozenset("123456789")
# One missing cell makes pandas turn a column of whole numbers into floats.
_REDUNDANT_ENDING = re.compile(r"^(-?\d+)\.0$|([^\W\d]{3})\.$")


def folded(text: str) -> str:
    """Return text normalised for comparison: in case, spacing, Unicode form and full stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if text.isdecimal():  # Spreadsheets drop leading zeros.
        return text.lstrip("0") or "0"
    return _REDUNDANT_ENDING.sub(r"\1\2", text) if text.endswith((".0", ".")) else text


def is_no_number(text: str) -> bool:
    """Say whether a cell among numbers or dates is missing."""
    return text[-1:] not in _NON_ZERO_DIGITS and folded(text) in NO_NUMBER


def sample_of(texts: list[str]) -> list[str]:
    """Return at most ``SAMPLE_SIZE`` of the texts, evenly spaced."""
    return texts[:: 1 + len(texts) // SAMPLE_SIZE]


def numbers_among(words: Sequence[str]) -> list[float]:
    """Return the words that are numbers."""
    numbers = []
    for word in words:
        with suppress(ValueError):
            numbers.append(float(word))
    return numbers


def is_sequence(cell: object) -> bool:
    """Say whether a cell holds several values."""
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def text_of(cell: Any) -> str:
    """Return a cell as text. A list is spelled alike, whatever its type."""
    if is_sequence(cell):
        return ", ".join(map(text_of, cell))
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


@dataclass(frozen=True)
class Cells:
    """Row k holds ``texts[codes[k]]``. An empty cell is "", and a text may be listed twice."""

    texts: list[str]
    codes: Indices
    index: Any = None
    """Of pandas. A dict's one row has none."""

    @classmethod
    def from_series(cls, values: Any) -> "Cells":
        """Read a pandas Series."""
        import pandas as pd

        if isinstance(values, Cells):
            return values
        if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
            values = values.map(text_of, na_action="ignore")  # Or True and 1 would be one value.
        codes, distinct = pd.factorize(values)
        texts = [*map(text_of, distinct.tolist()), ""]
        return cls(texts, np.where(codes < 0, len(distinct), codes), values.index)

    def map(self, read: Callable[[str], Any]) -> Floats:
        """Return ``read(text)`` for each row."""
        return np.array([read(text) for text in self.texts])[self.codes]

    def counts(self) -> dict[str, int]:
        """Return how often each text occurs, but for the empty one."""
        counts: dict[str, int] = {}
        for text, count in zip(self.texts, np.bincount(self.codes).tolist(), strict=False):
            if text and count:
                counts[text] = counts.get(text, 0) + count
        return counts

    def blanked(self, missing: Sequence[str]) -> "Cells":
        """Return the cells with the ``missing`` words, and numbers in any spelling, emptied."""
        if not missing:
            return self
        words = set(map(folded, missing))
        numbers = set(numbers_among(missing))

        def is_missing(text: str) -> bool:
            word = folded(text).replace("\N{MINUS SIGN}", "-")
            return word in words or not numbers.isdisjoint(numbers_among([word]))

        return replace(self, texts=["" if is_missing(text) else text for text in self.texts])

    def first(self, is_marked: Floats) -> tuple[str, str]:
        """Return the text and the place of the first marked row."""
        row = int(is_marked.argmax())
        place = "row 0" if self.index is None else places(self.index[[row]])
        return self.texts[self.codes[row]], place


def without(values: Any, missing: Sequence[str]) -> Any:
    """Return a pandas Series with NaN for the cells that are among ``missing``."""
    if not missing or values.dtype.kind in "Mm":
        return values
    if values.dtype.kind in "biuf":
        return values.mask(values.isin(numbers_among(missing)))
    return values.mask(~Cells.from_series(values).blanked(missing).map(bool))
