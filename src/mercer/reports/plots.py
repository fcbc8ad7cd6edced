"""Plots of a model on rows. X is what the model's ``predict`` takes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from mercer.inspection.importances import shuffle_importances
from mercer.io.models import parts_of
from mercer.reports.axes import DOTS, as_text, or_new, show_shares
from mercer.reports.held_out import draw_errors, draw_reliability
from mercer.runtime.arrays import Floats, dense
from mercer.runtime.resources import Resources
from mercer.table_models.pipeline import TablePipeline
from mercer.table_models.table_model import TableModel
from mercer.tables.schema.frames import column_labels
from mercer.tables.targets import as_numbers, read_y
from mercer.tables.wrapped import is_linear

_RINGS = {"s": 34, "facecolors": "none", "edgecolors": "0.2", "linewidths": 0.6}
_MAX_BARS = 20


def _names(X: Any) -> list[str]:
    return list(map(as_text, column_labels(X)))


def _matrix(X: Any, width: int) -> Floats:
    matrix = dense(X)
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"This plot needs numbers in all of X's columns: {_names(X)}.")
    matrix = matrix.astype(float)
    if matrix.ndim != 2 or matrix.shape[1] != width:
        raise ValueError(
            f"This plot needs X with {width} numeric column(s). Got shape {matrix.shape}."
        )
    return matrix


def _like(X: Any, matrix: Floats) -> Any:
    """Return new rows as the kind of table that X is."""
    return type(X)(dict(zip(X.columns, matrix.T, strict=True))) if hasattr(X, "columns") else matrix


def _core(model: Any) -> tuple[Any, float]:
    """Return the Mercer estimator within, and the size of its target's unit in the data's units."""
    is_pipeline = isinstance(model, TableModel | TablePipeline)
    estimator, preprocessor = parts_of(model) if is_pipeline else (model, None)
    if preprocessor is None or preprocessor.targets is None:
        return estimator, 1.0
    return estimator, 1 / (preprocessor.targets.factor[0] or np.inf)


def _ring_support_vectors(ax: Any, core: Any, points: Floats) -> None:
    if hasattr(core, "support_") and core.model_.n_training_rows == len(points):
        ax.scatter(*points[core.support_].T, label="support vectors", **_RINGS)


def _plot_errors(kind: str, model: Any, X: Any, y: Any, target: int, ax: Any) -> Any:
    if not is_regressor(model):
        raise ValueError("This plot needs a regressor.")
    both = (
        np.asarray(read_y(getattr(model, "target_columns_", ()), y)),
        as_numbers(model.predict(X)),
    )
    actual, predicted = (np.reshape(each, (len(y), -1))[:, target] for each in both)
    return draw_errors(kind, actual, predicted, or_new(ax))


def plot_predictions(model: Any, X: Any, y: Any, target: int = 0, ax: Any = None) -> Any:
    """Actual against predicted values of one target, for up to 3,000 rows."""
    return _plot_errors("actual", model, X, y, target, ax)


def plot_residuals(model: Any, X: Any, y: Any, target: int = 0, ax: Any = None) -> Any:
    """Residuals against predicted values of one target, for up to 3,000 rows."""
    return _plot_errors("residual", model, X, y, target, ax)


def plot_fit(model: Any, X: Any, y: Any, coverage: float = 0.9, ax: Any = None) -> Any:
    """A regression on one feature, with its tube, support vectors and interval if it has them.

    X and y are the training data.
    """
    x = _matrix(X, 1)
    ax = or_new(ax)
    core, unit = _core(model)
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 400)
    rows = _like(X, grid[:, None])
    curve = np.ravel(model.predict(rows))
    if hasattr(model, "predict_interval"):
        ends = model.predict_interval(rows, coverage).reshape(-1, 2).T
        ax.fill_between(
            grid, *ends, color="C1", alpha=0.2, linewidth=0, label=f"{coverage:.0%} interval"
        )
    ax.scatter(x[:, 0], y, **DOTS)
    _ring_support_vectors(ax, core, np.column_stack([x, y]))
    ax.plot(grid, curve, color="C3", linewidth=2, label="prediction")
    if getattr(core, "epsilon", 0):
        edges = curve[:, None] + unit * core.epsilon * np.array([-1, 1])
        ax.plot(grid, edges, color="C3", linestyle="--", linewidth=0.8)[0].set_label("tube")
    ax.set(xlabel=_names(X)[0], ylabel=as_text(getattr(y, "name", None) or "y"))
    ax.legend()
    return ax


def plot_decision_boundary(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    """A classifier's regions on two features. X and y are the training data."""
    points = _matrix(X, 2)
    labels = np.asarray(y)
    ax = or_new(ax)
    low = np.nanmin(points, axis=0)
    high = np.nanmax(points, axis=0)
    mesh = np.meshgrid(*np.linspace(low - (high - low) / 20, high + (high - low) / 20, 300).T)
    codes = model.classes_.searchsorted(model.predict(_like(X, np.reshape(mesh, (2, -1)).T)))
    for code, label in enumerate(model.classes_):
        region = (codes == code).reshape(mesh[0].shape)
        ax.contourf(*mesh, region, levels=[0.5, 1.5], colors=f"C{code}", alpha=0.18)
        ax.scatter(
            *points[labels == label].T,
            color=f"C{code}",
            label=as_text(label),
            **DOTS | {"alpha": 0.9},
        )
    _ring_support_vectors(ax, _core(model)[0], points)
    ax.set(xlabel=_names(X)[0], ylabel=_names(X)[1])
    ax.legend()
    return ax


