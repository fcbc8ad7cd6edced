"""Fits the ensemble: additive models of all rows, then learnt kernels, then their weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from mercer.ensemble.additive_members import AdditiveMembers, CrossFitted
from mercer.ensemble.cluster.fitting import ClusterFit
from mercer.ensemble.cluster.rows import RowScaling, totals
from mercer.ensemble.kernel_members import MANY_ROWS, KernelMembers
from mercer.ensemble.likelihoods import Likelihood
from mercer.ensemble.members import MemberConfig, default_members
from mercer.ensemble.responses import Indicators, Softmax
from mercer.ensemble.stacking import Stack, Stacker
from mercer.ensemble.target_encoding import with_target_encodings
from mercer.formulations.formulation import Fit, Formulation, HeldOutScores, Settings
from mercer.formulations.training import Fold, TrainingSet
from mercer.kernel_learning.configs import FEW_ROWS, GENERAL
from mercer.kernel_learning.segments import Segments
from mercer.kernel_learning.training_set import distinct_rows, time_features
from mercer.model.ensemble import AdditiveMember, Ensemble, Member
from mercer.model.link import Link
from mercer.runtime.arrays import Array, Floats, Indices, dense
from mercer.runtime.memory import check_room
from mercer.solvers.folds import stratified_folds
from mercer.solvers.report import NOTHING_TO_SOLVE, Report

_ROUGH_LEAF_SIZE = 1000
_FEWEST_ROWS, _USUAL_ROWS = 200, 10_000
_MIN_EFFORT, _MAX_EFFORT = 1.2, 2.5
_MIN_GAIN = 0.002
"""Kernels that lower the additive members' loss by a smaller share get no more effort."""
_MAX_TREND_LOSS = 0.5
"""A trend that is carried forward is a risk, unless it has this share of the others' loss."""
_OFFSET_PRIOR = 0.05
"""The offset alone is a member, which lets the stack shrink the others."""
_KEPT_ROWS = 500
_BYTES_PER_SCORE = 100
"""Measured, for one row: the targets, each member's scores and coefficients, and their copies."""
_MAX_SOFTMAX_CLASSES = 50
"""With more, the softmax's iterations would cost several times the rest of the fit."""


@dataclass(frozen=True)
class Effort:
    """How the work follows the number of rows."""

    n_folds: int
    """How many kernels each member learns. Few rows need more, and can afford them."""
    further_learning: float
    """Kernels that help go on learning, for this many times their first steps."""
    averages_trend: bool
    """Whether a straight member is kept for variety, and not only where it is the best."""
    leaf_size: int
    fits_residuals: bool
    """Whether a kernel may build on the additive member. That helps only with many leaves."""

    @classmethod
    def for_rows(cls, n_rows: int) -> "Effort":
        """Return the effort for so many distinct rows."""
        is_large = n_rows > _USUAL_ROWS
        further_learning = np.clip(np.log10(n_rows / 3000), _MIN_EFFORT, _MAX_EFFORT)
        return cls(
            n_folds=5 if n_rows <= _FEWEST_ROWS else 3 if n_rows <= FEW_ROWS else 1,
            further_learning=further_learning if is_large else 0.0,
            averages_trend=not is_large,
            leaf_size=3200 if n_rows <= MANY_ROWS else 2200,
            fits_residuals=n_rows > MANY_ROWS,
        )


def _folds(
    training: TrainingSet, positions: Indices, given: tuple[Fold, ...], seed: int
) -> list[Fold]:
    """Return the given folds among the distinct rows, or else random ones."""
    folds = []
    for fold in given:
        train, held_out = (np.setdiff1d(positions[side], -1) for side in fold)
        folds.append(Fold(np.setdiff1d(train, held_out), held_out))
    if not given:
        strata = training.y.argmax(axis=0) if training.classes else np.zeros(training.n_rows)
        parts = stratified_folds(strata, np.random.default_rng(seed).random(training.n_rows))
        folds = [
            Fold(np.setdiff1d(np.arange(training.n_rows), part), np.sort(part)) for part in parts
        ]
    folds = [fold for fold in folds if len(fold.train) and len(fold.held_out)]
    if not folds:
        raise ValueError("No fold has distinct rows with weight on both sides. Got 1 sample.")
    return folds


