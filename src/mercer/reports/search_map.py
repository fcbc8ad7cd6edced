"""The heat map of a search."""

from typing import Any

import numpy as np

from mercer.reports.axes import as_text, or_new
from mercer.runtime.arrays import Floats
from mercer.table_models.tuned import Tuned
from mercer.tables.wrapped import prefix_of

_LESSER_PARAMETERS = ("epsilon", "class_weight", "probability", "n_centers")


def _levels(values: list[Any]) -> list[Any]:
    distinct = list({repr(value): value for value in values}.values())
    are_numbers = all(isinstance(value, int | float) for value in distinct)
    return sorted(distinct) if are_numbers else distinct


def _joined(stages: list[Floats]) -> Floats:
    """Fill the blanks of the first map from the next ones, each shifted to agree at its best."""
    scores = stages[0]
    for stage in stages[1:]:
        best = np.unravel_index(np.nanargmax(stage), stage.shape)
        level = np.nanmax(scores) if np.isnan(scores[best]) else scores[best]
        scores = np.where(np.isnan(scores), stage + level - stage[best], scores)
    return scores


def plot_search(tuned: Tuned, ax: Any = None) -> Any:
    """The best score at each value of two searched parameters, with a star on the winner.

    Scores on fewer rows are shifted to agree with those on more, where both were taken.
    """
    results = tuned.cv_results_
    best = tuned.best_params_
    ax = or_new(ax)
    trials = np.flatnonzero(np.isfinite(results["mean_test_score"]))
    if tuned.param_grid is None:  # Each kernel has had a search of its own, in its own units.
        kernel = f"{prefix_of(tuned.estimator)}kernel"
        trials = trials[[results["params"][k].get(kernel) == best.get(kernel) for k in trials]]
    levels = {name: _levels([results["params"][k].get(name) for k in trials]) for name in best}
    names = sorted(
        levels, key=lambda name: (len(levels[name]) < 2, name.endswith(_LESSER_PARAMETERS), name)
    )
    across, down = [*names, "", ""][:2]
    levels[""] = [None]

    def cell_of(parameters: dict[str, Any]) -> tuple[int, ...]:
        return tuple(levels[name].index(parameters.get(name)) for name in (down, across))

    sizes = np.unique(results["n_rows"][trials])[::-1]
    stages = {size: np.full((len(levels[down]), len(levels[across])), np.nan) for size in sizes}
    for trial in trials:
        stage = stages[results["n_rows"][trial]]
        cell = cell_of(results["params"][trial])
        stage[cell] = np.fmax(stage[cell], results["mean_test_score"][trial])
    scores = _joined(list(stages.values()))

    # Spend the colours on the better candidates, not on the hopeless ones.
    image = ax.imshow(scores, origin="lower", aspect="auto", vmin=np.nanquantile(scores, 0.25))
    ax.figure.colorbar(image, ax=ax, extend="min", label=f"score on {sizes[0]:,} rows")
    ax.scatter(*cell_of(best)[::-1], marker="*", s=220, color="white", edgecolors="black")
    for axis, name in ((ax.xaxis, across), (ax.yaxis, down)):
        labels = [
            f"{value:.3g}" if isinstance(value, float) else as_text(value) for value in levels[name]
        ]
        axis.set_ticks(range(len(labels)), labels if name else [""])
        axis.set_label_text(as_text(name))
    ax.tick_params("x", labelrotation=45)
    return ax
