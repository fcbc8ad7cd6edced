"""Where a text table's cells are: its separator, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, pairwise

from mercer.preparation.cells import NO_NUMBER, folded, numbers_among
from mercer.preparation.number_marks import decimal_mark, either_way, looks_grouped
from mercer.preparation.quantities import CURRENCY

WHITESPACE = " "
MOST_COLUMNS = 50_000
CHUNK_CELLS = 2**20
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)
_DATA_CELL = re.compile(rf"(?i)[-+\N{{MINUS SIGN}}(\s]*(?:{CURRENCY})?[-\s]*[.,]?\d")
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_SPACED_NUMBERS = re.compile(r"\S*\d\.\d\S* +[-+]?[\d.]+")
_RULE = re.compile(r"[-=+:| ]*(---|===)[-=+:| ]*")
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\{?)""")
_MOST_TITLE_ROWS = 50

Row = tuple[int, list[str]]
"""How many lines have been read when a row ends, and its cells."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file. None leaves it to be worked out."""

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
class Layout:
    """``names`` has an entry for every cell of a row, or is None if there is no header."""

    separator: str
    lines_above: int
    width: int
    names: list[str] | None
    holds_numbers: list[bool]
    holds_digits: list[bool]
    """Whether a column may be of codes, whose leading zeros must be kept."""
    decimal: str | None
    quote: str = '"'
    categorical: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


def key_of(name: object) -> str:
    """Return a column's name as it is matched: whatever its case and spacing."""
    return folded(str(name))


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


def _rows(lines: list[str], separator: str) -> list[Row]:
    if separator == WHITESPACE:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # With the wrong separator, a quote may never close.
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and not _RULE.fullmatch("".join(cells)):
                rows.append((reader.line_num, cells))
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _n_expected(cells: list[str], expected: set[str]) -> int:
    return len(expected & set(map(key_of, cells)))


def _separator(lines: list[str], expected: set[str]) -> str:
    def merit(separator: str) -> tuple[bool, int, float, bool]:
        rows = _rows(lines, separator)
        width, count = _usual_width(rows)
        named = [(len(c), _n_expected(c, expected)) for _, c in rows[:_MOST_TITLE_ROWS]]
        found = max((n_names for _, n_names in named), default=0)
        if (
            width < 2
            or (found and all(n < 2 for n, n_names in named if n_names))
            or count < 0.3 * len(rows)
        ):
            return False, found, 0, False
        # Spaces may also be within cells, so they count only where they part numbers.
        cells = [cell for _, cells in rows[-20:] for cell in cells[:100]]
        n_numbers = sum("," not in cell and bool(_PLAIN_NUMBER.fullmatch(cell)) for cell in cells)
        is_numeric = n_numbers > 0.8 * len(cells)
        is_doubtful = sum(bool(_SPACED_NUMBERS.match(cell)) for cell in cells) > 0.2 * len(cells)
        is_doubtful |= separator == WHITESPACE and not is_numeric
        share = count / len(rows) * (0.7 if is_doubtful else 1)
        return True, found, share, is_numeric

    return max(_SEPARATORS, key=merit)


def _mostly(pattern: re.Pattern[str], cells: list[str]) -> bool:
    known = _known(cells)
    return 2 * sum(bool(pattern.match(cell)) for cell in known) > len(known)


def _columns(rows: list[Row], width: int) -> list[list[str]]:
    return [[cells[k] for _, cells in rows if k < len(cells)] for k in range(width)]


def _compared(cells: list[str], body: list[Row]) -> tuple[list[str], list[str]]:
    """Return a row's cells that stand above a column of numbers, and those that recur below."""
    pairs = list(zip(cells, _columns(body, len(cells)), strict=True))
    over_numbers = [cell for cell, column in pairs if _mostly(_DATA_CELL, column)]
    return over_numbers, [cell for cell, column in pairs if cell and cell in column]


def _known(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.casefold() not in NO_NUMBER]


def _is_scale(cells: list[str]) -> bool:
    """Say whether the numbers rise in even steps, as years above their columns do."""
    numbers = numbers_among(cells)
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    is_long = len(numbers) > 4 or (len(numbers) > 1 and 1900 <= numbers[0] <= 2100)
    return is_long and len(steps) == 1 and steps.pop() > 0


def _is_header(cells: list[str], body: list[Row], expected: set[str]) -> bool:
    """A header is unlike the rows below: it has words above numbers, or words that never recur."""
    if len(cells) > 2 and cells == [str(k) for k in range(len(cells))]:  # As pandas names them.
        return True
    over_numbers, recurring = map(_known, _compared(cells, [r for r in body if r[1] != cells]))
    if not all(map(_DATA_CELL.match, over_numbers)):
        return True
    if body and _is_scale(cells) and not _is_scale(body[0][1]) and not recurring:
        return True
    if 2 * _n_expected(cells, expected - set(map(key_of, recurring))) > len(expected):
        return True
    is_usual = 2 * len(recurring) > len(_known(cells))
    if over_numbers or is_usual or any(map(_PLAIN_NUMBER.fullmatch, cells)):
        return False
    if recurring and not _n_expected(cells, expected):
        raise ValueError(
            f"its first row could be names or data, since {recurring[0]!r} recurs below it. "
            "Say which, with --header or --no-header"
        )
    return True


