"""Splits text into the rows and cells that its layout describes."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, takewhile, tee
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow

from mercer.io.tables.headers import second_table_error
from mercer.io.tables.layout import ReadOptions, TextLayout
from mercer.io.tables.names import column_names
from mercer.io.tables.records import (
    NUMBER_START,
    WHITESPACE,
    read_block,
    row_bounds,
    single_spaced,
    split_records,
)
from mercer.io.tables.shape import LineKind
from mercer.tables.schema.messages import places

Notify: TypeAlias = Callable[[str], None]
_Split: TypeAlias = tuple[Any, Any, dict[int, list[str]]]
"""An Arrow table, the lines at which its rows start and end, and the rows of other lengths."""


def mask(values: Any) -> Any:
    """Return Arrow's booleans as NumPy's, with False for null."""
    return np.asarray(values.fill_null(False))


class TextTable:
    """Reads the lines below a header. Rows with numbers are data, and the rest are judged singly.

    For a workbook, ``sheet_rows`` has each line's row in the sheet.
    """

    def __init__(self, layout: TextLayout, options: ReadOptions, sheet_rows: Sequence[int]) -> None:
        self._layout, self._shape, self._options = layout, layout.shape, options
        self._sheet_rows = sheet_rows
        self._names = column_names(layout.names, len(layout.names or []) or layout.shape.width)
        named = [k + 1 for k, name in enumerate(layout.names or []) if name]
        self._n_needed = max(named, default=len(self._names))
        self._n_read = self._end_of_data = layout.lines_above
        self._remarks = list(layout.remarks)
        self._short: list[int] = []
        self._gap: list[tuple[int, LineKind, list[str]]] = []
        """The lines since the last row of data."""

    def chunks(self, stream: IO[str], n_characters: int, note: Notify) -> Iterator[Any]:
        """Yield data frames of text, each row indexed by its line. Then note the other lines.

        A line of bare separators is a row if data follow it, so that an output stays in step.
        """
        if self._options.last_line:
            stream = io.StringIO("".join(islice(stream, self._options.last_line)))
        for _ in range(self._n_read):
            stream.readline()
        while text := read_block(stream, n_characters, self._layout.quote):
            n_lines = text.count("\n") + (text[-1] != "\n")
            split = self._split_quickly(text, n_lines)
            table, bounds, misfits = split or self._split(chain(io.StringIO(text), stream), n_lines)
            self._n_read = bounds[-1]
            self._check_quotes(table, bounds, misfits)
            frame = table.to_pandas(use_threads=False).set_axis(bounds[:-1])
            frame = frame.reindex(self._data_lines(table, bounds, misfits))
            yield frame.set_axis(self._index(frame.index))
        # A heading has a table below it, so words just below the last numbers are a row too.
        if last := {line: cells for line, _, cells in takewhile(self._may_be_row, self._gap)}:
            frame = pd.DataFrame(last.values(), self._index(list(last)), self._names)
            yield frame.mask(frame == "")
            self._gap = self._gap[len(last) :]
        if self._short:
            where = places(self._index(self._short))
            note(f"Short rows are taken to lack their last cells ({where}).")
        if others := self._remarks + [line for line, kind, _ in self._gap if kind != "empty"]:
            where = places(self._index(others))
            text = f"Titles, remarks and other lines that are not rows are passed over ({where})."
            advice = " If the header took a row of words, name them with --missing."
            note(text + advice * (len(self._layout.header) > 1))

    def _may_be_row(self, entry: tuple[int, LineKind, list[str]]) -> bool:
        return entry[1] == "heading" and len(entry[2]) == len(self._names)

    def _index(self, lines: Any) -> Any:
        numbers = [self._sheet_rows[k] for k in lines] if self._sheet_rows else np.add(lines, 1)
        return pd.Index(numbers, name="row" if self._sheet_rows else "line")

    def _split_quickly(self, text: str, n_lines: int) -> _Split | None:
        """Split the lines with Arrow, if its rows have the right length and plain quotes."""
        separator, quote = self._layout.separator, self._layout.quote
        if separator == WHITESPACE and any(gap in text for gap in ("  ", "\t", " \n", "\n ")):
            text = "".join(map(single_spaced, io.StringIO(text)))
        with suppress(ValueError):
            table = arrow.read_csv(
                pa.py_buffer(content := text.encode()),
                arrow.ReadOptions(
                    use_threads=False, column_names=self._names, block_size=len(content) + 1
                ),
                arrow.ParseOptions(delimiter=separator, quote_char=quote, newlines_in_values=True),
                arrow.ConvertOptions(
                    column_types=dict.fromkeys(self._names, pa.large_string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
            bounds = np.arange(n_lines + 1)
            has_breaks = len(table) < n_lines or "\n" in str(table.columns[-1][-1])
            # Arrow forgives a stray quote, and keeps one that follows a space.
            if quote in text and (has_breaks or " " + quote in text):
                bounds = row_bounds(content, separator, quote)
            if len(bounds) == len(table) + 1:
                return table, self._n_read + bounds, {}
        return None

    def _split(self, lines: Iterator[str], n_lines: int) -> _Split:
        """Split ``n_lines`` of any form, and as many more as finish the last row."""
        layout, first, width = self._layout, self._n_read, len(self._names)
        lines, copy = tee(lines)
        records = []
        for record in split_records(lines, layout.separator, first, quotechar=layout.quote):
            records.append(record)
            if len(own := list(islice(copy, record.stop - record.start))) > 1:
                try:
                    next(split_records(own, layout.separator, quotechar=layout.quote, strict=True))
                except csv.Error:
                    number = record.start + 1
                    raise ValueError(f"line {number} opens a quote that is never closed") from None
            if record.stop >= first + n_lines:
                break
        rows = [record.cells for record in records]
        misfits = {k: cells for k, cells in enumerate(rows) if len(cells) != width}
        for k, cells in misfits.items():
            rows[k] = (cells + [""] * width)[:width]
        columns = [pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True)]
        columns = [pc.if_else(pc.equal(cells, ""), None, cells) for cells in columns]
        bounds = np.array([first, *(record.stop for record in records)])
        return pa.table(columns, self._names), bounds, misfits

    def _check_quotes(self, table: Any, bounds: Any, misfits: dict[int, list[str]]) -> None:
        """Refuse cells of several lines if, in all of them, nearly every line would be a row."""
        separator, shape = self._layout.separator, self._shape
        long = np.flatnonzero(np.diff(bounds) > 1).tolist()
        for row in long:
            cells = misfits.get(row) or [column[row].as_py() or "" for column in table.columns]
            lines = (line.split(separator) for line in separator.join(cells).split("\n"))
            if np.mean([shape.is_like_row(list(map(str.strip, each))) for each in lines]) < 0.8:
                return
        if long:
            number = bounds[long[0]] + 1
            raise ValueError(f"a quote in line {number} makes one cell of several rows")

    def _odd_rows(self, table: Any) -> list[int]:
        """Return the rows that may not be data: a quick test that clears nearly all others."""
        rows = np.arange(len(table))
        for cells in compress(table.columns, self._shape.are_numbers):
            if len(rows):
                rows = rows[~mask(pc.match_substring_regex(cells.take(rows), NUMBER_START.pattern))]
        is_filled = np.array([cells.is_valid() for cells in table.take(rows).columns]).astype(bool)
        has_word = np.any(list(compress(is_filled, self._shape.are_numbers)), axis=0)
        is_odd = mask(pc.starts_with(table[0], "#")) | mask(pc.starts_with(table[0], "%"))
        is_odd[rows] |= has_word | (is_filled.sum(axis=0) < min(2, self._shape.most_filled))
        lasts = pc.utf8_trim_whitespace(table[self._n_needed - 1])
        names = [name for cells in self._layout.header for name in cells[self._n_needed - 1 :]]
        is_odd |= np.asarray(pc.is_in(lasts, pa.array(names, pa.large_string())))
        return is_odd.nonzero()[0].tolist()

    def _data_lines(self, table: Any, bounds: Any, misfits: dict[int, list[str]]) -> Any:
        """Return the lines at which rows of data start."""
        odd = sorted({*self._odd_rows(table), *misfits})
        parts = []
        due = 0
        for row, values in zip(odd, table.take(np.array(odd, int)).to_pylist(), strict=True):
            parts += self._take(bounds[due : row + 1])
            cells = misfits.get(row, [(cell or "").strip() for cell in values.values()])
            kind = self._kind_of(bounds[row], cells)
            due = row if kind == "data" else row + 1
            if kind != "data":
                self._gap.append((bounds[row], kind, cells))
        return np.concatenate([bounds[:0], *parts, *self._take(bounds[due:])])

    def _take(self, bounds: Any) -> list[Any]:
        """Close the gap above a run of data. Return the lines of its empty rows, and the run's."""
        if len(bounds) < 2:
            return []
        empty: list[int] = []
        for line, kind, cells in self._gap:
            if kind == "heading":
                raise second_table_error(line + 1, self._end_of_data)
            is_row = kind == "empty" and len(cells) >= self._n_needed
            (empty if is_row else self._remarks).append(line)
        self._gap, self._end_of_data = [], bounds[-1]
        return [np.array(empty, int), bounds[:-1]]

    def _kind_of(self, line: int, cells: list[str]) -> LineKind:
        """Return what an odd row is. Refuse one of the wrong length."""
        header, gap = self._layout.header, self._gap
        if cells in header:  # Files that were joined repeat it, with nothing between.
            return "remark" if all(each in header for _, _, each in gap) else "heading"
        above = gap[-1][1] if gap and gap[-1][2] not in header else "data"
        kind = self._shape.kind_of(cells, above)
        is_short = len(cells) < self._n_needed
        if kind != "data" or not (is_short or any(cells[len(self._names) :])):
            return kind
        if gap and above != "empty" and len(gap[-1][2]) == len(cells):
            raise second_table_error(gap[-1][0] + 1, self._end_of_data)
        advice = "settle the layout with --separator, --skip-rows or --last-line"
        if is_short and self._layout.separator != WHITESPACE:
            if self._options.pad_rows:
                self._short.append(line)
                return kind
            advice = "add --pad-rows if only its last cells are missing, or --last-line"
        raise ValueError(
            f"{places(self._index([line]))} has {'fewer' if is_short else 'more'} than the "
            f"{len(self._names)} cells of the first row, split at {self._layout.separator!r}. "
            f"Correct it, or {advice}"
        )
