"""Effect curves: the mean prediction when one column is given each of its values in all rows.

That is Friedman's partial dependence. The values are the column's own, so that any kind of
column can be varied, and none goes beyond the data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mercer.runtime.arrays import Floats, Indices, dense
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema.columns import Column
from mercer.tables.schema.frames import column_labels, holds_numbers, pandas_frame
from mercer.tables.schema.number_columns import NumberColumn
from mercer.tables.schema.scalar_column import ScalarColumn, nearest_rows
from mercer.tables.schema.schema import Schema
from mercer.tables.targets import as_numbers
from mercer.tables.wrapped import take_rows

_MAX_ENTRIES = 5_000_000
_MAX_ROWS = 20_000
_RANKED_ROWS = 500
_PREDICTIONS_PER_CURVE = 1200
_MAX_CATEGORIES = 12


@dataclass(frozen=True)
class Effect:
    """How the prediction moves with one column.

    Attributes
    ----------
    name : the column's name
    kind : "number", "category", "date", "time" or "duration"
    values : array of the column's values: numbers, names, days since 1970, hours or seconds
    predictions : array of shape (n_values, n_outputs)
        The mean of each target, or of each class's probability. Without probabilities, the share
        of rows that get each class.
    when_missing : array of shape (n_outputs,), or None if no value is missing
    spread : array
        The column's known values, or the share of the rows in each of the categories.
    unit : "hour" or "seconds" where the values are in those, and otherwise empty
    """

    name: Any
    kind: str
    values: Any
    predictions: Floats
    when_missing: Floats | None
    spread: Floats
    unit: str = ""


def sample_rows(X: Any) -> Any:
    """Return as many of X's rows as the effect curves use, in random order."""
    n_rows, width = np.shape(X)
    count = min(_MAX_ROWS, _MAX_ENTRIES // width)
    return take_rows(X, np.random.default_rng(0).permutation(n_rows)[:count])


class PartialDependence:
    """Computes the effects of a model's columns, by giving typical rows of X other rows' values."""

    def __init__(self, model: Any, preprocessor: Preprocessor | None, X: Any) -> None:
        self.model = model
        self.preprocessor = preprocessor
        self.X = X
        if hasattr(X, "columns"):
            self.frame = pandas_frame(X)
        else:
            self.frame = pd.DataFrame(dense(X), columns=column_labels(X)).infer_objects()
        outputs = self._outputs(self.frame.iloc[:_RANKED_ROWS])
        self.ranked = np.argsort(outputs[:, outputs.var(axis=0).argmax()], kind="stable")

    def _outputs(self, frame: pd.DataFrame) -> Floats:
        rows = frame if hasattr(self.X, "columns") else frame.to_numpy()
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(rows)
        if is_classifier(self.model):
            return (self.model.predict(rows)[:, None] == self.model.classes_).astype(float)
        return dense(as_numbers(self.model.predict(rows))).reshape(len(frame), -1)

    def _typical_rows(self, n_values: int) -> Indices:
        """Return rows stratified by prediction, whose mean varies less than a random sample's."""
        count = min(len(self.ranked), _PREDICTIONS_PER_CURVE // n_values)
        return self.ranked[((np.arange(count) + 0.5) * len(self.ranked) / count).astype(int)]

    def _means(self, entries: pd.Series, rows: Indices, donors: Indices) -> Floats:
        """Return the mean outputs, of shape (n_values, n_outputs).

        ``donors``, of shape (n_values, n_rows or 1), has the row that each value is taken from.
        """
        donors = np.broadcast_to(donors, (len(donors), len(rows)))
        changed = self.frame.iloc[np.tile(rows, len(donors))].copy()
        changed[entries.name] = entries.array[donors.ravel()]
        return self._outputs(changed).reshape(*donors.shape, -1).mean(axis=1)

    def _category_effect(self, entries: pd.Series, column: Column) -> Effect:
        codes = column.read(entries)
        present, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        shown = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        # The model's own names of the categories may be in lower case.
        spellings = np.array([str(cell).strip() for cell in entries.iloc[firsts[shown]]], object)
        names = np.where(present[shown] < 0, "(other or missing)", spellings)
        means = self._means(entries, self._typical_rows(len(shown)), firsts[shown, None])
        return Effect(entries.name, "category", names, means, None, counts[shown] / len(codes))

    def _scalar_effect(self, entries: pd.Series, column: ScalarColumn) -> Effect:
        numbers = column.read(entries)
        is_missing = np.isnan(numbers)
        known = numbers[~is_missing]
        if not len(known):
            raise ValueError(f"The column {entries.name!r} is empty.")
        grid, period = column.effect_grid(known)
        rows = self._typical_rows(len(grid))
        wanted = grid[:, None]
        if period:
            own = np.nan_to_num(numbers[rows])
            wanted = wanted + (own - wanted + period / 2) % period - period / 2
        donors = nearest_rows(numbers, wanted)
        when_missing = None
        if is_missing.any():
            when_missing = self._means(entries, rows, np.array([[is_missing.argmax()]]))[0]
        unit, factor = column.axis_unit
        values = factor * numbers[donors].mean(axis=1)
        means = self._means(entries, rows, donors)
        return Effect(entries.name, column.kind, values, means, when_missing, factor * known, unit)

    def _column(self, entries: pd.Series) -> Column:
        """Return how to read the entries: as the model does, if it takes a raw table."""
        preprocessor = self.preprocessor
        if preprocessor is not None and preprocessor.steps is None and preprocessor.schema.columns:
            names = preprocessor.schema.input_names(self.X)
            if entries.name not in names:
                raise ValueError(f"The model does not use the column {entries.name!r}.")
            return preprocessor.schema.columns[names.index(entries.name)]
        if holds_numbers(entries.dtype):
            return NumberColumn(entries.name)
        return Schema.fit(entries.to_frame()).columns[0]

    def effect_of(self, name: Any) -> Effect:
        """Return the effect of the column with this name, or at this position."""
        if name not in self.frame.columns:
            if not isinstance(name, int) or not 0 <= name < self.frame.shape[1]:
                raise ValueError(f"X has no column {name!r}. It has {column_labels(self.X)[:20]}.")
            name = self.frame.columns[name]
        entries = self.frame[name]
        column = self._column(entries)
        if isinstance(column, ScalarColumn):
            return self._scalar_effect(entries, column)
        return self._category_effect(entries, column)
