"""Explains a table model's predictions by the Shapley values of the user's columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_regressor

from mercer.inspection.background import (
    WHOLE_ROW,
    FeatureGroup,
    feature_groups,
    whole_rows,
    with_cells_of,
)
from mercer.inspection.shapley import SampledValues, additive_values, membership
from mercer.model.additive import AdditiveModel
from mercer.model.ensemble import AdditiveMember, Ensemble
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.link import Link
from mercer.model.model import Model
from mercer.runtime.arrays import Array, Floats, Indices, Rows, dense, with_width
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.tables.imputation import averaged_logits
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.schema.frames import is_frame, named_rows, pandas_frame


@dataclass(frozen=True)
class Explanation:
    """Shapley values of some rows. ``shap.Explanation(**vars(explanation))`` converts it.

    Attributes
    ----------
    values : array of shape (n_rows, n_columns), or (n_rows, n_columns, n_outputs)
        How far each column moves the row's prediction from its base value.
    base_values : array of shape (n_rows,), or (n_rows, n_outputs)
        The mean prediction for the model's background. It is the same for every row.
    data : array of shape (n_rows, n_columns)
        The rows' own cells.
    feature_names : list of str
    output_names : list of str, or None
        The classes, if there are more than two.
    """

    values: Floats
    base_values: Floats
    data: Array
    feature_names: list[str]
    output_names: list[str] | None = None


def _log_odds(link: Link, scores: Floats) -> Floats:
    """Return the logits whose sigmoid or softmax is the probabilities, or else the scores."""
    if not _is_affine(link):
        if not link.has_probabilities:
            return link.class_scores(scores)
        return np.log(link.probabilities(scores).clip(np.finfo(float).tiny))
    return scores if link.sigmoids is None else scores * link.sigmoids[:, 0] + link.sigmoids[:, 1]


def _is_affine(link: Link) -> bool:
    """Say whether ``_log_odds`` only scales and shifts the scores."""
    is_plain = link.scheme == "one_vs_rest" and link.sigmoids is None
    return len(link.is_present) == 2 or link.scheme == "softmax" or is_plain


def has_linear_scores(model: Model) -> bool:
    """Say whether a model's scores are linear in its features."""
    return (
        model.kernel.is_linear if isinstance(model, KernelModel) else isinstance(model, LinearModel)
    )


def _interactions(model: Model) -> list[AdditiveModel]:
    """Return the tables of several columns that add to an ensemble's output as they are."""
    if not isinstance(model, Ensemble) or model.has_log_link:
        return []
    found, position = [], 0
    for member in model.members:
        if isinstance(member, AdditiveMember) and not member.inverse_link.strengths.any():
            weights = model.coef[:, [position]]
            joint = (table for table in member.model.tables if len(table.binnings) > 1)
            if tables := tuple(replace(table, values=weights * table.values) for table in joint):
                found.append(member.model.with_tables(tables))
        position += 1 + member.inverse_link.has_logarithms
    return found


def _like(background: Rows, X: Rows) -> Rows:
    """Return the rows sparse if the background is, and otherwise dense."""
    return sparse.csr_array(X) if sparse.issparse(background) else dense(X)


def _adding_up(values: Floats, totals: Floats, is_blank: Floats) -> Floats:
    """Return the values, changed so that the rows have these totals.

    A row's blank cells, which were explained as if filled, share the change. Without any, it is
    due to a linear model's bound or to rounding, and all values share it by their sizes.
    """
    is_blank = is_blank[..., None]
    sizes = np.where(is_blank.any(axis=1, keepdims=True), is_blank, np.abs(values))
    shares = sizes / sizes.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    return values + shares * (totals - values.sum(axis=1))[:, None]


