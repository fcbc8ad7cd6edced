"""The search without a grid, for a learnt kernel and for RBF, both judged on the same rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mercer.formulations.training import Fold
from mercer.search.fold_kernels import FoldKernels, is_learning, learning_parameter
from mercer.search.local_search import COARSE, NEARBY
from mercer.search.pattern_search import PatternSearch
from mercer.search.trials import Trial
from mercer.solvers.folds import N_FOLDS
from mercer.tables.folds import default_folds
from mercer.tables.wrapped import last_step

_MIN_ROWS, _MAX_COLUMNS, _MAX_FOLDS = 50, 500, 10
_ENOUGH_HELD_OUT = 800
_CLEARLY_BEHIND = 1.15
"""A thorough search seldom lowers a rough one's loss by this factor."""


class Result(NamedTuple):
    """All trials, and the winner with what has made it."""

    search: PatternSearch
    kernels: FoldKernels | None
    """None unless the winner's kernel is learnt."""
    trials: list[Trial]
    best: Trial


def _is_clearly_behind(trial: Trial, rival: Trial) -> bool:
    """A perfect score is 1, as of R squared, or 0, as of a loss that is negated."""
    perfect = 1.0 if rival.score > 0 else 0.0
    loss, rival_loss = perfect - trial.score, perfect - rival.score
    return trial.ranking_score < rival.ranking_score and 0 <= _CLEARLY_BEHIND * rival_loss < loss


@dataclass(frozen=True)
class KernelContest:
    """``plain`` is the search that would leave the estimator's kernel as it is."""

    plain: PatternSearch
    seed: int
    has_given_folds: bool

    @property
    def _uses_all_folds(self) -> bool:
        """The user's folds all count, and so do a series' periods, which differ."""
        return self.has_given_folds or self.plain.dataset.dependence.times is not None

    def _is_open(self) -> bool:
        """Say whether the user has left the kernel to us, and a learnt one suits the data."""
        dataset, whole = self.plain.dataset, self.plain.whole
        given = vars(last_step(whole.estimator))
        is_rbf = isinstance(given.get("kernel"), str) and given["kernel"] == "rbf"
        if not is_rbf or given.get("kernel_params") or self.plain.fixed & {"kernel", "gamma"}:
            return False
        if not dataset.config.scale:  # The user wants the columns as they are.
            return False
        if self.has_given_folds and (not whole.cache.folds or whole.cache.n_folds > _MAX_FOLDS):
            return False
        if np.count_nonzero(dataset.weights) < _MIN_ROWS or whole.worker.monitor.limit_reached:
            return False
        X = dataset.encoded
        if dataset.schema is None:
            _, X, _ = dataset.preprocessed(whole.estimator)
        return not sparse.issparse(X) and X.shape[1] <= _MAX_COLUMNS

    def _folds(self) -> list[Fold]:
        """Each fold costs a kernel, so return only as many as hold out enough rows."""
        dataset = self.plain.dataset
        if self._uses_all_folds:
            assert self.plain.whole.cache.folds is not None
            return self.plain.whole.cache.folds
        n_units = len(np.unique(dataset.dependence.groups[dataset.weights > 0]))
        return default_folds(dataset)[-math.ceil(N_FOLDS * _ENOUGH_HELD_OUT / n_units) :]

    def run(self) -> Result:
        """Search with the estimator's kernel, and with a learnt one if that is open."""
        if is_learning(self.plain.whole.estimator, {}):
            return self._with_learnt_kernel(is_choice=False)
        if not self._is_open():
            return Result(self.plain, None, *self.plain.run())
        learnt = self._with_learnt_kernel(is_choice=True)
        prefix, whole = self.plain.whole.prefix, self.plain.whole
        rbf = replace(self.plain, chosen={f"{prefix}kernel": "rbf"})
        same_rows = whole if self._uses_all_folds else whole.with_folds(self._folds())
        trials, best = replace(rbf, validation=same_rows, plan=COARSE).run()
        if not _is_clearly_behind(best, learnt.best) and not whole.worker.monitor.limit_reached:
            more, finer = replace(rbf, validation=same_rows).run()
            if whole.worker.monitor.limit_reached and finer.ranking_score < best.ranking_score:
                trials += more
            else:
                trials, best = more, finer
        if learnt.best.ranking_score > best.ranking_score:
            # The learnt kernel ignores gamma, but a program may look for it among the parameters.
            gamma = f"{prefix}gamma"
            for trial in learnt.trials:
                trial.parameters = trial.parameters | {gamma: best.parameters[gamma]}
            return learnt._replace(trials=trials + learnt.trials)
        if not self.has_given_folds:
            (best,) = rbf.validation.run([best.parameters], is_careful=True, is_forced=True)
            trials.append(best)
        return Result(rbf, None, learnt.trials + trials, best)

    def _with_learnt_kernel(self, is_choice: bool) -> Result:
        whole = self.plain.whole
        kernels = FoldKernels.fit(self.plain.dataset, whole, self._folds(), self.seed)
        search = replace(
            self.plain,
            whole=kernels.schedule,
            validation=kernels.schedule,
            plan=NEARBY,
            chosen=learning_parameter(whole.estimator) if is_choice else {},
        )
        return Result(search, kernels, *search.run())
