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

from mercer.formulations.training import Fold
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.cluster import active_client, can_travel, shared, spread
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.runtime.threads import parallel_map
from mercer.search.fold_cache import FoldCache, FoldData
from mercer.search.trials import Job, Parameters, PathParameter, Trial, Worker
from mercer.tables.preprocessor import EstimatorTraits
from mercer.tables.wrapped import kernel_of, last_step, prefix_of

# Linear fits this small spend their time in Python, where threads get in each other's way.
_MAX_SERIAL_ROWS, _MAX_SERIAL_ENTRIES = 1000, 50_000
# A fit this large keeps all threads busy by itself.
_MIN_PARALLEL_ROWS = 30_000


def with_parameters(estimator: Any, parameters: Parameters) -> Any:
    """Return a new estimator that shares no object with a grid."""
    return clone(estimator).set_params(**clone(parameters, safe=False))


def _identity(parameters: Parameters) -> Hashable:
    """Return a key that only the same settings share. An object equals only itself."""
    return frozenset(
        (name, type(value), value if isinstance(value, str | Number | None) else id(value))
        for name, value in parameters.items()
    )


def _inverse_penalty(estimator: Any) -> float:
    """Return C / alpha, which orders models from the most regularised, and so the quickest."""
    given = vars(last_step(estimator))
    C, alpha = (given[n] if isinstance(given.get(n), Real) else 1.0 for n in ("C", "alpha"))
    return float(C / (alpha + 1e-300))


def _split_folds(job: Job, count: int) -> list[Job]:
    """Split a job's folds among ``count`` jobs, since few jobs would leave threads idle."""
    return [replace(job, folds=job.folds[k::count]) for k in range(min(count, len(job.folds)))]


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
    def from_worker(cls, estimator: Any, worker: Worker) -> "Schedule":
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

    def with_folds(self, folds: list[Fold], learnt_folds: tuple[FoldData, ...] = ()) -> "Schedule":
        """Return the same schedule on other folds."""
        cache = replace(self.cache, folds=folds, learnt_folds=learnt_folds)
        return Schedule.from_worker(self.estimator, replace(self.worker, cache=cache))

    def subset(self, rows: Indices) -> "Schedule":
        """Return the same schedule on fewer rows."""
        return self._narrow(methodcaller("subset", np.sort(rows), self.estimator))

    def holding_out(self, n_rows: float) -> "Schedule":
        """Return the same schedule on as few folds as hold out this many rows."""
        sizes = [len(test) for _, test in reversed(self.cache.folds or [])]
        count = int(np.searchsorted(np.cumsum(sizes), n_rows)) + 1
        return self._narrow(methodcaller("last_folds", count))

    def run(
        self, candidates: list[Parameters], is_accurate: bool = False, is_forced: bool = False
    ) -> list[Trial]:
        """Score the candidates. ``is_forced`` ignores the time limit."""
        if not candidates:
            return []
        trials = [Trial(each, self.cache.n_rows, self.cache.n_folds) for each in candidates]
        self.done += trials
        if self.remote is None:
            n_threads = self.worker.resources.n_threads
            jobs = self._jobs(trials, n_threads, is_accurate, is_forced)
            parallel_map(self.worker.do, jobs, n_threads if self._suits_threads() else 1)
        else:
            n_threads = max(1, sum(self.remote.client.nthreads().values()))
            self._spread(self._jobs(trials, n_threads, is_accurate, is_forced))
        return trials

    def held_out(self, trial: Trial) -> tuple[Indices, Any, Floats | None]:
        """Return each row that a trial held out, its first prediction, and any class scores."""
        folds = range(self.cache.n_folds)
        rows = np.concatenate([self.cache.fold(index).held_out for index in folds])
        rows, firsts = np.unique(rows, return_index=True)
        results = [trial.results[index] for index in folds]
        predictions = np.concatenate([result.predictions for result in results])[firsts]
        scores = [result.class_scores for result in results if result.class_scores is not None]
        return rows, predictions, np.vstack(scores)[firsts] if scores else None

    def _suits_threads(self) -> bool:
        n_rows, kernel = self.cache.n_rows, last_step(self.estimator).search_space().kernel
        if kernel is None and n_rows <= _MAX_SERIAL_ROWS:
            return np.size(self.cache.dataset.encoded) >= _MAX_SERIAL_ENTRIES
        # A user's function need not be safe to call from two threads.
        return n_rows <= _MIN_PARALLEL_ROWS and not kernel_of(self.estimator).is_function

    def _paths(self, trials: list[Trial]) -> list[list[tuple[Trial, Any]]]:
        """Group the candidates that differ only in the strength of their penalty."""
        varied = {self.prefix + name for name in ("C", "alpha")}
        paths = defaultdict(list)
        for trial in trials:
            fixed = {name: value for name, value in trial.parameters.items() if name not in varied}
            estimator = with_parameters(self.estimator, trial.parameters)
            paths[_identity(fixed)].append((trial, estimator))
        return [sorted(path, key=lambda pair: _inverse_penalty(pair[1])) for path in paths.values()]

    def _shared_parameter(self, estimators: list[Any], is_accurate: bool) -> PathParameter | None:
        """Return the parameter along which these candidates can be solved together, if any."""
        models = [last_step(each) for each in estimators]
        is_alone = len(models) == 1
        if self.worker.scoring.method is None or (is_alone and self.cache.folds is not None):
            return None
        if all(model.search_space().has_alpha_path for model in models):
            return "alpha"
        # A coarse search drops slow candidates by the rounds that each takes on its own.
        if is_accurate and all(model.has_c_path for model in models):
            return "C"
        return None

    def _jobs(
        self, trials: list[Trial], n_threads: int, is_accurate: bool, is_forced: bool
    ) -> list[Job]:
        folds, paths = range(self.cache.n_folds), self._paths(trials)
        jobs = []
        for path in paths:
            members, estimators = map(list, zip(*path, strict=True))
            given = members[0].parameters
            steps = {name: given[name] for name in given if not name.startswith(self.prefix)}
            job = Job(
                members,
                estimators,
                folds,
                kind=(_identity(steps), EstimatorTraits.from_estimator(estimators[0])),
                path=self._shared_parameter(estimators, is_accurate),
                is_accurate=is_accurate,
                is_forced=is_forced,
            )
            if job.path == "alpha":
                jobs += _split_folds(job, len(folds))
            elif job.path == "C":
                jobs += _split_folds(job, math.ceil(4 * n_threads / len(paths)))
            else:
                for trial, estimator in reversed(path):  # The slowest start first.
                    alone = replace(job, trials=[trial], estimators=[estimator])
                    jobs += _split_folds(alone, math.ceil(2 * n_threads / len(trials)))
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
