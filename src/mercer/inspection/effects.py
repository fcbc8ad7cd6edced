"""Effect curves: the mean prediction when one column is given each of its values in all rows.

That is Friedman's partial dependence. The values are the column's own cells, so that any kind of
column can be varied, and none goes beyond the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mercer.reports.axes import (
    names_of,
)
from mercer.reports.columns import as_frame, column_of, importances_of
from mercer.runtime.arrays import Floats, Indices, dense
from mercer.tables.preprocessor import take_rows
from mercer.tables.schema.columns import Column

N_EFFECTS = 6
MIN_SHARE = 0.002
"""By default, curves are drawn for this many columns, of those with at least this importance."""
_MAX_CELLS = 5_000_000
_MAX_ROWS = 20_000
_RANKED_ROWS = 500
_PREDICTIONS_PER_CURVE = 1200
_N_POINTS = 12
N_DATES = 80
_MAX_CATEGORIES = 12
_TAIL = 0.01
_MIN_CYCLES = 10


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
    when_missing : array of shape (n_outputs,), or None if no cell is missing
    spread : array
        The column's known values, or the share of the rows in each of the categories.
    """

    name: Any
    kind: str
    values: Any
    predictions: Floats
    when_missing: Floats | None
    spread: Floats


def _nearest(numbers: Floats, wanted: Floats) -> Indices:
    """Return the row whose number is closest to each of the wanted ones."""
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    ascending = numbers[order]
    return order[(ascending[:-1] / 2 + ascending[1:] / 2).searchsorted(wanted)]


def _number_grid(known: Floats) -> Floats:
    """Return values that cover both the range and the bulk, but for the far tails."""
    distinct = np.unique(known)
    if len(distinct) <= 2 * _N_POINTS:
        return distinct
    quantiles = np.quantile(known, np.linspace(_TAIL, 1 - _TAIL, _N_POINTS))
    low, high = quantiles[[0, -1]] if np.ptp(quantiles) else distinct[[0, -1]]
    grid = np.union1d(quantiles, np.linspace(low, high, _N_POINTS))
    return np.unique(known[_nearest(known, grid)])


def _date_grid(known: Floats, own: Floats) -> Floats:
    """Over a long span each row keeps its weekday and hour, which would hide the seasons."""
    span = np.ptp(known)
    period = next((days for days in (7, 1) if span > _MIN_CYCLES * days), 0)
    grid = np.linspace(known.min() + period / 2, known.max() - period / 2, N_DATES)[:, None]
    if not period:
        return grid
    return grid + (np.nan_to_num(own) - grid + period / 2) % period - period / 2


class _Experiment:
    """Gives typical rows the cells of other rows, and asks the model."""

    def __init__(self, model: Any, X: Any) -> None:
        n_rows, width = np.shape(X)
        count = min(_MAX_ROWS, _MAX_CELLS // width)
        rows = np.random.default_rng(0).permutation(n_rows)[:count]
        self.model = model
        self.X = take_rows(X, rows)
        self.frame = as_frame(self.X)
        outputs = self._outputs(self.frame.iloc[:_RANKED_ROWS])
        self.ranked = np.argsort(outputs[:, outputs.var(axis=0).argmax()], kind="stable")

    def _outputs(self, frame: pd.DataFrame) -> Floats:
        rows = frame if hasattr(self.X, "columns") else frame.to_numpy()
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(rows)
        if is_classifier(self.model):
            return (self.model.predict(rows)[:, None] == self.model.classes_).astype(float)
        return dense(self.model.predict(rows)).reshape(len(frame), -1)

    def _typical_rows(self, n_values: int) -> Indices:
        """Rows spread evenly from low to high predictions have a steadier mean than random ones."""
        count = min(len(self.ranked), _PREDICTIONS_PER_CURVE // n_values)
        return self.ranked[((np.arange(count) + 0.5) * len(self.ranked) / count).astype(int)]

    def _means(self, cells: pd.Series, rows: Indices, donors: Indices) -> Floats:
        """``donors`` has, for each value and each of the rows, where its cell is taken from."""
        donors = np.broadcast_to(donors, (len(donors), len(rows)))
        changed = self.frame.iloc[np.tile(rows, len(donors))].copy()
        changed[cells.name] = cells.array[donors.ravel()]
        return self._outputs(changed).reshape(*donors.shape, -1).mean(axis=1)

    def _of_categories(self, cells: pd.Series, column: Column) -> Effect:
        codes = column.codes(cells, checks=False)
        present, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        shown = np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
        # The model's own names of the categories may be in lower case.
        spellings = np.array([str(cell).strip() for cell in cells.iloc[firsts[shown]]], object)
        names = np.where(present[shown] < 0, "(other or missing)", spellings)
        means = self._means(cells, self._typical_rows(len(shown)), firsts[shown, None])
        return Effect(cells.name, "category", names, means, None, counts[shown] / len(codes))

    def _of_numbers(self, cells: pd.Series, column: Column) -> Effect:
        numbers = column.read(cells)
        is_missing = np.isnan(numbers)
        known = numbers[~is_missing]
        if not len(known):
            raise ValueError(f"The column {cells.name!r} is empty.")
        if column.kind == "date" and len(np.unique(known)) > N_DATES:
            rows = self._typical_rows(N_DATES)
            donors = _nearest(numbers, _date_grid(known, numbers[rows]))
        else:
            grid = np.unique(known) if column.kind == "date" else _number_grid(known)
            rows = self._typical_rows(len(grid))
            donors = _nearest(numbers, grid[:, None])
        when_missing = None
        if is_missing.any():
            when_missing = self._means(cells, rows, np.array([[is_missing.argmax()]]))[0]
        unit = 24 if column.kind == "time" else 1
        return Effect(
            name=cells.name,
            kind=column.kind,
            values=unit * numbers[donors].mean(axis=1),
            predictions=self._means(cells, rows, donors),
            when_missing=when_missing,
            spread=unit * known,
        )

    def effect_of(self, name: Any) -> Effect:
        if name not in self.frame.columns:
            if not isinstance(name, int) or not 0 <= name < self.frame.shape[1]:
                raise ValueError(f"X has no column {name!r}. It has {names_of(self.X)[:20]}.")
            name = self.frame.columns[name]
        cells = self.frame[name]
        column = column_of(self.model, self.X, cells)
        if column.kind == "category":
            return self._of_categories(cells, column)
        return self._of_numbers(cells, column)


def most_important(shares: pd.Series) -> list[Any]:
    """Return the columns that get a curve by default."""
    return shares.index[shares >= min(MIN_SHARE, shares.max())][:N_EFFECTS].tolist()


def effect_curves(model: Any, X: Any, columns: Sequence[Any] | None = None) -> list[Effect]:
    """Return the ``Effect`` of each of ``columns``, by default the six most important.

    X is a table that the model can predict, such as its training rows. A column is given by its
    name, or by its position from 0.
    """
    experiment = _Experiment(model, X)
    if columns is None:
        columns = most_important(importances_of(model, experiment.X))
    return [experiment.effect_of(name) for name in columns]
