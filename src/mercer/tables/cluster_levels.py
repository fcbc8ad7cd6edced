"""Finds the levels of categories that a sample of Dask's rows lacks."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from mercer.runtime.partitions import blocks_of, whole_rows
from mercer.runtime.passes import summed
from mercer.tables.cluster_sample import ClusterRows
from mercer.tables.schema.category_column import CategoryColumn, find_levels
from mercer.tables.schema.cells import Cells, folded
from mercer.tables.schema.frames import pandas_frame
from mercer.tables.schema.schema import Schema

_MAX_NEW_LEVELS = 200_000
"""Of one column. The rarest are left out, so that the model does not grow with the rows."""


class _UnseenTexts(dict[int, Counter[str]]):
    """The counts of the commonest texts, by their column's position. They can be added up."""

    def __radd__(self, other: Any) -> "_UnseenTexts":
        sums = {key: counts + other[key] if other else counts for key, counts in self.items()}
        return _UnseenTexts(
            {key: Counter(dict(each.most_common(_MAX_NEW_LEVELS))) for key, each in sums.items()}
        )

    __add__ = __radd__


def _unseen_texts(columns: dict[int, CategoryColumn], X: Any, weights: Any) -> _UnseenTexts:
    frame, found = pandas_frame(X), _UnseenTexts()
    for position, column in columns.items():
        cells = Cells.from_series(frame.iloc[weights > 0, position]).blanked(column.missing)
        counts = cells.counts().items()
        found[position] = Counter({text: n for text, n in counts if column.code_of(text) < 0})
    return found


def _with_levels(column: CategoryColumn, counts: Counter[str], n_rows: int) -> CategoryColumn:
    """Return the column with the new levels that recur."""
    levels, _ = find_levels(column.name, counts, is_declared=False, notes=[])
    common = [level for level, count in levels.most_common() if count > 1]
    common = list(dict.fromkeys(map(folded, common) if column.is_folded else common))
    # The Good-Turing estimate, as from the sample.
    rare_share = sum(count for count in levels.values() if count <= 2) / n_rows
    wider = replace(column, categories=(*column.categories, *common), rare_share=rare_share)
    others = sorted(text for text in counts.keys() - set(common) if wider.code_of(text) >= 0)
    return replace(wider, spellings=(*(column.spellings or ()), *others))


def with_all_levels(schema: Schema, rows: ClusterRows) -> Schema:
    """Return a sample's schema, whose categories are codes, with the other rows' levels last."""
    categories = {
        position: column
        for position, column in enumerate(schema.columns)
        if isinstance(column, CategoryColumn) and column.categories
    }
    if not categories:
        return schema
    sides = (blocks_of(whole_rows(each), keeps_graph=True) for each in (rows.X, rows.weights))
    unseen, columns = summed(partial(_unseen_texts, categories), *sides), list(schema.columns)
    for position, column in categories.items():
        if unseen[position]:
            columns[position] = _with_levels(column, unseen[position], sum(rows.lengths))
    return replace(schema, columns=tuple(columns))
