"""Fits candidates on folds and scores them, sharing as much work as the estimator allows."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from mercer.runtime.arrays import Floats
from mercer.runtime.memory import MEGABYTE, memory_budget
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.tuning import alpha_paths
from mercer.tuning.fold_cache import FoldCache, FoldData
from mercer.tuning.prediction_sets import labels_and_scores
from mercer.tuning.prepared import Prepared, last_step, take_rows
from mercer.tuning.scoring import Answers, Scoring, area_under_curve

Parameters = dict[str, Any]


@dataclass(frozen=True)
class FoldResult:
    """What one candidate did on one fold."""

    score: float
    area: float
    """Under the ROC curve, where the ranking uses that, and otherwise 0."""
    merit: float
    predictions: Any
    """In the user's units."""
    class_scores: Floats | None
    """A classifier's, with a column for each class."""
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
    def area(self) -> float:
        """The mean area under the ROC curve."""
        return self._mean("area")

    @property
    def merit(self) -> float:
        """What candidates are ranked by."""
        return self._mean("merit")


@dataclass(frozen=True)
class Job:
    """Fits that share work, and so run in one place: a candidate's folds, or a fold's alphas."""

    trials: list[Trial]
    estimators: list[Any]
    folds: range
    kind: Hashable
    """Equal for jobs whose folds are prepared alike."""
    is_by_formula: bool
    is_careful: bool
    """Whether scores must be accurate. Otherwise they need only rank, and slow fits are refused."""
    is_forced: bool
    """Whether to ignore the time limit."""


@dataclass(frozen=True)
class Worker:
    """Does jobs, in a thread or on a cluster, and writes the results into their trials."""

    cache: FoldCache
    scoring: Scoring
    resources: Resources
    monitor: Monitor

    def do(self, job: Job) -> list[Trial]:
        """Return the job's trials."""
        if job.is_by_formula:
            self._solve_alphas(job)
        else:
            self._fit_folds(job, job.trials[0], job.estimators[0])
        return job.trials

    def _is_late(self, job: Job) -> bool:
        return bool(self.monitor.limit_reached) and not job.is_forced

    def _share_of_memory(self, model: Any) -> float:
        return memory_budget(model.cache_size) / MEGABYTE / self.resources.n_threads

    def _fit_folds(self, job: Job, trial: Trial, estimator: Any) -> None:
        """Fit each fold from the last one's solution."""
        model = clone(last_step(estimator))
        space = model.search_space()
        limits = space.careful if job.is_careful else space.ranking
        model.set_params(
            verbose=False,
            cache_size=self._share_of_memory(model),
            n_jobs=self.resources.n_threads,
            **limits,
        )
        model.warm_start = space.may_warm_start  # Not every estimator has it as a parameter.
        for index in job.folds:
            if trial.error or self._is_late(job):
                return
            data = self.cache.prepared(index, estimator, job.kind)
            if data.learnt is not None:
                model.kernel = model.suited(data.learnt)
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

    def _solve_alphas(self, job: Job) -> None:
        if self._is_late(job):
            return
        (index,) = job.folds
        data = self.cache.prepared(index, job.estimators[0], job.kind)
        started = time.perf_counter()
        models = [last_step(estimator) for estimator in job.estimators]
        resources = Resources(self.resources.n_threads, self._share_of_memory(models[0]))
        X_test = None if self.cache.folds is None else data.X_test
        answers = alpha_paths.answers(models, data.X, data.y, data.weights, X_test, resources)
        seconds = (time.perf_counter() - started) / len(models)
        for trial, estimator, known in zip(job.trials, job.estimators, answers, strict=True):
            if known is None:
                self._fit_folds(job, trial, estimator)
            else:
                trial.results[index] = self._result(last_step(estimator), known, data, seconds)

    def _result(
        self, model: Any, known: dict[str, Any], data: FoldData, fit_seconds: float
    ) -> FoldResult:
        """Score a fitted model, or an unfitted one whose answers are ``known``."""
        started = time.perf_counter()
        actual, weights = self.cache.y[data.test], self.cache.weights[data.test]
        predictions, class_scores = _answers(model, known, data)
        answers = Answers(model, known | {"predict": predictions})
        if self.scoring.method is None:
            whole = Prepared.around(model, self.cache.recipe, data.preparation).outermost
            score = self.scoring.of_model(
                whole, take_rows(self.cache.raw, data.test), actual, weights
            )
        else:
            score = self.scoring.of_answers(answers, data.X_test, actual, weights)
        area = 0.0
        if self.scoring.area_weight and class_scores is not None:
            decisions = class_scores[:, 1] if class_scores.shape[1] == 2 else class_scores
            area = area_under_curve(decisions, actual, answers.classes_, weights)
        self.monitor.advance(0.0)
        return FoldResult(
            score=score,
            area=area,
            merit=score + self.scoring.area_weight * area,
            predictions=predictions,
            class_scores=class_scores,
            fit_seconds=fit_seconds,
            score_seconds=time.perf_counter() - started,
        )


def _answers(model: Any, known: dict[str, Any], data: FoldData) -> tuple[Any, Floats | None]:
    """Return a fold's predictions in the user's units, and a classifier's score for each class."""
    if not is_classifier(model):
        return data.preparation.in_units(Answers(model, known).predict(data.X_test)), None
    if not known:
        return labels_and_scores(model, data.X_test)
    decisions = known["decision_function"]
    return known["predict"], np.outer(decisions, [-1, 1]) if decisions.ndim == 1 else decisions
