"""Draws effect curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mercer.inspection.effects import Effect, PartialDependence, sample_rows
from mercer.io.models import parts_of
from mercer.reports.axes import (
    as_dates,
    as_text,
    new_axes,
    or_new,
    show_dates,
    show_numbers,
    show_shares,
)
from mercer.reports.plots import importances_of
from mercer.tables.schema.date_column import N_GRID_DATES

_FEW_VALUES = 8
_MAX_LINES = 6
_N_EFFECTS = 6
_MIN_IMPORTANCE = 0.002


def most_important(shares: pd.Series, model: Any) -> list[Any]:
    """Return the columns that get a curve by default. A vector has no one value to vary."""
    preprocessor = parts_of(model)[1]
    columns = preprocessor.schema.columns if preprocessor else ()
    shares = shares.drop([each.name for each in columns if each.kind == "vector"], errors="ignore")
    return shares.index[shares >= min(_MIN_IMPORTANCE, shares.max())][:_N_EFFECTS].tolist()


def effect_curves(model: Any, X: Any, columns: Sequence[Any] | None = None) -> list[Effect]:
    """Return the ``Effect`` of each of ``columns``, by default the six most important.

    X is a table that the model can predict, such as its training rows. A column is given by its
    name, or by its position from 0.
    """
    X = sample_rows(X)
    dependence = PartialDependence(model, parts_of(model)[1], X)
    if columns is None:
        columns = most_important(importances_of(model, X), model)
    return [dependence.effect_of(name) for name in columns]


@dataclass(frozen=True)
class View:
    """Which of a model's outputs to draw, under which labels, and on what scale."""

    labels: dict[int, str]
    title: str
    are_shares: bool
    limits: tuple[float, float]

    @classmethod
    def from_effects(
        cls, model: Any, effects: list[Effect], target: Any = None, name: str = ""
    ) -> "View":
        """Return a view that puts all the effects on one scale.

        ``target`` is a target's position, or a class. ``name`` is that of y, if it is known.
        """
        labels = {target or 0: ""}
        title = "Prediction"
        if is_classifier(model):
            classes = model.classes_.tolist()
            if target is not None and target not in classes:
                raise ValueError(f"target must be one of the classes: {classes[:20]}.")
            if target is not None or len(classes) == 2:
                shown = [1 if target is None else classes.index(target)]
            else:
                moves = sum(np.ptp(effect.predictions, axis=0) for effect in effects)
                shown = sorted(np.argsort(moves)[-_MAX_LINES:].tolist())
            labels = {code: as_text(classes[code]) for code in shown}
            title = "Probability" if hasattr(model, "predict_proba") else "Share of predictions"
            if len(shown) == 1:
                label = classes[shown[0]]
                title += f" of {as_text(f'{name} = {label}' if name else label)}"
        heights = [effect.predictions for effect in effects]
        heights += [effect.when_missing for effect in effects if effect.when_missing is not None]
        drawn = np.vstack(heights)[:, list(labels)]
        margin = np.ptp(drawn) / 20 or abs(drawn.max()) / 100 or 0.01
        low = 0.0 if is_classifier(model) else drawn.min() - margin
        return cls(labels, title, is_classifier(model), (low, drawn.max() + margin))

    def label(self, axis: Any) -> None:
        """Make an axis the one of the predictions."""
        if self.are_shares:
            show_shares(axis)
        else:
            show_numbers(axis, 4)
        axis.set_label_text(self.title)


def _draw_categories(effect: Effect, view: View, ax: Any) -> None:
    order = np.argsort(effect.predictions[:, next(iter(view.labels))])
    places = np.arange(len(order))
    for output, label in view.labels.items():
        ax.plot(effect.predictions[order, output], places, "o", label=label, clip_on=False)
    shares = [f"{share:.0%}" if share >= 0.005 else "<1%" for share in effect.spread]
    ax.set_yticks(places, [f"{as_text(effect.values[k])} ({shares[k]})" for k in order])
    ax.set(xlim=view.limits, ylim=(-0.6, len(order) - 0.4))
    ax.grid(axis="y", color="0.9")
    view.label(ax.xaxis)


