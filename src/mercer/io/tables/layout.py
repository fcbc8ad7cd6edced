"""Where a text table's cells are: its separator, its header and its first row."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from mercer.io.tables.headers import find_table, header_names, rank_as_names
from mercer.io.tables.names import key_of
from mercer.io.tables.records import find_separator, look_like_numbers, split_records, usual_width
from mercer.io.tables.shape import RowShape

CHUNK_CELLS = 2**20
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\{?)""")


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for a file. What is None is inferred."""

    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    last_line: int | None = None
    header: bool | None = None
    pad_rows: bool = False
    missing: Sequence[str] = ()
    """Words that stand for missing cells, and so make no heading."""
    known_marks: tuple[str, ...] = ()
    """The separator and the decimal mark of the training file, which go together."""


@dataclass(frozen=True)
class TextLayout:
    """How to split a text table. ``names`` has one for each cell, or is None with no header."""

    separator: str
    lines_above: int
    shape: RowShape
    names: list[str] | None
    header: tuple[list[str], ...] = ()
    """Its rows of cells, which files that were joined repeat."""
    remarks: tuple[int, ...] = ()
    """The lines above the table that are neither empty nor the one of names, from 0."""
    quote: str = '"'
    categorical: tuple[str, ...] = ()


def _arff_layout(lines: list[str], start: int) -> TextLayout:
    attributes = [found for line in lines[:start] if (found := _ATTRIBUTE.match(line))]
    names = [found[1].strip("'\"") for found in attributes]
    nominal = tuple(name for name, found in zip(names, attributes, strict=True) if found[2])
    if any(line.startswith("{") for line in lines[start:]):
        raise ValueError("it is sparse ARFF. Save it as CSV, or as LIBSVM text")
    quote = '"' if any(re.search('(^|,) *"', line) for line in lines[start:]) else "'"
    shape = RowShape([["" if name in nominal else "0" for name in names]], len(names), set())
    return TextLayout(",", start, shape, names, quote=quote, categorical=nominal)


def _has_row_names(names: list[str], body: list[list[str]], width: int) -> bool:
    """Say whether the first column holds row names, with no header of its own, as R writes it."""
    firsts = [cells[0] for cells in body]
    if len(names) != width - 1 or len(set(firsts)) < max(5, len(firsts)) or width < 3:
        return False
    is_counter = all(map(str.isdecimal, firsts)) and all(
        int(b) - int(a) == 1 for a, b in pairwise(firsts)
    )
    return all(cells[-1] for cells in body) and (is_counter or not look_like_numbers(firsts))


def find_layout(lines: list[str], options: ReadOptions, expected: Collection[str]) -> TextLayout:
    """Infer the layout from a file's first lines. The header may hold ``expected`` names."""
    if starts := [k + 1 for k, line in enumerate(lines) if line[:9].strip().lower() == "@data"]:
        return _arff_layout(lines, starts[0])
    skipped = options.skip_rows or 0
    keys = set(map(key_of, expected))
    separator = options.separator or find_separator(lines[skipped:], keys)
    records = list(split_records(lines[skipped:], separator, first_line=skipped))
    rows = [record.cells for record in records if any(record.cells)]
    if not rows:
        raise ValueError("it has no rows")
    shape = RowShape(rows, usual_width(rows)[0], keys, options.missing)
    is_placed = options.skip_rows is not None
    header, data = find_table(records, shape, separator, options.header, is_placed)
    start = header[-1].stop if header else data[0].start
    cells, body = [record.cells for record in header], [record.cells for record in data]
    names = header_names(cells, shape) if header else None
    if names and _has_row_names(names, body, shape.width):
        names = ["", *names]
    elif names and not any(any(row[len(names) :]) for row in body):
        names = names + [""] * (shape.width - len(names))  # A separator may end each row.
    main = max(header, key=lambda each: rank_as_names(each.cells, shape), default=None)
    above = (each for each in records if each.start < start and each is not main)
    remarks = tuple(each.start for each in above if any(each.cells))
    return TextLayout(separator, start, shape, names, tuple(cells), remarks)
