"""Cuts candidates and folds into jobs, and runs them on threads or on a Dask cluster."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from numbers import Number, Real
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import active_client, can_travel, shared, spread
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.runtime.threads import parallel_map
from mercer.tuning.fold_cache import FoldCache, FoldData
from mercer.tuning.folds import Fold
from mercer.tuning.prepared import Needs, kernel_of, last_step, prefix_of
from mercer.tuning.trials import Job, Parameters, Trial, Worker

# Linear fits this small spend their time in Python, where threads get in each other's way.
_MOST_SERIAL_ROWS, _MOST_SERIAL_CELLS = 1000, 50_000
# A fit this large keeps all threads busy by itself.
_FEWEST_PARALLEL_ROWS = 30_000
_PATH_PARAMETERS = ("epsilon", "nu", "C", "alpha")


def with_parameters(estimator: Any, parameters: Parameters) -> Any:
    """Return a new estimator that shares no object with a grid."""
    return clone(estimator).set_params(**clone(parameters, safe=False))


def _identity(parameters: Parameters) -> Hashable:
    """Return a key that only the same settings share. An object equals only itself."""
    return frozenset(
        (name, type(value), value if isinstance(value, str | Number | None) else id(value))
        for name, value in parameters.items()
    )


def _weakness(estimator: Any) -> float:
    """Order models from the most regularised, and so the quickest, to the least."""
    given = vars(last_step(estimator))
    cost, penalty = (given[n] if isinstance(given.get(n), Real) else 1.0 for n in ("C", "alpha"))
    return float(cost / (penalty + 1e-300))


def _narrowed(narrow: Callable[[FoldCache], FoldCache], worker: Worker) -> Worker:
    return replace(worker, cache=narrow(worker.cache))


@dataclass
class Schedule:
    """Tries candidates on one set of rows and folds. ``done`` keeps all their trials."""

    estimator: Any
    worker: Worker
    remote: Any = None
    """The cluster's copy of the worker, if there is a cluster."""
    done: list[Trial] = field(default_factory=list)

    @classmethod
    def of(cls, estimator: Any, worker: Worker) -> "Schedule":
        """Use the user's Dask client, if there is one. The data travel once."""
        client = active_client()
        if client is None or not can_travel((estimator, worker.scoring)):
            return cls(estimator, worker)
        remote = shared(client, replace(worker, resources=Resources(1), monitor=Monitor()))
        return cls(estimator, worker, remote)

    @property
    def cache(self) -> FoldCache:
        """The rows and their folds."""
        return self.worker.cache

    @property
    def prefix(self) -> str:
        """What comes before the names of the last step's parameters."""
        return prefix_of(self.estimator)

    def _narrow(self, narrow: Callable[[FoldCache], FoldCache]) -> "Schedule":
        remote = None
        if self.remote is not None:
            remote = self.remote.client.submit(_narrowed, narrow, self.remote, pure=False)
        return Schedule(self.estimator, _narrowed(narrow, self.worker), remote)

    def with_folds(self, folds: list[Fold], taught: tuple[FoldData, ...] = ()) -> "Schedule":
        """Return the same task on other folds."""
        cache = replace(self.cache, folds=folds, taught=taught)
        return Schedule.of(self.estimator, replace(self.worker, cache=cache))

    def on_rows(self, rows: Indices) -> "Schedule":
        """Return the same task on fewer rows."""
        return self._narrow(methodcaller("on_rows", np.sort(rows), self.estimator))

    def holding_out(self, n_rows: float) -> "Schedule":
        """Return the same task on as few folds as hold out this many rows."""
        sizes = [len(test) for _, test in reversed(self.cache.folds or [])]
        count = int(np.searchsorted(np.cumsum(sizes), n_rows)) + 1
        return self._narrow(methodcaller("last_folds", count))

    def run(
        self, candidates: list[Parameters], is_careful: bool = False, is_forced: bool = False
    ) -> list[Trial]:
        """Score the candidates. ``is_forced`` ignores the time limit."""
        if not candidates:
            return []
        trials = [Trial(each, len(self.cache.y), self.cache.n_folds) for each in candidates]
        self.done += trials
        if self.remote is None:
            n_threads = self.worker.resources.n_threads
            jobs = self._jobs(trials, n_threads, is_careful, is_forced)
            parallel_map(self.worker.do, jobs, n_threads if self._suits_threads() else 1)
        else:
            n_threads = max(1, sum(self.remote.client.nthreads().values()))
            self._spread(self._jobs(trials, n_threads, is_careful, is_forced))
        return trials

    def held_out(self, trial: Trial) -> tuple[Indices, Any, Floats | None]:
        """Return each row that a trial held out, its first prediction, and any class scores."""
        folds = range(self.cache.n_folds)
        rows = np.concatenate([self.cache.fold(index)[1] for index in folds])
        rows, firsts = np.unique(rows, return_index=True)
        results = [trial.results[index] for index in folds]
        predictions = np.concatenate([result.predictions for result in results])[firsts]
        scores = [result.class_scores for result in results if result.class_scores is not None]
        return rows, predictions, np.vstack(scores)[firsts] if scores else None

    def _suits_threads(self) -> bool:
        n_rows, kernel = len(self.cache.y), last_step(self.estimator).search_space().kernel
        if kernel is None and n_rows <= _MOST_SERIAL_ROWS:
            return np.size(self.cache.X) >= _MOST_SERIAL_CELLS
        # A user's function need not be safe to call from two threads.
        return n_rows <= _FEWEST_PARALLEL_ROWS and not kernel_of(self.estimator).is_function

    def _paths(self, trials: list[Trial]) -> list[list[tuple[Trial, Any]]]:
        """Group the candidates that differ only in the strength of their penalty, or their tube."""
        varied = {self.prefix + name for name in _PATH_PARAMETERS}
        paths = defaultdict(list)
        for trial in trials:
            fixed = {name: value for name, value in trial.parameters.items() if name not in varied}
            estimator = with_parameters(self.estimator, trial.parameters)
            paths[_identity(fixed)].append((trial, estimator))
        return [sorted(path, key=lambda pair: _weakness(pair[1])) for path in paths.values()]

    def _jobs(
        self, trials: list[Trial], n_threads: int, is_careful: bool, is_forced: bool
    ) -> list[Job]:
        n_folds = self.cache.n_folds
        # Few candidates would leave threads idle, so their folds are dealt into several chains.
        n_chains = min(n_folds, math.ceil(2 * n_threads / len(trials)))
        jobs = []
        for path in self._paths(trials):
            members, estimators = map(list, zip(*path, strict=True))
            given = members[0].parameters
            steps = {name: given[name] for name in given if not name.startswith(self.prefix)}
            is_by_formula = (
                all(last_step(each).search_space().has_alpha_path for each in estimators)
                and self.worker.scoring.method is not None
                and (len(path) > 1 or self.cache.folds is None)
            )
            job = Job(
                members,
                estimators,
                range(n_folds),
                kind=(_identity(steps), Needs.of(estimators[0])),
                is_by_formula=is_by_formula,
                is_careful=is_careful,
                is_forced=is_forced,
            )
            if is_by_formula:
                jobs += [replace(job, folds=range(index, index + 1)) for index in job.folds]
                continue
            for trial, estimator in reversed(path):  # The slowest start first.
                alone = replace(job, trials=[trial], estimators=[estimator])
                jobs += [replace(alone, folds=job.folds[k::n_chains]) for k in range(n_chains)]
        return jobs

    def _spread(self, jobs: list[Job]) -> None:
        monitor = self.worker.monitor
        in_time = takewhile(lambda job: job.is_forced or not monitor.limit_reached, jobs)
        blanks = (
            replace(job, trials=[replace(trial, results={}) for trial in job.trials])
            for job in in_time
        )
        for position, returned in spread(self.remote.client, Worker.do, self.remote, blanks):
            for trial, part in zip(jobs[position].trials, returned, strict=True):
                trial.results |= part.results
                trial.error = trial.error or part.error
                monitor.n_iter += len(part.results)
            monitor.show(0.0)
