"""Where a text table's cells are: its separator, its header and its decimal mark."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress

from mercer.io.tables.first_rows import (
    RULE,
    columns_of,
    find_separator,
    holds_numbers,
    known,
    split_rows,
    usual_width,
)
from mercer.io.tables.headers import first_row, has_row_names, holds_units, is_header
from mercer.io.tables.names import column_names, key_of
from mercer.tables.schema.number_marks import decimal_mark, either_way, looks_grouped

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
    header: bool | None = None
    pad_rows: bool = False
    expects_commas: bool = False
    """Whether decimal commas are likely, as after training on a file that had them."""
    known_marks: tuple[str, ...] = ()
    """The separator and the decimal mark of the training file, which go together."""


@dataclass(frozen=True)
class TextLayout:
    """How to split a text table. ``names`` has one for each cell, or is None with no header."""

    separator: str
    lines_above: int
    width: int
    names: list[str] | None
    holds_numbers: list[bool]
    may_be_codes: list[bool]
    """Whether a column may be of codes, whose leading zeros must be kept."""
    decimal: str | None
    quote: str = '"'
    categorical: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


def _decimal(columns: list[list[str]], separator: str, options: ReadOptions) -> str | None:
    if mark := options.decimal or decimal_mark(columns):
        return mark
    if options.known_marks[:1] == (separator,):
        return options.known_marks[1]
    for column in columns:
        is_likely = separator == ";" or options.expects_commas or looks_grouped(column, ".")
        if is_likely and (cells := either_way(column)):
            raise ValueError(
                f"a number such as {cells[0]!r} could have a decimal mark or a thousands "
                "mark. Say which is the decimal one, with --decimal . or --decimal ,"
            )
    return None


def _thousands_notes(names: list[str], columns: list[list[str]], mark: str) -> tuple[str, ...]:
    """Return a note for each column in which the decimal mark may separate thousands instead.

    A table may be joined from two sources.
    """
    return tuple(
        f"Column {name!r} has {either_way(column)[0]} beside whole numbers under 1,000. It is read "
        f"as a decimal, as in other columns. If {mark!r} parts thousands there, remove it."
        for name, column in zip(names, columns, strict=True)
        if looks_grouped(column, mark)
    )


def _may_be_codes(column: list[str]) -> bool:
    cells = known(column)
    if not cells or not all(map(str.isdecimal, cells)):
        return False
    is_even = len(set(map(len, cells))) == 1 and len(cells[0]) > 2
    return is_even or any(cell[0] == "0" and cell != "0" for cell in cells)


def _arff_layout(lines: list[str], start: int) -> TextLayout:
    attributes = [found for line in lines[:start] if (found := _ATTRIBUTE.match(line))]
    names = [found[1].strip("'\"") for found in attributes]
    nominal = tuple(name for name, found in zip(names, attributes, strict=True) if found[2])
    if any(line.startswith("{") for line in lines[start:]):
        raise ValueError("it is sparse ARFF. Save it as CSV, or as LIBSVM text")
    quote = '"' if any(re.search('(^|,) *"', line) for line in lines[start:]) else "'"
    return TextLayout(
        separator=",",
        lines_above=start,
        width=len(names),
        names=names,
        holds_numbers=[name not in nominal for name in names],
        may_be_codes=[False] * len(names),
        decimal=".",
        quote=quote,
        categorical=nominal,
    )


def find_layout(lines: list[str], options: ReadOptions, expected: Collection[str]) -> TextLayout:
    """Infer the layout from a file's first lines. The header may hold ``expected`` names."""
    if starts := [k + 1 for k, line in enumerate(lines) if line[:9].strip().lower() == "@data"]:
        return _arff_layout(lines, starts[0])
    if re.match(r'\s*\[?\s*\{\s*"', "".join(lines[:3])):
        raise ValueError("it is JSON. Save it as CSV or Parquet")
    skipped = options.skip_rows or 0
    keys = set(map(key_of, expected))
    separator = options.separator or find_separator(lines[skipped : skipped + 200], keys)
    rows = split_rows(lines[skipped:], separator)
    if not rows:
        raise ValueError("it has no rows")
    width = usual_width(rows)[0]
    first = first_row(rows, width, keys) if options.skip_rows is None else 0
    end, cells = rows[first]
    has_header = options.header
    if has_header is None:
        has_header = is_header(cells, rows[first + 1 : first + 100], keys)
    body = rows[first + 1 :] if has_header else rows[first:]
    names = None
    remarks: tuple[str, ...] = ()
    if has_header and len(body) > 5 and holds_units(body[0][1], body[1:100]):
        end = body.pop(0)[0]
        remarks = (f"Line {skipped + end} is read as a second line of the header.",)
    while has_header and RULE.fullmatch("".join(lines[skipped + end :][:1]).strip()):
        end += 1
    if has_header:
        names = ["", *cells] if has_row_names(cells, body, width) else cells
        # Cells under no name must be empty, as after a separator that ends each line.
        if not any(any(row[len(names) :]) for _, row in body):
            names += [""] * (width - len(names))
    width = len(names or []) or width
    columns = columns_of(body, width)
    are_numbers = [holds_numbers(column) for column in columns]
    decimal = _decimal(list(compress(columns, are_numbers)), separator, options)
    if decimal and not options.decimal and options.known_marks != (separator, decimal):
        remarks += _thousands_notes(column_names(names, width), columns, decimal)
    if not has_header:
        end = rows[first - 1][0] if first else 0
    return TextLayout(
        separator=separator,
        lines_above=skipped + end,
        width=width,
        names=names,
        holds_numbers=are_numbers,
        may_be_codes=list(map(_may_be_codes, columns)),
        decimal=decimal,
        remarks=remarks,
    )
