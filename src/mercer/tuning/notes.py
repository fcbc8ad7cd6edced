"""What a user should know about a table before believing its score."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from mercer.learning.copies import codes_of, row_hashes
from mercer.preparation.levels import listed
from mercer.runtime.arrays import Floats, Indices

_FEWEST_ROWS, _SAMPLED_ROWS = 30, 500
_COPY_CORRELATION = 0.9995


def places(X: Any, rows: Indices) -> str:
    """Name rows by a frame's index, which is their lines if it came from a file."""
    if not isinstance(X, pd.DataFrame):
        return f"row {listed(rows.tolist())}"
    return f"{'line' if X.index.name == 'line' else 'row'} {listed(X.index[rows].tolist())}"


def _rank_correlations(numbers: Floats, y: Floats) -> Floats:
    """Return Spearman's correlation of each column with y, over the rows where it is known."""
    targets = np.where(np.isnan(numbers), np.nan, y[:, None])
    ranks = [pd.DataFrame(each).rank().to_numpy() for each in (numbers, targets)]
    counts = np.count_nonzero(~np.isnan(numbers), axis=0)
    first, second = (np.nan_to_num(each - (counts + 1) / 2) for each in ranks)
    sizes = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.where(counts >= _FEWEST_ROWS, (first * second).sum(axis=0) / (sizes + 1e-300), 0.0)


def _copies_of_numbers(blocks: dict[Any, Floats], targets: Floats) -> Iterator[Any]:
    """Yield the columns that put the rows in a target's order."""
    rows = np.random.default_rng(0).permutation(len(targets))[:_SAMPLED_ROWS]
    numbers = np.column_stack([block[rows, 0] for block in blocks.values()])
    for y in targets[rows].T:
        is_copy = np.abs(_rank_correlations(numbers, y)) > _COPY_CORRELATION
        yield from compress(blocks, is_copy)


def _copies_of_classes(blocks: dict[Any, Floats], codes: Indices) -> Iterator[Any]:
    """Yield the columns that have one value for each class."""
    codes = codes_of(codes)
    start = int((codes > 0).argmax())
    for name, block in blocks.items():
        # Most columns are ruled out by the rows up to the first of another class.
        head = np.nan_to_num(block[: start + 1])
        if (head[:-1] != head[0]).any() or (head[-1] == head[0]).all():
            continue
        if np.array_equal(codes_of(row_hashes(block)), codes):
            yield name


def leak_notes(blocks: dict[Any, Floats], targets: Floats, has_classes: bool) -> list[str]:
    """Name each column that gives a target away. ``blocks`` has each column's encoded cells."""
    if len(targets) < _FEWEST_ROWS or len(blocks) < 2:
        return []
    if has_classes:
        names = _copies_of_classes(blocks, targets[:, 0])
    else:
        names = _copies_of_numbers(blocks, targets)
    return [
        f"Column {name!r} alone gives the target away. Unless it is known before the target is, "
        "leave it out: the score depends on it."
        for name in dict.fromkeys(names)
    ]
