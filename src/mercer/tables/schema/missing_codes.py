"""Finds missing-value codes such as -999, column by column."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema.cells import numbers_among
from mercer.tables.schema.messages import listed

_CODE = re.compile(r"-200|(-99|999)9*(\.9+)?")
"""Nines, whatever the decimals. A large positive number may well be a value."""


def _codes_among(values: Floats) -> list[float]:
    """Return the distinct values that look like codes, to the precision of float32."""
    large = np.unique(values[np.abs(values) >= 99]).tolist()
    return [value for value in large if _CODE.fullmatch(f"{round(value, 3):.15g}")]


def _lies_apart(code: float, numbers: Floats, codes: list[float]) -> bool:
    """Say whether the code is many steps outside the values: past 0, or past their own range."""
    others = np.setdiff1d(numbers[np.isfinite(numbers)], codes)
    if len(others) < 2:
        return False
    distance = max(others[0] - code, code - others[-1])
    is_outside = distance > np.ptp(others) or code < 0 <= others[0]
    return bool(is_outside and distance > 10 * np.median(np.diff(others)))


def find_missing_codes(
    names: Sequence[Hashable], numbers: Floats, declared: Sequence[str], notes: list[str]
) -> dict[Hashable, tuple[str, ...]]:
    """Return each column's codes, unless the user has named codes of their own."""
    codes: dict[Hashable, tuple[str, ...]] = {}
    if numbers_among(declared):
        return codes
    ends = np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)])
    # One code may hide another, further in.
    candidates = _codes_among(numbers[:, np.isin(ends, _codes_among(ends)).any(axis=0)])
    for code in candidates:
        counts = np.count_nonzero(numbers == code, axis=0)
        found = [k for k in counts.nonzero()[0] if _lies_apart(code, numbers[:, k], candidates)]
        if not any(counts[k] > 1 or code <= -999 for k in found):
            continue
        fact = f"{code:.8g} lies far from the other values of {listed(names[k] for k in found)}"
        if code > 0:
            notes.append(f"{fact}. If it marks a missing cell, declare it missing.")
            continue
        advice = "If it is a value, use clean=False (--no-clean)."
        notes.append(f"{fact}, so it is read as missing there. {advice}")
        # New data may have missing values in columns that have none here.
        for k, name in enumerate(names):
            if _lies_apart(code, numbers[:, k], candidates):
                codes[name] = (*codes.get(name, ()), str(code).removesuffix(".0"))
    return codes
