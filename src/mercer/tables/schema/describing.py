"""Decides how a column is read, by its distinct values.

It is of numbers, dates, times or durations if all of them are. If nearly all are, and they are too
varied to be categories, the others are a doubt for the user to settle. Otherwise it is categories.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from mercer.tables.schema import dates, quantities
from mercer.tables.schema.ambiguities import ColumnError, Doubt
from mercer.tables.schema.cells import Cells, folded, is_no_number, without
from mercer.tables.schema.columns import Column
from mercer.tables.schema.levels import find_levels
from mercer.tables.schema.messages import Note, listed
from mercer.tables.schema.number_marks import decimal_mark

_NEARLY_ALL = 0.9
_FEW_LEVELS = 20
_FEW_STRAYS = 2
_SAMPLE = 2000
_SURELY_FREE_TEXT = (1 + _NEARLY_ALL) / 2
"""With this share of distinct cells, nearly all occur once."""


def _sample(texts: list[str]) -> list[str]:
    return texts[:: 1 + len(texts) // _SAMPLE]


def _nearest_reading(name: Hashable, texts: list[str], day_first: bool | None) -> Column:
    """Return the reading, other than as categories, that suits most of these distinct texts."""
    sample = _sample(texts)
    is_date_like = 2 * sum(map(dates.is_date_like, sample)) > len(sample)
    formats = dates.best_formats(texts, day_first) if is_date_like else []
    if len(formats) > 1:
        problem = (
            f"Column {name!r} holds dates such as {texts[0]!r}, "
            "which could have the day or the month first."
        )
        raise ColumnError(Doubt(name, problem, "order"))
    if formats:
        return Column(name, "date", date_format=formats[0])
    unit = quantities.common_unit(sample)
    has_thousands = any("," in text for text in texts) and decimal_mark([texts]) == "."
    number = Column(name, "number", unit=unit, has_thousands=has_thousands)
    numbers = number.numbers_in(sample)
    if np.isfinite(numbers).all():
        compact = dates.compact_format(numbers)
        return Column(name, "date", date_format=compact) if compact else number
    is_span = np.isfinite(Column(name, "duration").numbers_in(sample))
    if is_span.sum() <= np.isfinite(numbers).sum():
        return number
    spans = [text for text in texts if not np.isnan(quantities.seconds_in(text))]
    if all(map(quantities.is_time_of_day, spans)):
        return Column(name, "time", cycles=("day",))
    return Column(name, "duration", unit=quantities.lead_of(spans))


def _are_codes(texts: list[str]) -> bool:
    """Say whether leading zeros keep whole numbers to one length, as in postcodes."""
    padded = [len(text) for text in texts if text[0] == "0" and text[1:].isdecimal()]
    if not padded or any("." in text for text in texts):
        return False
    return len(padded) >= sum(len(text) < min(padded) for text in texts)


def _reading_of_text(
    name: Hashable, counts: dict[str, int], day_first: bool | None, notes: list[Note]
) -> Column | None:
    """Return None for categories. A reading that some cells do not suit will name them."""
    texts = [text for text in counts if not is_no_number(text)]
    sample = _sample(texts)
    if not texts or _are_codes(texts):
        return None
    column = _nearest_reading(name, texts, day_first)
    numbers = column.numbers_in(sample)
    strays = [sample[k] for k in np.isnan(numbers).nonzero()[0]]
    if not strays:
        return _with_limits(column, texts, notes)
    # A number in another unit or convention is still a number.
    words = [text for text in strays if column.kind != "number" or not quantities.is_measure(text)]
    if 2 * len(words) >= len(sample):
        return None
    is_nearly_all = len(words) <= max(_FEW_STRAYS, (1 - _NEARLY_ALL) * len(sample))
    is_varied = len(texts) > _FEW_LEVELS or 2 * len(texts) > sum(counts.values())
    # Codes and tickets may be half numbers too, but have no fractions.
    are_measured = column.kind == "number" and np.mean(np.modf(numbers)[0] > 0) > 0.5
    if is_varied and (is_nearly_all or are_measured):
        return _with_limits(column, texts, notes)
    if is_nearly_all and not column.unit and not any(map(str.isdigit, "".join(words))):
        notes.append(
            Note(
                "categories",
                f"Column {name!r} is read as categories, since it has {listed(strays, 3)} among its "
                f"{column.kind}s. If a word means no value, declare it missing.",
            )
        )
    return None


def _with_limits(column: Column, texts: list[str], notes: list[Note]) -> Column:
    """Among many numbers, 90+ and <0.1 are where the measuring stopped."""
    limits = [text for text in texts if quantities.without_limit(text) != text]
    if column.kind != "number" or not limits:
        return column
    notes.append(
        Note(
            "limits",
            f"In column {column.name!r}, limits such as {listed(limits, 3)} are read as their numbers.",
        )
    )
    return replace(column, has_limits=True)


def _categories(
    name: Hashable, counts: dict[str, int], is_declared: bool, is_coded: bool, notes: list[Note]
) -> Column:
    remarks: list[Note] = []
    levels = Counter(counts)
    is_folded = True
    if is_declared or len(counts) <= max(_SAMPLE, _SURELY_FREE_TEXT * levels.total()):
        levels, is_folded = find_levels(name, counts, is_declared, remarks)
    # A word that is seen once teaches nothing.
    common = [level for level, count in levels.most_common() if count > 1 or is_declared]
    n_rare = len(levels) - len(common)
    rare_share = n_rare / max(1, levels.total())
    if rare_share > _NEARLY_ALL:
        common = []
        remarks = [
            Note(
                "categories",
                f"Column {name!r} is left out: it is free text or an identifier, "
                f"with {len(levels):,} different values in {levels.total():,} rows.",
            )
        ]
    elif n_rare > _FEW_LEVELS and rare_share > 1 - _NEARLY_ALL:
        remarks.append(
            Note(
                "categories",
                f"In column {name!r}, {n_rare:,} values occur only once, and count as missing.",
            )
        )
    notes += remarks
    if is_folded:
        common = [folded(level) for level in common]
    categories = tuple(common if is_coded else sorted(common))
    # Good and Turing's estimate: the rows whose word would be no category without them.
    n_fragile = sum(count for count in levels.values() if count <= (1 if is_declared else 2))
    expected = n_fragile / max(1, levels.total())
    column = Column(name, "category", categories, is_folded=is_folded, rare_share=expected)
    others = sorted(counts.keys() - set(categories)) if categories else []
    return replace(column, spellings=tuple(text for text in others if column.code_of(text) >= 0))


def _with_calendar(column: Column, values: Any, notes: list[Note]) -> Column:
    """Add a date column's century and zone."""
    if not isinstance(values, Cells) and values.dtype.kind == "M":
        has_zone = values.dt.tz is not None
    else:
        texts = Cells.of(values).texts
        is_short = "%y" in (column.date_format or "")
        texts = texts if is_short else _sample(texts)
        days, zones = dates.days_in(texts, column.date_format)
        has_zone = bool(2 * zones.sum() > np.isfinite(days).sum())
        if is_short:
            column = replace(column, last_year=dates.last_year_for(days))
            years = dates.years_of(column.numbers_in(texts))
            if not np.array_equal(years, dates.years_of(days)):
                notes.append(
                    Note(
                        "dates",
                        f"The two-digit years of column {column.name!r} are read as {years[0]} to "
                        f"{years[-1]}. If they are others, write them with four digits.",
                    )
                )
    return replace(column, has_zone=has_zone)


