"""Reads text, Excel and Parquet tables, some rows at a time, each row indexed by its line."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import pandas as pd

from mercer.io.files import OPENERS, FilePath, read_line, reading
from mercer.io.tables import parquet
from mercer.io.tables.layout import (
    CHUNK_CELLS,
    WHITESPACE,
    Layout,
    ReadOptions,
    column_names,
    find_layout,
    key_of,
)
from mercer.preparation.number_marks import with_plain_numbers
from mercer.runtime.memory import check_room

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 2**20
_LIBSVM_LINE = re.compile(r"(\S+\s+)?(qid:\S+\s+)?\d+:[^\s,;\x22]+(\s+\d+:\S+)*\s*(#.*)?")
_TIME_OF_DAY = re.compile(r"\S*\s*\d\d?:\d\d([:,;]\S*)?")
FORMATS = dict.fromkeys(parquet.ENDINGS, "parquet") | dict.fromkeys(
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"
)


def _first_lines(stream: IO[str], path: FilePath, skipped: int = 0) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < skipped + _SAMPLE_LINES and (line := read_line(stream, path)):
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS * (1 if len(lines) > skipped + 10 else 64):
            break
    if any("\0" in line for line in lines):
        raise UnicodeError
    return lines


def format_of(path: FilePath, options: ReadOptions) -> str:
    """Return "parquet" or "excel" by the file's name, or else "libsvm" or "text" by its lines."""
    if known := options.format or FORMATS.get(Path(path).suffix.lower()):
        return known
    if Path(path).is_dir():
        return "parquet"
    if options.separator:
        return "text"
    with reading(path, options.encoding) as stream:
        lines = [line.strip() for line in _first_lines(stream, path)[:100]]
    lines = [line for line in lines if not line.startswith("#") and len(line.split()) > 1]
    pairs = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    is_libsvm = 2 * len(pairs) >= len(lines) and not all(map(_TIME_OF_DAY.fullmatch, pairs))
    return "libsvm" if is_libsvm else "text"


def _checked_cells(chunk: Any, layout: Layout, unit: str) -> Any:
    """Drop the empty rows, and refuse those whose cells may have slipped to other columns."""
    is_filled = chunk.notna().to_numpy()
    problems = {"more": is_filled[:, -1]}
    if layout.separator == WHITESPACE:
        problems["fewer"] = is_filled[:, 0] & ~is_filled[:, -2]
    for word, is_wrong in problems.items():
        if is_wrong.any():
            raise ValueError(_ragged(f"{unit} {chunk.index[is_wrong.argmax()]}", word, layout))
    return chunk.iloc[:, :-1][is_filled.any(axis=1)]


def _warn_of_swallowed_lines(values: Any, layout: Layout) -> None:
    for line, text in values[values.str.contains("\n", regex=False, na=False)][:20].items():
        if text.count(layout.separator) >= layout.width - 1 > 1:
            message = f"A quote in line {line} makes one cell of what look like several rows."
            warnings.warn(message, stacklevel=1)
            return


def _ragged(place: str, word: str, layout: Layout) -> str:
    return (
        f"{place} has {word} than the {layout.width} cells of the first row, split at "
        f"{layout.separator!r}. Correct it, or settle the layout with --separator or --skip-rows"
    )


