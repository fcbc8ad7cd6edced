"""Plots of fitted models. Each draws on ``ax``, or on a new figure, and returns the axes."""

from mercer.inspection.effects import Effect
from mercer.reports.effect_plots import effect_curves, plot_effect, plot_effects
from mercer.reports.plots import (
    plot_decision_boundary,
    plot_fit,
    plot_importance,
    plot_predictions,
    plot_reliability,
    plot_residuals,
)
from mercer.reports.search_map import plot_search

__all__ = [
    "Effect",
    "effect_curves",
    "plot_decision_boundary",
    "plot_effect",
    "plot_effects",
    "plot_fit",
    "plot_importance",
    "plot_predictions",
    "plot_reliability",
    "plot_residuals",
    "plot_search",
]
