"""Fits candidates on folds and scores them, sharing as much work as the estimator allows."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
from sklearn.base import clone, is_classifier

from mercer.estimators.common.roc import area_under_curve
from mercer.runtime.arrays import Floats
from mercer.runtime.memory import MEGABYTE, memory_budget
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.search import paths
from mercer.search.fold_cache import FoldCache, FoldData
from mercer.search.scoring import CachedPredictions, Scoring
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.wrapped import last_step, take_rows

Parameters = dict[str, Any]
PathParameter = Literal["alpha", "C"]


@dataclass(frozen=True)
class FoldResult:
    """One candidate's scores and predictions on one fold's held-out rows."""

    score: float
    auc: float
    """The ROC AUC, if the ranking uses that, and otherwise 0."""
    ranking_score: float
    predictions: Any
    """In the user's units."""
    class_scores: Floats | None
    """A classifier's, of shape (n_rows, n_classes)."""
    fit_seconds: float
    score_seconds: float


@dataclass
class Trial:
    """A candidate's results on one set of rows and folds."""

    parameters: Parameters
    n_rows: int
    n_folds: int
    results: dict[int, FoldResult] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def scores(self) -> Floats:
        """Each fold's score, or NaN."""
        scores = np.full(self.n_folds, np.nan)
        scores[list(self.results)] = [result.score for result in self.results.values()]
        return scores

    @property
    def score(self) -> float:
        """The mean, or minus infinity unless every fold has a score."""
        scores = self.scores
        return float(scores.mean()) if np.isfinite(scores).all() else -np.inf

    def _mean(self, measure: str) -> float:
        if self.score == -np.inf:
            return -np.inf
        return float(np.mean([getattr(self.results[k], measure) for k in range(self.n_folds)]))

    @property
    def auc(self) -> float:
        """The mean area under the ROC curve."""
        return self._mean("auc")

    @property
    def ranking_score(self) -> float:
        """What candidates are ranked by."""
        return self._mean("ranking_score")


@dataclass(frozen=True)
class Job:
    """Fits that share work, and so run in one place: some folds of a candidate or a path."""

    trials: list[Trial]
    estimators: list[Any]
    folds: range
    kind: Hashable
    """Equal for jobs whose folds are preprocessed alike."""
    path: PathParameter | None
    """The one parameter in which several candidates differ, from the strongest penalty down."""
    is_accurate: bool
    """Whether scores must be accurate. Otherwise they need only rank, and slow fits are refused."""
    is_forced: bool
    """Whether to ignore the time limit."""


