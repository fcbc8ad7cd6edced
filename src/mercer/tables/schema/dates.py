"""Reads dates as numbers of days since 1970."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats

_DATE_LIKE = re.compile(
    r"(?i)(?:[a-z]{3,9},? )?"
    r"(?:\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}|\w{3,9}\.? \d{1,2},? \d{4})"
    r"|\d{4}-\d\d$|\d\d?/\d{4}$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*[- ]\d{2,4}$"
    r"|(?:19|20)\d{6}[t _]\d\d|\d\d?[a-z]{3}\d{4}"
)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""The formats of dates that are written as one number, by its digits."""
FIRST_COMPACT = 190001
DAYS_PER_CYCLE = {"year": 365.2425, "week": 7.0, "day": 1.0}

_STANDARD = re.compile(r"\d{4}-\d\d-\d\d")
_SHORT_YEAR = re.compile(r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b")
_DIGITS_AND_MARKS = re.compile(r"\d+([-/.]\d+[-/.]\d\d+( [\d:]+)?)?")
_QUARTER = re.compile(r"(?i)(\d{4})[- ]?q([1-4])|q([1-4])[- /]?(\d{4})")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b")
_LOG_COLON = re.compile(r"(?<=/\d{4}):")
_ZONE_NAME = re.compile(r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ([A-Z]{3,4})\b(?![-+])")
_ZONE_HOURS = {
    **{"UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
EARLIEST, LATEST = np.array(["0002-01-01", "2999-01-01"], "M8[D]").astype(float)
_YEARS_AHEAD = 5


def _with_offset(found: re.Match[str]) -> str:
    """Return a time with the offset of its zone's name. With an unknown name it stays local."""
    return f"{found[1]} {_ZONE_HOURS[found[2]]:+03}00" if found[2] in _ZONE_HOURS else found[1]


def _tidied(text: str) -> str:
    """Rewrite what no format can describe: 2024Q3, 1st, EST, and the colon of a server's log."""
    if _DIGITS_AND_MARKS.fullmatch(text):
        return text
    if quarter := _QUARTER.fullmatch(text):
        return f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2:02}-01"
    text = _ORDINAL.sub("", text.removesuffix(".0"))
    return _ZONE_NAME.sub(_with_offset, _LOG_COLON.sub(" ", text))


def is_date_like(text: str) -> bool:
    """Say whether the text looks enough like a date to search for its format."""
    return bool(_DATE_LIKE.match(_tidied(text)))


def _utc_times(stamps: Any) -> Any:
    import pandas as pd

    stamps = pd.DatetimeIndex(stamps)
    return (stamps if stamps.tz is None else stamps.tz_convert(None)).to_numpy()


def days_of_stamps(stamps: Any) -> Floats:
    """Return the days of pandas' own dates, in UTC if they have a zone."""
    return (_utc_times(stamps) - np.datetime64(0, "s")) / np.timedelta64(1, "s") / 86400


def _in_century(stamps: Any, last_year: int) -> Floats:
    months = _utc_times(stamps).astype("M8[M]")
    centuries = (last_year - 1970 - months.astype(np.int64) // 12) // 100
    shift = (months + (1200 * centuries).astype("m8[M]")).astype("M8[D]") - months.astype("M8[D]")
    return days_of_stamps(stamps) + shift / np.timedelta64(1, "D")


def days_in(
    texts: Sequence[str], date_format: str | None, last_year: int | None = None
) -> tuple[Floats, Floats]:
    """Return each text's days, or NaN if the format does not fit, and whether it has a zone."""
    import pandas as pd

    days = np.full(len(texts), np.nan)
    has_zone = np.zeros(len(texts), bool)
    for k, text in enumerate(texts):
        if _STANDARD.match(text):  # This spelling is unambiguous, whatever the column's is.
            with suppress(ValueError):
                stamp = datetime.fromisoformat(text)
                has_zone[k] = stamp.tzinfo is not None
                days[k] = (stamp if has_zone[k] else stamp.replace(tzinfo=UTC)).timestamp() / 86400
    form = (date_format or "ISO8601").replace("%Z", "%z")
    # Spreadsheets leave out a time of midnight.
    for each in dict.fromkeys([form, form.partition(" %H")[0], "ISO8601"]):
        unread = [k for k in np.isnan(days).nonzero()[0].tolist() if texts[k]]
        if each == "ISO8601" and each != form:
            unread = [k for k in unread if _STANDARD.match(texts[k])]
        if not unread:
            break
        rest = np.array([_tidied(texts[k]) for k in unread], object)
        stamps = pd.to_datetime(rest, format=each, errors="coerce", utc=True, cache=False)
        if last_year is not None and "%y" in each:
            days[unread] = _in_century(stamps, last_year)
        else:
            days[unread] = days_of_stamps(stamps)
        if each == "ISO8601":
            has_zone[unread] = [bool(re.search(r"[T ]\d.*[-+Z]", text)) for text in rest]
        else:
            has_zone[unread] = "%z" in each
    return days, has_zone


def is_far(days: Floats) -> Floats:
    """Return a mask of the placeholders for "never" or "unknown", such as 9999-12-31."""
    return (days < EARLIEST) | (days >= LATEST)


def years_of(days: Floats) -> Floats:
    """Return the distinct years, in order."""
    known = np.floor(days[np.isfinite(days)]).astype("M8[D]")
    return np.unique(known.astype("M8[Y]").astype(np.int64)) + 1970


def last_year_for(days: Floats) -> int:
    """Return the latest year that two digits mean, keeping the years close and not far ahead."""
    this_year = date.today().year
    years = np.unique(years_of(days) % 100)
    gaps = np.diff(years, append=years[0] + 100)
    if gaps.max() < 10:
        return this_year
    limit = this_year + _YEARS_AHEAD
    latest = limit - (limit - years[gaps.argmax()]) % 100
    return int(latest + gaps.max() // 2)


def _formats_like(text: str) -> set[str]:
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}-\d\d|\d{8}T", text):
        return {"ISO8601"}
    if compact := re.fullmatch(r"\d{8}([ _]?)(\d{4}|\d{6})?", text):
        return {"%Y%m%d" + compact[1] + "%H%M%S"[: len(compact[2] or "")]}
    if month := re.fullmatch(r"(\d\d?|[A-Za-z]+)([-/ ])(\d{4}|\d\d)", text):
        year = "%Y" if len(month[3]) == 4 else "%y"
        return {f"%{name}{month[2]}{year}" for name in "mbB"}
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


def best_formats(texts: Sequence[str], day_first: bool | None) -> list[str]:
    """Return the format that reads most of the texts, or two that read as many and disagree."""
    # "May" is both a short and a long name, so one example is not enough.
    examples = texts[:: 1 + len(texts) // 12]
    formats = sorted({form for text in examples for form in _formats_like(_tidied(text))})
    days = {form: days_in(texts, form)[0] for form in formats}
    shares = {form: np.isfinite(days[form]).mean() for form in formats}
    formats = [form for form in formats if shares[form] > 0.5]
    if day_first is not None:
        wrong = "md" if day_first else "dm"
        formats = [form for form in formats if order_of(form) != wrong] or formats
    best = [form for form in formats if shares[form] == max(map(shares.__getitem__, formats))]
    rivals = [f for f in best if not np.array_equal(days[best[0]], days[f], equal_nan=True)]
    return best[:1] + rivals[:1]


def compact_format(numbers: Floats) -> str | None:
    """Return the format of a numeric column of only dates, and many, such as 20240131 or 202401."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) <= 12 or not np.isfinite(distinct).all() or (distinct % 1).any():
        return None
    first = f"{distinct[0]:.0f}"
    form = _COMPACT.get(len(first)) if "1900" <= first[:4] <= "2100" else None
    if form and np.isfinite(days_in([f"{each:.0f}" for each in distinct], form)[0]).all():
        return form
    return None


def cycles_of(days: Floats) -> tuple[str, ...]:
    """Return the cycles that the dates span and vary within."""
    days = days[np.isfinite(days)]
    return tuple(
        cycle
        for cycle, length in DAYS_PER_CYCLE.items()
        if len(days) and np.ptp(days) > length and np.ptp(days % length) > 1e-4
    )
