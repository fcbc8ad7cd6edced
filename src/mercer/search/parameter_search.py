"""One whole search: split the rows, score the candidates, and refit the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils import check_random_state

from mercer.estimators import SlowFitWarning
from mercer.formulations.training import Fold
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.search import splitting
from mercer.search.fold_cache import FoldCache
from mercer.search.fold_kernels import FoldKernels, is_learning
from mercer.search.kernel_selection import KernelSelection
from mercer.search.pattern_search import PatternSearch
from mercer.search.schedule import Schedule, with_parameters
from mercer.search.scoring import Scoring
from mercer.search.trials import Parameters, Trial, Worker
from mercer.tables.dataset import Dataset, ValidatedFit
from mercer.tables.dependence import ValidationScheme
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.wrapped import last_step, prefix_of

_N_CENTRES, _ENOUGH_HELD_OUT = 2000, 20_000
_MAX_RETRIES = 6


@dataclass(frozen=True)
class ParameterSearch:
    """Searches an estimator's parameters on a dataset. The later fields are ``Tuned``'s."""

    estimator: Any
    scorer: Callable[..., float]
    as_model: Callable[[Any, Preprocessor], Any]
    """Joins a fitted estimator and its preprocessor, for a scorer that takes raw rows."""
    param_grid: Any = None
    cv: Any = None
    fixed: Sequence[str] = ()
    shuffle: bool = False
    max_time: float | None = None
    n_jobs: int | None = None
    random_state: Any = None

    def has_default_folds(self, has_time: bool) -> bool:
        """Say whether the folds are Mercer's own, and not those of ``GridSearchCV``."""
        if isinstance(self.cv, Integral):
            return self.param_grid is None or self.shuffle or has_time
        return self.cv is None

    @property
    def centres(self) -> Parameters:
        """``n_centers`` with its largest value, or nothing if the user has set or fixed it."""
        name, final = f"{prefix_of(self.estimator)}n_centers", last_step(self.estimator)
        if not final.search_space().takes_centres or final.n_centers is not None:
            return {}
        is_searched = any(name in each for each in ParameterGrid(self.param_grid or {}).param_grid)
        return {} if is_searched or "n_centers" in self.fixed else {name: _N_CENTRES}

    def run(self, dataset: Dataset, monitor: Monitor) -> tuple[ValidatedFit, list[Trial], Trial]:
        """Return the refitted winner, all trials, and the winner's trial."""
        whole, scheme = self._schedule(dataset, monitor)
        seed = check_random_state(self.random_state or 0).randint(2**31)
        search, validation = None, whole
        if self.param_grid is None:
            if self.cv is None:
                validation = whole.holding_out(_ENOUGH_HELD_OUT)
            search = PatternSearch(dataset, whole, validation, set(self.fixed), self.centres)
            selection = KernelSelection(search, seed, has_given_folds=self.cv is not None)
            search, fold_kernels, trials, best = selection.run()
            validation = search.validation
            if fold_kernels is not None and self.cv is None:
                scheme = dataset.dependence.validation_scheme  # Not each row in turn.
        else:
            fold_kernels, trials = self._search_grid(dataset, whole, seed)
            best = max(trials, key=lambda trial: trial.ranking_score)
        if best.score == -np.inf:
            raise best.error or ValueError(
                f"Every candidate's score is NaN, on folds of {len(dataset.y)} sample(s)."
            )
        found = self._warnings(dataset, trials, best, monitor)
        if fold_kernels is not None and fold_kernels.stopped_early and not monitor.limit_reached:
            note = f"The kernel's learning was cut short to keep to max_time={self.max_time}."
            found.append(ConvergenceWarning(note))
        model, preprocessor, of_refit = self._refit(dataset, best.parameters, fold_kernels)
        # The search may have chosen a problem too ill-conditioned to be certified.
        for _ in range(_MAX_RETRIES):
            if search is None or not model.report_.is_ill_conditioned:
                break
            if (stronger := search.with_stronger_penalty(best)) is None:
                break
            best = stronger
            trials.append(best)
            model, preprocessor, of_refit = self._refit(dataset, best.parameters, fold_kernels)
        if dataset.config.scale and model.report_.is_ill_conditioned:
            of_refit = _without_scaling_advice(model, of_refit)
        rows, predictions, class_scores = validation.held_out(best)
        fit = ValidatedFit(
            estimator=model,
            template=self._winner(best.parameters),
            preprocessor=preprocessor,
            scheme=scheme,
            held_out_rows=rows,
            predictions=predictions,
            class_scores=class_scores,
            warnings=found + of_refit,
        )
        return fit, trials, best

    def _schedule(self, dataset: Dataset, monitor: Monitor) -> tuple[Schedule, ValidationScheme]:
        """Return the schedule of all rows and folds, and what those folds hold out."""
        final, has_grid = last_step(self.estimator), self.param_grid is not None
        may_rank_by_auc = not has_grid or self.cv is None
        scoring = Scoring.from_scorer(self.scorer, final, dataset, may_rank_by_auc)
        folds: list[Fold] | None
        if splitting.uses_leave_one_out(self.estimator, self.param_grid, self.cv, scoring, dataset):
            folds, scheme = None, ValidationScheme("leave_one_out")
        elif self.has_default_folds(has_time=dataset.dependence.times is not None):
            folds = splitting.own_folds(self.cv, dataset, has_grid)
            scheme = dataset.dependence.validation_scheme
        else:
            folds, scheme = splitting.given_folds(self.cv, dataset), ValidationScheme("given")
        # The cache may travel to a cluster, so it holds the raw rows only if the scorer needs them.
        raw = dataset.X if scoring.method is None else None
        cache = FoldCache(replace(dataset, X=raw, all_rows=None), folds)
        resources = Resources(final.n_jobs if self.n_jobs is None else self.n_jobs)
        worker = Worker(cache, scoring, self.as_model, resources, monitor)
        return Schedule.from_worker(self.estimator, worker), scheme

    def _search_grid(
        self, dataset: Dataset, whole: Schedule, seed: int
    ) -> tuple[FoldKernels | None, list[Trial]]:
        """Return the learnt kernels, if the candidates have shared any, and the trials."""
        centres = {} if dataset.all_rows is None else self.centres
        candidates = [centres | each for each in ParameterGrid(self.param_grid)]
        shares = [is_learning(self.estimator, each) for each in candidates]
        fold_kernels, learnt = None, whole
        if any(shares):
            assert whole.cache.folds is not None
            fold_kernels = FoldKernels.fit(dataset, whole, whole.cache.folds, seed)
            learnt = fold_kernels.schedule
        runs = [
            iter(schedule.run(list(compress(candidates, is_own)), is_accurate=True))
            for schedule, is_own in ((whole, np.logical_not(shares)), (learnt, shares))
        ]
        trials = [next(runs[is_shared]) for is_shared in shares]
        if all(trial.score == -np.inf for trial in trials) and whole.worker.monitor.limit_reached:
            first = learnt if shares[0] else whole
            trials[:1] = first.run(candidates[:1], is_accurate=True, is_forced=True)
        return fold_kernels, trials

    def _warnings(
        self, dataset: Dataset, trials: list[Trial], best: Trial, monitor: Monitor
    ) -> list[Warning]:
        found: list[Warning] = []
        for name in self.centres.keys() & best.parameters.keys():
            why = "Exact fits would gather all rows"
            if dataset.all_rows is None:
                why = f"Exact fits to {len(dataset.y):,} rows are slow"
            advice = "Set n_centers on the estimator to overrule it."
            choice = f"Tuned chose n_centers={best.parameters[name]}"
            found.append(SlowFitWarning(f"{why}, so {choice}. {advice}"))
        if self.param_grid is not None and (failed := [trial for trial in trials if trial.error]):
            found.append(
                UserWarning(f"{len(failed)} candidates could not be fitted: {failed[0].error}")
            )
        if monitor.limit_reached:
            found.append(ConvergenceWarning(f"The search was cut short: {monitor.limit_reached}."))
        return found

    def _winner(self, parameters: Parameters) -> Any:
        winner = with_parameters(self.estimator, parameters)
        if self.n_jobs is not None:
            last_step(winner).set_params(n_jobs=self.n_jobs)
        return winner

    def _refit(
        self, dataset: Dataset, parameters: Parameters, fold_kernels: FoldKernels | None
    ) -> tuple[Any, Preprocessor, list[Warning]]:
        """Return a candidate's last step fitted to all rows, its preprocessor, and any warnings."""
        winner = self._winner(parameters)
        model = clone(last_step(winner))
        if fold_kernels is not None and is_learning(self.estimator, parameters):
            return model, fold_kernels.preprocessor, fold_kernels.refit(model)
        preprocessor, X, y, weights = dataset.preprocessed_for(winner)
        return model, preprocessor, model.fit_quietly(X, y, weights)


def _without_scaling_advice(model: Any, found: list[Warning]) -> list[Warning]:
    """Return the warnings without the advice to scale, since the data are scaled already."""
    model.restore(replace(model.fitted_, report=model.report_.for_scaled_data()))
    others = [warning for warning in found if not isinstance(warning, ConvergenceWarning)]
    return [*others, ConvergenceWarning(model.report_.shortfall(type(model).__name__))]
