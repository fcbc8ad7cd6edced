"""Finds the numbers that stand for a missing cell, column by column."""

from collections.abc import Hashable, Sequence

import numpy as np

from mercer.preparation.cells import numbers_among
from mercer.preparation.levels import listed
from mercer.runtime.arrays import Floats

_CERTAIN = (-99999, -9999, -999, -200, -99)
_DOUBTFUL = (999, 9999, 99999)
"""A large positive number may well be a value."""


def _lies_apart(code: int, numbers: Floats) -> bool:
    """Say whether the code is many steps outside the values: past 0, or past their own range."""
    others = np.unique(numbers[np.isfinite(numbers) & (numbers != code)])
    if len(others) < 2:
        return False
    distance = max(others[0] - code, code - others[-1])
    is_outside = distance > np.ptp(others) or code < 0 <= others[0]
    return bool(is_outside and distance > 10 * np.median(np.diff(others)))


def find_missing_codes(
    names: Sequence[Hashable], numbers: Floats, declared: Sequence[str], notes: list[str]
) -> dict[Hashable, tuple[str, ...]]:
    """Return each column's codes, unless the user has named codes of their own, or "" for none."""
    codes: dict[Hashable, tuple[str, ...]] = {}
    if "" in declared or numbers_among(declared):
        return codes
    ends = np.concatenate([np.fmin.reduce(numbers), np.fmax.reduce(numbers)])
    for code in (code for code in _CERTAIN + _DOUBTFUL if code in ends):
        counts = np.count_nonzero(numbers == code, axis=0)
        found = [k for k in counts.nonzero()[0] if _lies_apart(code, numbers[:, k])]
        if not any(counts[k] > 1 or code <= -999 for k in found):
            continue
        fact = f"{code} lies far from the other values of {listed(names[k] for k in found)}"
        if code in _DOUBTFUL:
            notes.append(f"{fact}. If it marks a missing cell, declare it missing.")
            continue
        notes.append(
            f"{fact}, so it is read as missing there. If it is a value, add --literal, "
            "or in Python missing_values=['']."
        )
        # New data may have gaps in columns that have none here.
        for k, name in enumerate(names):
            if _lies_apart(code, numbers[:, k]):
                codes[name] = (*codes.get(name, ()), str(code))
    return codes
