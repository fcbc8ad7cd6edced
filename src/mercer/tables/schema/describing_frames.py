"""Decides how all of a frame's columns are read, with what one column can tell of another."""

from dataclasses import replace
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema import dates
from mercer.tables.schema.ambiguities import ColumnError, Doubt, collecting
from mercer.tables.schema.cells import Cells, numbers_among
from mercer.tables.schema.columns import Column
from mercer.tables.schema.describing import describe_column
from mercer.tables.schema.frames import holds_numbers, numbers_at
from mercer.tables.schema.messages import Note
from mercer.tables.schema.missing_codes import find_missing_codes


def _plain_columns(frame: Any, as_codes: bool) -> dict[int, Column]:
    """Small numbers are neither compact dates nor infinite, so most columns need no closer look."""
    positions = [k for k, dtype in enumerate(frame.dtypes) if holds_numbers(dtype)]
    names = frame.columns.tolist()
    numbers = numbers_at(frame, positions)
    are_plain = (np.fmin.reduce(numbers) < 1e7) & ~np.isinf(numbers).any(axis=0)
    have_gaps: Any = np.isnan(numbers).any(axis=0)
    return {
        k: Column(names[k], "number", marks_missing=bool(has_gaps), is_coded=as_codes)
        for k, is_plain, has_gaps in zip(positions, are_plain, have_gaps, strict=True)
        if is_plain
    }


def _with_codes(column: Column, codes: tuple[str, ...], values: Any, numbers: Floats) -> Column:
    """Add codes for a missing cell, also as the cells spell them: -999 may be (999) or -999 kg."""
    is_code = np.isin(numbers, numbers_among(codes))
    spellings = []
    if values is not None:
        spellings = sorted(Cells.of(values[is_code]).blanked(codes).counts())
    return replace(
        column,
        missing=(*column.missing, *codes, *spellings),
        marks_missing=column.marks_missing or bool(is_code.any()),
    )


def _add_missing_codes(
    columns: dict[int, Column], frame: Any, declared: tuple[str, ...], notes: list[Note]
) -> None:
    native = [k for k, dtype in enumerate(frame.dtypes) if holds_numbers(dtype)]
    others = sorted(columns.keys() - native)
    texts = {k: frame.iloc[:, k] for k in others if columns[k].kind == "number"}
    numbers = numbers_at(frame, native)
    if texts:
        numbers = np.column_stack([numbers, *(columns[k].read(texts[k]) for k in texts)])
    positions = [*native, *texts]
    codes = find_missing_codes([columns[k].name for k in positions], numbers, declared, notes)
    for k, own in zip(positions, numbers.T, strict=True):
        if found := codes.get(columns[k].name):
            columns[k] = _with_codes(columns[k], found, texts.get(k), own)


def describe_columns(
    frame: Any,
    notes: list[Note],
    missing: tuple[str, ...] = (),
    day_first: bool | None = None,
    as_codes: bool = False,
) -> tuple[Column, ...]:
    """Decide how to read each column of a pandas frame, or list all those that are in doubt."""
    names = frame.columns.tolist()
    words = tuple(word for word in missing if word)
    columns = {} if words else _plain_columns(frame, as_codes)

    def describe_rest(day_first: bool | None) -> list[Doubt]:
        doubts: list[Doubt] = []
        for k in sorted(set(range(len(names))) - columns.keys()):
            with collecting(doubts):
                values = frame.iloc[:, k]
                columns[k] = describe_column(names[k], values, notes, words, day_first, as_codes)
        return doubts

    doubts = describe_rest(day_first)
    orders = {dates.order_of(column.date_format) for column in columns.values()} - {""}
    if doubts and day_first is None and len(orders) == 1:  # One table has one order.
        doubts = describe_rest(orders == {"dm"})
    if doubts:
        raise ColumnError(*doubts)
    _add_missing_codes(columns, frame, missing, notes)
    return tuple(columns[k] for k in range(len(names)))
