"""Turns one column of a table into numbers."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mercer.preparation import dates
from mercer.preparation.cells import (
    CURRENCY,
    ColumnError,
    common_unit,
    numbers_of,
    place_of,
    without,
    words_of,
)
from mercer.runtime.arrays import Floats

_MOST_CATEGORIES, _FEW_WORDS = 100, 20
_NUMBER_LIKE = (
    rf"[-+(<>~≤≥\s]*(?:{CURRENCY})?[-\s]*" + r"\d[\d.,'\s]*(?:e[-+]?\d+)?\)?\s*[^\d]{0,8}"
)
_SURELY_A_QUANTITY = r"\d[.,]\d|\d\s+[^\d\s]{1,3}$|[$€£¥]"


@dataclass(frozen=True)
class Column:
    """How a column is read. A missing number or date stays NaN, for ``Scaling`` to fill."""

    name: Hashable
    kind: Literal["number", "category", "date", "time"]
    categories: tuple[str, ...] = ()
    """Each gets a column. Any other word, like a missing one, is zero in all of them."""
    date_format: str | None = None
    cycles: tuple[str, ...] = ()
    marks_missing: bool = False
    unit: str = ""
    missing: tuple[str, ...] = ()
    """The user's own words and numbers for a missing cell."""

    @property
    def width(self) -> int:
        """How many numbers a cell becomes."""
        if self.kind == "category":
            return len(self.categories)
        return 1 + 2 * len(self.cycles) + self.marks_missing

    def read(self, values: Any) -> Floats:
        """Return one number for each cell of a pandas Series that is not of categories."""
        values = without(values, self.missing)
        if self.kind == "number":
            numbers = numbers_of(values, self.unit)
        elif self.kind == "time":
            numbers = dates.day_shares_of(words_of(values))
        else:
            numbers = self._days(values)
        unread = ~np.isfinite(numbers)
        if unread.any():
            unread[unread] = words_of(values[unread]).notna().to_numpy()
        if unread.any():
            row = int(unread.argmax())
            cell, unit = str(values.iloc[row]).strip(), f" in {self.unit}" * bool(self.unit)
            problem = (
                f"Column {self.name!r} holds {self.kind}s{unit}, "
                f"but {place_of(values, row)} has {cell[:60]!r}."
            )
            raise ColumnError(self.name, problem, "cell", cell)
        return numbers

    def _days(self, values: Any) -> Floats:
        days = dates.days_of(values, self.date_format)
        if np.isnan(days).all() and (is_known := words_of(values).notna().to_numpy()).any():
            # New data may spell their dates in another way.
            form = dates.find_date_format(self.name, values[is_known], None)
            if {dates.order_of(form), dates.order_of(self.date_format)} == {"dm", "md"}:
                problem = (
                    f"Column {self.name!r} has day and month in another order than in training."
                )
                raise ColumnError(self.name, problem, "order")
            return dates.days_of(values, form)
        return days

    def encode(self, values: Any) -> Floats:
        """Return ``width`` numbers for each cell of a pandas Series."""
        import pandas as pd

        if self.kind == "category":
            codes = pd.Index(self.categories, dtype="string").get_indexer(words_of(values))
            return (codes[:, None] == np.arange(self.width)).astype(float)
        numbers = self.read(values)
        turns = [2 * np.pi * (numbers / dates.DAYS_PER_CYCLE[cycle] % 1) for cycle in self.cycles]
        waves = [wave(turn) for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack([numbers, *waves, *[np.isnan(numbers)] * self.marks_missing])


def _date_column(name: Hashable, values: Any, date_format: str | None) -> Column:
    days = dates.days_of(values, date_format)
    return Column(name, "date", (), date_format, dates.cycles_of(days[np.isfinite(days)]))


def _holds_numbers(words: Any, unit: str) -> bool:
    is_number = np.isfinite(numbers_of(words, unit))
    if is_number.mean() > 0.5 or words[is_number].nunique() > max(_FEW_WORDS, words.nunique() / 2):
        return True
    is_number_like = is_number | words.str.fullmatch(_NUMBER_LIKE)
    is_varied = words.nunique() > _FEW_WORDS or words.str.contains(_SURELY_A_QUANTITY).mean() > 0.5
    return bool(is_number_like.mean() > 0.5 and is_varied)


def _describe_known(name: Hashable, values: Any, words: Any, day_first: bool | None) -> Column:
    if values.dtype.name != "category" and len(words):
        sample = words.iloc[:: 1 + len(words) // 5000]
        if sample.str.match(dates.DATE_LIKE).mean() > 0.5 and (
            date_format := dates.find_date_format(name, values, day_first)
        ):
            return _date_column(name, values, date_format)
        if sample.str.fullmatch(dates.TIME_LIKE).mean() > 0.5:
            # Past 24 hours they are durations, which have no phase.
            return Column(
                name, "time", cycles=("day",) * (not (dates.day_shares_of(words) > 1).any())
            )
        if _holds_numbers(sample, unit := common_unit(sample)):
            return Column(name, "number", unit=unit)
    # A word that is seen once teaches nothing, so a column of identifiers drops out.
    counts = words.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return Column(name, "category", tuple(sorted(counts[counts > 1].index[:_MOST_CATEGORIES])))


def describe_column(
    name: Hashable, values: Any, missing: tuple[str, ...] = (), day_first: bool | None = None
) -> Column:
    """Decide how to read a pandas Series. Mostly numeric text never becomes categories."""
    values = without(values, missing)
    if values.dtype.kind in "biufmM":
        is_date, has_gaps = values.dtype.kind == "M", values.isna().any()
        column = _date_column(name, values, None) if is_date else Column(name, "number")
        if values.dtype.kind in "iuf" and dates.are_compact_dates(values):
            column = _date_column(name, values, dates.COMPACT)
    else:
        words = words_of(values)
        is_known = words.notna().to_numpy()
        column = _describe_known(name, values[is_known], words[is_known], day_first)
        has_gaps = column.kind != "category" and not is_known.all()
    return replace(column, marks_missing=bool(has_gaps), missing=missing)
