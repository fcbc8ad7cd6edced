"""Converts a workbook's sheet to CSV text, whose title and header are then found as usual."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection
from functools import partial
from typing import IO, Any

from mercer.io.files import FilePath
from mercer.io.tables.names import key_of
from mercer.runtime.memory import check_room

_REFERENCE = re.compile(rb'((?:<|:)(?:c|mergeCell) [^>]*?\br(?:ef)?=")([A-Z\d:]+)"')
_CELL = re.compile(rb"([A-Z]+)(\d+)")
_TOP_ROWS = 100
_MAX_EMPTY_CELLS = 2**20


def _letters(position: int) -> bytes:
    return _letters((position - 1) // 26) + bytes([65 + (position - 1) % 26]) if position else b""


def _packed(sheet: bytes) -> tuple[bytes, list[int]]:
    """Close up empty rows and columns, if there are very many, and list the rows that are left."""
    cells = _CELL.findall(b" ".join(found[2] for found in _REFERENCE.finditer(sheet)))
    columns, rows = ({cell[k] for cell in cells} for k in (0, 1))
    width = max((int(column, 36) for column in columns), default=0)  # A little too many.
    if width * max(map(int, rows), default=0) < _MAX_EMPTY_CELLS + 100 * len(cells):
        return sheet, []
    ordered = sorted(columns, key=lambda column: (len(column), column))
    new_columns = {column: _letters(k) for k, column in enumerate(ordered, 1)}
    new_rows = {row: b"%d" % k for k, row in enumerate(sorted(rows, key=int), 1)}
    moved = partial(_CELL.sub, lambda cell: new_columns[cell[1]] + new_rows[cell[2]])
    sheet = _REFERENCE.sub(lambda found: found[1] + moved(found[2]) + b'"', sheet)
    return sheet, list(map(int, new_rows))


def _opened(path: FilePath) -> tuple[IO[bytes], list[list[int]]]:
    """Return the workbook with its sparse sheets packed, and the rows that each of those keeps.

    calamine fills the rectangle round a sheet's cells, so a far-off one would cost gigabytes.
    """
    with open(path, "rb") as stream:
        original = io.BytesIO(stream.read())
    if not zipfile.is_zipfile(original):
        return original, []
    copy = io.BytesIO()
    kept_rows = []
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(copy, "w") as archive:
        check_room(8 * sum(each.file_size for each in source.infolist()), f"Reading {path}")
        for name in source.namelist():
            content = source.read(name)
            if name.startswith("xl/worksheets/"):
                content, rows = _packed(content)
                if rows:
                    kept_rows.append(rows)
            archive.writestr(name, content)
    return copy, kept_rows


def _has_names(sheet: Any, expected: Collection[str]) -> bool:
    cells = {key_of(cell) for row in sheet.to_python(nrows=_TOP_ROWS) for cell in row}
    return cells.issuperset(map(key_of, expected))


def _filled_rows(sheet: Any, has_merges: bool) -> list[list[Any]]:
    """Return the rows, with each merged value in all its range, unless it is alone in its row.

    That is a title, and one that spans the table becomes a comment.
    """
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
        block = rows[top : bottom + 1]
        if not block or left >= len(block[0]) or (value := block[0][left]) == "":
            continue
        if sum(cell != "" for cell in block[0]) > 1:
            for row in block:
                row[left : right + 1] = [value] * len(row[left : right + 1])
        elif right - left + 1 >= sheet.width > 1:
            rows[top] = [f"# {value}"]
    return rows


def sheet_as_text(
    path: FilePath, sheet: str | None, expected: Collection[str]
) -> tuple[str, list[int]]:
    """Return the text, and the number of each line's row."""
    from python_calamine import CalamineError, CalamineWorkbook

    has_merges = not str(path).lower().endswith(".ods")  # calamine cannot list those of ODS.
    try:
        stream, kept_rows = _opened(path)
        stream.seek(0)
        book = CalamineWorkbook.from_filelike(stream)
        load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
        names = [n for n in book.sheet_names if sheet is None or key_of(n) == key_of(sheet)]
        sheets = [each for each in map(load, names) if each.height > 1]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise ValueError(f"it is not a workbook that can be read ({error})") from None
    if len(sheets) > 1:
        sheets = [each for each in sheets if _has_names(each, expected)]
    if len(sheets) != 1:
        raise ValueError(f"choose one of its sheets {book.sheet_names} that has rows, with --sheet")
    rows = _filled_rows(sheets[0], has_merges)
    places = next((kept for kept in kept_rows if len(kept) == len(rows)), range(1, len(rows) + 1))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    numbers = []
    for place, row in zip(places, rows, strict=True):
        cells = [str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in row]
        writer.writerow(cells if any(cells) else [])
        numbers += [place] * (1 + "".join(cells).count("\n"))
    return text.getvalue(), numbers
