"""Finds where a table starts, and whether its first rows name the columns."""

from itertools import pairwise

from mercer.io.tables.first_rows import (
    BARE_NUMBER,
    DATA_CELL,
    MAX_TITLE_ROWS,
    Row,
    columns_of,
    holds_numbers,
    known,
    n_expected,
)
from mercer.io.tables.names import key_of
from mercer.tables.schema.cells import numbers_among


def _compared(cells: list[str], body: list[Row]) -> tuple[list[str], list[str]]:
    """Return a row's cells that stand above a column of numbers, and those that recur below."""
    pairs = list(zip(cells, columns_of(body, len(cells)), strict=True))
    over_numbers = [cell for cell, column in pairs if holds_numbers(column)]
    return over_numbers, [cell for cell, column in pairs if cell and cell in column]


def _is_scale(cells: list[str]) -> bool:
    """Say whether the numbers rise in even steps, as years above their columns do."""
    numbers = numbers_among(cells)
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    is_long = len(numbers) > 4 or (len(numbers) > 1 and 1900 <= numbers[0] <= 2100)
    return is_long and len(steps) == 1 and steps.pop() > 0


def is_header(cells: list[str], body: list[Row], expected: set[str]) -> bool:
    """Say whether a row is a header: it has words above numbers, or words that never recur."""
    if len(cells) > 2 and cells == [str(k) for k in range(len(cells))]:  # As pandas names them.
        return True
    over_numbers, recurring = map(known, _compared(cells, [r for r in body if r[1] != cells]))
    if not all(map(DATA_CELL.match, over_numbers)):
        return True
    if body and _is_scale(cells) and not _is_scale(body[0][1]) and not recurring:
        return True
    if 2 * n_expected(cells, expected - set(map(key_of, recurring))) > len(expected):
        return True
    is_usual = 2 * len(recurring) > len(known(cells))
    if over_numbers or is_usual or any(map(BARE_NUMBER.fullmatch, cells)):
        return False
    if recurring and not n_expected(cells, expected):
        raise ValueError(
            f"its first row could be names or data, since {recurring[0]!r} recurs below it. "
            "Say which, with --header or --no-header"
        )
    return True


def first_row(rows: list[Row], width: int, expected: set[str]) -> int:
    """Return the position of the first full row, or of a later one with the expected names."""
    top = [cells for _, cells in rows[:MAX_TITLE_ROWS]]
    filled = [sum(map(bool, cells)) for cells in top]
    for k, cells in enumerate(top):
        if n_expected(cells, expected) and 2 * filled[k] > max(filled):
            body = [row for row in rows[k + 1 : k + 100] if row[1] != cells]
            over_numbers, recurring = _compared(cells, body)
            is_data = recurring or any(map(BARE_NUMBER.fullmatch, over_numbers))
            if len(cells) >= width - 1 and not (is_data and k):
                return k
    # Where a separator ends each line of data, the header may lack it.
    least_width = width if top[-1][-1] else width - 1
    for k, cells in enumerate(top):
        is_full = len(cells) >= least_width and 2 * filled[k] > max(filled)
        is_numbers = bool(BARE_NUMBER.fullmatch(cells[0]))
        if (is_full and not cells[0].startswith("#")) or is_numbers:
            return k
    return 0


def has_row_names(header: list[str], body: list[Row], width: int) -> bool:
    """Say whether the first column holds row names, with no header of its own, as R writes it."""
    firsts = [cells[0] for _, cells in body]
    if len(header) != width - 1 or len(set(firsts)) < max(5, len(firsts)) or width < 3:
        return False
    is_counter = all(map(str.isdecimal, firsts)) and all(
        int(b) - int(a) == 1 for a, b in pairwise(firsts)
    )
    return all(cells[-1] for _, cells in body) and (is_counter or not holds_numbers(firsts))


def holds_units(cells: list[str], body: list[Row]) -> bool:
    """Say whether a row has words, none of which recurs, and no number above several columns."""
    above, recurring = _compared(cells, body)
    has_words = bool(known(above)) and not any(map(DATA_CELL.match, above))
    return len(above) > 1 and has_words and not recurring
