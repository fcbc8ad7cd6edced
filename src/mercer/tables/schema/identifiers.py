"""Finds identifier columns. Both the name and the values must suggest one."""

import re
from typing import Any

import numpy as np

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


def numeric_identifiers(frame: Any) -> list[str]:
    """Return the columns of a pandas frame that would be read as numbers, but only count rows."""
    named = [n for n in frame.columns if _IDENTIFIER.search(str(n)) or _COUNTER.search(str(n))]
    return [
        name
        for name, values in frame[named].select_dtypes("number").items()
        if why_left_out(name, values, is_unnamed_first=False) == "an identifier"
        # Shuffled, and with some rows held back, a counter still fills most of its range.
        and (_counts_rows(values.dropna()) or values.max() - values.min() < 2 * values.nunique())
    ]


def why_left_out(name: str, values: Any, is_unnamed_first: bool) -> str:
    """Return why a column is useless as a feature, or an empty string."""
    known = values.dropna()
    n_distinct = (known.astype(str) if known.dtype == object else known).nunique()
    if not len(known):
        return "empty"
    if n_distinct == 1 and len(known) == len(values):
        return "the same in every row"
    is_named = bool(_IDENTIFIER.search(name)) and 3 * n_distinct > len(known)
    if values.dtype.kind in "iuf" and not (known % 1).any():
        is_index = is_unnamed_first and n_distinct == len(known) and known.max() < 1e7
        if is_named or is_index or (_COUNTER.search(name) and _counts_rows(known)):
            return "an identifier"
    return "an identifier" if is_named and values.dtype.kind == "O" else ""
