"""Infers the kind of each column of a table from its distinct values.

A column is of numbers, dates, times or durations if most of them are, and the rest of its cells is
then a category beside it. Any other column is categories, or free text.
"""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mercer.tables.schema import dates, quantities
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError, collecting
from mercer.tables.schema.category_column import FEW_LEVELS, NEARLY_ALL, CategoryColumn
from mercer.tables.schema.cells import Cells, is_no_number, numbers_among, sample_of, without
from mercer.tables.schema.columns import Column, UnusedColumn
from mercer.tables.schema.date_column import DateColumn
from mercer.tables.schema.frames import holds_numbers, numbers_at
from mercer.tables.schema.missing_codes import find_missing_codes
from mercer.tables.schema.number_columns import DurationColumn, NumberColumn, TimeColumn
from mercer.tables.schema.number_marks import decimal_mark, either_way, plain_number
from mercer.tables.schema.scalar_column import ScalarColumn
from mercer.tables.schema.text_column import TextColumn, is_free_text
from mercer.tables.schema.vector_column import VectorColumn

_MAX_UNITS = 6
_EXACT = 2**53
"""Up to here, float64 holds every whole number."""


def _best_parser(name: Hashable, texts: list[str], day_first: bool | None) -> ScalarColumn:
    """Return the unfitted column that can parse most of these distinct texts."""
    sample = sample_of(texts)
    is_date_like = 2 * sum(map(dates.is_date_like, sample)) > len(sample)
    formats = dates.best_formats(texts, day_first) if is_date_like else []
    if len(formats) > 1:
        problem = (
            f"Column {name!r} holds dates such as {texts[0]!r}, "
            "which could have the day or the month first."
        )
        raise ColumnError(Ambiguity(name, problem, "order"))
    if formats:
        return DateColumn(name, formats[0])
    unit, has_multiples = quantities.common_unit(sample)
    has_marks = any("," in text for text in texts) or any(
        plain_number(t, None) != t for t in sample
    )
    mark = decimal_mark([texts]) or "." if has_marks else ""
    number = NumberColumn(name, unit, mark, has_multiples=has_multiples)
    if quantities.has_cased_units(sample):
        number = replace(number, unit="", rest=CategoryColumn(name, is_folded=False))
    numbers = number.parse(sample)
    if np.isfinite(numbers).all():
        compact = dates.compact_format(numbers)
        return DateColumn(name, compact) if compact else number
    is_span = np.isfinite(DurationColumn(name).parse(sample))
    if is_span.sum() <= np.isfinite(numbers).sum():
        return number
    spans = [text for text in texts if not np.isnan(quantities.seconds_in(text))]
    if all(map(quantities.is_time_of_day, spans)):
        return TimeColumn(name, cycles=("day",))
    return DurationColumn(name, unit=quantities.lead_of(spans))


def _are_codes(texts: list[str], n_rows: int) -> bool:
    """Say whether whole numbers are padded with zeros, or repeat and are too long for a float."""
    if any("." in text for text in texts):
        return False
    if padded := [len(text) for text in texts if text[0] == "0" and text[1:].isdecimal()]:
        return len(padded) >= sum(len(text) < min(padded) for text in texts)
    long = [text for text in texts if 15 < len(text) < 100 and text.lstrip("-").isdecimal()]
    is_rounded = any(int(text) != float(text) for text in long)
    return is_rounded and len(set(map(float, long))) < NEARLY_ALL * n_rows


def _scalar_column(name: Hashable, cells: Cells, day_first: bool | None) -> ScalarColumn | None:
    """Return the unfitted column if most distinct texts hold its kind of value, or else None."""
    texts = [text for text in cells.counts() if not is_no_number(text)]
    sample = sample_of(texts)
    if not texts or _are_codes(texts, len(cells.codes)):
        return None
    column = _best_parser(name, texts, day_first)
    n_values = np.isfinite(column.parse(sample)).sum()
    if isinstance(column, NumberColumn) and len(texts) > FEW_LEVELS and n_values < len(sample):
        # Many numbers may share a few flags or units, of which none is the usual one.
        with_numbers = (text for text in sample if np.isfinite(column.split(text)[0]))
        units = Counter(unit for unit in map(quantities.unit_in, with_numbers) if unit is not None)
        n_values = max(n_values, sum(count for _, count in units.most_common(_MAX_UNITS)))
    if 2 * n_values <= len(sample):
        return None
    unsure = either_way([text for text in texts if "," in text])
    if isinstance(column, NumberColumn) and unsure and decimal_mark([texts]) is None:
        if len(texts) <= min(FEW_LEVELS, len(cells.codes) / 2):
            return None
        cell, place = cells.first(cells.map(set(unsure).__contains__))
        problem = f"In column {name!r}, {place} has {cell!r}, whose comma may be a decimal mark."
        raise ColumnError(Ambiguity(name, problem, "cell", cell))
    return column


