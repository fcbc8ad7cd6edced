"""Raw data in, a tuned model with prediction intervals out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid, PredefinedSplit
from sklearn.utils import check_random_state

from mercer.estimators import SlowFitWarning
from mercer.estimators.common.base import Estimator
from mercer.estimators.common.parameters import BOOLEAN, Rule
from mercer.inspection.coefficients import coefficients_of
from mercer.inspection.importances import shuffle_importances
from mercer.kernel_learning.training_set import Fold
from mercer.runtime.arrays import Floats
from mercer.runtime.cluster import is_distributed
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.search import splitting
from mercer.search.fold_cache import FoldCache
from mercer.search.fold_kernels import Teaching, is_learning
from mercer.search.kernel_contest import KernelContest
from mercer.search.pattern_search import OpenSearch
from mercer.search.results import results_table
from mercer.search.schedule import Schedule, with_parameters
from mercer.search.scoring import Scoring
from mercer.search.trials import Parameters, Trial, Worker
from mercer.solvers.report import SCALING_ADVICE
from mercer.table_models.table_model import LIST, Outcome, TableModel
from mercer.tables.dataset import Dataset
from mercer.tables.dependence import ValidationScheme
from mercer.tables.preprocessor import ReadingConfig, TablePipeline, last_step, prefix_of

_N_CENTRES, _ENOUGH_HELD_OUT = 2000, 20_000
_MAX_RETREATS = 6


class Tuned(MetaEstimatorMixin, TableModel):
    """Prepares a raw table, finds an estimator's best parameters, and refits it to all rows.

    Parameters
    ----------
    estimator : a supervised Mercer estimator, or a Pipeline that ends in one
    param_grid : dict or list of dicts, optional
        As in ``GridSearchCV``; every candidate is scored on every fold. Without a grid, ``C``,
        ``alpha``, ``gamma``, ``epsilon`` and ``nu`` are searched, as far as the estimator has them,
        and ``kernel="learned"`` is tried beside "rbf".
    cv : int, splitter or iterable of splits, optional
        The default folds keep copies of a row on one side, and validate rows that are in time
        order on later periods. A number says how many; with a grid it is as in ``GridSearchCV``.
    scoring : str or callable, optional
        Any one scikit-learn scorer. By default R squared, or accuracy.
    scale : bool, default=True
        Standardise the features and a regressor's targets, whose units the parameters are then
        in. Also set wild values aside, and predict nothing below 0 for a target that never was.
        Without it, no kernel is learnt unless the estimator asks for one.
    max_time : float, optional
        Seconds after which no more candidates are tried. Scoring the winner and refitting follow.
    fixed : list of str, optional
        Parameters to leave as the estimator has them, in a search without a grid. To fix
        ``kernel`` or ``gamma`` keeps the RBF kernel.
    missing_values : list of str or numbers, optional
        Cells to treat as missing in a dense X, besides the usual words.
    day_first : bool, optional
        Settles dates such as 01/02/2024.
    shuffle : bool, default=False
        Shuffle the folds even if the rows are in time order.
    threshold : str or float, optional
        With two classes, predict the positive one where its probability is over this number, or
        over the one that is best for this score, such as "f1" or "balanced_accuracy".
    n_jobs, verbose, random_state
        Threads, a progress bar, and the seed of the default folds and the search's samples.

    Attributes
    ----------
    best_estimator_ : the refitted model, which takes the same raw data
    best_params_, best_score_, best_index_, cv_results_, n_splits_, scorer_, classes_
        As in ``GridSearchCV``. ``cv_results_["n_rows"]`` says how many rows each trial used.
        ``best_params_["kernel"]`` says which kernel won, if two were tried.
    coef_, intercept_, coef_names_
        Of a linear model, in the units of X and y.
    feature_importances_ : array with a share for each column
    out_of_fold_ : array
        The winner's prediction for each of ``held_out_rows_``, made without that row.
    validation_score_ : float
        ``best_score_``, or that score of the answers under a threshold.
    decision_ : Decision or None
        The ``positive_class``, the ``threshold``, and the ``score`` that it was chosen for.
    validation_ : str
        What the folds held out.
    notes_ : list of str
        The warnings that ``fit`` gave.
    report_ : Report
        The refitted model's certificate.
    """

    _rules: ClassVar[dict[str, Rule]] = TableModel._rules | {"scale": BOOLEAN, "fixed": LIST}

    def __init__(
        self,
        estimator: Any,
        param_grid: Any = None,
        cv: Any = None,
        scoring: str | Callable[..., float] | None = None,
        scale: bool = True,
        max_time: float | None = None,
        *,
        fixed: Sequence[str] = (),
        missing_values: Sequence[str | float] = (),
        day_first: bool | None = None,
        shuffle: bool = False,
        threshold: str | float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.scale = scale
        self.max_time = max_time
        self.fixed = fixed
        self.missing_values = missing_values
        self.day_first = day_first
        self.shuffle = shuffle
        self.threshold = threshold
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @property
    def best_estimator_(self) -> Any:
        """The refitted model, which takes the same raw data."""
        return self._fitted.outermost

    @property
    def coef_(self) -> Floats:
        """A linear model's weight on each of ``coef_names_``, in the units of X and y."""
        return coefficients_of(self._fitted).coef

    @property
    def coef_names_(self) -> list[str]:
        """The columns, with a term for each category, cycle of a date and mark of a gap."""
        return coefficients_of(self._fitted).names

    @property
    def intercept_(self) -> Any:
        """A linear model's constant, in the units of y."""
        return coefficients_of(self._fitted).intercept

    @property
    def feature_importances_(self) -> Floats:
        """How far each of the user's columns moves the scores, as shares of 1."""
        fitted = self._fitted
        return shuffle_importances(fitted.estimator_, fitted.preprocessor_, Resources(self._n_jobs))

    @property
    def _template(self) -> Any:
        return self.estimator

    @property
    def _final(self) -> Any:
        return last_step(self.estimator)

    @property
    def _config(self) -> ReadingConfig:
        return replace(super()._config, scale=bool(self.scale))

    @property
    def _may_find_time(self) -> bool:
        return not self.shuffle and self._has_own_folds(has_time=False)

    @property
    def _seed(self) -> int:
        return check_random_state(self.random_state or 0).randint(2**31)

    def _has_own_folds(self, has_time: bool) -> bool:
        if isinstance(self.cv, Integral):
            return self.param_grid is None or self.shuffle or has_time
        return self.cv is None

    def _check_request(self, X: Any, time: Any) -> None:
        final = self._final
        if not isinstance(final, Estimator) or not (is_classifier(final) or is_regressor(final)):
            raise ValueError(f"Tuned needs a Mercer classifier or regressor. Got {final!r}.")
        super()._check_request(X, time)
        if unknown := set(self.fixed) - final.get_params().keys():
            raise ValueError(f"fixed names {sorted(unknown)}, which {final!r} does not have.")
        if (time is not None or self.shuffle) and not self._has_own_folds(has_time=True):
            raise ValueError("time and shuffle shape the default folds, so cv must be a number.")
        if is_distributed(X):
            last_step(with_parameters(self.estimator, self._centres())).check_data_place(X)
            if isinstance(self.cv, Iterable | PredefinedSplit):
                raise ValueError("On Dask's rows, cv splits a sample, so it cannot list rows.")

    def _centres(self) -> Parameters:
        """Return the parameter that makes a Nystrom model, if the user has left that open."""
        name = f"{prefix_of(self.estimator)}n_centers"
        if not self._final.search_space().takes_centres or self._final.n_centers is not None:
            return {}
        is_searched = any(name in each for each in ParameterGrid(self.param_grid or {}).param_grid)
        return {} if is_searched or "n_centers" in self.fixed else {name: _N_CENTRES}

    def _fit(self, dataset: Dataset, monitor: Monitor) -> Outcome:
        self.scorer_ = self.resolve_scorer()
        whole, validation = self._schedule(dataset, monitor)
        search = None
        if self.param_grid is None:
            judge = whole.holding_out(_ENOUGH_HELD_OUT) if self.cv is None else whole
            search = OpenSearch(dataset, whole, judge, set(self.fixed), self._centres())
            contest = KernelContest(search, self._seed, has_given_folds=self.cv is not None)
            search, teaching, trials, best = contest.run()
            judge = search.judge
            if teaching is not None and self.cv is None:
                validation = None  # Not each row in turn.
        else:
            judge = whole
            teaching, trials = self._search_grid(dataset, whole)
            best = max(trials, key=lambda trial: trial.merit)
        if best.score == -np.inf:
            raise best.error or ValueError(
                f"Every candidate's score is NaN, on folds of {len(dataset.y)} sample(s)."
            )
        found = self._search_warnings(dataset, trials, best, monitor)
        if teaching is not None and teaching.was_hurried and not monitor.limit_reached:
            note = f"The kernel's learning was cut short to keep to max_time={self.max_time}."
            found.append(ConvergenceWarning(note))
        pipeline, of_refit = self._refit(dataset, best.parameters, teaching)
        # The search may have chosen a problem too ill-conditioned to be certified.
        for _ in range(_MAX_RETREATS):
            if search is None or SCALING_ADVICE not in pipeline.estimator_.report_.reason:
                break
            if (stronger := search.with_stronger_penalty(best)) is None:
                break
            best = stronger
            trials.append(best)
            pipeline, of_refit = self._refit(dataset, best.parameters, teaching)
        if self.scale:
            of_refit = _without_scaling_advice(pipeline.estimator_, of_refit)
        self._keep_results(trials, best)
        rows, predictions, class_scores = judge.held_out(best)
        return Outcome(pipeline, rows, predictions, found + of_refit, validation, class_scores)

    def _keep_results(self, trials: list[Trial], best: Trial) -> None:
        self.best_index_ = next(index for index, trial in enumerate(trials) if trial is best)
        self.best_params_ = best.parameters
        self.best_score_ = best.score
        self.validation_score_ = best.score
        self.cv_results_ = results_table(trials, best)
        self.n_splits_ = best.n_folds

    def _schedule(
        self, dataset: Dataset, monitor: Monitor
    ) -> tuple[Schedule, ValidationScheme | None]:
        """Split the rows. Also return what the folds hold out, unless they are the default ones."""
        has_own_folds = self._has_own_folds(has_time=dataset.dependence.times is not None)
        is_grid_search = self.param_grid is not None and self.cv is not None
        scoring = Scoring.of(
            self.scorer_, self._final, dataset, may_rank_by_area=not is_grid_search
        )
        folds: list[Fold] | None
        if splitting.suits_leave_one_out(self.cv, dataset) and splitting.has_leave_one_out_formula(
            self.estimator, self.param_grid, scoring, dataset
        ):
            folds, validation = None, ValidationScheme("leave_one_out")
        elif has_own_folds:
            folds, validation = (
                splitting.own_folds(self.cv, dataset, self.param_grid is not None),
                None,
            )
        else:
            folds, validation = splitting.given_folds(self.cv, dataset), ValidationScheme("given")
        cache = FoldCache(
            X=dataset.encoded,
            raw=dataset.X if scoring.method is None else None,
            y=dataset.y,
            weights=dataset.weights,
            schema=dataset.schema,
            config=dataset.config,
            folds=folds,
        )
        resources = Resources(self._n_jobs)
        return Schedule.of(self.estimator, Worker(cache, scoring, resources, monitor)), validation

    def _search_grid(
        self, dataset: Dataset, whole: Schedule
    ) -> tuple[Teaching | None, list[Trial]]:
        """Also return the kernels, if the candidates have shared any."""
        centres = {} if dataset.all_rows is None else self._centres()
        candidates = [centres | each for each in ParameterGrid(self.param_grid)]
        shares = [is_learning(self.estimator, each) for each in candidates]
        teaching, taught = None, whole
        if any(shares):
            assert whole.cache.folds is not None
            teaching = Teaching.of(dataset, whole, whole.cache.folds, self._seed)
            taught = teaching.schedule
        runs = [
            iter(schedule.run(list(compress(candidates, is_own)), is_careful=True))
            for schedule, is_own in ((whole, np.logical_not(shares)), (taught, shares))
        ]
        trials = [next(runs[is_shared]) for is_shared in shares]
        if all(trial.score == -np.inf for trial in trials) and whole.worker.monitor.limit_reached:
            first = taught if shares[0] else whole
            trials[:1] = first.run(candidates[:1], is_careful=True, is_forced=True)
        return teaching, trials

    def _search_warnings(
        self, dataset: Dataset, trials: list[Trial], best: Trial, monitor: Monitor
    ) -> list[Warning]:
        found: list[Warning] = []
        for name in self._centres().keys() & best.parameters.keys():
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
            found.append(
                ConvergenceWarning(f"Tuned's search was cut short: {monitor.limit_reached}.")
            )
        return found

    def _refit(
        self, dataset: Dataset, parameters: Parameters, teaching: Teaching | None
    ) -> tuple[TablePipeline, list[Warning]]:
        winner = with_parameters(self.estimator, parameters)
        if self.n_jobs is not None:
            last_step(winner).set_params(n_jobs=self.n_jobs)
        model = clone(last_step(winner))
        if teaching is not None and is_learning(self.estimator, parameters):
            preprocessor, found = teaching.preprocessor, teaching.refit(model)
        else:
            preprocessor, X, y, weights = dataset.prepared_for(winner)
            found = model.fit_quietly(X, y, weights)
        return TablePipeline.around(model, dataset.config, preprocessor, template=winner), found


def _without_scaling_advice(model: Any, found: list[Warning]) -> list[Warning]:
    """The data are scaled already, so advise what can still help."""

    def reworded(text: str) -> str:
        text = text.replace(f"{SCALING_ADVICE}, or a stronger penalty", SCALING_ADVICE)
        return text.replace(SCALING_ADVICE, "Try a stronger penalty")

    report = replace(model.report_, reason=reworded(model.report_.reason))
    model.restore(replace(model.fitted_, report=report))
    return [type(warning)(reworded(str(warning))) for warning in found]
