"""Finds the rows that are duplicates of each other."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer.runtime.arrays import Floats, Indices, Rows, spans

# Rows are duplicates if chance alone would repeat them less often than this.
_MAX_PROBABILITY = 0.1
# Rows lie on a grid if they fill this share of the combinations of their columns' values.
_MIN_SHARE_OF_GRID = 0.3
# Where targets vary, chance gives more than this many to each point of so full a grid.
_MAX_TARGETS_IN_LOOKUP = 1.1
_MIN_DRAWS = 3
_N_COMMON = 100


def codes_of(values: Any) -> Indices:
    """Return a code from 0 up for each value, in order of first appearance."""
    return pd.factorize(np.asarray(values).ravel(), use_na_sentinel=False)[0]


def _column_factors(X: Rows) -> Floats:
    return pd.util.hash_array(np.arange(1, X.shape[1] + 1)) | np.uint64(1)


def _entry_hashes(X: Rows) -> Floats:
    """Return a number for each stored entry of a sparse matrix, from its value and its column."""
    hashes = pd.util.hash_array(X.data) * _column_factors(X)[X.indices]
    hashes[X.data == 0] = 0
    return hashes


def row_hashes(X: Rows) -> Floats:
    """Return a number for each row, which only equal rows share."""
    if sparse.issparse(X):
        totals = np.concatenate([np.zeros(1, np.uint64), _entry_hashes(X).cumsum()])
        return np.diff(totals[X.indptr])
    factors = _column_factors(X)
    blocks = (X[part] + 0.0 for part in spans(len(X), 2**20 // X.shape[1]))  # -0 is 0.
    return np.concatenate(
        [pd.util.hash_array(block.ravel()).reshape(block.shape) @ factors for block in blocks]
    )


def _log_probabilities(X: Rows, rows: Indices) -> Floats:
    """Return the log probability of some rows, if each column were drawn on its own from X."""
    if sparse.issparse(X):
        # Leaving out the zeros can only overstate the probability.
        codes = codes_of(_entry_hashes(X))
        logs = X.copy()
        logs.data = np.where(X.data == 0, 0.0, np.log(np.bincount(codes)[codes] / X.shape[0]))
        return np.asarray(logs[rows].sum(axis=1)).ravel()
    total = np.zeros(len(rows))
    for column in X.T:
        codes = codes_of(column)
        total += np.log(np.bincount(codes)[codes[rows]] / len(X))
    return total


def _are_codes(distinct: Rows) -> bool:
    """Say whether the values are mostly codes. New rows of measurements will have new values."""
    values = distinct.data if sparse.issparse(distinct) else distinct
    return len(np.setdiff1d(values, np.arange(-1, distinct.shape[0] + 1))) <= distinct.shape[0] / 2


def _lie_on_grid(distinct: Rows) -> bool:
    """Say whether these different rows are much of what their columns allow, as categories' are."""
    n_rows = distinct.shape[0]
    share = n_rows * np.exp(np.median(_log_probabilities(distinct, np.arange(n_rows))))
    return bool(share >= _MIN_SHARE_OF_GRID) and _are_codes(distinct)


def _look_drawn(counts: Indices) -> bool:
    """Say whether rows recur as in random draws from a short list: often, and unequally so."""
    return bool(counts.mean() >= _MIN_DRAWS and counts.var() >= counts.mean() / 4)


def _targets_vary(features: Indices, firsts: Indices, targets: Floats) -> bool:
    """Say whether equal rows differ in target at least half as often as unrelated rows would.

    ``firsts`` has one row for each combination of features and targets.
    """
    shares = np.sort(np.bincount(codes_of(row_hashes(targets))))[-_N_COMMON:] / len(targets)
    sizes, counts = np.unique(np.bincount(features), return_counts=True)
    chances = 1 - (shares ** sizes[:, None]).sum(axis=1)
    n_varied = np.count_nonzero(np.bincount(features[firsts]) > 1)
    n_expected = float(counts @ (chances * (sizes > 1)))
    return bool(n_varied >= max(_MIN_DRAWS, n_expected / 2))


def find_duplicates(X: Rows, targets: Floats) -> Indices:
    """Return a number from 0 up for each row, which only its duplicates share.

    ``targets`` are numbers, of shape (n_rows, n_targets).

    Where columns have few values, equal rows arise by chance, and new rows will repeat them too.
    Those are not duplicates, even if the columns settle the target, as in a list of prices. Nor
    are rows that recur with other targets too, as orders of a popular product do.
    """
    features = codes_of(row_hashes(X))
    numbers = np.arange(len(features))
    if features.max() + 1 == len(features):
        return numbers
    whole_rows = codes_of(row_hashes(np.column_stack([features, targets])))
    _, firsts, counts = np.unique(whole_rows, return_index=True, return_counts=True)
    repeated = np.flatnonzero(counts > 1)
    logs = _log_probabilities(X[firsts], repeated) + _log_probabilities(targets[firsts], repeated)
    expected = len(firsts) * np.exp(logs)
    # Where most rows are repeated and chance explains few of them, the table itself was copied.
    is_copied = 2 * len(repeated) > len(firsts) and 2 * expected.clip(max=1).sum() < len(repeated)
    duplicated = firsts[repeated if is_copied else repeated[expected < _MAX_PROBABILITY]]
    if not len(duplicated) or (not is_copied and _targets_vary(features, firsts, targets)):
        return numbers
    distinct = X[np.unique(features, return_index=True)[1]]
    is_grid = _lie_on_grid(distinct)
    is_lookup = len(firsts) <= _MAX_TARGETS_IN_LOOKUP * distinct.shape[0]
    if is_lookup and (is_grid or (_look_drawn(counts) and _are_codes(distinct))):
        return numbers
    # Off a grid, a row with the same features and another target would mislead the fit if left.
    keys = whole_rows if is_grid else features
    return codes_of(np.where(np.isin(keys, keys[duplicated]), -1 - keys, numbers))
