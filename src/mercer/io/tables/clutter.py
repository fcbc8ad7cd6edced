"""Finds what a table holds besides its data: identifiers, totals, and codes for no value."""

import re
from typing import Any

import numpy as np

from mercer.preparation.cells import numbers_of, words_of
from mercer.preparation.columns import describe_column

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|idx|index|no|nr|serial|row_?names?|row_?num(ber)?)[\W_]*$"
    r"|^(#|row|record|sample number|unnamed: \d+|__index_level_\d+__)$|[ _]number$)|[a-z]I[dD]$"
)
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum|summe|gesamt|average|mean)(?:$|:| \()")
_MISSING_CODES = (-9999, -999, -200, -99, 999, 9999)


def why_left_out(name: str, values: Any, is_unnamed_first: bool) -> str:
    """Say why a column cannot be learnt from, or return nothing if it can."""
    known = words_of(values).dropna() if values.dtype.kind not in "biufMm" else values.dropna()
    n_distinct = known.nunique()
    if not len(known):
        return "empty"
    if n_distinct == 1 and len(known) == len(values):
        return "the same in every row"
    if 2 * n_distinct <= len(known) and not (_IDENTIFIER_NAME.search(name) and n_distinct > 100):
        return ""
    numbers = numbers_of(known) if values.dtype.kind != "M" else np.full(1, 0.5)
    if np.isfinite(numbers).all():
        is_row_count = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all() and len(known) > 9
        # In a sample of the rows, a counter skips the same rows.
        is_row_count |= len(known) > 9 and set(known.index - numbers) in ({0}, {1})
        is_named = _IDENTIFIER_NAME.search(name) or (is_unnamed_first and n_distinct == len(known))
        is_code = not (numbers % 1).any() and (
            is_row_count or (is_named and 3 * n_distinct > len(known))
        )
        return "an identifier" * bool(is_code)
    if _IDENTIFIER_NAME.search(name) and 3 * n_distinct > len(known):
        return "an identifier"
    is_free_text = n_distinct > 20 and 2 * n_distinct > len(known)
    is_free_text = is_free_text and describe_column(name, values, (), True).kind == "category"
    return "an identifier, or free text" * is_free_text


def missing_codes(frame: Any, codes: tuple[str, ...], notes: list[str]) -> tuple[str, ...]:
    """Add the codes that lie far below the values of several columns, and note the doubtful."""
    numeric = frame.select_dtypes("number").iloc[:, :200].to_numpy(float, na_value=np.nan)
    for code in _MISSING_CODES:
        columns = numeric[:, (numeric == code).sum(axis=0) > 2]
        others = np.where(columns == code, np.nan, columns / code)
        count = int(np.count_nonzero(~(others > 0.5).any(axis=0)))
        found = f"{code} lies far from the other values of {count} column(s)"
        if count > 1 and code < 0 and str(code) not in codes:
            codes += (str(code),)
            notes.append(f"{found}, so it is read as missing. If it is a value, add --literal.")
        elif count and str(code) not in codes:
            notes.append(f"{found}. If it marks a missing cell, add --missing={code}.")
    return codes


def _sums_up(frame: Any, position: int) -> bool:
    """Say whether a row has the sums of the rows above it, or some and the name of a total."""
    numbers = frame.iloc[: position + 1].select_dtypes("number").iloc[:, :50].astype(float)
    last, earlier = numbers.iloc[-1], numbers.iloc[:-1]
    is_sum = np.isclose(last, earlier.sum(), 1e-4, 0) & (last.abs() > 2 * earlier.abs().max())
    if is_sum.any() and 2 * is_sum.sum() >= last.notna().sum():
        return True
    is_summary = (
        is_sum.any() or (np.isclose(last, earlier.mean(), 2e-3, 0) & (earlier.std() > 0)).any()
    )
    for name, word in words_of(frame.iloc[position, :3].astype("string")).dropna().items():
        is_likely = is_summary or ("total" in word and position == len(frame) - 1)
        if is_likely and _TOTAL.match(word) and (words_of(frame[name]) == word).sum() == 1:
            return True
    return False


def without_totals(frame: Any, notes: list[str]) -> Any:
    """Drop any totals at the end, and note that."""
    for position in range(max(5, len(frame) - 4), len(frame)):
        if _sums_up(frame, position):
            place = f"{frame.index.name} {frame.index[position]}"
            notes.append(
                f"The rows from {place} on hold totals, and are left out. Or add --literal."
            )
            return frame.iloc[:position]
    return frame
