"""Splits text into the rows and cells that its layout describes."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd

from mercer.io.tables.first_rows import WHITESPACE
from mercer.io.tables.layout import TextLayout
from mercer.io.tables.names import column_names, key_of
from mercer.tables.schema.messages import places
from mercer.tables.schema.number_marks import plain_number

Notify: TypeAlias = Callable[[str], None]
_NO_NUMBER = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "?"]
"""The commonest, which would otherwise make slow text of a column of numbers."""


def _ragged_row_error(place: str, word: str, layout: TextLayout) -> ValueError:
    advice = "Correct it, or settle the layout with --separator or --skip-rows"
    if word == "fewer" and layout.separator != WHITESPACE:
        advice = "Correct it, or add --pad-rows if only its last cells are missing"
    return ValueError(
        f"{place} has {word} than the {layout.width} cells of the first row, split at "
        f"{layout.separator!r}. {advice}"
    )


class _CellCounter:
    """Counts the cells of single rows, since pandas pads a short row without saying so."""

    def __init__(self, stream: IO[str], layout: TextLayout) -> None:
        lines: Iterator[str] = islice(stream, layout.lines_above, None)
        if layout.separator == WHITESPACE:
            lines = (" ".join(line.split()) for line in lines)
        self._rows = csv.reader(
            lines, delimiter=layout.separator, quotechar=layout.quote, skipinitialspace=True
        )
        self._n_read = 0
        self.first_row = 0
        """That of the chunk at hand."""

    def count(self, row: int) -> int:
        cells = next(islice(self._rows, self.first_row + row - self._n_read, None), [])
        self._n_read = self.first_row + row + 1
        return len(cells)


def _rows_of_data(
    chunk: Any, layout: TextLayout, counter: _CellCounter, pads_rows: bool, note: Notify
) -> Any:
    """Return the chunk without empty rows and comments. Refuse rows of the wrong length."""
    is_filled = chunk.notna().to_numpy()
    unit = chunk.index.name
    if is_filled[:, -1].any():
        raise _ragged_row_error(f"{unit} {chunk.index[is_filled[:, -1].argmax()]}", "more", layout)
    names = layout.names or []
    needed = max((k + 1 for k, name in enumerate(names) if name), default=layout.width)
    is_data = is_filled[:, :needed].any(axis=1)
    is_short = np.zeros(len(chunk), bool)
    firsts = chunk[0].to_numpy()
    for row in np.flatnonzero(is_data & ~is_filled[:, needed - 1]):
        count = counter.count(int(row))
        first = str(firsts[row])
        is_remark = first.startswith(("#", "%")) or (count == 1 < needed - 1 and " " in first)
        is_data[row] = count >= needed or not is_remark
        is_short[row] = count < needed and not is_remark
    if names and chunk[needed - 1].dtype.kind == "O":  # Files that were joined repeat the header.
        lasts = chunk[needed - 1]
        spellings = [cell for cell in lasts.unique() if str(cell).strip() == names[needed - 1]]
        for row in np.flatnonzero(lasts.isin(spellings)):
            cells = chunk.iloc[row, :needed].fillna("")
            is_data[row] = [str(cell).strip() for cell in cells] != names[:needed]
    if is_short.any():
        if not pads_rows or layout.separator == WHITESPACE:
            raise _ragged_row_error(places(chunk.index[is_short][:1]), "fewer", layout)
        note(f"Short rows are taken to lack their last cells ({places(chunk.index[is_short])}).")
    if (is_remark := is_filled.any(axis=1) & ~is_data).any():
        note(f"Remarks and repeated headers are left out ({places(chunk.index[is_remark])}).")
    return chunk.iloc[:, :-1][is_data]


def _note_swallowed_lines(values: Any, layout: TextLayout, note: Notify) -> None:
    for line, text in values[values.str.contains("\n", regex=False, na=False)][:20].items():
        if text.count(layout.separator) >= layout.width - 1 > 1:
            note(f"A quote in line {line} makes one cell of what look like several rows.")
            return


def _as_numbers(values: Any, decimal: str | None) -> Any:
    """Return numbers if all cells are, and none is a code; else text without thousands marks."""
    text = values.astype("string").str.strip()
    is_marked = text.str.contains(r"\d[^\w:/-]\d{3}|,", na=False)
    if is_marked.any():
        plain = {cell: plain_number(cell, decimal) for cell in text[is_marked].unique()}
        text[is_marked] = text[is_marked].map(plain)
    is_plain = text.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", na=True)
    if is_plain.all():
        return text.astype("float64" if text.hasnans or text.str.contains(r"\.").any() else "int64")
    return text


def _are_text(layout: TextLayout, names: list[str], as_text: Collection[str]) -> list[bool]:
    keys = set(map(key_of, as_text))
    are_text = [
        not holds_numbers or not keys.isdisjoint([key_of(name), str(k + 1)])
        for k, (name, holds_numbers) in enumerate(zip(names, layout.holds_numbers, strict=True))
    ]
    are_text[0] |= "first" in keys
    are_text[-1] |= "last" in keys
    return are_text


def text_chunks(
    stream: IO[str],
    copy: IO[str],
    layout: TextLayout,
    as_text: Collection[str],
    n_rows: int,
    pads_rows: bool,
    note: Notify,
    sheet_rows: Sequence[int] | None,
) -> Iterator[Any]:
    """Yield data frames of at most ``n_rows``, indexed by line. ``as_text`` keep their spelling.

    ``copy`` is a second stream of the same text. For a workbook, ``sheet_rows`` has each line's row
    in the sheet, or is empty if those are 1, 2, 3 and so on.
    """
    names = column_names(layout.names, layout.width)
    are_text = _are_text(layout, names, as_text)
    columns = range(layout.width)
    unit = "line" if sheet_rows is None else "row"
    counter = _CellCounter(copy, layout)
    for _ in range(layout.lines_above):
        stream.readline()
    # The spare last column catches the cells of rows that are too long.
    chunks = pd.read_csv(
        stream,
        sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
        quotechar=layout.quote,
        names=range(layout.width + 1),
        dtype={k: str for k in columns if are_text[k] or layout.may_be_codes[k]},
        decimal=layout.decimal or ".",
        na_values={k: [""] if text else _NO_NUMBER for k, text in enumerate([*are_text, True])},
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=n_rows,
    )
    try:
        for chunk in chunks:
            if not isinstance(chunk.index, pd.RangeIndex):
                raise _ragged_row_error(f"{unit} {layout.lines_above + 1}", "more", layout)
            counter.first_row = chunk.index.start
            positions = chunk.index + layout.lines_above
            chunk.index = pd.Index(
                np.take(sheet_rows, positions) if sheet_rows else positions + 1, name=unit
            )
            chunk = _rows_of_data(chunk, layout, counter, pads_rows, note)
            for k, dtype in enumerate(chunk.dtypes):
                if are_text[k]:
                    _note_swallowed_lines(chunk[k], layout, note)
                elif dtype.kind not in "biuf":
                    chunk[k] = _as_numbers(chunk[k], layout.decimal)
            chunk.columns = names
            yield chunk
    except (pd.errors.ParserError, csv.Error) as error:
        number = re.search(r"(line|row) (\d+)", str(error))
        if not number:
            raise ValueError(str(error)) from None
        line = int(number[2]) + layout.lines_above
        if number[1] == "line":
            raise _ragged_row_error(f"{unit} {line}", "more", layout) from None
        raise ValueError(f"{unit} {line + 1} opens a quote that is never closed") from None