def plot_reliability(model: Any, X: Any, y: Any, n_bins: int = 10, ax: Any = None) -> Any:
    """How often a probability comes true: the second class's, or with more the predicted one's."""
    if not hasattr(model, "predict_proba"):
        raise ValueError("This plot needs a classifier with probabilities: set probability=True.")
    code = 1 if len(model.classes_) == 2 else None
    probabilities = model.predict_proba(X)
    return draw_reliability(np.asarray(y), probabilities, model.classes_, code, n_bins, or_new(ax))


def importances_of(model: Any, X: Any) -> pd.Series:
    """Return each column's importance, the largest first. A linear model shuffles X's rows."""
    estimator, preprocessor = parts_of(model)
    if preprocessor is not None and preprocessor.steps is not None:
        raise ValueError("A Pipeline's steps hide which columns matter. Name them, or give y.")
    if hasattr(type(model), "feature_importances_") and not is_linear(estimator):
        shares = model.feature_importances_
    else:
        rows = X if preprocessor is None else preprocessor.transform(X)
        rows = np.asarray(rows, float) if hasattr(rows, "columns") else rows
        shares = shuffle_importances(estimator, preprocessor, Resources(estimator.n_jobs), rows)
    names = column_labels(X) if preprocessor is None else preprocessor.schema.input_names(X)
    return pd.Series(shares, pd.Index(names, dtype=object)).sort_values(ascending=False)


def draw_importances(shares: pd.Series, ax: Any) -> Any:
    """Draw a bar for each share, the first on top."""
    shares = shares.iloc[::-1]
    ax.barh(range(len(shares)), shares, height=0.7)
    ax.set_yticks(range(len(shares)), list(map(as_text, shares.index)))
    show_shares(ax.xaxis)
    ax.set_xlabel("Share of the influence on predictions")
    return ax


def plot_importance(model: Any, X: Any, y: Any = None, n_repeats: int = 5, ax: Any = None) -> Any:
    """What shuffling each column does, for the 20 that matter most.

    Without y, that is how far the predictions move, as in ``feature_importances_``. With y, it is
    how much the score falls on X, which should then be rows that the model has not seen.
    """
    if y is None:
        return draw_importances(importances_of(model, X).iloc[:_MAX_BARS], or_new(ax))
    from sklearn.inspection import permutation_importance  # It loads all of sklearn.ensemble.

    rows = X if hasattr(X, "columns") else dense(X)
    ax = or_new(ax)
    drops = permutation_importance(model, rows, y, n_repeats=n_repeats, random_state=0)
    order = np.argsort(drops.importances_mean)[-_MAX_BARS:]
    ax.barh(range(len(order)), drops.importances_mean[order], xerr=drops.importances_std[order])
    ax.set_yticks(range(len(order)), np.array(_names(X))[order])
    ax.set_xlabel("Fall in score when shuffled")
    return ax
