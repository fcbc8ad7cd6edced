"""What a user should know about a table before believing its score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import rankdata

from mercer.runtime.arrays import Floats, Indices
from mercer.tuning.dependence import codes_of, row_hashes

_FEWEST_ROWS, _SAMPLED_ROWS, _MOST_LISTED = 30, 500, 5
_COPY_CORRELATION = 0.9995
_CLASS_COUNTS = range(13, 201)


def places(X: Any, rows: Indices) -> str:
    """Name rows by a frame's index, which is their lines if it came from a file."""
    index = X.index if hasattr(X, "iloc") else None
    word = "line" if index is not None and index.name == "line" else "row"
    shown = rows[:_MOST_LISTED]
    labels = [str(label) for label in (shown if index is None else index[shown])]
    if len(rows) > len(shown):
        labels.append(f"and {len(rows) - len(shown):,} more")
    return f"{word}{'s' if len(rows) > 1 else ''} {', '.join(labels)}"


def _copies_of_number(blocks: dict[Any, Floats], y: Floats) -> Iterator[Any]:
    """Yield the columns that put the rows in the target's order."""
    numbers = np.column_stack([block[:, 0] for block in blocks.values()])
    is_known = ~np.isnan(numbers)
    ranks = rankdata(np.column_stack([y, np.nan_to_num(numbers)]), axis=0)
    for column in np.flatnonzero(~is_known.all(axis=0)):
        known = is_known[:, column]
        if known.sum() >= _FEWEST_ROWS:
            pair = rankdata([y[known], numbers[known, column]], axis=1)
            if np.ptp(pair, axis=1).all() and abs(np.corrcoef(pair)[0, 1]) > _COPY_CORRELATION:
                yield list(blocks)[column]
    ranks -= ranks.mean(axis=0)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-300)
    is_copy = (np.abs(ranks[:, 0] @ ranks[:, 1:]) > _COPY_CORRELATION) & is_known.all(axis=0)
    yield from (name for name, copies in zip(blocks, is_copy, strict=True) if copies)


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
    rows = np.random.default_rng(0).permutation(len(targets))[:_SAMPLED_ROWS]
    if has_classes:
        names = list(_copies_of_classes(blocks, targets[:, 0]))
    else:
        sample = {name: block[rows] for name, block in blocks.items()}
        names = [name for y in targets[rows].T for name in _copies_of_number(sample, y)]
    return [
        f"Column {name!r} alone gives the target away. Unless it is known before the target is, "
        "leave it out: the score depends on it."
        for name in dict.fromkeys(names)
    ]


def numbered_class_notes(X: Floats, y: Floats) -> list[str]:
    """Say so if the target counts up from 0 or 1, but rows of neighbouring values are not alike."""
    values, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(values) not in _CLASS_COUNTS or values[0] not in (0, 1) or (np.diff(values) != 1).any():
        return []
    # A count or a measurement thins out towards its ends.
    if counts.min() < max(3, counts.mean() / 4):
        return []
    ranks = rankdata(np.nan_to_num(X), axis=0)
    means = np.array([ranks[codes == code].mean(axis=0) for code in range(len(values))])
    neighbours = np.linalg.norm(np.diff(means, axis=0), axis=1).mean()
    if not neighbours > 0.75 * pdist(means).mean():
        return []
    return [
        f"The target is the whole numbers {values[0]:g} to {values[-1]:g}, and their order says "
        "little about the rows. If they are classes, fit a classifier (--model svc)."
    ]
