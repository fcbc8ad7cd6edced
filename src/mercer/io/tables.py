"""Reads text, Excel and Parquet tables, some rows at a time, each row indexed by its line."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd

from mercer.io.files import OPENERS, FilePath, read_line, reading
from mercer.io.layout import WHITESPACE, Layout, ReadOptions, find_layout, key_of
from mercer.io.number_marks import with_plain_numbers
from mercer.runtime.memory import check_room

MOST_COLUMNS = 50_000
_CHUNK_CELLS, _SAMPLE_LINES, _SAMPLE_CHARACTERS = 2**20, 1000, 2**20
_LIBSVM_LINE = re.compile(r"(\S+\s+)?(qid:\S+\s+)?\d+:\S+(\s+\d+:\S+)*\s*(#.*)?")
_TIME_OF_DAY = re.compile(r"\S*\s*\d\d?:\d\d([:,;]\S*)?")
_FORMATS = {".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys(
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
    if known := options.format or _FORMATS.get(Path(path).suffix.lower()):
        return known
    if Path(path).is_dir():
        return "parquet"
    with reading(path, options.encoding) as stream:
        lines = [line.strip() for line in _first_lines(stream, path)[:100]]
    lines = [line for line in lines if not line.startswith("#") and len(line.split()) > 1]
    pairs = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    is_libsvm = 2 * len(pairs) >= len(lines) and not all(map(_TIME_OF_DAY.fullmatch, pairs))
    return "libsvm" if is_libsvm else "text"


def column_names(given: list[str] | None, width: int) -> list[str]:
    """Return the header's names, trimmed, with one made up for each column that has none."""
    if width > MOST_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MOST_COLUMNS:,}")
    names = [
        " ".join(name.split()) or f"column_{k + 1}" for k, name in enumerate(given or [""] * width)
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}. Rename one")
    return names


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


def _ragged(place: str, word: str, layout: Layout) -> str:
    return (
        f"{place} has {word} than the {layout.width} cells of the others, split at "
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
        not holds_numbers or key_of(name) in text_keys
        for name, holds_numbers in zip(names, layout.holds_numbers, strict=True)
    ]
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
            chunksize=max(1000, _CHUNK_CELLS // layout.width),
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
                chunk.columns, chunk.attrs["has_header"] = names, layout.names is not None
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

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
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


def _parquet_chunks(path: FilePath) -> Iterator[Any]:
    from pyarrow import parquet

    files, n_rows = parquet_files(path), 0
    for file in files:
        with parquet.ParquetFile(file) as source:
            for batch in source.iter_batches(max(1000, _CHUNK_CELLS // max(1, len(source.schema)))):
                chunk = batch.to_pandas(ignore_metadata=True, date_as_object=False)
                folders = file.relative_to(path).parts[:-1]  # Such as year=2024.
                for key, _, value in (name.partition("=") for name in folders if "=" in name):
                    chunk[key] = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
                chunk.columns = column_names(list(chunk.columns), chunk.shape[1])
                chunk.index = pd.RangeIndex(n_rows + 1, n_rows + 1 + len(chunk), name="row")
                n_rows += len(chunk)
                yield chunk


def parquet_files(path: FilePath) -> list[Path]:
    """Return the file, or a folder's files with part 2 before part 10."""
    if not Path(path).is_dir():
        return [Path(path)]
    files = [
        file for file in Path(path).rglob("*") if _FORMATS.get(file.suffix.lower()) == "parquet"
    ]
    if not files:
        raise ValueError("it is a folder with no .parquet file in it")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def stream_table(
    path: FilePath, options: ReadOptions, expected: Collection[str], as_text: Collection[str] = ()
) -> Iterator[Any]:
    """Yield data frames. ``expected`` names help find the header, and ``as_text`` keep spelling."""
    form = format_of(path, options)
    try:
        if form == "parquet":
            yield from _parquet_chunks(path)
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