@dataclass(frozen=True)
class Worker:
    """Does jobs, in a thread or on a cluster, and writes the results into their trials."""

    cache: FoldCache
    scoring: Scoring
    as_model: Callable[[Any, Preprocessor], Any]
    resources: Resources
    monitor: Monitor

    def do(self, job: Job) -> list[Trial]:
        """Return the job's trials."""
        if job.path:
            self._solve_path(job)
        else:
            self._fit_folds(job, job.trials[0], job.estimators[0])
        return job.trials

    def _is_late(self, job: Job) -> bool:
        return bool(self.monitor.limit_reached) and not job.is_forced

    def _loosened(self, job: Job, estimator: Any) -> tuple[Any, Parameters]:
        """Return a copy of the last step with a looser tolerance, and the parameters changed."""
        model = clone(last_step(estimator))
        space = model.search_space()
        limits = space.accurate if job.is_accurate else space.ranking
        n_threads = self.resources.n_threads
        share_of_memory = memory_budget(model.cache_size) / MEGABYTE / n_threads
        model.set_params(verbose=False, cache_size=share_of_memory, n_jobs=n_threads, **limits)
        return model, limits

    def _fold_for(self, model: Any, job: Job, index: int) -> FoldData:
        """Return a fold's data, and give the model that fold's learnt kernel, if any."""
        data = self.cache.preprocessed(index, job.estimators[0], job.kind)
        if data.learnt is not None:
            model.kernel = model.scaled_kernel(data.learnt)
        return data

    def _fit_folds(self, job: Job, trial: Trial, estimator: Any) -> None:
        """Fit each fold from the last one's solution."""
        model, limits = self._loosened(job, estimator)
        # Not every estimator has it as a parameter.
        model.warm_start = model.search_space().may_warm_start
        for index in job.folds:
            if trial.error or self._is_late(job):
                return
            data = self._fold_for(model, job, index)
            started = time.perf_counter()
            try:
                # A model that declares no looser fit is solved just as it would be alone.
                model.fit_quietly(data.X, data.y, data.weights, is_trial=bool(limits))
                if model.report_.n_iter >= limits.get("max_iter", np.inf):
                    raise ValueError(f"{trial.parameters} is too slow to fit.")
                seconds = time.perf_counter() - started
                trial.results[index] = self._result(model, {}, data, seconds)
            except ValueError as error:
                trial.error = error

    def _solve_path(self, job: Job) -> None:
        model, _ = self._loosened(job, job.estimators[0])
        values = [float(getattr(last_step(each), str(job.path))) for each in job.estimators]
        is_late, guess = partial(self._is_late, job), None
        for index in job.folds:
            if is_late():
                return
            data = self._fold_for(model, job, index)
            started = time.perf_counter()
            outputs: Sequence[paths.FoldOutputs | None] = []
            try:
                if job.path == "C":
                    outputs, guess = paths.c_path(model, values, data, guess, is_late)
                else:
                    outputs = paths.alpha_path(model, values, data, self.cache.folds is None)
            except ValueError:
                # Fits of their own show which candidates fail, but cannot leave each row out.
                if self.cache.folds is None:
                    raise
            self._score_path(job, index, data, outputs, time.perf_counter() - started)

    def _score_path(
        self,
        job: Job,
        index: int,
        data: FoldData,
        outputs: Sequence[paths.FoldOutputs | None],
        seconds: float,
    ) -> None:
        """Score the candidates that the path has solved on this fold, and fit the others."""
        for trial, estimator, known in zip_longest(job.trials, job.estimators, outputs):
            if known is None:
                self._fit_folds(replace(job, folds=range(index, index + 1)), trial, estimator)
                continue
            try:
                model = last_step(estimator)
                trial.results[index] = self._result(model, known, data, seconds / len(outputs))
            except ValueError as error:
                trial.error = error

    def _result(
        self, model: Any, known: paths.FoldOutputs, data: FoldData, fit_seconds: float
    ) -> FoldResult:
        """Score a fitted model, or an unfitted one whose outputs are ``known``."""
        started = time.perf_counter()
        dataset = self.cache.dataset
        actual, weights = dataset.y[data.test], dataset.weights[data.test]
        predictions, class_scores = _predictions(model, known, data)
        outputs = CachedPredictions(model, known | {"predict": predictions})
        if self.scoring.method is None:
            whole = self.as_model(model, data.preprocessor)
            score = self.scoring.score_model(
                whole, take_rows(dataset.X, data.test), actual, weights
            )
        else:
            score = self.scoring.score_cached(outputs, data.X_test, actual, weights)
        auc = 0.0
        if self.scoring.auc_weight and class_scores is not None:
            decisions = class_scores[:, 1] if class_scores.shape[1] == 2 else class_scores
            auc = area_under_curve(decisions, actual, outputs.classes_, weights)
        self.monitor.advance(0.0)
        return FoldResult(
            score=score,
            auc=auc,
            ranking_score=score + self.scoring.auc_weight * auc,
            predictions=predictions,
            class_scores=class_scores,
            fit_seconds=fit_seconds,
            score_seconds=time.perf_counter() - started,
        )


def _predictions(model: Any, known: paths.FoldOutputs, data: FoldData) -> tuple[Any, Floats | None]:
    """Return a fold's predictions in the user's units, and a classifier's score for each class."""
    if not is_classifier(model):
        predictions = known["predict"] if known else model.predict(data.X_test)
        return data.preprocessor.in_units(predictions), None
    if not known:
        return model.labels_and_scores(data.X_test)
    return known["predict"], known["class_scores"]