@dataclass(frozen=True)
class Explainer:
    """Finds the Shapley values of a fitted estimator behind its preprocessor."""

    estimator: Any
    preprocessor: Preprocessor
    background: Any
    """Preprocessed rows."""

    def _outputs(self, rows: Rows) -> Floats:
        """Return what is explained, of shape (n_rows, n_outputs), for preprocessed rows."""
        estimator = self.estimator
        if is_regressor(estimator):
            return self.preprocessor.in_units(estimator.predict(rows)).reshape(rows.shape[0], -1)
        resources = Resources(estimator.n_jobs, estimator.cache_size)
        with computing():
            return estimator.model_.predict(rows, resources, partial(_log_odds, estimator.link_))

    @cached_property
    def _sources(self) -> Indices:
        return np.array([feature.source for feature in self.preprocessor.schema.features])

    @property
    def _is_linear(self) -> bool:
        estimator = self.estimator
        is_affine = (
            not estimator.sorts_scores if is_regressor(estimator) else _is_affine(estimator.link_)
        )
        return is_affine and has_linear_scores(estimator.model_)

    def _linear_values(self, rows: Rows) -> Floats:
        """Return each coefficient times its feature's distance from the background's mean."""
        model = self.estimator.model_
        scores = np.vstack([np.zeros(len(model.intercept)), dense(model.linear_weights()).T])
        if is_regressor(self.estimator):
            outputs = replace(self.preprocessor, lower_bounds=None).in_units(scores)
        else:
            outputs = _log_odds(self.estimator.link_, scores)
        by_column = membership(self._sources, self.preprocessor.schema.n_inputs)
        mean = np.ravel(self.background.mean(axis=0))
        slopes = (by_column.multiply(each[:, None]) for each in (outputs[1:] - outputs[0]).T)
        return np.stack([dense(rows @ each) - mean @ each for each in slopes], axis=-1)

    @cached_property
    def _interactions(self) -> list[AdditiveModel]:
        return _interactions(self.estimator.model_)

    def _remainder(self, rows: Rows) -> Floats:
        """Return the outputs without the parts whose values are found exactly."""
        return self._outputs(rows) - sum(each.scores(rows).T for each in self._interactions)

    @cached_property
    def _background_outputs(self) -> Floats:
        return self._outputs(self.background)

    @cached_property
    def _sampled(self) -> SampledValues:
        schema, variance = self.preprocessor.schema, self._background_outputs.var(axis=0).mean()
        groups = feature_groups(schema)
        return SampledValues(
            self._remainder, self.background, self._sources, schema.n_inputs, groups, variance
        )

    def _values(self, X: Any, rows: Rows) -> tuple[Floats, Floats]:
        """Return the values of raw rows, given them preprocessed, and the background's outputs."""
        rows = _like(self.background, rows)
        values = self._linear_values(rows) if self._is_linear else self._sampled(rows)
        for model in self._interactions:
            arguments = dense(rows), dense(self.background), self._sources, values.shape[1]
            values += additive_values(model, *arguments)
        return values, self._background_outputs

    def _cells(self, X: Any) -> pd.DataFrame:
        return _cells_of(X, [column.name for column in self.preprocessor.schema.columns])

    def _predictions(self, X: Any) -> Floats:
        """Return the outputs of raw rows, which are averaged over a blank cell's likely values."""
        if is_regressor(self.estimator) or not self.estimator.link_.has_probabilities:
            return self.preprocessor.answer(X, self._outputs)
        return self.preprocessor.answer(
            X, self._outputs, lambda draws, weights: averaged_logits(self._outputs(draws), weights)
        )

    def _blanks(self, X: Any) -> Floats:
        """Return a mask of the cells that ``_predictions`` averages over."""
        return with_width(self.preprocessor.blank_cells(X), self.preprocessor.schema.n_inputs)

    def __call__(self, X: Any) -> Explanation:
        predictions, rows = self._predictions(X), self.preprocessor.transform(X, checks=False)
        values, outputs = self._values(X, rows)
        base = np.tile(outputs.mean(axis=0), (len(values), 1))
        values = _adding_up(values, predictions - base, self._blanks(X))
        cells = self._cells(X)
        is_named = cells.columns.tolist() != list(range(cells.shape[1]))
        names = [str(name) if is_named else f"x{name}" for name in cells.columns]
        if is_regressor(self.estimator):
            is_flat, classes = self.estimator.predict(rows[:1]).ndim == 1, None
        else:
            is_flat, classes = len(base.T) == 1, list(map(str, self.estimator.classes_))
        if is_flat:
            return Explanation(values[..., 0], base[:, 0], cells.to_numpy(), names)
        return Explanation(values, base, cells.to_numpy(), names, classes)


class PipelineExplainer(Explainer):
    """Explains by the columns that a Pipeline's steps take. Its background is raw rows."""

    def _cells(self, X: Any) -> pd.DataFrame:
        names = list(getattr(self.background, "columns", []))
        return whole_rows(X) if names == [WHOLE_ROW] and not is_frame(X) else _cells_of(X, names)

    def _blanks(self, X: Any) -> Floats:
        return self._cells(X).isna().to_numpy() & self.preprocessor.has_blanks(X)[:, None]

    def _values(self, X: Any, rows: Rows) -> tuple[Floats, Floats]:
        background, n_columns = self.background, self.background.shape[1]
        restore: Callable[[Rows], Any] = sparse.csr_matrix
        if isinstance(background, pd.DataFrame):
            # A cell, which may be any object, stands in the matrices as its row's number.
            cells = pd.concat([background, self._cells(X)])
            restore = partial(_raw_rows, cells, X)
            background, rows = np.split(np.indices(cells.shape, float)[0], [len(background)])
        else:
            rows = _like(background, X)

        def function(rows: Rows) -> Floats:
            return self._outputs(self.preprocessor.for_training(restore(rows)))

        outputs = function(background)
        groups = [FeatureGroup([k], False) for k in range(n_columns)]
        sources, variance = np.arange(n_columns), outputs.var(axis=0).mean()
        sampled = SampledValues(function, background, sources, n_columns, groups, variance)
        return sampled(rows), outputs


def _raw_rows(cells: pd.DataFrame, X: Any, numbers: Floats) -> Any:
    """Return the cells with these row numbers, as the kind of table that X is."""
    frame = with_cells_of(cells, numbers.astype(np.int64))
    if is_frame(X):
        return frame
    if list(frame) != [WHOLE_ROW]:
        return frame.to_dict("records") if named_rows(X) else frame.to_numpy()
    if isinstance(X, np.ndarray):
        return np.array(frame[WHOLE_ROW].tolist(), X.dtype)
    return frame[WHOLE_ROW] if isinstance(X, pd.Series) else frame[WHOLE_ROW].tolist()


def _cells_of(X: Any, names: list[Any]) -> pd.DataFrame:
    """Return X with the named columns, if there are names. One that X lacks is empty."""
    frame = pandas_frame(dense(X) if sparse.issparse(X) else X)
    if not names:
        return frame
    if (is_frame(X) or named_rows(X)) and frame.columns.isin(names).any():
        return frame.loc[:, ~frame.columns.duplicated()].reindex(columns=names)
    return frame.set_axis(names, axis=1)
