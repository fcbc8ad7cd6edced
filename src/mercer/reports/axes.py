"""What all plots share: new axes, and the formatting of their labels and ticks."""

from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator

DOTS = {"s": 12, "alpha": 0.5, "linewidths": 0}
_LONGEST_TEXT = 25


def new_axes(**layout: Any) -> Any:
    """Return the axes of a figure that pyplot knows."""
    import matplotlib.pyplot as plt  # The page does without it, and so starts sooner.

    return plt.subplots(layout="constrained", **layout)[1]


def or_new(ax: Any) -> Any:
    """Return the user's axes, or new ones."""
    return new_axes() if ax is None else ax


def as_text(value: Any) -> str:
    """Return a short label that Matplotlib neither reads as mathematics nor hides from a legend."""
    text = "".join(filter(str.isprintable, str(value)))
    if len(text) > _LONGEST_TEXT:
        text = text[: _LONGEST_TEXT - 3] + "..."
    if text.startswith("_"):
        text = " " + text[1:]
    return text.replace("$", r"\$")


def _tick(value: float, _: Any) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.10g}{letter}"
    # Years and short codes read better without a comma.
    return f"{value:,.10g}" if abs(value) >= 1e4 else f"{value + 0:.10g}"


def show_numbers(axis: Any, n_ticks: int = 6) -> None:
    """Give an axis a few round ticks, each written in full."""
    axis.set_major_locator(MaxNLocator(n_ticks, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_tick))


def show_shares(axis: Any) -> None:
    """Give an axis a few round percentages."""
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share + 0:.6g}%"))


def show_dates(axis: Any) -> None:
    """Give an axis of days since 1970 a few dates."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    locator = AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def as_dates(days: Any) -> Any:
    """Convert days since 1970 to datetime64."""
    return np.round(days * 86400).astype("datetime64[s]")