def _check_memory(training: TrainingSet) -> None:
    """Refuse a fit whose scores of all rows would not fit in memory."""
    n_scores = len(training.classes.scored) if training.classes else len(training.y)
    what = "classes" if training.classes else "targets"
    check_room(
        _BYTES_PER_SCORE * n_scores * training.n_rows,
        f"A model of {training.n_rows:,} rows" + (f" and {n_scores:,} {what}" * (n_scores > 1)),
    )


def _for_all_duplicates(rows: Indices, scores: Floats, positions: Indices) -> HeldOutScores:
    """Return the scores of some distinct rows as those of every row that they stand for."""
    places = np.full(len(positions) + 1, -1)
    places[rows] = np.arange(len(rows))
    originals = np.flatnonzero(places[positions] >= 0)
    return HeldOutScores(originals, scores.T[places[positions[originals]]])


@dataclass(frozen=True)
class Stacking(Formulation):
    """A stacked ensemble of additive and kernel models. The fields are ``EnsembleRegressor``'s."""

    likelihood_for: Callable[[TrainingSet], Likelihood]
    exposure: int | None
    monotone: Mapping[int, int]
    members: Callable[[Likelihood], list[MemberConfig]] | None
    leaf_size: int | None
    n_folds: int | None
    min_weight: float

    def fit(self, training: TrainingSet, settings: Settings) -> Fit:
        """Fit any targets, or classes. The scores of classes are logits."""
        likelihood, given = self.likelihood_for(training), training
        _check_memory(training)
        if self.exposure is not None:
            training = likelihood.per_exposure(
                training, dense(training.X[:, [self.exposure]])[:, 0]
            )
        training, positions = distinct_rows(training)
        scales, mean_weight = likelihood.scales(training), training.weights.mean()
        training = replace(
            training, y=training.y / scales[:, None], weights=training.weights / mean_weight
        )
        seed = settings.random().randint(2**31)
        folds = _folds(training, positions, given.structure.folds, seed)
        fit = _EnsembleFit(self, training, likelihood, folds, seed)
        model, report = fit.run()
        if given.structure.partitions is not None:
            scaling = RowScaling(likelihood, given.classes, self.exposure, scales, mean_weight)
            model, report = fit.run_on_cluster(model, report, scaling)
        model, scores = likelihood.in_units(model, fit.stack.scores, scales, training)
        stacked = _for_all_duplicates(fit.stacker.rows, scores, positions)
        if self.exposure is not None:
            model = replace(model, exposure=self.exposure)
            exposures = dense(given.X[stacked.rows][:, [self.exposure]])
            stacked = replace(stacked, scores=stacked.scores * exposures)
        is_held_out = np.isin(positions[stacked.rows], fit.stacker.held_out)
        held_out = HeldOutScores(stacked.rows[is_held_out], stacked.scores[is_held_out])
        if model.has_log_link:  # The totals are to be those of the training rows.
            actual, predicted = totals(model, given) + 1e-300
            ratios = actual / predicted
            model = replace(model, intercept=model.intercept + np.log(ratios))
        link = Link("softmax", given.classes.is_present) if given.classes else None
        return Fit(
            model,
            report,
            link,
            held_out=held_out,
            stacked=stacked,
            stopped_early=fit.stopped_early,
            is_of_sample=fit.is_of_sample,
        )