def infer_column(
    name: Hashable,
    values: Any,
    notes: list[str],
    missing: tuple[str, ...] = (),
    day_first: bool | None = None,
    is_coded: bool = False,
) -> Column:
    """Return the fitted column for a pandas Series, and note what it drops, merges or blanks."""
    if vectors := VectorColumn.fit(name, values, notes):
        return vectors
    values = without(values, missing)
    if values.isna().all():
        return UnusedColumn(name, "empty", "number" if holds_numbers(values.dtype) else "")
    column: ScalarColumn | None
    if values.dtype.kind in "mM":
        column = DateColumn(name, "ISO8601") if values.dtype.kind == "M" else DurationColumn(name)
    elif holds_numbers(values.dtype) and (values.dtype.kind == "f" or values.max() < _EXACT):
        compact = dates.compact_format(values.to_numpy(float, na_value=np.nan))
        column = DateColumn(name, compact) if compact else NumberColumn(name)
    else:
        is_declared = values.dtype.name == "category"
        values = Cells.from_series(values)
        column = None if is_declared else _scalar_column(name, values, day_first)
        if column is None:
            counts = values.counts()
            is_text = not is_declared and is_free_text(counts)
            remarks = [] if is_text else notes
            levels = CategoryColumn.from_counts(name, counts, is_declared, is_coded, remarks)
            levels = replace(levels, missing=missing)
            return TextColumn(name, levels, missing=missing) if is_text else levels
    return replace(column.fit(values, is_coded, notes), missing=missing)


def unused_column(
    name: Hashable, values: Any, reason: str, missing: tuple[str, ...], day_first: bool | None
) -> UnusedColumn:
    """Return a left-out column, with what an export needs to keep its place among the inputs."""
    unused = UnusedColumn(name, reason)
    with suppress(ColumnError):  # Nobody need resolve an ambiguity in a column that is not read.
        column = infer_column(name, values, [], missing, day_first)
        kind = column.kind if column.width else getattr(column, "input_kind", "")
        unused = replace(unused, input_kind=kind)
        if isinstance(column, NumberColumn) and np.ptp(numbers := column.read(values)) == 0:
            unused = replace(unused, constant=float(numbers[0]))
    return unused


def _plain_columns(frame: Any) -> dict[int, Column]:
    """Return the columns of numbers too small to be dates or long codes, by their positions."""
    positions = [k for k, dtype in enumerate(frame.dtypes) if holds_numbers(dtype)]
    names = frame.columns.tolist()
    numbers = numbers_at(frame, positions)
    are_plain = (np.fmin.reduce(numbers) < dates.FIRST_COMPACT) & (
        np.fmax.reduce(abs(numbers)) < _EXACT
    )
    have_missing: Any = np.isnan(numbers).any(axis=0)
    return {
        k: NumberColumn(names[k], marks_missing=bool(has_missing))
        for k, is_plain, has_missing in zip(positions, are_plain, have_missing, strict=True)
        if is_plain
    }


def _add_missing_codes(
    columns: dict[int, Column], frame: Any, declared: tuple[str, ...], notes: list[str]
) -> None:
    positions = [k for k in sorted(columns) if isinstance(columns[k], NumberColumn)]
    parsed, dtypes = frame.copy(deep=False), frame.dtypes.tolist()
    for k in positions:
        if not holds_numbers(dtypes[k]):
            parsed.isetitem(k, columns[k].read(frame.iloc[:, k]))
    numbers = numbers_at(parsed, positions)
    codes = find_missing_codes([columns[k].name for k in positions], numbers, declared, notes)
    for k, own in zip(positions, numbers.T, strict=True):
        if found := codes.get(columns[k].name):
            has_codes = bool(np.isin(own, numbers_among(found)).any())
            column: Any = columns[k]
            marks_missing = column.marks_missing or has_codes
            columns[k] = replace(column, missing=(*declared, *found), marks_missing=marks_missing)


def infer_columns(
    frame: Any,
    notes: list[str],
    missing: tuple[str, ...] = (),
    day_first: bool | None = None,
    as_codes: bool = False,
    finds_codes: bool = True,
) -> tuple[Column, ...]:
    """Return the fitted columns of a pandas frame, or raise an error with all its ambiguities."""
    names = frame.columns.tolist()
    columns = {} if missing else _plain_columns(frame)

    def infer_rest(day_first: bool | None) -> list[Ambiguity]:
        ambiguities: list[Ambiguity] = []
        for k in sorted(set(range(len(names))) - columns.keys()):
            with collecting(ambiguities):
                values = frame.iloc[:, k]
                columns[k] = infer_column(names[k], values, notes, missing, day_first, as_codes)
        return ambiguities

    ambiguities = infer_rest(day_first)
    dated = [column for column in columns.values() if isinstance(column, DateColumn)]
    orders = {dates.order_of(each.date_format) for each in dated} - {""}
    if ambiguities and day_first is None and len(orders) == 1:  # One table has one order.
        ambiguities = infer_rest(orders == {"dm"})
    if ambiguities:
        raise ColumnError(*ambiguities)
    if finds_codes:
        _add_missing_codes(columns, frame, missing, notes)
    return tuple(columns[k] for k in range(len(names)))
