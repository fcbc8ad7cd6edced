"""The search without a grid, for a learnt kernel and for RBF, both validated on the same rows."""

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
"""A thorough search seldom lowers a coarse one's loss by this factor."""


class SearchResult(NamedTuple):
    """All trials, the best one, and the search that found it."""

    search: PatternSearch
    fold_kernels: FoldKernels | None
    """None unless the best candidate's kernel is learnt."""
    trials: list[Trial]
    best: Trial


def _is_clearly_behind(trial: Trial, other: Trial) -> bool:
    """Say whether a trial's loss is much larger. A perfect score is 1, or 0 for a negated loss."""
    perfect = 1.0 if other.score > 0 else 0.0
    loss, other_loss = perfect - trial.score, perfect - other.score
    return trial.ranking_score < other.ranking_score and 0 <= _CLEARLY_BEHIND * other_loss < loss


@dataclass(frozen=True)
class KernelSelection:
    """Chooses a learnt kernel or RBF. ``plain`` is the search with the estimator's own kernel."""

    plain: PatternSearch
    seed: int
    has_given_folds: bool

    @property
    def _uses_all_folds(self) -> bool:
        """Whether no fold may be skipped: the user's all count, and time blocks differ."""
        return self.has_given_folds or self.plain.dataset.dependence.times is not None

    def _may_choose(self) -> bool:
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
        """Return only as many folds as hold out enough rows, since each costs a kernel."""
        dataset = self.plain.dataset
        if self._uses_all_folds:
            assert self.plain.whole.cache.folds is not None
            return self.plain.whole.cache.folds
        n_groups = len(np.unique(dataset.dependence.groups[dataset.weights > 0]))
        return default_folds(dataset)[-math.ceil(N_FOLDS * _ENOUGH_HELD_OUT / n_groups) :]

    def run(self) -> SearchResult:
        """Search with the estimator's kernel, and with a learnt one if the user allows it."""
        if is_learning(self.plain.whole.estimator, {}):
            return self._with_learnt_kernel(is_choice=False)
        if not self._may_choose():
            return SearchResult(self.plain, None, *self.plain.run())
        learnt = self._with_learnt_kernel(is_choice=True)
        prefix, whole = self.plain.whole.prefix, self.plain.whole
        rbf = replace(self.plain, chosen={f"{prefix}kernel": "rbf"})
        same_rows = whole if self._uses_all_folds else whole.with_folds(self._folds())
        trials, best = replace(rbf, validation=same_rows, budget=COARSE).run()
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
            (best,) = rbf.validation.run([best.parameters], is_accurate=True, is_forced=True)
            trials.append(best)
        return SearchResult(rbf, None, learnt.trials + trials, best)

    def _with_learnt_kernel(self, is_choice: bool) -> SearchResult:
        whole = self.plain.whole
        fold_kernels = FoldKernels.fit(self.plain.dataset, whole, self._folds(), self.seed)
        search = replace(
            self.plain,
            whole=fold_kernels.schedule,
            validation=fold_kernels.schedule,
            budget=NEARBY,
            chosen=learning_parameter(whole.estimator) if is_choice else {},
        )
        return SearchResult(search, fold_kernels, *search.run())
