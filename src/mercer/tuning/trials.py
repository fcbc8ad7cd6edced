"""Scores candidates on folds, sharing as much work as the estimator allows."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import product, takewhile
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags

from mercer.preparation.table import Table
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import active_client, can_travel, shared, spread
from mercer.runtime.memory import MEGABYTE, memory_budget
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.runtime.threads import parallel_map
from mercer.tuning import alpha_paths
from mercer.tuning.prepared import (
    Preparation,
    Prepared,
    Recipe,
    Wrapper,
    last_step,
    prefix_of,
    take_rows,
)

Parameters = dict[str, Any]
Fold = tuple[Indices, Indices]

DEFAULT_SCORERS = {"classifier": get_scorer("accuracy"), "regressor": get_scorer("r2")}
# Fits this small spend their time in Python, where threads only get in each other's way.
_MOST_SERIAL_ROWS = 1000
_MOST_KEPT_BYTES = 2**29
_PATH_PARAMETERS = ("epsilon", "nu", "C", "alpha")


def reads_only_answers(scorer: Any) -> bool:
    """Say whether this is one of scikit-learn's scorers. Any other may do anything with a model."""
    return type(scorer).__module__.startswith("sklearn.metrics")


def can_score(scorer: Any, model: Any) -> bool:
    """Say whether the model has probabilities, or the scorer can do without."""
    is_needed = "predict_proba" in repr(scorer) and "decision_function" not in repr(scorer)
    return not is_needed or hasattr(model, "predict_proba")


def _default_score(
    scorer: Any, predicted: Any, actual: Any, sample_weight: Floats | None = None
) -> float | None:
    """Return accuracy or R squared directly: a scorer's checks can cost as much as a small fit."""
    if predicted.shape != (len(actual),) or actual.ndim != 1 or sample_weight is not None:
        return None
    if scorer is DEFAULT_SCORERS["classifier"]:
        return float(np.mean(predicted == actual))
    if scorer is DEFAULT_SCORERS["regressor"] and np.ptp(actual) and actual.var():
        return float(1 - np.mean((predicted - actual) ** 2) / actual.var())
    return None


@dataclass
class Trial:
    """A candidate's results on one set of rows and folds. A fold that was not scored is NaN."""

    parameters: Parameters
    n_rows: int
    scores: Floats
    predictions: dict[int, Any] = field(default_factory=dict)
    """For each fold, in the user's units."""
    fit_seconds: list[float] = field(default_factory=list)
    score_seconds: list[float] = field(default_factory=list)
    error: Exception | None = None

    @property
    def score(self) -> float:
        """The mean, or minus infinity unless every fold has a score."""
        return float(self.scores.mean()) if np.isfinite(self.scores).all() else -np.inf

    def blank(self) -> "Trial":
        """Return the candidate with no results."""
        return Trial(self.parameters, self.n_rows, np.full(len(self.scores), np.nan))

    def absorb(self, other: "Trial") -> None:
        """Add the candidate's results on other folds."""
        self.scores, self.error = np.fmax(self.scores, other.scores), self.error or other.error
        self.predictions |= other.predictions
        self.fit_seconds += other.fit_seconds
        self.score_seconds += other.score_seconds


@dataclass(frozen=True)
class _Walk:
    """Fits that share work, and so run in one place: many alphas, or a candidate's folds."""

    path: list[tuple[Trial, Any]]
    folds: range
    is_by_formula: bool
    effort: Callable[[Any], Parameters]
    is_forced: bool


class Answers(Wrapper):
    """Shows a scorer a model whose predictions for the fold are known, in the user's units."""

    def __init__(self, estimator: Any, known: dict[str, Any]) -> None:
        self.estimator, self.known = estimator, known

    def __getattr__(self, name: str) -> Any:
        known = self.__dict__.get("known", {})
        if name in known:
            return known[name] if name.endswith("_") else _method(name, known[name])
        return getattr(self.__dict__.get("estimator"), name)


def _method(name: str, answer: Any) -> Callable[[Any], Any]:
    def method(X: Any) -> Any:
        return answer

    method.__name__ = name  # Scorers go by the name.
    return method


class _FoldData:
    """All rows, prepared by what one fold's training rows teach. The others have no weight."""

    def __init__(self, trials: "Trials", estimator: Any, fold: Fold) -> None:
        train, self.test = fold
        self.weights = trials.weights * np.bincount(train, minlength=len(trials.y))
        self.preparation, self.X, self.y = Preparation.fit(
            estimator, trials.X, trials.y, self.weights, trials.recipe, trials.table
        )
        self.X_test = self.X[self.test]


