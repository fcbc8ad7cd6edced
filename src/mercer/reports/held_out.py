"""Plots of held-out predictions against the true values."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from mercer.reports.axes import DOTS, as_dates, as_text, show_dates, show_numbers, show_shares
from mercer.runtime.arrays import Floats

_MAX_WRITTEN_CLASSES = 12
_MAX_PERIODS = 200
_N_SHARES = 200
_GUIDE = {"color": "0.3", "linestyle": "--", "linewidth": 1}
_WRONG_TO_RIGHT = LinearSegmentedColormap.from_list("answers", ["#f59e4b", "white", "#6fb0de"])


def draw_errors(
    kind: str, actual: Floats, predicted: Floats, ax: Any, most_rows: int = 3000
) -> Any:
    """Draw the "actual" values, or the "residual" ones, against predictions."""
    rows = np.sort(np.random.default_rng(0).permutation(len(actual))[:most_rows])
    actual = actual[rows]
    predicted = predicted[rows]
    ends = [predicted.min(), predicted.max()]
    if kind == "actual":
        ax.scatter(predicted, actual, **DOTS)
        ax.plot(ends, ends, **_GUIDE)
    else:
        ax.scatter(predicted, actual - predicted, **DOTS)
        ax.plot(ends, [0, 0], **_GUIDE)
    ax.set(xlabel="Predicted", ylabel="Actual" if kind == "actual" else "Actual minus predicted")
    show_numbers(ax.xaxis)
    show_numbers(ax.yaxis)
    return ax


def draw_series(times: Floats, are_dates: bool, actual: Floats, predicted: Floats, ax: Any) -> Any:
    """Draw both through time, as means over short periods if there are many distinct times."""
    is_known = ~np.isnan(times)
    distinct, periods = np.unique(times[is_known], return_inverse=True)
    periods //= math.ceil(len(distinct) / _MAX_PERIODS)

    def means(values: Floats) -> Floats:
        return np.bincount(periods, values[is_known]) / np.bincount(periods)

    positions = as_dates(means(times)) if are_dates else means(times)
    ax.plot(positions, means(actual), color="0.55", linewidth=1.2, label="actual")
    ax.plot(positions, means(predicted), color="C0", linewidth=1.6, label="predicted")
    if are_dates:
        show_dates(ax.xaxis)
    else:
        show_numbers(ax.xaxis)
    show_numbers(ax.yaxis)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, frameon=False)
    return ax


def draw_confusion(actual: Any, predicted: Any, classes: Any, ax: Any) -> Any:
    """Draw the confusion matrix, with each cell shaded by its share of the true class."""
    counts = confusion_matrix(actual, predicted, labels=classes)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    edges = np.arange(len(classes) + 1) - 0.5
    shades = np.where(np.eye(len(classes)), shares, -shares)
    ax.pcolormesh(edges, edges, shades, cmap=_WRONG_TO_RIGHT, vmin=-1, vmax=1)
    if len(classes) <= _MAX_WRITTEN_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            ax.text(column, row, f"{count:,}", ha="center", va="center")
    labels = list(map(as_text, classes))
    slant = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 40 else {}
    ax.set_xticks(range(len(labels)), labels, **slant)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="Predicted", ylabel="Actual", ylim=(edges[-1], edges[0]))
    return ax


def gains(is_member: Any, probability: Floats, shares: Any) -> Floats:
    """Return the cumulative gains: the recall among each of these ``shares`` of the top rows."""
    _, ranks, counts = np.unique(-probability, return_inverse=True, return_counts=True)
    found = np.bincount(ranks, is_member).cumsum() / max(is_member.sum(), 1)
    return np.interp(shares, np.append(0, counts.cumsum() / len(probability)), np.append(0, found))


def draw_gains(is_member: Any, probability: Floats, name: str, ax: Any) -> Any:
    """Draw a class's cumulative gains curve."""
    shares = np.linspace(0, 1, _N_SHARES + 1)
    ax.plot(shares, gains(is_member, probability, shares), linewidth=2, label="by the model")
    ax.plot([0, 1], [0, 1], label="in random order", **_GUIDE)
    ax.set(xlabel="Rows looked at", ylabel=f"{as_text(name)} found")
    show_shares(ax.xaxis)
    show_shares(ax.yaxis)
    ax.legend(loc="lower right", frameon=False)
    return ax


def draw_reliability(
    actual: Any, probabilities: Floats, classes: Any, code: int | None, n_bins: int, ax: Any
) -> Any:
    """Draw the calibration curve of a class, or with None of the predicted class."""
    picks = probabilities.argmax(axis=1) if code is None else np.full(len(actual), code)
    probability = probabilities[range(len(picks)), picks].clip(0, 1)
    is_right = actual == classes[picks]
    observed, predicted = calibration_curve(
        is_right, probability, n_bins=n_bins, strategy="quantile"
    )
    ends = [min(predicted.min(), observed.min()), max(predicted.max(), observed.max())]
    ax.plot(ends, ends, **_GUIDE)
    ax.plot(predicted, observed, "o-")
    name = "the predicted class" if code is None else f"“{as_text(classes[code])}”"
    ax.set(xlabel=f"Predicted probability of {name}", ylabel="Share that came true")
    show_shares(ax.xaxis)
    show_shares(ax.yaxis)
    return ax
