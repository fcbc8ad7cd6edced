"""Turns one column of a table into numbers. pandas is imported only when there is a table."""

import re
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mercer.runtime.arrays import Floats

_MISSING_WORDS = ["", "na", "n/a", "nan", "nat", "null", "none", "?", "-"]
_MOST_CATEGORIES = 100
_DATE_LIKE = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}|\w{3,9} \d{1,2},? \d{4}")
_NUMBER_LIKE = re.compile(r"[-+$€£]?\s*\d[\d.,' ]*\s*[a-z%°€]{0,3}")
_DAYS_PER_CYCLE = {"year": 365.2425, "week": 7.0, "day": 1.0}


def _words(values: Any) -> Any:
    """Return the cells as trimmed lower-case text, with the missing ones NA."""
    words = values.astype("string").str.strip().str.casefold()
    # One missing cell makes pandas turn a column of whole numbers into floats.
    words = words.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return words.mask(words.isin(_MISSING_WORDS))


@dataclass(frozen=True)
class Column:
    """How a column is read. A missing number or date stays NaN, for ``Scaling`` to fill."""

    name: Hashable
    kind: Literal["number", "category", "date"]
    categories: tuple[str, ...] = ()
    """Each gets a column. Any other word, like a missing one, is zero in all of them."""
    date_format: str | None = None
    cycles: tuple[str, ...] = ()
    marks_missing: bool = False

    @property
    def width(self) -> int:
        """How many numbers a cell becomes."""
        if self.kind == "category":
            return len(self.categories)
        return 1 + 2 * len(self.cycles) + self.marks_missing

    def encode(self, values: Any) -> Floats:
        """Return ``width`` numbers for each cell of a pandas Series."""
        import pandas as pd

        if self.kind == "category":
            codes = pd.Index(self.categories, dtype="string").get_indexer(_words(values))
            return (codes[:, None] == np.arange(self.width)).astype(float)
        numbers = _days(values, self.date_format) if self.kind == "date" else _numbers(values)
        unread = np.isinf(numbers) | np.isnan(numbers)
        if unread.any():
            unread[unread] = _words(values[unread]).notna().to_numpy()
        if unread.any():
            row = int(unread.argmax())
            raise ValueError(
                f"Column {self.name!r} holds {self.kind}s, but row {row} has {values.iloc[row]!r}. "
                "Correct it, or make the column categorical with .astype('category')."
            )
        turns = [2 * np.pi * (numbers / _DAYS_PER_CYCLE[cycle] % 1) for cycle in self.cycles]
        waves = [wave(turn) for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack([numbers, *waves, *[np.isnan(numbers)] * self.marks_missing])


def _numbers(values: Any) -> Floats:
    import pandas as pd

    if values.dtype.kind == "m":
        values = values.dt.total_seconds()
    elif values.dtype.kind not in "biuf":
        values = pd.to_numeric(_words(values).replace({"true": "1", "false": "0"}), errors="coerce")
    return values.to_numpy(float, na_value=np.nan)


def _days(values: Any, date_format: str | None) -> Floats:
    import pandas as pd

    if values.dtype.kind != "M":
        values = values.astype("string").str.strip()
    dates = pd.to_datetime(values, format=date_format or "ISO8601", errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float) / 86400


def _date_format(name: Hashable, values: Any) -> str | None:
    """Return the format that reads most of the text, unless two that disagree read as much."""
    from pandas.tseries.api import guess_datetime_format

    first = str(values.iloc[0]).strip()
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return "ISO8601"
    with warnings.catch_warnings(action="ignore"):
        orders = [False] if re.match(r"\d{4}", first) else [False, True]
        formats = {guess_datetime_format(first, dayfirst=order) for order in orders} - {None}
    days = {form: _days(values, form) for form in formats}
    shares = {form: np.isfinite(days[form]).mean() for form in formats}
    best = [form for form in formats if shares[form] == max(shares.values()) > 0.5]
    if len(best) > 1 and not np.array_equal(days[best[0]], days[best[1]], equal_nan=True):
        raise ValueError(
            f"Column {name!r} holds dates such as {first!r}, which could have the day or the month "
            "first. Convert it with pandas.to_datetime(..., dayfirst=...)."
        )
    return min(best, default=None)


def _date_column(name: Hashable, values: Any, date_format: str | None) -> Column:
    days = _days(values, date_format)
    known = days[np.isfinite(days)]
    # A cycle can be learnt only if the dates go round it and fall at different points of it.
    cycles = tuple(
        cycle
        for cycle, length in _DAYS_PER_CYCLE.items()
        if len(known) and np.ptp(known) > length and np.ptp(known % length) > 1e-4
    )
    return Column(name, "date", (), date_format, cycles, len(known) < len(days))


def describe_column(name: Hashable, values: Any) -> Column:
    """Decide how to read a pandas Series. Mostly numeric text never becomes categories."""
    if values.dtype.kind == "M":
        return _date_column(name, values, None)
    if values.dtype.kind in "biufm":
        return Column(name, "number", marks_missing=bool(values.isna().any()))
    words = _words(values)
    known = words.dropna()
    if values.dtype.name != "category" and len(known):
        if known.str.match(_DATE_LIKE.pattern).mean() > 0.5:
            date_format = _date_format(name, values[words.notna().to_numpy()])
            if date_format:
                return _date_column(name, values, date_format)
        is_number = np.isfinite(_numbers(known))
        is_number_like = is_number | known.str.fullmatch(_NUMBER_LIKE.pattern)
        if is_number.mean() > 0.5 or (is_number_like.mean() > 0.5 and known.nunique() > 20):
            return Column(name, "number", marks_missing=len(known) < len(words))
    # A word that is seen once teaches nothing, so a column of identifiers drops out.
    counts = known.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return Column(name, "category", tuple(sorted(counts[counts > 1].index[:_MOST_CATEGORIES])))
