"""``Tuned`` without a grid: the local search, and what it needs for rare classes and many rows."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from mercer.runtime.arrays import Indices
from mercer.search.local_search import THOROUGH, Budget, enough_centres, search
from mercer.search.ranges import Axis, around_learnt, axes_for
from mercer.search.schedule import Schedule, with_parameters
from mercer.search.trials import Parameters, Trial
from mercer.tables.dataset import Dataset
from mercer.tables.wrapped import is_linear, last_step

# Past this many rows times columns (plus what a kernel costs anyway), exact fits are too slow.
_MAX_EXACT_WORK = 80_000**2 * 40
_ROWS_PER_CLASS = 10
# A model that avoids less than this share of the majority class's errors has next to no boundary.
_MIN_ERROR_REDUCTION = 0.1
_STRONGER = {"alpha": 4.0, "C": 0.25}


def _sampling_order(dataset: Dataset) -> Indices:
    """Return the rows shuffled so that even the smallest sample has some of every class."""
    ranks = np.where(dataset.weights > 0, dataset.ranks, 2.0)
    if dataset.has_classes:
        for code in range(len(dataset.labels)):
            members = np.flatnonzero((dataset.codes == code) & (dataset.weights > 0))
            ranks[members[np.argsort(ranks[members])[:_ROWS_PER_CLASS]]] = 0
    return np.argsort(ranks)


@dataclass(frozen=True)
class PatternSearch:
    """Searches all the parameters that an estimator declares, without a grid."""

    dataset: Dataset
    whole: Schedule
    validation: Schedule
    """The folds on which a winner is scored."""
    fixed: set[str]
    centres: Parameters
    """``n_centers`` with the largest value that it may choose, or nothing."""
    budget: Budget = THOROUGH
    chosen: Parameters = field(default_factory=dict)
    """The parameters that every candidate has."""

    @property
    def _estimator(self) -> Any:
        return with_parameters(self.whole.estimator, self.chosen)

    @property
    def _final(self) -> Any:
        return last_step(self._estimator)

    def run(self) -> tuple[list[Trial], Trial]:
        """Return all trials, and the winner's."""
        dataset = self.dataset
        _, X, y = dataset.preprocessed(self._estimator)
        axes = axes_for(self._final, X, y, dataset.weights)
        if (folds := self.whole.cache.learnt_folds) and (learnt := folds[-1].learnt):
            axes = [around_learnt(axis, learnt) for axis in axes]
        axes = [axis for axis in axes if not self.fixed & {axis.range.name, *axis.range.aliases}]
        is_slow = len(y) ** 2 * (30 + X.size / len(y)) > _MAX_EXACT_WORK
        needs_centres = dataset.all_rows is not None or (is_slow and not is_linear(self._final))
        trials = self._search(axes, needs_centres, self.chosen, "ranking_score")
        best = trials[-1]
        rebalanced = self._final.search_space().for_rare_classes
        if rebalanced and not self.fixed & rebalanced.keys() and self._is_at_base_rate(best):
            rebalanced = {self.whole.prefix + name: value for name, value in rebalanced.items()}
            trials += self._search(axes, needs_centres, self.chosen | rebalanced, "auc")
            best = max(best, trials[-1], key=attrgetter("ranking_score"))
        return trials, best

    def _search(
        self, axes: list[Axis], needs_centres: bool, given: Parameters, measure: str
    ) -> list[Trial]:
        """Return the trials of one search, the last of which scores its winner accurately."""
        quick = dict(given)
        # Probabilities multiply the cost of each fit, and these measures can do without.
        scoring = self.whole.worker.scoring
        reads_no_probabilities = scoring.is_accuracy or scoring.method == "decision_function"
        if reads_no_probabilities and "probability" in self._final.get_params():
            quick[self.whole.prefix + "probability"] = False
        order = _sampling_order(self.dataset)
        parameters, trials = search(
            self.whole, axes, order, quick, attrgetter(measure), self.budget
        )
        for trial in trials:
            trial.parameters = {name: trial.parameters[name] for name in parameters} | given
        if needs_centres and self.centres:
            parameters |= enough_centres(self.whole, parameters | quick, order, self.centres)
        return trials + self.validation.run([parameters | given], is_accurate=True, is_forced=True)

    def _is_at_base_rate(self, best: Trial) -> bool:
        scoring, monitor = self.whole.worker.scoring, self.whole.worker.monitor
        if not scoring.auc_weight or best.score == -np.inf or monitor.limit_reached:
            return False
        rows, predictions, _ = self.validation.held_out(best)
        weights, codes = self.dataset.weights[rows], self.dataset.codes[rows]
        base_errors = weights.sum() - np.bincount(codes, weights).max()
        errors = weights @ (predictions != self.dataset.y[rows])
        return bool(
            errors > (1 - _MIN_ERROR_REDUCTION) * base_errors and base_errors < weights.sum() / 3
        )

    def with_stronger_penalty(self, best: Trial) -> Trial | None:
        """Return the trial of a winner's better-conditioned neighbour, if it has one."""
        for parameter, factor in _STRONGER.items():
            if (name := self.whole.prefix + parameter) in best.parameters:
                candidate = best.parameters | {name: float(f"{factor * best.parameters[name]:.3g}")}
                (trial,) = self.validation.run([candidate], is_accurate=True, is_forced=True)
                return trial if trial.score > -np.inf else None
        return None
