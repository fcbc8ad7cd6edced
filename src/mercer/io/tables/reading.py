"""Reads text, Excel and Parquet tables, some rows at a time, each row indexed by its line."""

import io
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
from mercer.io.tables.text_table import Notify, text_chunks
from mercer.io.tables.workbook import sheet_as_text
from mercer.runtime.memory import check_room

_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**20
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


@contextmanager
def _errors_naming(path: FilePath) -> Iterator[None]:
    """Put the file's name before an error in its contents."""
    try:
        yield
    except UnicodeError:  # ``reading`` has advice for these.
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


def stream_table(
    path: FilePath,
    options: ReadOptions,
    expected: Collection[str],
    as_text: Collection[str] = (),
    note: Notify = warnings.warn,
) -> Iterator[Any]:
    """Yield data frames. ``expected`` names help find the header, and ``as_text`` keep spelling."""
    form = format_of(path, options)
    if form == "parquet":
        for fragment in parquet.fragments_of(path):
            with _errors_naming(path):
                yield from fragment.chunks()
        return
    open_text: Callable[[], Any] = partial(reading, path, options.encoding)
    rows = None
    if form == "excel":
        with _errors_naming(path):
            text, rows = sheet_as_text(path, options.sheet, expected)
        options = replace(options, separator=",", known_marks=(",", "."))
        open_text = partial(io.StringIO, text)
    with open_text() as stream:
        lines = _first_lines(stream, path, options.skip_rows or 0)
    with open_text() as stream, open_text() as copy, _errors_naming(path):
        layout = find_layout(lines, options, expected)
        for remark in layout.remarks:
            note(remark)
        n_rows = max(1000, CHUNK_CELLS // layout.width)
        for chunk in text_chunks(
            stream, copy, layout, as_text, n_rows, options.pad_rows, note, rows
        ):
            chunk.attrs |= {
                "has_header": layout.names is not None,
                "marks": (layout.separator, layout.decimal) if layout.decimal else (),
                "categorical": layout.categorical,
            }
            yield chunk


def read_table(
    path: FilePath,
    options: ReadOptions,
    expected: Collection[str],
    as_text: Collection[str] = (),
    note: Notify = warnings.warn,
) -> Any:
    """Return the whole table, if it fits in memory."""
    chunks = []
    n_bytes = 0
    if Path(path).suffix.lower() not in OPENERS:
        check_room(Path(path).stat().st_size, f"Reading {path}")
    for chunk in stream_table(path, options, expected, as_text, note):
        chunks.append(chunk)
        n_bytes += 8 * chunk.size
        check_room(4 * n_bytes, f"Reading {path}")
    if not sum(map(len, chunks)):
        raise ValueError(f"{path} has no rows of data.")
    return pd.concat([chunk for chunk in chunks if len(chunk)])
