"""Finds identifier columns. Both the name and the values must suggest one."""

import re
from typing import Any

import numpy as np

from mercer.tables.schema.cells import text_of
from mercer.tables.schema.inference import infer_column

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid|row_?id|row_?names?)[\W_]*$"
    r"|^(id[ _]\w+|unnamed: \d+(\.\d)?|__index_level_\d+__)$)|[a-z]I[dD]$"
)
_COUNTER = re.compile(
    r"(?i)(^|[\W_])(key|idx|index|no|nr|serial|(row_?)?num(ber)?)[\W_]*$|^(#|row|record|column_1)$"
)
"""A measurement may have such a name too: "Reynolds number", "heat index"."""


def _counts_rows(known: Any) -> bool:
    numbers = known.to_numpy(float)
    # In a sample of the rows, a counter skips the same rows.
    is_position = known.index.dtype.kind in "iu" and set(known.index - numbers) in ({0}, {1})
    return len(known) > 9 and (is_position or np.mean(np.diff(numbers) == 1) > 0.9)


def _are_dates(name: str, known: Any) -> bool:
    return infer_column(name, known[:100], [], day_first=True).kind == "date"


def _is_prose(known: Any) -> bool:
    return bool(np.median([text_of(cell).count(" ") for cell in known.iloc[:100]]) > 2)


def count_distinct(values: Any) -> int:
    """Return the number of distinct values in a Series, whose cells need not be hashable."""
    known = values.dropna()
    return (known.map(text_of) if known.dtype == object else known).nunique()


def is_identifier(name: str, values: Any, is_unnamed_first: bool) -> bool:
    """Say whether a column of text or whole numbers only tells the rows apart."""
    if not (is_unnamed_first or _IDENTIFIER.search(name) or _COUNTER.search(name)):
        return False
    known, n_distinct = values.dropna(), count_distinct(values)
    is_named = bool(_IDENTIFIER.search(name)) and 3 * n_distinct > len(known)
    if values.dtype.kind not in "iuf":
        is_code = is_named and values.dtype.kind == "O" and not _is_prose(known)
        return is_code and not _are_dates(name, known)
    if n_distinct < 2 or (known % 1).any() or _are_dates(name, known):
        return False
    is_index = is_unnamed_first and n_distinct == len(known) and known.max() < 1e7
    return bool(is_named or is_index or (_COUNTER.search(name) and _counts_rows(known)))
