"""The plots. Models are Mercer estimators or ``Tuned``, and X is what their ``predict`` takes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_regressor
from sklearn.calibration import CalibrationDisplay
from sklearn.inspection import permutation_importance
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay, confusion_matrix

from mercer.io.models import parts_of
from mercer.runtime.arrays import Floats, dense
from mercer.tuning.prepared import Prepared
from mercer.tuning.table_model import TableModel
from mercer.tuning.tuned import Tuned

_DOTS = {"s": 12, "alpha": 0.5, "linewidths": 0}
_RINGS = {"s": 34, "facecolors": "none", "edgecolors": "0.2", "linewidths": 0.6}
_MOST_BARS = 20
_LESSER_PARAMETERS = ("epsilon", "class_weight", "probability")


def _axes(ax: Any) -> Any:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _text(value: Any) -> str:
    """Keep a user's name or label from being read as mathematics, or hidden from a legend."""
    text = "".join(filter(str.isprintable, str(value)))
    text = text if len(text) <= 25 else text[:22] + "..."
    return text.replace("$", r"\$").replace("_", " ", text.startswith("_"))


def _names(X: Any) -> list[str]:
    return [_text(name) for name in getattr(X, "columns", [f"x{k}" for k in range(np.shape(X)[1])])]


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
    """Return the Mercer estimator within, and what its target's unit is in the user's."""
    if not isinstance(model, TableModel | Prepared):
        return model, 1.0
    estimator, preparation = parts_of(model)
    if preparation is None or preparation.targets is None:
        return estimator, 1.0
    return estimator, 1 / (preparation.targets.factor[0] or np.inf)


def _ring_support_vectors(ax: Any, core: Any, points: Floats) -> None:
    if hasattr(core, "support_") and core.model_.n_training_rows == len(points):
        ax.scatter(*points[core.support_].T, label="support vectors", **_RINGS)


def _plot_errors(kind: str, model: Any, X: Any, y: Any, target: int, ax: Any) -> Any:
    if not is_regressor(model):
        raise ValueError("This plot needs a regressor.")
    actual, predicted = (
        np.reshape(each, (len(y), -1))[:, target] for each in (np.asarray(y), model.predict(X))
    )
    return draw_errors(kind, actual, predicted, ax)


def draw_errors(kind: str, actual: Floats, predicted: Floats, ax: Any) -> Any:
    """Draw the "actual" values, or the "residual" ones, against predictions."""
    ax = PredictionErrorDisplay.from_predictions(
        actual,
        predicted,
        kind=f"{kind}_vs_predicted",
        subsample=3000,
        random_state=0,
        ax=_axes(ax),
        scatter_kwargs=_DOTS,
    ).ax_
    for axis in (ax.xaxis, ax.yaxis):  # The display puts its ticks at odd values.
        axis.set_major_locator(MaxNLocator(6))
    return ax


def draw_confusion(actual: Any, predicted: Any, classes: Any, ax: Any) -> Any:
    """Draw how many rows of each class got each prediction."""
    counts = confusion_matrix(
        classes.searchsorted(actual), classes.searchsorted(predicted), labels=range(len(classes))
    )
    display = ConfusionMatrixDisplay(counts, display_labels=list(map(_text, classes)))
    options = {"cmap": "Blues", "colorbar": False, "values_format": "d"}
    display.plot(ax=ax, include_values=len(classes) <= 12, **options)
    if max(map(len, display.display_labels)) > 6:
        plt.setp(ax.get_xticklabels(), rotation=30, horizontalalignment="right")
    return ax


def plot_predictions(model: Any, X: Any, y: Any, target: int = 0, ax: Any = None) -> Any:
    """Actual against predicted values of one target, for up to 3,000 rows."""
    return _plot_errors("actual", model, X, y, target, ax)


def plot_residuals(model: Any, X: Any, y: Any, target: int = 0, ax: Any = None) -> Any:
    """Residuals against predicted values of one target, for up to 3,000 rows."""
    return _plot_errors("residual", model, X, y, target, ax)


def plot_search(tuned: Tuned, ax: Any = None) -> Any:
    """The best score at each value of two searched parameters, with a star on the winner.

    Scores on different numbers of rows do not compare, so it shows the stage with most trials.
    """
    results, ax = tuned.cv_results_, _axes(ax)
    sizes, counts = np.unique(results["n_rows"], return_counts=True)
    shown = (results["n_rows"] == sizes[counts.argmax()]) & np.isfinite(results["mean_test_score"])
    trials = [
        (each, score)
        for each, score, is_shown in zip(
            results["params"], results["mean_test_score"], shown, strict=True
        )
        if is_shown
    ]
    best = tuned.best_params_
    levels = {name: _levels([each.get(name) for each, _ in trials] + [best[name]]) for name in best}
    names = sorted(
        levels, key=lambda name: (len(levels[name]) < 2, name.endswith(_LESSER_PARAMETERS), name)
    )[:2]
    across, down = [*names, "", ""][:2]
    levels[""] = [None]
    scores = np.full((len(levels[down]), len(levels[across])), np.nan)
    for each, score in trials:
        cell = levels[down].index(each.get(down)), levels[across].index(each.get(across))
        scores[cell] = np.fmax(scores[cell], score)
    # Spend the colours on the better candidates, not on the hopeless ones.
    image = ax.imshow(scores, origin="lower", aspect="auto", vmin=np.nanquantile(scores, 0.25))
    ax.figure.colorbar(
        image, ax=ax, extend="min", label=f"score on {sizes[counts.argmax()]:,} rows"
    )
    star = levels[across].index(best.get(across)), levels[down].index(best.get(down))
    ax.scatter(*star, marker="*", s=220, color="white", edgecolors="black")
    for axis, name in ((ax.xaxis, across), (ax.yaxis, down)):
        labels = (
            [f"{value:.3g}" if isinstance(value, float) else _text(value) for value in levels[name]]
            if name
            else [""]
        )
        axis.set_ticks(range(len(labels)), labels)
        axis.set_label_text(_text(name))
    ax.tick_params("x", labelrotation=45)
    return ax


