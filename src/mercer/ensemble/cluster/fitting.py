"""Fits an additive member and a kernel member to all rows, and stacks them with a sample's model.

They are validated on the held-out rows of the sample's first fold, and so are fitted without the
rows that this fold withholds. If those are many, they are then fitted again.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mercer.ensemble.additive import MAX_SCORES_WITH_PAIRS, AdditiveFit
from mercer.ensemble.additive_members import mean_model
from mercer.ensemble.additive_terms import BinnedTerms
from mercer.ensemble.cluster.additive import ClusterAdditiveFit, binned
from mercer.ensemble.cluster.leaves import CentresSolver, solve_on_cluster
from mercer.ensemble.cluster.rows import RowScaling
from mercer.ensemble.leaves import split_rows
from mercer.ensemble.members import MemberConfig
from mercer.ensemble.responses import Direct, Response, Softmax, logit_scale
from mercer.ensemble.stacking import Stack, Stacker
from mercer.formulations.training import Fold, Partitions, TrainingSet
from mercer.kernel_learning.descent import Learner, seconds_for_each
from mercer.kernel_learning.segments import Segments
from mercer.model.ensemble import AdditiveMember, Ensemble, Member, rows_by_leaf
from mercer.runtime.arrays import Floats
from mercer.runtime.pairing import retried, without_data_loss
from mercer.runtime.passes import kept_on_workers, summed
from mercer.solvers.report import NOTHING_TO_SOLVE, Report

_LEAF_CENTRES = 1000
_MAX_CENTRES, _MAX_CENTRES_ENTRIES = 2**19, 2**25
"""Of all leaves together, however many rows there are."""
_MAX_UNUSED_SHARE = 0.03
"""If fewer of the rows are withheld, a second fit is not worth its time."""
_N_PILOT_LEAVES, _KEPT_ROWS = 16, 2000
_MIN_PILOT_GAIN = 0.0005
"""A kernel that lowers the loss by a smaller share on the sample is not solved on all rows."""


@dataclass(frozen=True)
class _Part:
    """A model to be stacked. Its features on the held-out rows have shape (n_scores, n_rows)."""

    model: Ensemble
    feature: Floats
    report: Report = NOTHING_TO_SOLVE


def _combined(models: list[Ensemble], stack: Stack) -> Ensemble:
    """Return the weighted sum of ensembles that share their space and their encodings."""
    columns: dict[int, Floats] = {}
    vectors: list[Floats] = []
    members, intercept = {}, stack.intercept
    for model, weights in zip(models, stack.coef, strict=True):
        intercept, first = intercept + weights[:, 0] * model.intercept, sum(map(len, vectors))
        vectors += [model.vectors] if model.kernel_members else []
        ends = np.cumsum([1 + member.inverse_link.has_logarithms for member in model.members])
        for member, coef in zip(model.members, np.hsplit(model.coef, ends), strict=False):
            columns[id(member)] = columns.get(id(member), 0.0) + weights * coef
            members[id(member)] = member
            if isinstance(member, Member) and first:
                leaves = tuple(replace(leaf, rows=first + leaf.rows) for leaf in member.leaves)
                members[id(member)] = replace(member, leaves=leaves)
    return replace(
        models[0],
        coef=np.hstack(list(columns.values())),
        intercept=intercept,
        members=tuple(members.values()),
        vectors=np.vstack(vectors) if len(vectors) > 1 else (vectors or [models[0].vectors])[0],
    )


@dataclass
class ClusterFit:
    """One fit to the ``partitions`` of which ``training`` is a sample, whose model is ``sampled``.

    The sample's rows are as that model's kernels saw them: distinct, scaled and with encodings.
    """

    partitions: Partitions
    training: TrainingSet
    fold: Fold
    scaling: RowScaling
    sampled: Ensemble
    columns: Sequence[int]
    """Those that the additive member may use."""
    monotone: Mapping[int, int]
    kernel: MemberConfig | None
    leaf_size: int | None
    further_learning: float
    seed: int
    stopped_early: bool = False
    is_of_sample: bool = False
    """Whether the time ran out before even the additive member was fitted to all rows."""

    def __post_init__(self) -> None:
        self._likelihood, self._monitor = self.scaling.likelihood, self.training.monitor
        self._held_out = self.training.subset(self.fold.held_out)
        # Only the held-out rows are stacked, as with the user's own folds.
        structure = replace(self.training.structure, has_given_folds=True)
        training = replace(self.training, structure=structure)
        self.stacker = Stacker(training, self._likelihood, [self.fold], has_encodings=False)

    def _as_ensemble(
        self, *members: Member | AdditiveMember, vectors: Floats | None = None
    ) -> Ensemble:
        """Return the sum of some members. Without kernels, it keeps a few of the sample's rows."""
        coef, X = np.ones((len(self.training.y), len(members))), self.training.X
        vectors = X[:: 1 + len(X) // _KEPT_ROWS].copy() if vectors is None else vectors
        return replace(
            self.sampled, coef=coef, intercept=np.zeros(len(coef)), members=members, vectors=vectors
        )

    def _additive_members(self) -> list[list[AdditiveMember]]:
        """Return the additive member and its offset: as validated, and then as finally fitted."""
        training, monitor = self.training, self._monitor
        columns = self.columns if len(training.y) <= MAX_SCORES_WITH_PAIRS else []
        weights = training.weights * np.isin(np.arange(training.n_rows), self.fold.train)
        sample = AdditiveFit(training, self._likelihood, BinnedTerms(training), weights)
        sample.learn(columns, columns, monitor.seconds_left / 4)
        link = self._likelihood.inverse_link(training.y)

        def members(fit: ClusterAdditiveFit) -> list[AdditiveMember]:
            done = fit.made_monotone(self.monotone)
            return [AdditiveMember(mean_model([m]), link) for m in (done.model(), done.offset())]

        # The blocks lack the encodings, which no term uses.
        binning = partial(binned, sample.terms.binnings[: 2 * self.sampled.width], self.scaling)
        with kept_on_workers(binning, self.partitions.blocks) as blocks:
            fit = ClusterAdditiveFit(
                sample,
                self.scaling,
                lambda work: summed(work, blocks, seconds=monitor.seconds_left),
            )
            fit.refine(columns)
            validated = members(fit)
            share = len(self.fold.held_out) / self.partitions.n_rows
            if self.partitions.are_independent and share < _MAX_UNUSED_SHARE:
                return [validated, validated]
            fit.withholds = False
            fit.refine(columns, n_rounds=1)
            return [validated, members(fit)]

    def _solver(
        self,
        config: MemberConfig,
        train: TrainingSet,
        scores: Floats,
        seconds: float,
        offset: AdditiveMember,
    ) -> CentresSolver:
        """Learn a kernel of what an offset leaves. ``scores`` are the additive member's."""
        training = replace(train, offsets=offset.feature_at(train.X))
        response: Response = Softmax() if self.scaling.classes else config.response
        response = Direct() if isinstance(response, Direct) else response
        working = response.working_set(training, self._likelihood, scores)
        segments = Segments.fit(training.X, training.column_types, config.kernel)
        learner = Learner(config.kernel, response.objective, segments, self.seed)
        for effort in (1.0, self.further_learning) if self.further_learning else (1.0,):
            learner.learn(working.to_learn_from or working.training, seconds / 2, effort)
        self.stopped_early |= learner.stopped_early
        kernel, curvatures = learner.kernel, self._likelihood.derivatives(scores, training.y)[1]
        penalty = kernel.noise * np.mean(training.weights * curvatures)
        if self.scaling.classes:  # The one logit of two classes is the difference of two.
            penalty = 1 / logit_scale(kernel, training.X) / (1 + (len(scores) == 1))
        n_centres, width = self.leaf_size or _LEAF_CENTRES, training.X.shape[1]
        most = min(self.partitions.n_rows, _MAX_CENTRES, _MAX_CENTRES_ENTRIES // width)
        n_leaves = 2 ** max(int(most // n_centres).bit_length() - 1, 0)
        size = max(-(-training.n_rows // n_leaves), 2)
        tree = split_rows(kernel.space(), training.X, size, has_overlap=False)[0]
        encoder = self._as_ensemble(vectors=training.X[:0].copy())
        link = working.inverse_link
        return CentresSolver(
            self.scaling, encoder, offset, kernel.kernel(), float(penalty), tree, link, n_centres
        )

    def _best_solver(
        self, config: MemberConfig, offsets: list[AdditiveMember]
    ) -> CentresSolver | None:
        """Return the kernel of what the additive member leaves, or of what its offset does.

        The first can build on more. But the steps between its bins may be larger than the noise,
        and no kernel can undo them. A few leaves of the sample tell which is better. The
        result is None if neither improves on the additive member there.
        """
        train, held_out = self.training.subset(self.fold.train), self._held_out
        scores = offsets[0].feature_at(train.X)
        seconds = seconds_for_each(len(offsets), train.resources.n_threads, self._monitor) / 2
        solvers = train.resources.map(
            partial(self._solver, config, train, scores, seconds), offsets
        )
        tree, leaves = split_rows(solvers[-1].tree.space, train.X, 2 * solvers[0].n_centres)
        by_leaf = list(rows_by_leaf(tree.leaves_of(held_out.X)))
        pilots = [
            (train.subset(leaves[leaf]), held_out.subset(rows))
            for leaf, rows in by_leaf[:: 1 + len(by_leaf) // _N_PILOT_LEAVES]
        ]

        def loss(solver: CentresSolver, has_kernel: bool = True) -> float:
            total = 0.0
            for own, new in pilots:
                if self._monitor.limit_reached:
                    raise TimeoutError
                scores = solver.offset.feature_at(new.X)
                if has_kernel:
                    scores = solver.scores(solver.solve(own.X, own.targets, own.weights), new.X)
                total += new.weights @ self._likelihood.loss(scores, new.y)
            return total

        losses = train.resources.map(loss, solvers)
        has_gain = min(losses) < (1 - _MIN_PILOT_GAIN) * loss(solvers[0], has_kernel=False)
        return solvers[np.argmin(losses)] if has_gain else None

    def _part(self, model: Ensemble, report: Report = NOTHING_TO_SOLVE) -> _Part:
        # The held-out rows have encodings of their own, which lack their targets.
        plain = replace(model, encodings=())
        return _Part(model, plain.predict(self._held_out.X, self.training.resources).T, report)

    def _kernel_part(self, solver: CentresSolver, withholds: bool) -> _Part:
        member, vectors, report = solve_on_cluster(
            solver, self.partitions, self.training.X, withholds, self._monitor.seconds_left
        )
        return self._part(self._as_ensemble(solver.offset, member, vectors=vectors), report)

    def _stacked(self, parts: dict[str, _Part], additive: _Part) -> Stack:
        # A model of all rows knows a rare class's share better than the held-out rows' labels do.
        sets_level = self.scaling.classes and self.partitions.are_independent
        means = self._likelihood.mean(additive.feature) if sets_level else None
        features = [[part.feature] for part in parts.values()]
        return self.stacker.fit(features, np.ones(len(parts)), means)

    def _run(self, sampled: _Part, min_weight: float) -> tuple[Ensemble, Report, Stack]:
        validated, final = self._additive_members()
        self.is_of_sample = bool(self._monitor.limit_reached)
        additive = self._part(self._as_ensemble(validated[0]))
        parts = {"sample": sampled, "additive": additive}
        solver = None
        with suppress(TimeoutError):
            if self.kernel is not None and not self._monitor.limit_reached:
                solver = self._best_solver(self.kernel, validated)
            if solver is not None:
                parts["kernel"] = self._kernel_part(solver, withholds=True)
        shares = self._stacked(parts, additive).shares
        is_kept = shares >= min(min_weight, shares.max())
        parts = {name: parts[name] for name, keeps in zip(parts, is_kept, strict=True) if keeps}
        stack = self._stacked(parts, additive)
        with suppress(TimeoutError):
            if "additive" in parts and final is not validated:
                parts["additive"] = self._part(self._as_ensemble(final[0]))
            if solver and "kernel" in parts and final is not validated:
                offset = final[0 if solver.offset is validated[0] else 1]
                parts["kernel"] = self._kernel_part(replace(solver, offset=offset), withholds=False)
        self.stopped_early |= bool(self._monitor.limit_reached)
        model = _combined([part.model for part in parts.values()], stack)
        return model, Report.combined([part.report for part in parts.values()]), stack

    def run(
        self, scores: Floats, report: Report, min_weight: float
    ) -> tuple[Ensemble, Report, Stack]:
        """Return the model of all rows, its certificate, and its stack on the held-out rows.

        ``scores`` are the sample's model's on those rows, and ``report`` is its certificate.
        """

        def attempt() -> tuple[Ensemble, Report, Stack]:
            with nullcontext() if self.partitions.has_fixed_order else without_data_loss():
                return self._run(_Part(self.sampled, scores, report), min_weight)

        return retried(attempt)
