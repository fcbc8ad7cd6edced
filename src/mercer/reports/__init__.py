"""Plots of fitted models. Each draws on ``ax``, or on a new figure, and returns the axes."""

from mercer.reports.plots import (
    plot_decision_boundary,
    plot_fit,
    plot_importance,
    plot_predictions,
    plot_reliability,
    plot_residuals,
    plot_search,
)

__all__ = [
    "plot_decision_boundary",
    "plot_fit",
    "plot_importance",
    "plot_predictions",
    "plot_reliability",
    "plot_residuals",
    "plot_search",
]