def _levels(values: list[Any]) -> list[Any]:
    distinct = list({repr(value): value for value in values}.values())
    return (
        sorted(distinct) if all(isinstance(value, int | float) for value in distinct) else distinct
    )


def plot_fit(model: Any, X: Any, y: Any, coverage: float = 0.9, ax: Any = None) -> Any:
    """A regression on one feature, with its tube, support vectors and interval if it has them.

    X and y are the training data.
    """
    x, ax, (core, unit) = _matrix(X, 1), _axes(ax), _core(model)
    grid = np.linspace(np.nanmin(x), np.nanmax(x), 400)
    rows = _like(X, grid[:, None])
    curve = np.ravel(model.predict(rows))
    if hasattr(model, "predict_interval"):
        ends = model.predict_interval(rows, coverage).reshape(-1, 2).T
        ax.fill_between(
            grid, *ends, color="C1", alpha=0.2, linewidth=0, label=f"{coverage:.0%} interval"
        )
    ax.scatter(x[:, 0], y, **_DOTS)
    _ring_support_vectors(ax, core, np.column_stack([x, y]))
    ax.plot(grid, curve, color="C3", linewidth=2, label="prediction")
    if getattr(core, "epsilon", 0):
        edges = curve[:, None] + unit * core.epsilon * np.array([-1, 1])
        ax.plot(grid, edges, color="C3", linestyle="--", linewidth=0.8)[0].set_label("tube")
    ax.set(xlabel=_names(X)[0], ylabel=_text(getattr(y, "name", None) or "y"))
    ax.legend()
    return ax


def plot_decision_boundary(model: Any, X: Any, y: Any, ax: Any = None) -> Any:
    """A classifier's regions on two features. X and y are the training data."""
    points, labels, ax = _matrix(X, 2), np.asarray(y), _axes(ax)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    mesh = np.meshgrid(*np.linspace(low - (high - low) / 20, high + (high - low) / 20, 300).T)
    codes = model.classes_.searchsorted(model.predict(_like(X, np.reshape(mesh, (2, -1)).T)))
    for code, label in enumerate(model.classes_):
        region = (codes == code).reshape(mesh[0].shape)
        ax.contourf(*mesh, region, levels=[0.5, 1.5], colors=f"C{code}", alpha=0.18)
        ax.scatter(
            *points[labels == label].T,
            color=f"C{code}",
            label=_text(label),
            **_DOTS | {"alpha": 0.9},
        )
    _ring_support_vectors(ax, _core(model)[0], points)
    ax.set(xlabel=_names(X)[0], ylabel=_names(X)[1])
    ax.legend()
    return ax


def plot_reliability(model: Any, X: Any, y: Any, n_bins: int = 10, ax: Any = None) -> Any:
    """How often a probability comes true: the second class's, or with more the predicted one's."""
    if not hasattr(model, "predict_proba"):
        raise ValueError("This plot needs a classifier with probabilities: set probability=True.")
    probabilities, classes, ax = model.predict_proba(X), model.classes_, _axes(ax)
    picks = np.ones(len(probabilities), int) if len(classes) == 2 else probabilities.argmax(axis=1)
    chances = probabilities[range(len(picks)), picks]
    name = _text(classes[1]) if len(classes) == 2 else "the predicted class"
    CalibrationDisplay.from_predictions(
        np.asarray(y) == classes[picks],
        chances,
        n_bins=n_bins,
        strategy="quantile",
        name=name,
        ax=ax,
    )
    ax.set(xlabel="Predicted probability", ylabel="Share that came true")
    return ax


def plot_importance(model: Any, X: Any, y: Any, n_repeats: int = 5, ax: Any = None) -> Any:
    """How much the score falls when each column is shuffled, for the 20 that matter most."""
    rows, ax = X if hasattr(X, "columns") else dense(X), _axes(ax)
    falls = permutation_importance(model, rows, y, n_repeats=n_repeats, random_state=0)
    order = np.argsort(falls.importances_mean)[-_MOST_BARS:]
    ax.barh(range(len(order)), falls.importances_mean[order], xerr=falls.importances_std[order])
    ax.set_yticks(range(len(order)), np.array(_names(X))[order])
    ax.set_xlabel("Fall in score when shuffled")
    return ax