class _EnsembleFit:
    """One fit to distinct rows, whose targets have a spread near 1."""

    def __init__(
        self,
        config: Stacking,
        training: TrainingSet,
        likelihood: Likelihood,
        folds: list[Fold],
        seed: int,
    ) -> None:
        self._config, self._likelihood, self._seed = config, likelihood, seed
        self._effort = Effort.for_rows(training.n_rows)
        self._exposure = () if config.exposure is None else (config.exposure,)
        self._time_features = time_features(training)
        # Bins cannot tell what a later time holds, so the additive members do not see time.
        unseen = {*self._exposure, *self._time_features} - config.monotone.keys()
        columns = [column for column in range(training.X.shape[1]) if column not in unseen]
        additive = AdditiveMembers(training, likelihood, folds, columns, config.monotone)
        self._additive, self._offset = additive.members, additive.offset
        self.stopped_early, self._column_gains = additive.stopped_early, additive.column_gains
        self._columns, self._fold, self.is_of_sample = columns, folds[0], False
        if not training.structure.has_given_folds:
            folds = folds[: config.n_folds or self._effort.n_folds]
        training, self._encodings = with_target_encodings(training, folds[0].train, seed)
        self._training = replace(training, offsets=self._offset.scores)
        self.stacker = Stacker(training, likelihood, folds, has_encodings=bool(self._encodings))
        self._kernels = KernelMembers(self._training, likelihood, folds, self.stacker.rows)
        self.stack = self._stacked()

    def _kernel_configs(self) -> list[MemberConfig]:
        # What the additive member has learnt of groups and periods says little of new ones.
        may_fit_residuals = self._effort.fits_residuals and self._training.structure.leaves_one_out
        configs = []
        for config in (self._config.members or default_members)(self._likelihood):
            ignored = [*self._exposure, *self._config.monotone]
            ignored += self._time_features if config.ignores_time else ()
            kernel = replace(config.kernel, ignored=tuple(ignored)).adapted_to(self._training)
            if len(self._training.y) > _MAX_SOFTMAX_CLASSES and isinstance(
                config.response, Softmax
            ):
                config = replace(config, response=Indicators())
            fits_residuals = config.fits_residuals and may_fit_residuals
            configs.append(replace(config, kernel=kernel, fits_residuals=fits_residuals))
        return [config for config in configs if self._training.n_rows <= config.max_rows]

    @property
    def _additive_fits(self) -> list[CrossFitted]:
        return [self._offset, *self._additive]

    def _stacked(self) -> Stack:
        """Return the weights of the offset, then the additive members, then the kernel members."""
        rows, bags = self.stacker.rows, self._kernels.bags
        features = [[fit.feature(rows)] for fit in self._additive_fits]
        # The additive members together count as one.
        of_additive = [1 / len(self._additive) for _ in self._additive]
        prior = np.array([_OFFSET_PRIOR, *of_additive, *[1.0] * len(bags)])
        return self.stacker.fit(features + [bag.features for bag in bags], prior)

    def _loss_alone(self, features: list[Floats]) -> float:
        return self.stacker.fit([features], np.ones(1)).loss

    def _keep(self, is_kept: Array) -> None:
        """Keep some of the additive and then the kernel members, and stack those.

        The first additive member stays while a kernel member fits its residuals.
        """
        n_additive = len(self._additive)
        self._kernels.bags = list(compress(self._kernels.bags, is_kept[n_additive:]))
        if any(bag.config.fits_residuals for bag in self._kernels.bags):
            is_kept[0] = True
        self._additive = list(compress(self._additive, is_kept[:n_additive]))
        self.stack = self._stacked()

    def _select_members(self) -> None:
        """Drop the members that have found nothing, and then those with too little weight."""
        bags = self._kernels.bags
        offset, *additive = (fit.feature(self.stacker.rows) for fit in self._additive_fits)
        # One that does not help even at half its size could only add the noise that it holds.
        limit = self._loss_alone([offset])
        is_kept = np.array(
            [
                self._loss_alone([(first + offset) / 2, *others]) < limit
                for first, *others in [[each] for each in additive] + [bag.features for bag in bags]
            ],
            bool,
        )
        is_series = self._training.structure.is_series
        if is_series or not self._effort.averages_trend:
            losses = np.array([self._loss_alone(bag.features) for bag in bags])
            is_trend = np.array([bag.config.carries_trend for bag in bags], bool)
            to_beat = losses[~is_trend].min(initial=limit) * (_MAX_TREND_LOSS if is_series else 1)
            is_kept[len(additive) :] &= ~is_trend | (losses <= to_beat)
        self._keep(is_kept)
        self._keep(self.stack.shares[1:] >= self._config.min_weight)

    def _fit_kernels(self) -> int:
        """Learn and validate the kernel members. Return the leaf size of their last solve."""
        kernels, additive_loss = self._kernels, self.stack.loss
        if not kernels.bags:
            self._select_members()
            return 0
        kernels.learn()
        wanted = min(self._config.leaf_size or self._effort.leaf_size, self._training.n_rows)
        is_rough = wanted > 1.5 * _ROUGH_LEAF_SIZE
        leaf_size = kernels.affordable_leaf_size(_ROUGH_LEAF_SIZE if is_rough else wanted)
        kernels.validate(leaf_size)
        self._select_members()
        if not is_rough or not kernels.bags or self.stack.loss > (1 - _MIN_GAIN) * additive_loss:
            return leaf_size
        if kernels.affordable_leaf_size(wanted) <= leaf_size:
            return leaf_size
        if self._effort.further_learning:
            kernels.learn(self._effort.further_learning)
        leaf_size = kernels.affordable_leaf_size(wanted)
        kernels.validate(leaf_size)
        self._select_members()
        return leaf_size

    def run(self) -> tuple[Ensemble, Report]:
        """Return the model of all rows, and the certificate of its kernels' solves."""
        kernels, training, configs = self._kernels, self._training, self._kernel_configs()
        has_terms = self._additive[0] is not self._offset
        configs = kernels.affordable(configs, at_least=0 if has_terms else 1)
        kernels.start(configs, self._additive[0].feature(), self._column_gains, self._seed)
        first = kernels.bags[0].learners[0] if kernels.bags else None
        leaf_size = self._fit_kernels()
        finished, reports = kernels.finish(leaf_size)
        self.stopped_early |= kernels.stopped_early

        members: list[Member | AdditiveMember] = [fit.member for fit in self._additive_fits]
        columns, of_kernels = self.stack.coef[: len(members)], self.stack.coef[len(members) :]
        for bag, models, coef in zip(kernels.bags, finished, of_kernels, strict=True):
            members += models
            columns += [coef / len(models)] * len(models)
            if bag.config.response.adds_to_offset:
                base = 1 if bag.config.fits_residuals else 0
                columns[base] = columns[base] + coef
        if first is not None:
            space = first.learner.kernel.space()
        else:
            space = Segments.fit(training.X, training.column_types, GENERAL).start
        vectors = training.X if finished else training.X[:: 1 + training.n_rows // _KEPT_ROWS]
        model = Ensemble(
            np.hstack(columns),
            self.stack.intercept,
            tuple(members),
            vectors,
            space,
            self._encodings,
        )
        return model, Report.combined(reports or [NOTHING_TO_SOLVE])

    def run_on_cluster(
        self, model: Ensemble, report: Report, scaling: RowScaling
    ) -> tuple[Ensemble, Report]:
        """Return what ``run`` did, stacked with members of all the rows that these were drawn from.

        ``stacker`` and ``stack`` are then those of the first fold's held-out rows.
        """
        config, training, self._kernels.bags = self._config, self._training, []
        partitions = training.structure.partitions
        assert partitions is not None
        if training.monitor.limit_reached:
            self.stopped_early = self.is_of_sample = True
            return model, report
        fit = ClusterFit(
            partitions,
            training,
            self._fold,
            scaling,
            model,
            self._columns,
            config.monotone,
            next(iter(self._kernel_configs()), None),
            config.leaf_size,
            self._effort.further_learning,
            self._seed,
        )
        scores = self.stack.scores[:, self.stacker.rows.searchsorted(fit.stacker.rows)]
        model, report, self.stack = fit.run(scores, report, config.min_weight)
        self.stacker, self.stopped_early = fit.stacker, self.stopped_early or fit.stopped_early
        self.is_of_sample = fit.is_of_sample
        return model, report
