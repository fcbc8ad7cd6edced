"""Reads text, Excel and Parquet tables, some rows at a time, each row indexed by its line."""

import csv
import io
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import pandas as pd

from mercer.io.files import OPENERS, FilePath, read_line, reading
from mercer.io.tables import parquet
from mercer.io.tables.layout import CHUNK_CELLS, ReadOptions, find_layout
from mercer.io.tables.numbers import with_numbers
from mercer.io.tables.text_table import Notify, TextTable
from mercer.io.tables.workbook import sheet_as_text
from mercer.runtime.memory import check_room

_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**20
_LIBSVM_LINE = re.compile(r"(\S+\s+)?(qid:\S+\s+)?\d+:[^\s,;\x22]+(\s+\d+:\S+)*\s*(#.*)?")
_TIME_OF_DAY = re.compile(r"\S*\s*\d\d?:\d\d([:,;]\S*)?")
FORMATS = dict.fromkeys(parquet.ENDINGS, "parquet") | dict.fromkeys(
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"
)
_UNREAD_FORMATS = {
    "Feather or Arrow": rb"ARROW1|FEA1",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00",
    "SPSS": rb"\$FL[23]",
    "SAS": rb"\x00{12}\xc2\xea|HEADER RECORD\*",
    "HDF5": rb"\x89HDF",
    "NumPy": rb"\x93NUMPY",
    "SQLite": rb"SQLite format 3",
    "pickle": rb"\x80[\x02-\x05]",
    "JSON": rb'\s*\[?\s*\{\s*"',
}
"""How each one's bytes begin."""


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
    with open(path, "rb") as raw:
        start = raw.read(100)
    for name, pattern in _UNREAD_FORMATS.items():
        if re.match(pattern, start):
            raise ValueError(
                f"{path} is in {name} format, which is not read. Save it as CSV or Parquet."
            )
    if options.separator:
        return "text"
    with reading(path, options.encoding) as stream:
        lines = [line.strip() for line in _first_lines(stream, path)[:100]]
    lines = [line for line in lines if not line.startswith("#") and len(line.split()) > 1]
    pairs = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    is_libsvm = 2 * len(pairs) >= len(lines) and not all(map(_TIME_OF_DAY.fullmatch, pairs))
    return "libsvm" if is_libsvm else "text"


@contextmanager
def _errors_naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before an error in its contents."""
    try:
        yield
    except UnicodeError:  # ``reading`` has advice for these.
        raise
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


def _chunks(
    path: FilePath, options: ReadOptions, expected: Collection[str], note: Notify
) -> Iterator[Any]:
    """Yield data frames: Parquet's as they are, and others' of text."""
    if options.format == "parquet":
        for fragment in parquet.fragments_of(path):
            with _errors_naming(path):
                yield from fragment.chunks()
        return
    open_text: Callable[[], Any] = partial(reading, path, options.encoding)
    rows: list[int] = []
    if options.format == "excel":
        with _errors_naming(path):
            text, rows = sheet_as_text(path, options.sheet, expected)
        open_text = partial(io.StringIO, text)
    with open_text() as stream:
        lines = _first_lines(stream, path, options.skip_rows or 0)[: options.last_line]
    with open_text() as stream, _errors_naming(path):
        layout = find_layout(lines, options, expected)
        n_characters = 8 * max(CHUNK_CELLS, 1000 * layout.shape.width)
        for chunk in TextTable(layout, options, rows).chunks(stream, n_characters, note):
            chunk.attrs = {
                "has_header": layout.names is not None,
                "separator": layout.separator,
                "categorical": layout.categorical,
            }
            yield chunk


def _joined(chunks: Iterator[Any], n_cells: float, path: FilePath) -> Iterator[Any]:
    """Yield frames of over ``n_cells``, but for the last, if they fit in memory."""
    parts = []
    size = 0
    for chunk in filter(len, chunks):
        parts.append(chunk)
        size += chunk.size
        check_room(32 * size, f"Reading {path}")
        if size > n_cells:
            yield pd.concat(parts)
            parts, size = [], 0
    if parts:
        yield pd.concat(parts)


def stream_table(
    path: FilePath,
    options: ReadOptions,
    expected: Collection[str],
    as_text: Collection[str] = (),
    note: Notify = warnings.warn,
    n_cells: float = 0,
) -> Iterator[Any]:
    """Yield data frames. ``expected`` names help find the header, and ``as_text`` keep spelling."""
    options = replace(options, format=format_of(path, options))
    if options.format == "excel":
        options = replace(options, separator=",", known_marks=(",", "."))
    frame = None
    for frame in _joined(_chunks(path, options, expected, note), n_cells, path):
        if options.format != "parquet":
            with _errors_naming(path):
                frame = with_numbers(frame, as_text, options, note)
            options = replace(options, known_marks=frame.attrs["marks"] or options.known_marks)
        yield frame
    if frame is None:
        raise ValueError(f"{path} has no rows of data.")


def read_table(
    path: FilePath,
    options: ReadOptions,
    expected: Collection[str],
    as_text: Collection[str] = (),
    note: Notify = warnings.warn,
) -> Any:
    """Return the whole table, if it fits in memory."""
    if Path(path).suffix.lower() not in OPENERS:
        check_room(Path(path).stat().st_size, f"Reading {path}")
    (frame,) = stream_table(path, options, expected, as_text, note, math.inf)
    return frame