def _date_column(column: Column, values: Any, notes: list[Note]) -> Column:
    days = column.read(values)
    if dates.is_far(days).any():
        notes.append(
            Note(
                "dates", f"In column {column.name!r}, dates such as 9999-12-31 are read as missing."
            )
        )
        days[dates.is_far(days)] = np.nan
    has_gaps = bool(np.isnan(days).any())
    return replace(
        column, cycles=dates.cycles_of(days), marks_missing=has_gaps, blanks_far_dates=True
    )


def describe_column(
    name: Hashable,
    values: Any,
    notes: list[Note],
    missing: tuple[str, ...] = (),
    day_first: bool | None = None,
    is_coded: bool = False,
) -> Column:
    """Decide how to read a pandas Series, and note whatever that leaves out, merges or blanks."""
    values = without(values, missing)
    if values.dtype.kind in "mM":
        column = Column(name, "date" if values.dtype.kind == "M" else "duration")
    elif values.dtype.kind in "biuf":
        compact = dates.compact_format(values.to_numpy(float, na_value=np.nan))
        column = Column(name, "date" if compact else "number", date_format=compact)
    else:
        is_declared = values.dtype.name == "category"
        values = Cells.of(values)
        counts = values.counts()
        reading = None if is_declared else _reading_of_text(name, counts, day_first, notes)
        column = reading or _categories(name, counts, is_declared, is_coded, notes)
    if column.kind == "date":
        column = _date_column(_with_calendar(column, values, notes), values, notes)
    elif column.kind != "category":
        column = replace(column, marks_missing=bool(np.isnan(column.read(values)).any()))
    return replace(column, missing=missing, is_coded=is_coded)
