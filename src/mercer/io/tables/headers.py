"""Finds a table among a file's first rows: the longest run of data, and the header above it."""

from collections import Counter
from itertools import compress, pairwise, zip_longest

from mercer.io.tables.names import key_of, n_expected
from mercer.io.tables.records import (
    BARE_NUMBER,
    COMMENT_MARKS,
    WHITESPACE,
    TextRecord,
    known,
    look_like_numbers,
)
from mercer.io.tables.shape import DASHES, LineKind, RowShape
from mercer.tables.schema.cells import numbers_among


def _is_scale(cells: list[str]) -> bool:
    """Say whether the numbers rise in even steps, as years or positions above their columns do."""
    numbers = numbers_among(cells)
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    is_long = len(numbers) > 4 or (len(numbers) > 1 and 1900 <= numbers[0] <= 2100)
    is_positions = len(cells) > 2 and cells == [str(k) for k in range(len(cells))]
    return is_positions or (is_long and len(steps) == 1 and steps.pop() > 0)


def _first_row_error(reason: str) -> ValueError:
    advice = "Say which, with --header or --no-header"
    return ValueError(f"its first row could be names or data, since {reason}. {advice}")


def _starts_with_names(rows: list[list[str]], shape: RowShape) -> bool:
    """Say whether the first row is a header: words above numbers, or words that never recur."""
    cells, expected = rows[0], shape.expected
    pairs = zip(cells, shape.counts, strict=False)
    recurring = known(cell for cell, counts in pairs if counts[cell] > 1)
    if len(rows) > 1 and _is_scale(cells) and not _is_scale(rows[1]):
        return True
    if words := shape.words(cells):
        numbers = numbers_among(list(compress(cells, shape.are_numbers)))
        is_sorted = sorted(numbers) in (numbers, numbers[::-1])  # As years or wavelengths are.
        if len(numbers) <= len(words) or is_sorted or n_expected(words, expected):
            return True
        raise _first_row_error(f"it has {words[0]!r} among numbers")
    if 2 * n_expected(cells, expected - set(map(key_of, recurring))) > len(expected):
        return True
    is_usual = 2 * len(recurring) > len(known(cells))
    if is_usual or any(shape.are_numbers) or any(map(BARE_NUMBER.fullmatch, cells)):
        return False
    if recurring and not n_expected(cells, expected):
        raise _first_row_error(f"{recurring[0]!r} recurs below it")
    return True


def second_table_error(line: int, last_line: int) -> ValueError:
    """Return the error for a table that starts at ``line``, after one that ends at the other."""
    return ValueError(
        f"a second table starts at line {line}. Read the first with --last-line {last_line}, "
        f"or the second with --skip-rows {line - 1}"
    )


def _may_be_first(cells: list[str], below: list[str], shape: RowShape, separator: str) -> bool:
    """Say whether a table could start with a row. A header may be longer, or lack row names."""
    if not any(cells) or DASHES.fullmatch("".join(cells)):
        return False
    if cells[0].startswith(COMMENT_MARKS) and shape.kind_of(cells, "data") == "remark":
        return separator != WHITESPACE and len(cells) == shape.width and all(cells)
    is_named = n_expected(cells, shape.expected) > 0
    if len(cells) == shape.width:
        return is_named or shape.has_number(cells) or 2 * sum(map(bool, cells)) > shape.most_filled
    if separator == WHITESPACE:
        return len(cells) + 1 == shape.width == len(below)
    is_close = len(cells) + 1 >= shape.width and len(below) >= shape.width
    return len(cells) > 1 and (is_named or is_close)


def _is_row(cells: list[str], shape: RowShape) -> bool:
    """Say whether a line above the table has numbers, as a row of this or another would."""
    has_numbers = shape.has_number(cells) if len(cells) == shape.width else look_like_numbers(cells)
    return has_numbers and not cells[0].startswith(COMMENT_MARKS)


def rank_as_names(cells: list[str], shape: RowShape) -> tuple[int, bool, int]:
    """Rank a line as the one that names the columns."""
    fits = len(cells) == shape.width and not cells[0].startswith("# ")
    return n_expected(cells, shape.expected), fits, list(Counter(known(cells)).values()).count(1)


def _has_names(header: list[TextRecord], shape: RowShape) -> bool:
    """Say whether some line gives most columns a name of their own."""
    return any(2 * rank_as_names(each.cells, shape)[2] > shape.most_filled for each in header)


def find_table(
    records: list[TextRecord],
    shape: RowShape,
    separator: str,
    has_header: bool | None,
    is_placed: bool,
) -> tuple[list[TextRecord], list[TextRecord]]:
    """Return the header and the data of the longest run, or of the first if ``is_placed``."""
    rows = [record.cells for record in records]
    starts = (
        k
        for k, (cells, below) in enumerate(pairwise([*rows, []]))
        if (is_placed and any(cells)) or _may_be_first(cells, below, shape, separator)
    )
    first = next(starts, 0)
    if has_header is False:
        return [], records[first:]
    kind: LineKind = "heading" if has_header or _starts_with_names(rows[first:], shape) else "data"
    runs = [([records[first]], []) if kind == "heading" else ([], [records[first]])]
    for record in records[first + 1 :]:
        above, (header, data) = kind, runs[-1]
        if above == "data" and any(record.cells == each.cells for each in header):
            continue
        kind = shape.kind_of(record.cells, above)
        if above == "heading" and _is_scale(record.cells) and not _has_names(header, shape):
            kind = "heading"
        if kind == "data":
            data.append(record)
        elif kind == "heading":
            ranks = [rank_as_names(each.cells, shape) for each in (record, *header[:1])]
            is_units = not data and ranks[0] < ranks[1]
            if above == "heading" or is_units:
                header.append(record)
            else:
                runs.append(([record], []))
    header, data = runs[0] if is_placed else max(runs, key=lambda run: len(run[1]))
    start = (header + data)[0].start
    others = [each for each in records if each.start < start and _is_row(each.cells, shape)]
    if len(others) > min(10, 2 + len(data) / 10):  # A few rows are a box of details.
        raise second_table_error(start + 1, others[-1].stop)
    return header, data


def header_names(header: list[list[str]], shape: RowShape) -> list[str]:
    """Return each column's cell in the main line or, if that is no name, its cells joined.

    A column that the user or the model calls by either keeps that name.
    """
    lines = [cells for cells in header if not DASHES.fullmatch("".join(cells))] or header
    main = max(range(len(lines)), key=lambda k: rank_as_names(lines[k], shape))
    columns = [list(column) for column in zip_longest(*lines, fillvalue="")]
    for left, column in pairwise(columns):  # A group's heading stands for the cells to its right.
        if column[-1]:
            column[:-1] = [cell or left[k] for k, cell in enumerate(column[:-1])]
    counts = Counter(column[main] for column in columns)
    names = []
    for column in columns:
        cell, joined = column[main], " ".join(dict.fromkeys(known(column) or column[main:][:1]))
        is_name = cell and counts[cell] == 1 and key_of(joined) not in shape.expected
        names.append(cell if is_name else joined)
    return names
