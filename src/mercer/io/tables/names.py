"""The names of a table's columns, and how a user's words are matched with them."""

import difflib
from collections import Counter
from typing import Any

from mercer.tables.schema.cells import folded
from mercer.tables.schema.messages import listed

MAX_COLUMNS = 50_000


def key_of(name: object) -> str:
    """Return a column's name as it is matched: whatever its case and spacing."""
    return folded(str(name))


def n_expected(cells: list[str], expected: set[str]) -> int:
    """Count the ``expected`` keys that occur among the cells."""
    return len(expected.intersection(map(key_of, cells))) if expected else 0


def column_names(given: list[str] | None, width: int) -> list[str]:
    """Return the header's names, trimmed, with one made up for each column that has none."""
    if width > MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    names = [
        " ".join(name.split()) or f"column_{k + 1}" for k, name in enumerate(given or [""] * width)
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}. Rename one")
    return names


def find_column(name: str, columns: Any) -> str:
    """Return the column that a user means: by name in any case, by position, "first" or "last"."""
    columns = list(columns)
    if name in columns:
        return name
    if len(alike := [column for column in columns if key_of(column) == key_of(name)]) == 1:
        return alike[0]
    place = {"first": "1", "last": str(len(columns))}.get(name.lower(), name)
    if place.isdecimal() and 1 <= int(place) <= len(columns):
        return columns[int(place) - 1]
    close = difflib.get_close_matches(name, columns[:2000], 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"There is no column {name!r}.{hint} {listing(columns)}")


def listing(columns: list[str]) -> str:
    """Say which columns there are to choose from."""
    return f"The columns are {listed(columns, 30)}. A position from 1, or 'last', also names one."
