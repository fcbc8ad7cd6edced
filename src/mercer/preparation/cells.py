"""Reads the cells of a pandas Series as words or numbers. pandas is imported only when used."""

import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

import numpy as np

from mercer.runtime.arrays import Floats

NO_VALUE = (
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "nat",
    "null",
    "?",
    "#n/a",
    "#div/0!",
    "#value!",
    "#num!",
)
NO_NUMBER = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
"""These are missing too, except as the labels of classes."""
CURRENCY = r"[a-z]{0,2}[$€£¥₹]|(?:eur|usd|gbp|chf) ?"
_WITH_UNIT = (
    rf"^[-+(]?({CURRENCY}|)"
    + r"\s*[-+]?(?:\d+\.?\d*|\.\d+)\s*([^\d\s.,:/)+-][^\d)]{0,11}[23]?)?\)?$"
)
# One missing cell makes pandas turn a column of whole numbers into floats.
_IDLE_ENDING = re.compile(r"^(-?\d+)\.0$|([^\W\d]{3})\.$")
_SCALES = ("%", "k", "b", "bn", "mn", "mio")
_PYTHON_ADVICE = {
    "cell": "Correct it, list it in missing_values, or use .astype('category') on the column.",
    "order": "Say which with day_first=True or False.",
}


class ColumnError(ValueError):
    """A cell cannot be read, or the order of a date's parts is in doubt."""

    is_settled = False
    """Whether it is too late to read the column in another way, or to leave it out."""

    def __init__(
        self, column: Hashable, problem: str, doubt: Literal["cell", "order"], cell: str = ""
    ) -> None:
        super().__init__(column, problem, doubt, cell)
        self.column, self.problem, self.doubt, self.cell = column, problem, doubt, cell

    def __str__(self) -> str:
        return f"{self.problem} {_PYTHON_ADVICE[self.doubt]}"


@contextmanager
def settled_columns() -> Iterator[None]:
    """Mark the errors of columns that must be read as they are: a target, or a fitted model's."""
    try:
        yield
    except ColumnError as error:
        error.is_settled = True
        raise


def place_of(values: Any, position: int) -> str:
    """Name a cell's row: by its line, if the table came from a file."""
    return f"{'line' if values.index.name == 'line' else 'row'} {values.index[position]}"


def folded(text: str) -> str:
    """Return text as it is compared: whatever its case, spacing, Unicode form or full stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    text = text.lstrip("0") or "0" if text.isdecimal() else text  # Spreadsheets drop these zeros.
    return _IDLE_ENDING.sub(r"\1\2", text) if text.endswith((".0", ".")) else text


def words_of(values: Any, missing: Sequence[str] = NO_VALUE + NO_NUMBER) -> Any:
    """Return the cells as ``folded`` text, with the missing ones NA."""
    import pandas as pd

    if values.dtype == object:
        values = values.astype("string")
    codes, distinct = pd.factorize(values)
    words = pd.Series(
        [folded(text) for text in pd.Series(distinct).astype("string")], dtype="string"
    )
    return pd.Series(
        words.mask(words.isin(missing)).array.take(codes, allow_fill=True), values.index
    )


def numbers_among(words: Sequence[str]) -> list[float]:
    """Return the words that are numbers."""
    numbers = []
    for word in words:
        with suppress(ValueError):
            numbers.append(float(word))
    return numbers


def without(values: Any, missing: Sequence[str]) -> Any:
    """Blank the cells that a user has declared missing: words, or numbers in any spelling."""
    if not missing or values.dtype.kind in "Mm":
        return values
    is_missing = np.isin(numbers_of(values), numbers_among(missing))
    if values.dtype.kind not in "biuf":
        is_missing |= words_of(values, ()).isin([folded(word) for word in missing])
    return values.mask(np.asarray(is_missing))


def common_unit(words: Any) -> str:
    """Return the unit or currency sign that most of the cells have, if there is one."""
    parts = words.iloc[:: 1 + len(words) // 2000].str.extract(_WITH_UNIT).fillna("")
    shares = (parts[0] + parts[1]).str.strip().value_counts(normalize=True)
    return str(shares.index[0]) if shares.iloc[0] > 0.5 else ""


def numbers_of(values: Any, unit: str = "") -> Floats:
    """Return the cells as numbers, with NaN where there is none."""
    import pandas as pd

    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    is_numeric = values.dtype.kind in "biuf"
    # Beside 45% or 12k, a bare number could be on either scale.
    needs_unit = unit in _SCALES or (unit == "m" and not is_numeric)
    if is_numeric and not needs_unit:
        return values.to_numpy(float, na_value=np.nan)
    numbers = values if is_numeric else pd.to_numeric(values.astype(object), errors="coerce")
    numbers = numbers.to_numpy(float, na_value=np.nan, copy=True)
    if needs_unit:
        numbers[numbers != 0] = np.nan
    unread = np.isnan(numbers)
    words = words_of(values[unread]).replace({"true": "1", "false": "0"})
    words = words.str.replace("\N{MINUS SIGN}", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    if unit:
        words = words.where(words.str.endswith(unit)) if needs_unit else words
        ends = rf"^([-+]?){re.escape(unit)}\s*|\s*{re.escape(unit)}$"
        words = words.str.replace(re.compile(ends), r"\1", regex=True)
    numbers[unread] = pd.to_numeric(words, errors="coerce").to_numpy(float, na_value=np.nan)
    return numbers
