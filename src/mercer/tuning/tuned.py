"""Raw data in, a tuned model with prediction intervals out."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    ParameterGrid,
    PredefinedSplit,
)
from sklearn.utils import check_consistent_length, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer.estimators import SlowFitWarning
from mercer.estimators.base import (
    Estimator,
    check_weights,
    undone_on_failure,
)
from mercer.estimators.parameters import BOOLEAN, NONE, RULES, Rule, check_parameter, either
from mercer.formulations.one_vs_one import largest_feasible_nu
from mercer.preparation.cells import numbers_among
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import connected, is_distributed
from mercer.runtime.monitor import Monitor
from mercer.runtime.partitions import gathered, lazily
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.tuning.cluster_sample import ClusterRows, draw_sample
from mercer.tuning.conformal import Intervals
from mercer.tuning.folds import folds_for
from mercer.tuning.prepared import (
    Preparation,
    Prepared,
    Recipe,
    Wrapper,
    delegates,
    first_steps,
    last_step,
    prefix_of,
    take_rows,
)
from mercer.tuning.ranges import axes_for
from mercer.tuning.results import results_table
from mercer.tuning.search import enough_centres, search
from mercer.tuning.trials import (
    DEFAULT_SCORERS,
    Answers,
    Parameters,
    Trial,
    Trials,
    can_score,
    reads_only_answers,
)

# Past this many rows times columns (plus what a kernel costs anyway), exact fits are too slow.
_MOST_EXACT_WORK, _N_CENTRES = 80_000**2 * 40, 2000
_COVERAGE: Rule = (
    "a number in (0, 1)",
    lambda value: isinstance(value, float | np.floating) and 0 < float(value) < 1,
)
_LIST: Rule = "a list", lambda value: isinstance(value, list | tuple)
_RULES = {name: RULES[name] for name in ("max_time", "n_jobs", "verbose", "random_state")} | {
    "scale": BOOLEAN,
    "fixed": _LIST,
    "missing_values": _LIST,
    "day_first": either(BOOLEAN, NONE),
}
_ENOUGH_HELD_OUT = 20_000


def _careful_effort(model: Any) -> Parameters:
    """Loosen a fit only as far as moves a score by well under 1e-3."""
    if not hasattr(model, "tol") or model.tol > 1e-3:
        return {}
    return {"tol": 3 * model.tol if hasattr(type(model), "support_") else max(model.tol, 1e-4)}


def _checked_targets(model: Any, y: Any) -> Any:
    """Return y as an array, after the checks that the model itself would make."""
    n_rows = 1 if y is None else len(np.asarray(y))
    try:
        clone(model).check_training_data(np.zeros((n_rows, 1)), y)
    except ValueError as error:
        raise ValueError(f"y cannot be used: {error}") from None
    return np.asarray(y, float) if is_regressor(model) else np.asarray(y).reshape(n_rows)


class Tuned(Wrapper):
    """Prepares a raw table, finds an estimator's best parameters, and refits it to all rows.

    Parameters
    ----------
    estimator : a supervised Mercer estimator, or a Pipeline that ends in one
    param_grid : dict or list of dicts, optional
        As in ``GridSearchCV``; every candidate is scored on every fold. Without a grid, ``C``,
        ``alpha``, ``gamma``, ``epsilon`` and ``nu`` are searched, as far as the estimator has them.
    cv : int, splitter or iterable of splits, optional
        As in ``GridSearchCV``. By default, shuffled folds, stratified for a classifier.
    scoring : str or callable, optional
        Any one scikit-learn scorer. By default R squared, or accuracy.
    scale : bool, default=True
        Standardise the features and a regressor's targets. Parameters are then in those units.
    max_time : float, optional
        Seconds after which no more candidates are tried. Scoring the winner and refitting follow.
    fixed : list of str, optional
        Parameters to leave as the estimator has them, in a search without a grid.
    missing_values : list of str or numbers, optional
        Cells to treat as missing in a dense X, besides the usual words.
    day_first : bool, optional
        Settles dates such as 01/02/2024.
    n_jobs, verbose, random_state
        Threads, a progress bar, and the seed of the default folds and the search's samples.

    Attributes
    ----------
    best_estimator_ : the refitted model, which takes the same raw data
    best_params_, best_score_, best_index_, cv_results_, n_splits_, scorer_, classes_
        As in ``GridSearchCV``. ``cv_results_["n_rows"]`` says how many rows each trial used.
    out_of_fold_ : array
        The winner's prediction for each of ``held_out_rows_``, made without that row.
    report_ : Report
        The refitted model's certificate.
    """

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
        n_jobs: int | None = None,
        verbose: bool | int = False,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.param_grid, self.cv, self.scoring = estimator, param_grid, cv, scoring
        self.scale, self.max_time, self.n_jobs = scale, max_time, n_jobs
        self.verbose, self.random_state = verbose, random_state
        self.fixed, self.missing_values, self.day_first = fixed, missing_values, day_first

    @property
    def _recipe(self) -> Recipe:
        return Recipe(bool(self.scale), tuple(map(str, self.missing_values)), self.day_first)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, and refit the winner. Rows of one of ``groups`` stay on one side of each fold."""
        final = last_step(self.estimator)
        if not isinstance(final, Estimator) or not (is_classifier(final) or is_regressor(final)):
            raise ValueError(f"Tuned needs a Mercer classifier or regressor. Got {final!r}.")
        for name, rule in _RULES.items():
            check_parameter("Tuned", name, getattr(self, name), rule)
        if unknown := set(self.fixed) - final.get_params().keys():
            raise ValueError(f"fixed names {sorted(unknown)}, which {final!r} does not have.")
        monitor = Monitor(max_time=self.max_time)
        bar = monitor.progress_bar("Tuned", unit="fits") if self.verbose else nullcontext()
        with undone_on_failure(self, monitor), bar, connected(X):
            notes = self._fit(
                X.tocsr() if sparse.issparse(X) else X, y, sample_weight, groups, monitor
            )
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, monitor: Monitor
    ) -> list[Warning]:
        if hasattr(X, "collect"):
            raise ValueError("X is a lazy frame. Call its collect() first.")
        random, all_rows, centres = check_random_state(self.random_state or 0), None, {}
        if is_distributed(X):
            centres = self._centres()
            last_step(clone(self.estimator).set_params(**centres)).check_data_place(X)
            if isinstance(self.cv, Iterable | PredefinedSplit):
                raise ValueError("On Dask's rows, cv splits a sample, so it cannot list rows.")
            data = X, y, sample_weight, groups
            all_rows, (X, y, sample_weight, groups) = draw_sample(
                *data, is_classifier(self), random
            )
        X = X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X)
        y = _checked_targets(last_step(self.estimator), y)
        check_consistent_length(X, y, groups)
        if is_regressor(self) and np.isin(y, numbers_among(self._recipe.missing_values)).any():
            raise ValueError("y has some of missing_values. Leave out the rows without a target.")
        weights = check_weights(sample_weight, len(y))
        if self.scoring is not None and not (
            isinstance(self.scoring, str) or callable(self.scoring)
        ):
            raise ValueError(f"scoring must be one scorer, or its name. Got {self.scoring!r}.")
        self.scorer_ = self.resolve_scorer()
        # A Pipeline's steps and a user's own scorer get the raw rows.
        is_raw = first_steps(self.estimator) is not None or not reads_only_answers(self.scorer_)
        table = None if is_raw else self._recipe.table_of(X)
        if not can_score(self.scorer_, self):
            raise ValueError(f"scoring={self.scoring!r} needs an estimator with probability=True.")
        encoded, ranks = X if table is None else table.encode(X), random.random_sample(len(y))
        folds = folds_for(self, encoded, y, weights, groups, ranks)
        shared = table, self._recipe, self.scorer_, folds, Resources(self.n_jobs), monitor
        whole = Trials(self.estimator, encoded, y, weights, *shared)

        with computing():
            if self.param_grid is None:
                trials, whole = self._search(whole, ranks, centres)
            else:
                trials = self._search_grid(whole, centres)
        best = trials[-1] if self.param_grid is None else max(trials, key=lambda trial: trial.score)
        if best.score == -np.inf:
            raise best.error or ValueError(
                f"Every candidate's score is NaN, on folds of {len(y)} sample(s)."
            )
        notes: list[Warning] = []
        for name in self._centres().keys() & best.parameters.keys():
            why = (
                "Exact fits would gather all rows"
                if all_rows
                else f"Exact fits to {len(y):,} rows are slow"
            )
            advice = "Set n_centers on the estimator to overrule it."
            choice = f"Tuned chose n_centers={best.parameters[name]}"
            notes.append(SlowFitWarning(f"{why}, so {choice}. {advice}"))
        if self.param_grid is not None and (failed := [trial for trial in trials if trial.error]):
            notes.append(
                UserWarning(f"{len(failed)} candidates could not be fitted: {failed[0].error}")
            )
        if monitor.limit_reached:
            notes.append(
                ConvergenceWarning(f"Tuned's search was cut short: {monitor.limit_reached}.")
            )
        self.best_index_ = next(index for index, trial in enumerate(trials) if trial is best)
        self.best_params_, self.best_score_ = best.parameters, best.score
        self.cv_results_, self.n_splits_ = results_table(trials, self.best_index_), len(best.scores)
        self._refit(X, y, weights, whole, best, all_rows)
        return notes

    def resolve_scorer(self) -> Any:
        """Return the scorer that ``scoring`` stands for."""
        return get_scorer(self.scoring or DEFAULT_SCORERS[get_tags(self).estimator_type])

    def _centres(self) -> Parameters:
        """Return the parameter that makes a Nystrom model, if the user has left that open."""
        final, name = last_step(self.estimator), f"{prefix_of(self.estimator)}n_centers"
        is_open = vars(final).get("n_centers", 0) is None and "n_centers" not in self.fixed
        is_searched = any(name in each for each in ParameterGrid(self.param_grid or {}).param_grid)
        return {name: _N_CENTRES} if is_open and not is_searched else {}

    def _search_grid(self, whole: Trials, centres: Parameters) -> list[Trial]:
        candidates = [centres | each for each in ParameterGrid(self.param_grid)]
        trials = whole.run(candidates, _careful_effort)
        if all(trial.score == -np.inf for trial in trials) and whole.monitor.limit_reached:
            trials[:1] = whole.run(candidates[:1], _careful_effort, is_forced=True)
        return trials

    def _search(
        self, whole: Trials, ranks: Floats, centres: Parameters
    ) -> tuple[list[Trial], Trials]:
        """Return the trials, the winner's last, with the folds that it was scored on."""
        final, y, weights = last_step(self.estimator), whole.y, whole.weights
        _, X, scaled_y = Preparation.fit(
            self.estimator, whole.X, y, weights, self._recipe, whole.table
        )
        largest_nu, kept = 1.0, weights > 0
        if is_classifier(self):
            codes = np.unique(y, return_inverse=True)[1]
            totals = np.bincount(codes, weights)
            largest_nu = largest_feasible_nu(totals)
            # Even the smallest sample gets some rows of every class.
            for code in range(len(totals)):
                members = np.flatnonzero((codes == code) & (weights > 0))
                ranks[members[np.argsort(ranks[members])[:10]]] = 0
        axes = axes_for(final, X[kept], scaled_y[kept], weights[kept].mean(), largest_nu)
        axes = [axis for axis in axes if axis.name not in self.fixed]
        # Probabilities multiply the cost of each fit, and the default scorer does not read them.
        plain = (
            {whole.prefix + "probability": False}
            if self.scoring is None and final.get_params().get("probability")
            else {}
        )
        order = np.argsort(np.where(weights > 0, ranks, 2))
        parameters, trials = search(whole, axes, order, plain)
        for trial in trials:
            trial.parameters = {name: trial.parameters[name] for name in parameters}

        is_slow = len(y) ** 2 * (30 + X.size / len(y)) > _MOST_EXACT_WORK
        is_slow = is_slow and getattr(final, "kernel", "linear") != "linear"
        if most := self._centres() if is_slow else centres:
            parameters |= enough_centres(whole, parameters | plain, order, most)
        if whole.folds is not None and self.cv is None:
            whole = whole.on(None, -(-_ENOUGH_HELD_OUT // len(whole.folds[0][1])))
        return trials + whole.run([parameters], _careful_effort, is_forced=True), whole

    def _refit(
        self,
        X: Any,
        y: Any,
        weights: Floats,
        whole: Trials,
        best: Trial,
        all_rows: ClusterRows | None,
    ) -> None:
        winner = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        if self.n_jobs is not None:
            last_step(winner).set_params(n_jobs=self.n_jobs)
        self._prepared = Prepared(winner, self._recipe).fit(X, y, weights, all_rows)
        self.n_features_in_ = np.shape(X)[1] if np.ndim(X) == 2 else None
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, object)

        tests = [np.arange(len(y))] if whole.folds is None else [test for _, test in whole.folds]
        rows, places = np.unique(np.concatenate(tests), return_index=True)
        predictions = np.concatenate([best.predictions[index] for index in range(len(tests))])
        self.held_out_rows_: Indices = rows[weights[rows] > 0]
        self.out_of_fold_ = predictions[places[weights[rows] > 0]]
        if is_regressor(self):
            rows = self.held_out_rows_
            features, columns = (
                self._noise_features(take_rows(X, rows)),
                self.out_of_fold_.reshape(len(rows), -1).T,
            )
            self.intervals_ = [
                Intervals.calibrate(features, fitted, target - fitted, weights[rows], self.n_jobs)
                for fitted, target in zip(columns, y[rows].reshape(len(rows), -1).T, strict=True)
            ]
        if all_rows is not None:
            self.held_out_rows_ = all_rows.sampled[self.held_out_rows_]

    def _noise_features(self, X: Any) -> Any:
        return (
            None if get_tags(self).input_tags.pairwise else self._fitted.preparation_.transform(X)
        )

    @property
    def _fitted(self) -> Prepared:
        check_is_fitted(self, "_prepared")
        return self._prepared

    @property
    def best_estimator_(self) -> Any:
        """The refitted model, which takes the same raw data."""
        return self._fitted.outermost

    @property
    def classes_(self) -> Any:
        """A classifier's labels."""
        return self._fitted.classes_

    @property
    def report_(self) -> Any:
        """The refitted model's certificate."""
        return self._fitted.estimator_.report_

    def predict(self, X: Any) -> Any:
        """Return labels, or targets in the units of y."""
        return self._fitted.predict(X)

    @available_if(delegates("decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """Return a classifier's scores."""
        return self._fitted.decision_function(X)

    @available_if(delegates("predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """Return a classifier's probabilities."""
        return self._fitted.predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score that the search maximised."""
        fitted: Any = self._fitted
        if is_distributed(X):
            with connected(X):
                y, predictions, sample_weight = gathered(y, fitted.predict(X), sample_weight)
            fitted = Answers(fitted, {"predict": predictions})
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.scorer_(fitted, X, y, **weights)

    @available_if(is_regressor)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return the lower and upper ends: shape (n_rows, 2), or (n_rows, n_targets, 2).

        About a share ``coverage`` of the intervals hold the true target, over new rows that are
        drawn as the training rows were.
        """
        if is_distributed(X):
            check_parameter("predict_interval", "coverage", coverage, _COVERAGE)
            example = np.empty((0, *self.predict(X).shape[1:], 2))
            return lazily(partial(copy.copy(self).predict_interval, coverage=coverage), X, example)
        predictions, reach = self.predict_with_reach(X, coverage)
        return np.stack([predictions - reach, predictions + reach], axis=-1)

    def predict_with_reach(self, X: Any, coverage: float) -> tuple[Floats, Floats]:
        """Return the predictions, and how far each one's interval reaches on either side."""
        check_parameter("predict_interval", "coverage", coverage, _COVERAGE)
        prepared = self._fitted
        rows = prepared.preparation_.transform(X)
        predictions = prepared.preparation_.in_units(prepared.estimator_.predict(rows))
        features = None if get_tags(self).input_tags.pairwise else rows
        columns = zip(self.intervals_, predictions.reshape(len(predictions), -1).T, strict=True)
        with computing():
            reaches = [
                each.half_widths(features, column, coverage, Resources(self.n_jobs))
                for each, column in columns
            ]
        return predictions, np.transpose(reaches).reshape(predictions.shape)