def _draw_spread(effect: Effect, ax: Any) -> None:
    """Draw a histogram along the foot of the axes."""
    values = effect.values
    edges = np.linspace(values.min(), values.max(), 25)
    distinct = np.unique(effect.spread)
    if len(distinct) <= 2 * N_GRID_DATES:
        # Bins that hold one or two of the values by turns would show a false ripple.
        shown = distinct[(edges[0] <= distinct) & (distinct <= edges[-1])]
        half = np.diff(shown).min() / 2 if len(shown) > 1 else 0.5
        step = 2 * half * np.ceil(np.ptp(edges) / 25 / (2 * half) or 1)
        edges = np.arange(edges[0] - half, edges[-1] + step, step)
    counts = np.histogram(effect.spread, edges)[0]
    heights = 0.2 * counts / counts.max(initial=1)
    ax.stairs(heights, edges, fill=True, color="0.87", transform=ax.get_xaxis_transform())
    ax.set_xlim(edges[0], edges[-1])


def _draw_curve(effect: Effect, view: View, ax: Any) -> None:
    values = effect.values
    has_few_values = len(effect.values) <= _FEW_VALUES
    positions = as_dates(values) if effect.kind == "date" else values
    _draw_spread(effect, ax)
    for index, (output, label) in enumerate(view.labels.items()):
        style = {"color": f"C{index}", "marker": "o" if has_few_values else ""}
        ax.plot(positions, effect.predictions[:, output], linewidth=2, label=label, **style)
        if effect.when_missing is not None and len(view.labels) == 1:
            height = effect.when_missing[output]
            ax.axhline(height, color="0.4", linestyle=":", linewidth=1)
            place = ax.get_yaxis_transform()
            ax.text(0.99, height, "when missing", transform=place, ha="right", va="bottom", size=8)
    if effect.kind == "date":
        show_dates(ax.xaxis)
    else:
        show_numbers(ax.xaxis)
        if has_few_values and np.array_equal(values, values.round()):
            ax.set_xticks(values)
    unit = f" ({effect.unit})" if effect.unit else ""
    ax.set(xlabel=as_text(effect.name) + unit, ylim=view.limits)
    view.label(ax.yaxis)


def draw_effect(effect: Effect, view: View, ax: Any) -> Any:
    """Draw a curve over the spread of the data, or a dot for each category."""
    if effect.kind == "category":
        _draw_categories(effect, view, ax)
    else:
        _draw_curve(effect, view, ax)
    if len(view.labels) > 1:
        ax.legend(fontsize="small")
    return ax


def _plot(effect: Effect, view: View, ax: Any) -> Any:
    if effect.kind == "category":
        ax.set_ylabel(as_text(effect.name))
    return draw_effect(effect, view, ax)


def plot_effect(model: Any, X: Any, column: Any, target: Any = None, ax: Any = None) -> Any:
    """How the mean prediction moves with one column, over the spread of its values in X.

    ``target`` picks one of many targets by its position, or a class by its label.
    """
    effects = effect_curves(model, X, [column])
    return _plot(effects[0], View.from_effects(model, effects, target), or_new(ax))


def plot_effects(
    model: Any, X: Any, columns: Sequence[Any] | None = None, target: Any = None
) -> list[Any]:
    """``plot_effect`` for each of ``columns``, by default the six most important, on one scale."""
    effects = effect_curves(model, X, columns)
    view = View.from_effects(model, effects, target)
    n_across = min(3, len(effects))
    n_down = math.ceil(len(effects) / n_across)
    size = 4 * n_across, 3 * n_down
    axes = new_axes(nrows=n_down, ncols=n_across, figsize=size, squeeze=False).ravel()
    for spare in axes[len(effects) :]:
        spare.remove()
    return [_plot(effect, view, ax) for effect, ax in zip(effects, axes, strict=False)]
