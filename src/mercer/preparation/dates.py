"""Reads dates and times of day as numbers of days."""

import re
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from mercer.preparation.cells import ColumnError, place_of
from mercer.runtime.arrays import Floats

DATE_LIKE = (
    r"(?:[a-z]{3,9},? )?"
    r"(?:\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}|\w{3,9}\.? \d{1,2}(?:st|nd|rd|th)?,? \d{4})"
    r"|\d{4}-\d\d$|\d\d?/\d{4}$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*[- ]\d{2,4}$"
)
TIME_LIKE = r"(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?|\.(\d\d)\.(\d\d)) ?([ap]m)?"
COMPACT = "%Y%m%d"
DAYS_PER_CYCLE = {"year": 365.2425, "week": 7.0, "day": 1.0}
_SHORT_YEAR = re.compile(r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b")


def days_of(values: Any, date_format: str | None) -> Floats:
    """Return the days since 1970, with NaN where the format does not fit."""
    import pandas as pd

    if values.dtype.kind != "M":
        values = values.astype("string").str.strip().str.removesuffix(".0")
    dates = pd.to_datetime(values, format=date_format or "ISO8601", errors="coerce", utc=True)
    if date_format and " %H" in date_format:  # Spreadsheets leave out a time of midnight.
        form = date_format.partition(" %H")[0]
        dates = dates.fillna(pd.to_datetime(values, format=form, errors="coerce", utc=True))
    if values.dtype.kind != "M" and dates.isna().any():  # This spelling leaves no doubt.
        standard = values.where(values.str.match(r"\d{4}-\d\d-\d\d", na=False))
        dates = dates.fillna(pd.to_datetime(standard, format="ISO8601", errors="coerce", utc=True))
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(float) / 86400


def day_shares_of(words: Any) -> Floats:
    """Return times of day as shares of a day."""
    parts = words.str.extract(f"^{TIME_LIKE}$")
    hours, *rest = (parts[k].to_numpy(float, na_value=np.nan) for k in range(5))
    minutes, seconds = np.nan_to_num(rest[:2]) + np.nan_to_num(rest[2:])
    half = parts[5].fillna("").to_numpy(str)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    return np.where(minutes < 60, (hours + minutes / 60 + seconds / 3600) / 24, np.nan)


def _formats_like(text: str) -> set[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d", text):
        return {"ISO8601"}
    if month := re.fullmatch(r"(\d\d?|[A-Za-z]+)([-/ ])(\d{4}|\d\d)", text):
        return {f"%{m}{month[2]}%{'yY'[len(month[3]) == 4]}" for m in "mbB"}
    # pandas fails to guess from some hours.
    text = re.sub(r"(?i)\d\d?(:\d\d(:\d\d)? ?)[ap]m", r"09\1AM", text)
    full = _SHORT_YEAR.sub(r"\g<1>2004", text)
    with warnings.catch_warnings(action="ignore"):
        orders = [False] if re.match(r"\d{4}", text) else [False, True]
        formats = {guess_datetime_format(full, dayfirst=order) for order in orders}
    return {form if full == text else form.replace("%Y", "%y") for form in formats if form}


def order_of(date_format: str | None) -> str:
    """Return "dm" or "md" for a format whose day and month could be mistaken for each other."""
    found = re.match(r"%([dm])\W+%([dm])\W+%[yY]", date_format or "")
    return found[1] + found[2] if found else ""


def find_date_format(name: Hashable, values: Any, day_first: bool | None) -> str | None:
    """Return the format that reads most of the text, unless two that disagree read as much."""
    # "May" is both a short and a long name, so one example is not enough.
    examples = values.iloc[:: 1 + len(values) // 12].astype("string").str.strip()
    formats = sorted({form for text in examples for form in _formats_like(text)})
    days = {form: days_of(values, form) for form in formats}
    shares = {form: np.isfinite(days[form]).mean() for form in formats}
    if day_first is not None:
        wrong = "md" if day_first else "dm"
        if right := {
            f: share for f, share in shares.items() if share > 0.5 and order_of(f) != wrong
        }:
            formats, shares = list(right), right
    best = [form for form in formats if shares[form] == max(shares.values()) > 0.5]
    if any(not np.array_equal(days[best[0]], days[form], equal_nan=True) for form in best):
        problem = (
            f"Column {name!r} holds dates such as {values.iloc[0]!r} in {place_of(values, 0)}, "
            "which could have the day or the month first."
        )
        raise ColumnError(name, problem, "order")
    return best[0] if best else None


def are_compact_dates(numbers: Any) -> bool:
    """Say whether a numeric column holds many dates such as 20240131, and nothing else."""
    if not 19000101 <= np.nanmin(numbers.to_numpy(float, na_value=np.nan), initial=1e9) <= 21001231:
        return False
    known = numbers.dropna()
    return known.nunique() > 12 and bool(np.isfinite(days_of(known, COMPACT)).all())


def cycles_of(days: Floats) -> tuple[str, ...]:
    """Return the cycles that the dates go round, and fall at different points of."""
    return tuple(
        cycle
        for cycle, length in DAYS_PER_CYCLE.items()
        if len(days) and np.ptp(days) > length and np.ptp(days % length) > 1e-4
    )