@dataclass
class Trials:
    """Some rows and their folds. With a ``table``, X is encoded by it already.

    ``folds=None`` leaves out each row in turn, and scores all those predictions together.
    """

    estimator: Any
    X: Any
    y: Any
    weights: Floats
    table: Table | None
    recipe: Recipe
    scorer: Callable[..., float]
    folds: list[Fold] | None
    resources: Resources
    monitor: Monitor
    done: list[Trial] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._data: dict[tuple[str, int], _FoldData] = {}
        self._remote: Any = None
        self.prefix = prefix_of(self.estimator)
        arguments = inspect.signature(self.scorer).parameters
        self._weighs_scores = "sample_weight" in arguments and (self.weights != 1).any()

    def on(self, rows: Indices | None, n_folds: int | None = None) -> "Trials":
        """Return the same task on fewer rows, which are ascending, or on fewer folds."""
        X, y, weights, folds = self.X, self.y, self.weights, self.folds
        if rows is not None and folds is not None:
            X, y, weights = take_rows(X, rows), y[rows], weights[rows]
            X = X[:, rows] if get_tags(self.estimator).input_tags.pairwise else X
            folds = [
                (
                    rows.searchsorted(train[np.isin(train, rows)]),
                    rows.searchsorted(test[np.isin(test, rows)]),
                )
                for train, test in folds
            ]
            folds = [(train, test) for train, test in folds if len(train) > 1 and len(test) > 1]
            if not folds:
                return self.on(None, n_folds)
        # The last folds of a time series have the most to train on.
        folds = folds if folds is None or n_folds is None else folds[-n_folds:]
        other = replace(self, X=X, y=y, weights=weights, folds=folds, done=[])
        if client := self._client():
            other._remote = client.submit(
                Trials.on, self._on_cluster(client), rows, n_folds, pure=False
            )
        return other

    def _client(self) -> Any:
        client = active_client()
        return client if client and can_travel((self.estimator, self.scorer)) else None

    def _on_cluster(self, client: Any) -> Any:
        """Return the workers' copy of this. The data travel once, and are cut down there."""
        if self._remote is None:
            self._remote = shared(
                client, replace(self, resources=Resources(1), monitor=Monitor(), done=[])
            )
        return self._remote

    def run(
        self,
        candidates: list[Parameters],
        effort: Callable[[Any], Parameters],
        is_forced: bool = False,
    ) -> list[Trial]:
        """Score the candidates. ``effort`` gives the parameters that loosen or cap a model's fit.

        A fit that meets a cap on its rounds disqualifies its candidate. ``is_forced`` ignores the
        time limit.
        """
        n_folds, client = len(self.folds or [None]), self._client()
        n_threads = max(1, sum(client.nthreads().values())) if client else self.resources.n_threads
        trials = [Trial(each, len(self.y), np.full(n_folds, np.nan)) for each in candidates]
        n_chains, walks = min(n_folds, -(-2 * n_threads // len(candidates))), []
        for path in self._paths(trials):
            has_path = all(alpha_paths.has_path(last_step(estimator)) for _, estimator in path)
            if has_path and reads_only_answers(self.scorer) and (len(path) > 1 or not self.folds):
                walks += [
                    _Walk(path, range(k, k + 1), True, effort, is_forced) for k in range(n_folds)
                ]
                continue
            for entry, first in product(path[::-1], range(n_chains)):
                walks.append(
                    _Walk([entry], range(first, n_folds, n_chains), False, effort, is_forced)
                )
        if client:
            self._spread(client, walks)
        else:
            is_serial = len(self.y) > 30_000 or callable(
                vars(last_step(self.estimator)).get("kernel")
            )
            is_linear = not hasattr(last_step(self.estimator), "kernel")
            is_serial |= is_linear and len(self.y) <= _MOST_SERIAL_ROWS and np.size(self.X) < 50_000
            parallel_map(self._walk, walks, 1 if is_serial else n_threads)
        self.done += trials
        return trials

    def _paths(self, trials: list[Trial]) -> list[list[tuple[Trial, Any]]]:
        """Group the candidates that differ only in the strength of their penalty, or their tube."""
        paths: dict[str, list[tuple[Trial, Any]]] = defaultdict(list)
        for trial in trials:
            estimator = clone(self.estimator).set_params(**clone(trial.parameters, safe=False))
            fixed = {
                name: value
                for name, value in trial.parameters.items()
                if name.removeprefix(self.prefix) not in _PATH_PARAMETERS
            }
            paths[repr(fixed)].append((trial, estimator))
        return [
            sorted(path, key=lambda e: _place_on_path(last_step(e[1]))) for path in paths.values()
        ]

    def _spread(self, client: Any, walks: list[_Walk]) -> None:
        in_time = takewhile(lambda walk: walk.is_forced or not self.monitor.limit_reached, walks)
        blanks = (replace(w, path=[(t.blank(), each) for t, each in w.path]) for w in in_time)
        for position, results in spread(client, Trials._walk, self._on_cluster(client), blanks):
            for (trial, _), result in zip(walks[position].path, results, strict=True):
                trial.absorb(result)
                self.monitor.n_iter += len(result.predictions)
            self.monitor.show(0.0)

    def _walk(self, walk: _Walk) -> list[Trial]:
        limits = walk.effort, walk.is_forced
        finals = [(trial, last_step(estimator)) for trial, estimator in walk.path]
        chain = ((index, self._fold_data(*walk.path[0], index)) for index in walk.folds)
        if walk.is_by_formula:
            self._walk_alphas(finals, *next(chain), *limits)
        else:
            self._walk_folds(*finals[0], chain, *limits)
        return [trial for trial, _ in walk.path]

    def _fold_data(self, trial: Trial, estimator: Any, index: int) -> _FoldData:
        """Prepare a fold once for each setting of a Pipeline's earlier steps, as memory allows."""
        steps = {k: v for k, v in trial.parameters.items() if not k.startswith(self.prefix)}
        if data := self._data.get(key := (repr(steps), index)):
            return data
        everything = np.arange(len(self.y))
        fold = (everything, everything) if self.folds is None else self.folds[index]
        data = _FoldData(self, estimator, fold)
        if 8 * data.X.size * (len(self._data) + 1) <= min(
            _MOST_KEPT_BYTES, memory_budget(None) / 4
        ):
            self._data[key] = data
        return data

    def _walk_folds(
        self,
        trial: Trial,
        model: Any,
        chain: Iterable[tuple[int, _FoldData]],
        effort: Callable[[Any], Parameters],
        is_forced: bool,
    ) -> None:
        """Fit each fold from the last one's solution."""
        limits = effort(model)
        model = clone(model).set_params(
            verbose=False, cache_size=self._share_of_memory(model), **limits
        )
        # The perceptron's answer depends on where it starts.
        model.set_params(warm_start=hasattr(model, "tol"))
        for index, data in chain:
            if trial.error or (self.monitor.limit_reached and not is_forced):
                return
            started = time.perf_counter()
            try:
                model.fit_quietly(data.X, data.y, data.weights, is_trial=True)
                if "max_iter" in limits and model.report_.n_iter >= limits["max_iter"]:
                    raise ValueError(f"{trial.parameters} is too slow to fit.")
                trial.fit_seconds.append(time.perf_counter() - started)
                self._score(trial, model, {"predict": model.predict(data.X_test)}, index, data)
            except ValueError as error:
                trial.error = error

    def _walk_alphas(
        self,
        path: list[tuple[Trial, Any]],
        index: int,
        data: _FoldData,
        effort: Callable[[Any], Parameters],
        is_forced: bool,
    ) -> None:
        if self.monitor.limit_reached and not is_forced:
            return
        started, models = time.perf_counter(), [model for _, model in path]
        resources = Resources(self.resources.n_threads, self._share_of_memory(models[0]))
        X_test = None if self.folds is None else data.X_test
        answers = alpha_paths.answers(models, data.X, data.y, data.weights, X_test, resources)
        seconds = (time.perf_counter() - started) / len(path)
        for (trial, model), known in zip(path, answers, strict=True):
            if known is None:
                self._walk_folds(trial, model, [(index, data)], effort, is_forced)
            else:
                trial.fit_seconds.append(seconds)
                self._score(trial, model, known, index, data)

    def _share_of_memory(self, model: Any) -> float:
        return memory_budget(model.cache_size) / MEGABYTE / self.resources.n_threads

    def _score(
        self, trial: Trial, model: Any, known: dict[str, Any], index: int, data: _FoldData
    ) -> None:
        started = time.perf_counter()
        known["predict"] = trial.predictions[index] = data.preparation.in_units(known["predict"])
        weights = {"sample_weight": self.weights[data.test]} if self._weighs_scores else {}
        shown = Answers(model, known), data.X_test
        if not reads_only_answers(self.scorer):
            shown = (
                Prepared.around(model, self.recipe, data.preparation).outermost,
                take_rows(self.X, data.test),
            )
        score = _default_score(self.scorer, known["predict"], self.y[data.test], **weights)
        if score is None:
            score = self.scorer(*shown, self.y[data.test], **weights)
        trial.scores[index] = score
        trial.score_seconds.append(time.perf_counter() - started)
        self.monitor.advance(0.0)


def _place_on_path(model: Any) -> float:
    """Order models from the most regularised, and so the quickest, to the least."""
    return float(getattr(model, "C", 1) / (np.mean(getattr(model, "alpha", 1)) + 1e-300))
