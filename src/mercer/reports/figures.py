"""Which plots the page shows, and each one as an image."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.base import is_regressor

from mercer.reports import held_out
from mercer.reports.axes import as_text
from mercer.reports.effect_plots import View, draw_effect, effect_curves, most_important
from mercer.reports.facts import ReportFacts
from mercer.reports.plots import draw_importances
from mercer.reports.search_map import plot_search
from mercer.table_models.tuned import Tuned

_MAX_BARS = 12
_MAX_CLASSES = 30
_MAX_DOTS = 1000
_ROWS_PER_BIN = 50
_LETTER_INCHES = 0.085
_STYLE: dict[Any, Any] = {
    # The browser draws the text, in any script, so glyphs that Matplotlib lacks do not matter.
    "svg.fonttype": "none",
    "svg.hashsalt": "mercer",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.5",
}
_SIZES = {"wide": (10.4, 3.0), "half": (5.1, 3.7), "small": (3.9, 2.8)}


@dataclass(frozen=True)
class Drawing:
    """A plot, with the words above and below it."""

    title: str
    caption: str
    draw: Callable[[Any], Any]
    size: str = "half"

    def svg(self) -> bytes:
        """Return the image."""
        figure = Figure(_SIZES[self.size])
        image = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
            _leave_margins(self.draw(figure.subplots()))
            figure.savefig(image, format="svg", metadata={"Date": None})
        return image.getvalue()


def _label_inches(axis: Any) -> float:
    labels = axis.get_major_formatter().format_ticks(axis.get_majorticklocs())
    return _LETTER_INCHES * max(map(len, labels), default=0)


def _leave_margins(ax: Any) -> None:
    """Set the margins from the labels' lengths. Matplotlib's layout would draw a figure twice."""
    width, height = ax.figure.get_size_inches()
    left = _label_inches(ax.yaxis) + (0.45 if ax.get_ylabel() else 0.2)
    bottom = 0.55
    if ax.xaxis.get_major_ticks(1)[0].label1.get_rotation():
        bottom += 0.6 * _label_inches(ax.xaxis)
    right = 0.45 if len(ax.figure.axes) > 1 else 0.25
    ax.figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - 0.3 / height)


def _series_drawing(facts: ReportFacts, name: str, actual: Any, predicted: Any) -> Drawing:
    time_name, times, are_dates = facts.times

    def draw(ax: Any) -> Any:
        ax.set(xlabel=as_text(time_name), ylabel=as_text(name))
        return held_out.draw_series(times, are_dates, actual, predicted, ax)

    caption = "The period that was held out. Rows that are close in time are averaged."
    return Drawing(f"{name} through time", caption, draw, "wide")


def _regression_drawings(facts: ReportFacts) -> Iterator[Drawing]:
    for name, actual, predicted in facts.targets:
        if facts.is_series:
            yield _series_drawing(facts, name, actual, predicted)
        draw = partial(held_out.draw_errors, most_rows=_MAX_DOTS)
        yield Drawing(
            f"Actual against predicted {name}",
            "Each dot is a held-out row. A perfect prediction lies on the dashed line.",
            partial(draw, "actual", actual, predicted),
        )
        yield Drawing(
            "Where it errs",
            "Above the dashed line the prediction was too low, and below it too high.",
            partial(draw, "residual", actual, predicted),
        )


def _class_drawings(facts: ReportFacts) -> Iterator[Drawing]:
    actual = facts.actual
    classes = facts.model.classes_
    code = facts.positive_code
    if len(classes) <= _MAX_CLASSES:
        yield Drawing(
            "Right and wrong answers",
            "Counts of held-out rows. Right answers are blue, and wrong ones orange.",
            partial(held_out.draw_confusion, actual, facts.model.out_of_fold_, classes),
            "half" if code is None or facts.probabilities is None else "small",
        )
    if (probabilities := facts.probabilities) is None:
        return
    if code is not None:
        label = classes[code]
        name = facts.class_name(label)
        yield Drawing(
            "Starting with the likeliest rows",
            f"How many of those with {name} turn up as you work down the ranking.",
            partial(held_out.draw_gains, actual == label, probabilities[:, code], name),
            "small",
        )
    n_bins = int(np.clip(len(actual) // _ROWS_PER_BIN, 3, 10))
    yield Drawing(
        "Can its probabilities be trusted?",
        "Each dot is a group of held-out rows. On the dashed line, things happened as often as "
        "the model said.",
        partial(held_out.draw_reliability, actual, probabilities, classes, code, n_bins),
        "half" if code is None else "small",
    )


def check_drawings(facts: ReportFacts) -> list[Drawing]:
    """Return the plots of the held-out predictions."""
    drawings = _regression_drawings if is_regressor(facts.model) else _class_drawings
    return list(drawings(facts))


def importance_drawings(facts: ReportFacts) -> list[Drawing]:
    """Return the plot of the columns that matter most, if there is a choice."""
    if len(facts.importances) < 2:
        return []
    caption = (
        "How far the predictions move when the values of a column are shuffled among the rows."
    )
    draw = partial(draw_importances, facts.importances.iloc[:_MAX_BARS])
    return [Drawing("The columns that matter most", caption, draw, "wide")]


def effect_drawings(facts: ReportFacts) -> list[Drawing]:
    """Return a plot for each of the columns that matter most, all on one scale."""
    model = facts.model
    if facts.importances.empty or not (columns := most_important(facts.importances, model)):
        return []
    target = None
    curves = effect_curves(model, facts.sample, columns)
    if not is_regressor(model) and facts.positive_code is not None:
        target = model.classes_[facts.positive_code]
    view = View.from_effects(model, curves, target, facts.target_names[0])
    size = "small" if len(curves) > 1 else "wide"
    return [
        Drawing(str(curve.name), "", partial(draw_effect, curve, view), size) for curve in curves
    ]


def search_drawings(facts: ReportFacts) -> list[Drawing]:
    """Return the heat map of a search, if there was one."""
    model = facts.model
    if not isinstance(model, Tuned) or not model.best_params_:
        return []
    caption = (
        "Each cell is a setting that was tried, and brighter is better. The star is the winner."
    )
    return [Drawing("The search for its settings", caption, partial(plot_search, model))]
