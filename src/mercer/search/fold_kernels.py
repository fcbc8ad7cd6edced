"""Kernels for a search to share: one from each fold's training rows, and one from all rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from mercer.formulations.training import Fold
from mercer.kernel_learning.descent import seconds_for_each, threads_for
from mercer.kernel_learning.learnt_kernel import LearntKernel, learn_kernel, max_rows_for
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.threads import parallel_map
from mercer.search.fold_cache import FoldData
from mercer.search.schedule import Schedule, with_parameters
from mercer.search.trials import Parameters
from mercer.tables.dataset import Dataset
from mercer.tables.preprocessor import Preprocessor
from mercer.tables.structure import structure_of
from mercer.tables.wrapped import kernel_of, last_step, prefix_of


def learning_parameter(estimator: Any) -> Parameters:
    """Return the parameter that makes an estimator learn its kernel."""
    return {f"{prefix_of(estimator)}kernel": "learned"}


def is_learning(estimator: Any, parameters: Parameters) -> bool:
    """Say whether a candidate learns its kernel, from the rows that the estimator itself would."""
    if not all(name.startswith(prefix_of(estimator)) for name in parameters):
        return False
    # Cloning for each candidate of a grid would take as long as small fits do.
    if any("kernel" in name for name in parameters):
        estimator = with_parameters(estimator, parameters)
    return kernel_of(estimator).is_learnt


def _sampled(weights: Floats, ranks: Floats, n_rows: int) -> Floats:
    """Return the weights with all but the ``n_rows`` of lowest rank set to 0."""
    rows = np.flatnonzero(weights)
    weights = weights.copy()
    weights[rows[np.argsort(ranks[rows])[n_rows:]]] = 0
    return weights


@dataclass(frozen=True)
class FoldKernels:
    """The learnt kernel of each fold's training rows, and that of all rows."""

    dataset: Dataset
    schedule: Schedule
    """Its folds carry their kernels, which have not seen their held-out rows."""
    preprocessor: Preprocessor
    """Fitted to all rows, like the next two."""
    data: tuple[Rows, Any, Floats]
    learnt: LearntKernel
    stopped_early: bool

    @classmethod
    def fit(cls, dataset: Dataset, whole: Schedule, folds: list[Fold], seed: int) -> "FoldKernels":
        """Learn the kernels, in parallel if that pays, since each takes only one thread."""
        estimator = with_parameters(whole.estimator, learning_parameter(whole.estimator))
        cache = replace(whole.cache, folds=folds)
        parts = [cache.preprocessed(index, estimator, kind=None) for index in range(len(folds))]
        preprocessor, X, y, weights = dataset.preprocessed_for(estimator)
        local_X = X if dataset.all_rows is None else preprocessor.for_training(dataset.encoded)
        local_y, no_rows = preprocessor.scaled_targets(dataset.y), np.zeros(0, np.int64)
        everything = FoldData(
            preprocessor, local_X, local_y, dataset.weights, no_rows, local_X[no_rows]
        )
        resources, monitor = whole.worker.resources, whole.worker.monitor
        n_threads = threads_for(len(folds[0].train), local_X.shape[1], resources.n_threads)
        seconds = seconds_for_each(len(parts) + 1, n_threads, monitor)

        def learn(data: FoldData) -> LearntKernel:
            weights = _sampled(data.weights, dataset.ranks, max_rows_for(data.X.shape[1]))
            training = clone(last_step(estimator)).check_training_data(data.X, data.y, weights)
            structure = structure_of(data.preprocessor.schema, dataset.dependence, weights)
            training = replace(training, structure=structure, monitor=monitor)
            return learn_kernel(training, seed, seconds)

        learnt = parallel_map(learn, [everything, *parts], n_threads)
        pairs = zip(parts, learnt[1:], strict=True)
        return cls(
            dataset=dataset,
            schedule=whole.with_folds(folds, tuple(replace(data, learnt=k) for data, k in pairs)),
            preprocessor=preprocessor,
            data=(X, y, weights),
            learnt=learnt[0],
            stopped_early=any(kernel.stopped_early for kernel in learnt),
        )

    def refit(self, model: Any) -> list[Warning]:
        """Fit a model with ``kernel="learned"`` to all rows, and return its warnings."""
        name = model.kernel
        model.kernel = model.scaled_kernel(self.learnt)
        found: list[Warning] = model.fit_quietly(*self.data)
        model.kernel = name
        if is_classifier(model) and model.link_.sigmoids is not None:
            self._refit_sigmoids(model)
        return found

    def _refit_sigmoids(self, model: Any) -> None:
        """Calibrate on the search's folds: the model's kernel has seen those of its own."""
        folds, scores = self.schedule.cache.learnt_folds, []
        for data in folds:
            fold = clone(model).set_params(probability=False, verbose=False)
            fold.kernel = model.scaled_kernel(data.learnt)
            fold.fit_quietly(data.X, data.y, data.weights, is_trial=True)
            scores.append(fold.model_.predict(data.X_test, self.schedule.worker.resources))
        rows = np.concatenate([data.test for data in folds])
        model.refit_sigmoids(np.vstack(scores), self.dataset.y[rows], self.dataset.weights[rows])
