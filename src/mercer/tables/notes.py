"""Notes on faults that the cleaning does not mend: target leakage, and codes in an array."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from mercer.kernel_learning.duplicates import codes_of
from mercer.runtime.arrays import Floats, Indices
from mercer.tables.schema.missing_codes import find_missing_codes

_MIN_ROWS, _SAMPLED_ROWS = 30, 500
_LEAK_CORRELATION = 0.9995
_ROWS_PER_VALUE, _MIN_REPEATS, _MAX_MISSING = 5, 5, 0.1


def _rank_correlations(numbers: Floats, y: Floats) -> Floats:
    """Return Spearman's correlation of each column with y, over the rows where it is known."""
    targets = np.where(np.isnan(numbers), np.nan, y[:, None])
    ranks = [pd.DataFrame(each).rank().to_numpy() for each in (numbers, targets)]
    counts = np.count_nonzero(~np.isnan(numbers), axis=0)
    first, second = (np.nan_to_num(each - (counts + 1) / 2) for each in ranks)
    sizes = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.where(counts >= _MIN_ROWS, (first * second).sum(axis=0) / (sizes + 1e-300), 0.0)


def _leaks_of_numbers(blocks: dict[Any, Floats], targets: Floats) -> Iterator[Any]:
    """Yield the columns that put the rows in a target's order."""
    rows = np.random.default_rng(0).permutation(len(targets))[:_SAMPLED_ROWS]
    numbers = np.column_stack([block[rows, 0] for block in blocks.values()])
    for y in targets[rows].T:
        is_leak = np.abs(_rank_correlations(numbers, y)) > _LEAK_CORRELATION
        yield from compress(blocks, is_leak)


def _leaks_of_classes(
    blocks: dict[Any, Floats], codes: Indices, duplicates: Indices
) -> Iterator[Any]:
    """Yield the columns whose values recur, each always with the same class."""
    rows = np.random.default_rng(0).permutation(np.unique(duplicates, return_index=True)[1])
    rows = pd.Series(rows).groupby(codes[rows]).head(_SAMPLED_ROWS).to_numpy()
    codes = codes_of(codes[rows])
    is_minority = codes != np.bincount(codes).argmax()
    for name, block in blocks.items():
        keys = np.nan_to_num(block[rows], nan=-1) @ np.arange(1, block.shape[1] + 1)
        _, firsts, levels = np.unique(keys, return_index=True, return_inverse=True)
        # A few missing values, which include the words that occur once, may be of any class.
        is_missing = keys == (-1 if block.shape[1] == 1 else 0)
        is_known = ~is_missing | (is_missing.mean() > _MAX_MISSING)
        n_repeats = (is_minority & is_known).sum() - (is_minority & is_known)[firsts].sum()
        is_repeated = _ROWS_PER_VALUE * len(firsts) <= len(rows) and n_repeats >= _MIN_REPEATS
        if is_repeated and (codes[firsts][levels] == codes)[is_known].all():
            yield name


def code_notes(X: Floats) -> list[str]:
    """Return a note for each code such as -999 in an array, where it stays a number."""
    found = find_missing_codes(range(X.shape[1]), X, declared=(), notes=[])
    return [
        f"X has {code!r} far from its other values. If it marks a missing cell, replace it with "
        "NaN, or list it in missing_values."
        for code in sorted({code for codes in found.values() for code in codes})
    ]


def leak_notes(
    blocks: dict[Any, Floats], targets: Floats, has_classes: bool, duplicates: Indices
) -> list[str]:
    """Return a note for each column that leaks a target. ``blocks`` is ``Dataset.blocks``."""
    if len(targets) < _MIN_ROWS or len(blocks) < 2:
        return []
    if has_classes:
        names = _leaks_of_classes(blocks, targets[:, 0], duplicates)
    else:
        names = _leaks_of_numbers(blocks, targets)
    return [
        f"Column {name!r} alone gives the target away. Unless it is known before the target is, "
        "leave it out: the score depends on it."
        for name in dict.fromkeys(names)
    ]