def _text_chunks(
    open_text: Callable[[], AbstractContextManager[IO[str]]],
    path: FilePath,
    options: ReadOptions,
    expected: Collection[str],
    as_text: Collection[str],
    unit: str = "line",
) -> Iterator[Any]:
    with open_text() as stream:
        layout = find_layout(_first_lines(stream, path, options.skip_rows or 0), options, expected)
    names, text_keys = column_names(layout.names, layout.width), set(map(key_of, as_text))
    is_text = [
        not holds_numbers or not text_keys.isdisjoint([key_of(name), str(k + 1)])
        for k, (name, holds_numbers) in enumerate(zip(names, layout.holds_numbers, strict=True))
    ]
    is_text[0] |= "first" in text_keys
    is_text[-1] |= "last" in text_keys
    with open_text() as stream:
        for _ in range(layout.lines_above):
            stream.readline()
        # The spare last column catches the cells of rows that are too long.
        chunks = pd.read_csv(
            stream,
            sep=r"\s+" if layout.separator == WHITESPACE else layout.separator,
            names=range(layout.width + 1),
            dtype={k: str for k in range(layout.width) if is_text[k]},
            decimal=layout.decimal or ".",
            na_values=[""],
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=max(1000, CHUNK_CELLS // layout.width),
        )
        try:
            for chunk in chunks:
                if not isinstance(chunk.index, pd.RangeIndex):
                    raise ValueError(_ragged(f"{unit} {layout.lines_above + 1}", "more", layout))
                chunk.index = (chunk.index + layout.lines_above + 1).rename(unit)
                chunk = _checked_cells(chunk, layout, unit)
                for k, dtype in enumerate(chunk.dtypes):
                    if not is_text[k] and dtype.kind not in "biuf":
                        chunk[k] = with_plain_numbers(chunk[k], layout.decimal)
                    elif is_text[k]:
                        _warn_of_swallowed_lines(chunk[k], layout)
                chunk.columns = names
                chunk.attrs |= {"has_header": layout.names is not None, "decimal": layout.decimal}
                yield chunk
        except pd.errors.ParserError as error:
            number = re.search(r"(line|row) (\d+)", str(error))
            if not number:
                raise
            place = f"{unit} {int(number[2]) + layout.lines_above + (number[1] == 'row')}"
            unclosed = f"{place} opens a quote that is never closed"
            raise ValueError(
                _ragged(place, "more", layout) if number[1] == "line" else unclosed
            ) from None


def _sheet_as_text(path: FilePath, sheet: str | None) -> str:
    """A sheet has a title and a header just as text does, so it takes the same way in."""
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as archive:
        check_room(8 * sum(each.file_size for each in archive.infolist()), f"Reading {path}")
    try:
        with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
            book = CalamineWorkbook.from_filelike(stream)
            names = [n for n in book.sheet_names if sheet is None or key_of(n) == key_of(sheet)]
            sheets = [each for each in map(book.get_sheet_by_name, names) if each.height > 1]
    except CalamineError as error:
        raise ValueError(f"it is not a workbook that can be read ({error})") from None
    if len(sheets) != 1:
        raise ValueError(f"choose one of its sheets {book.sheet_names} that has rows, with --sheet")
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for row in sheets[0].to_python(skip_empty_area=False):
        writer.writerow(int(c) if isinstance(c, float) and c.is_integer() else c for c in row)
    return text.getvalue()


def stream_table(
    path: FilePath, options: ReadOptions, expected: Collection[str], as_text: Collection[str] = ()
) -> Iterator[Any]:
    """Yield data frames. ``expected`` names help find the header, and ``as_text`` keep spelling."""
    form = format_of(path, options)
    try:
        if form == "parquet":
            for piece in parquet.pieces_of(path):
                yield from piece.chunks()
        elif form == "excel":
            text, options = _sheet_as_text(path, options.sheet), replace(options, separator=",")
            yield from _text_chunks(
                partial(io.StringIO, text), path, options, expected, as_text, "row"
            )
        else:
            open_text = partial(reading, path, options.encoding)
            yield from _text_chunks(open_text, path, options, expected, as_text)
    except ValueError as error:
        if str(error).startswith(str(path)):
            raise
        raise ValueError(f"{path}: {str(error).strip()}") from None


def read_table(
    path: FilePath, options: ReadOptions, expected: Collection[str], as_text: Collection[str] = ()
) -> Any:
    """Return the whole table, if it fits in memory."""
    chunks, n_bytes = [], 0
    if Path(path).suffix.lower() not in OPENERS:
        check_room(Path(path).stat().st_size, f"Reading {path}")
    for chunk in stream_table(path, options, expected, as_text):
        chunks.append(chunk)
        n_bytes += 8 * chunk.size
        check_room(4 * n_bytes, f"Reading {path}")
    if not sum(map(len, chunks)):
        raise ValueError(f"{path} has no rows of data.")
    return pd.concat([chunk for chunk in chunks if len(chunk)])
