"""The ensemble's additive members. Each is learnt once for each fold, and those are averaged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mercer.ensemble.additive import AdditiveFit
from mercer.ensemble.additive_terms import BinnedTerms
from mercer.ensemble.likelihoods import Likelihood
from mercer.formulations.training import Fold, TrainingSet
from mercer.kernel_learning.descent import seconds_for_each
from mercer.kernel_learning.segments import MAX_LEVELS
from mercer.model.additive import AdditiveModel, LookupTable
from mercer.model.ensemble import AdditiveMember, InverseLink
from mercer.runtime.arrays import Floats, Indices

_FEW_SCORES, _MAX_SCORE_ENTRIES = 30, 3_000_000
_NS_PER_ENTRY = 40
"""Measured, for one row, score, column and fold."""


@dataclass(frozen=True)
class CrossFitted:
    """An additive member of all rows, with each training row's score from a fit without it."""

    member: AdditiveMember
    scores: Floats
    """Of shape (n_scores, n_rows). A row that no fold holds out has its training score."""

    def feature(self, rows: Indices | slice = slice(None)) -> Floats:
        """Return what is stacked for these rows, of shape (n_scores, n_rows)."""
        return self.member.features(self.scores[:, rows])[0]


def mean_model(models: Sequence[AdditiveModel]) -> AdditiveModel:
    """Return the mean of models that share their binnings, with only the binnings that it uses."""
    sums: dict[tuple[int, ...], LookupTable] = {}
    for table in (table for model in models for table in model.tables):
        earlier = sums[table.binnings].values if table.binnings in sums else 0.0
        sums[table.binnings] = replace(table, values=earlier + table.values / len(models))
    used = sorted({index for binnings in sums for index in binnings})
    return AdditiveModel(
        tuple(models[0].binnings[index] for index in used),
        tuple(replace(table, binnings=tuple(map(used.index, key))) for key, table in sums.items()),
        np.mean([model.intercept for model in models], axis=0),
    )


def _constant(training: TrainingSet, likelihood: Likelihood) -> CrossFitted:
    baseline = likelihood.baseline(training.y, training.weights + 0.5 / training.n_rows)
    member = AdditiveMember(AdditiveModel((), (), baseline), InverseLink.identity(len(baseline)))
    return CrossFitted(member, np.broadcast_to(baseline[:, None], training.y.shape))


class AdditiveMembers:
    """Fits the additive ``members`` of one training set, and the kernels' ``offset``.

    ``columns`` are those that it may use. ``monotone`` has the direction of some of them.
    """

    def __init__(
        self,
        training: TrainingSet,
        likelihood: Likelihood,
        folds: Sequence[Fold],
        columns: Sequence[int],
        monotone: Mapping[int, int],
    ) -> None:
        self._training, self._folds = training, folds
        self._columns, self._monotone = columns, monotone
        self._terms = BinnedTerms(training)
        self.stopped_early = False
        self.column_gains: list[Floats] = []
        """Each fold's ``AdditiveFit.column_gains``, if any terms are fitted."""
        if not monotone and not self._is_affordable():
            self.offset = _constant(training, likelihood)
            self.members = [self.offset]
            return
        fits = self._learn(likelihood)
        self.column_gains = [fit.column_gains for fit in fits]
        link = likelihood.inverse_link(training.y)
        member, self.offset = self._cross_fitted(fits, link)
        self.members = [member]
        if (other := likelihood.alternative(training.y)) and self._has_time():
            link = other.inverse_link(training.y, to_means=True)
            self.members.append(self._cross_fitted(self._learn(other), link)[0])
        n_levels = training.column_types.n_levels
        categories = [k for k in columns if n_levels[k] and k not in monotone]
        if len(categories) > 1 and max(n_levels[categories]) > MAX_LEVELS and self._has_time():
            fits = training.resources.map(lambda fit: fit.with_matching_kernel(categories), fits)
            self.members.append(self._cross_fitted(fits, member.member.inverse_link)[0])

    def _is_affordable(self) -> bool:
        """Say whether to fit any terms. Each score has its own, whereas a kernel serves all."""
        training = self._training
        if len(training.y) <= _FEW_SCORES:
            return True
        n_entries = training.y.size * len(self._columns) * len(self._folds)
        seconds = n_entries * _NS_PER_ENTRY / 1e9 / training.resources.n_threads
        self.stopped_early = seconds > training.monitor.seconds_left / 2
        return not self.stopped_early and training.y.size <= _MAX_SCORE_ENTRIES

    def _has_time(self) -> bool:
        self.stopped_early |= self._training.monitor.time_share > 0.5
        return not self.stopped_early

    def _learn(self, likelihood: Likelihood) -> list[AdditiveFit]:
        training = self._training
        seconds = seconds_for_each(len(self._folds), training.resources.n_threads, training.monitor)

        def learn(fold: Fold) -> AdditiveFit:
            weights = np.zeros(training.n_rows)
            weights[fold.train] = training.weights[fold.train]
            fit = AdditiveFit(training, likelihood, self._terms, weights)
            if not fit.learn(self._columns, self._columns, seconds):
                self.stopped_early = True
            return fit

        return training.resources.map(learn, self._folds)

    def _cross_fitted(
        self, fits: list[AdditiveFit], link: InverseLink
    ) -> tuple[CrossFitted, CrossFitted]:
        """Return the mean of the folds' models, each refitted to all rows, and its offset."""
        training = self._training

        def finish(fit: AdditiveFit) -> tuple[AdditiveFit, AdditiveModel, AdditiveModel]:
            whole = fit.refitted(training.weights).made_monotone(self._monotone)
            return fit.made_monotone(self._monotone), whole.model(), whole.offset()

        of_folds, models, offsets = zip(*training.resources.map(finish, fits), strict=True)
        scores, offset_scores = of_folds[0].scores.copy(), np.empty(training.y.shape)
        offset = mean_model(offsets)
        offset_scores[:] = offset.scores(training.X)
        for (_, rows), fit in reversed(list(zip(self._folds, of_folds, strict=True))):
            scores[:, rows] = fit.scores[:, rows]
            # An intercept for each fold would be noise to the kernels.
            own = replace(mean_model([fit.offset()]), intercept=offset.intercept)
            offset_scores[:, rows] = own.scores(training.X[rows])
        return (
            CrossFitted(AdditiveMember(mean_model(models), link), scores),
            CrossFitted(AdditiveMember(offset, InverseLink.identity(len(scores))), offset_scores),
        )
