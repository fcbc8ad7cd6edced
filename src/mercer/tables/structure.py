"""The column types and row dependence that kernel learning takes from a dataset."""

import numpy as np

from mercer.formulations.training import ColumnTypes, Structure
from mercer.kernel_learning.duplicates import codes_of, row_hashes
from mercer.runtime.arrays import Floats
from mercer.tables.dependence import Dependence
from mercer.tables.schema.schema import Schema

_N_TIME_BLOCKS = 12


def _column_types(schema: Schema) -> ColumnTypes:
    """Columns share a length scale if they are one cycle's, or the indicators of one category."""
    keys = [
        k if role == "number" else (source, "sine" if role == "cosine" else role)
        for k, (source, role, _) in enumerate(schema.features)
    ]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    n_levels = np.array([feature.n_levels for feature in schema.features], np.int64)
    return ColumnTypes(np.array([numbers[key] for key in keys]), n_levels)


def structure_of(schema: Schema, dependence: Dependence, weights: Floats) -> Structure:
    """Return the structure of the rows that have weight, without folds."""
    duplicates, times, blocks = dependence.duplicates, dependence.times, None
    if times is not None or dependence.has_groups:
        rows = np.flatnonzero(weights)
        weighted = dependence.subset(rows)
        blocks = np.zeros(len(weights), np.int64)
        in_time = weighted.time_blocks(_N_TIME_BLOCKS)
        blocks[rows] = weighted.groups if in_time is None else in_time
        # Only the duplicates of one group and one moment may be merged.
        keys = [duplicates, dependence.groups, blocks if times is None else times]
        duplicates = codes_of(row_hashes(np.column_stack(keys).astype(float)))
    return Structure(_column_types(schema), duplicates, blocks, is_series=times is not None)