def _first_row(rows: list[Row], width: int, expected: set[str]) -> int:
    """Return the first full row, unless a later one is plainly the header that was expected."""
    top = [cells for _, cells in rows[:_MOST_TITLE_ROWS]]
    filled = [sum(map(bool, cells)) for cells in top]
    for k, cells in enumerate(top):
        if _n_expected(cells, expected) and 2 * filled[k] > max(filled):
            body = [row for row in rows[k + 1 : k + 100] if row[1] != cells]
            over_numbers, recurring = _compared(cells, body)
            is_data = recurring or any(map(_PLAIN_NUMBER.fullmatch, over_numbers))
            if len(cells) >= width - 1 and not (is_data and k):
                return k
    for k, cells in enumerate(top):
        is_full = len(cells) >= width - (not top[-1][-1]) and 2 * filled[k] > max(filled)
        is_numbers = bool(_PLAIN_NUMBER.fullmatch(cells[0]))
        if (is_full and not cells[0].startswith("#")) or is_numbers:
            return k
    return 0


def _has_row_names(header: list[str], body: list[Row], width: int) -> bool:
    """R writes a name for each row, and none for that column."""
    firsts = [cells[0] for _, cells in body]
    if len(header) != width - 1 or len(set(firsts)) < max(5, len(firsts)) or width < 3:
        return False
    is_counter = all(map(str.isdecimal, firsts)) and all(
        int(b) - int(a) == 1 for a, b in pairwise(firsts)
    )
    return all(cells[-1] for _, cells in body) and (is_counter or not _mostly(_DATA_CELL, firsts))


def _holds_units(cells: list[str], body: list[Row]) -> bool:
    """Say whether a row has words, none of which recurs, and no number above several columns."""
    above, recurring = _compared(cells, body)
    has_words = bool(_known(above)) and not any(map(_DATA_CELL.match, above))
    return len(above) > 1 and has_words and not recurring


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


def _doubts_of_thousands(names: list[str], columns: list[list[str]], mark: str) -> tuple[str, ...]:
    """Other columns have shown the decimal mark, but a table may be joined from two sources."""
    return tuple(
        f"Column {name!r} has {either_way(column)[0]} beside whole numbers under 1,000. It is read "
        f"as a decimal, as in other columns. If {mark!r} parts thousands there, remove it."
        for name, column in zip(names, columns, strict=True)
        if looks_grouped(column, mark)
    )


def _may_be_codes(column: list[str]) -> bool:
    cells = _known(column)
    if not cells or not all(map(str.isdecimal, cells)):
        return False
    is_even = len(set(map(len, cells))) == 1 and len(cells[0]) > 2
    return is_even or any(cell[0] == "0" and cell != "0" for cell in cells)


def _arff_layout(lines: list[str], start: int) -> Layout:
    attributes = [found for line in lines[:start] if (found := _ATTRIBUTE.match(line))]
    names = [found[1].strip("'\"") for found in attributes]
    nominal = tuple(name for name, found in zip(names, attributes, strict=True) if found[2])
    if any(line.startswith("{") for line in lines[start:]):
        raise ValueError("it is sparse ARFF. Save it as CSV, or as LIBSVM text")
    quote = '"' if any(re.search('(^|,) *"', line) for line in lines[start:]) else "'"
    holds_numbers = [name not in nominal for name in names]
    no_codes = [False] * len(names)
    return Layout(",", start, len(names), names, holds_numbers, no_codes, ".", quote, nominal)


def find_layout(lines: list[str], options: ReadOptions, expected: Collection[str]) -> Layout:
    """Work out the layout from a file's first lines. The header may hold ``expected`` names."""
    if starts := [k + 1 for k, line in enumerate(lines) if line[:9].strip().lower() == "@data"]:
        return _arff_layout(lines, starts[0])
    if re.match(r'\s*\[?\s*\{\s*"', "".join(lines[:3])):
        raise ValueError("it is JSON. Save it as CSV or Parquet")
    skipped = options.skip_rows or 0
    keys = set(map(key_of, expected))
    separator = options.separator or _separator(lines[skipped : skipped + 200], keys)
    rows = _rows(lines[skipped:], separator)
    if not rows:
        raise ValueError("it has no rows")
    width = _usual_width(rows)[0]
    first = _first_row(rows, width, keys) if options.skip_rows is None else 0
    end, cells = rows[first]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(cells, rows[first + 1 : first + 100], keys)
    body = rows[first + has_header :]
    names = None
    remarks: tuple[str, ...] = ()
    if has_header and len(body) > 5 and _holds_units(body[0][1], body[1:100]):
        end = body.pop(0)[0]
        remarks = (f"Line {skipped + end} is read as a second line of the header.",)
    while has_header and _RULE.fullmatch("".join(lines[skipped + end :][:1]).strip()):
        end += 1
    if has_header:
        names = ["", *cells] if _has_row_names(cells, body, width) else cells
        # Cells under no name must be empty, as after a separator that ends each line.
        if not any(any(row[len(names) :]) for _, row in body):
            names += [""] * (width - len(names))
    width = len(names or []) or width
    columns = _columns(body, width)
    holds_numbers = [_mostly(_DATA_CELL, column) for column in columns]
    decimal = _decimal(list(compress(columns, holds_numbers)), separator, options)
    if decimal and not options.decimal and options.known_marks != (separator, decimal):
        remarks += _doubts_of_thousands(column_names(names, width), columns, decimal)
    if not has_header:
        end = rows[first - 1][0] if first else 0
    holds_digits = list(map(_may_be_codes, columns))
    return Layout(
        separator,
        skipped + end,
        width,
        names,
        holds_numbers,
        holds_digits,
        decimal,
        remarks=remarks,
    )
