"""Distils an ensemble into one without training rows, which is fitted to its answers.

The student keeps the additive members' strongest tables. One network on learnt centres stands for
the kernel members, and for the other tables.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mercer.ensemble.centres_fit import CentresFit
from mercer.ensemble.likelihoods import Likelihood
from mercer.ensemble.made_up_rows import RowMixer
from mercer.formulations.training import ColumnTypes
from mercer.kernels.column_maps import ColumnMaps
from mercer.model.additive import AdditiveModel, LookupTable, combined_keys
from mercer.model.ensemble import AdditiveMember, CentresMember, Ensemble, InverseLink
from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.resources import Resources

_MIN_ROWS_OF_KEY = 3
"""A table lists a combination of levels only if so many training rows have it."""
_MAX_TABLE_VALUES, _TABLE_OVERHEAD = 26_000, 60
"""The most numbers in all tables and their bins' edges, and a table's further cost in a file."""
_MAX_LEVELS_COST = _MAX_TABLE_VALUES // 8
"""The most that a category's own table counts for. The file lists all its levels in any case."""
_MAX_SEGMENTS = 2000
_MIN_CENTRES, _MAX_CENTRES = 32, 384
_ROUND_STEPS = (1000, 6000)
"""Adam's steps in each round."""
_TOLERANCE = 0.005
"""No further round is taken once the loss is estimated to rise by less than this share."""
_MAX_STEPS_PER_ROW = 5
"""In a round, for each training row. Few of those leave little to learn."""
_BATCH_ROWS, _NEW_ROWS_PER_STEP, _MAX_NEW_ENTRIES = 256, 12, 10**7
_TEMPERATURE = 2.0
"""Divides logits, so that a student also learns how sure the teacher is of its sure answers."""
_N_TEST_ROWS, _N_SAMPLED_ROWS, _N_TREND_ROWS = 8000, 2000, 200


def _size(model: AdditiveModel, table: LookupTable, new: Collection[int] = ()) -> int:
    """Return the room that a table and its ``new`` binnings count for in a file, in numbers."""
    size = table.values.size + (0 if table.keys is None else table.keys.size) + _TABLE_OVERHEAD
    size += sum(model.binnings[index].n_bins for index in new)
    # Only a category has so many bins.
    has_many_levels = model.binnings[table.binnings[0]].n_bins > _MAX_LEVELS_COST / 2
    return min(size, _MAX_LEVELS_COST) if len(table.binnings) == 1 and has_many_levels else size


def _with_common_keys(model: AdditiveModel, table: LookupTable, X: Floats) -> LookupTable:
    """Return a table without the combinations of levels that would single out rows of X."""
    if table.keys is None:
        return table
    binnings = [model.binnings[index] for index in table.binnings]
    keys = combined_keys([each(X) for each in binnings], [each.n_bins for each in binnings], len(X))
    keys, counts = np.unique(keys, return_counts=True)
    is_kept = np.isin(table.keys, keys[counts >= _MIN_ROWS_OF_KEY])
    return replace(table, values=table.values[:, is_kept], keys=table.keys[is_kept])


def _rated_tables(
    member: AdditiveMember, coef: Floats, X: Floats, rows: Floats
) -> list[tuple[float, LookupTable]]:
    """Return a member's tables, each with its worth: the variance that it adds on X, over its size.

    ``coef`` are the member's stacking weights, and ``rows`` the training rows.
    """
    model, rated = member.model, []
    names = [(each.column, each.edges.tobytes()) for each in model.binnings]
    scores = model.scores(X)
    for table in model.tables:
        # Tables share the first of equal binnings, so that it is stored once.
        table = replace(table, binnings=tuple(names.index(names[k]) for k in table.binnings))
        table = _with_common_keys(model, table, rows)
        if table.values.size:
            part = model.with_tables([table]).scores(X)
            without = scores - part + part.mean(axis=1, keepdims=True)
            changes = member.features(scores)[0] - member.features(without)[0]
            rated.append((coef**2 @ changes.var(axis=1) / _size(model, table), table))
    return rated


def _additive_part(teacher: Ensemble, X: Floats) -> Ensemble:
    """Return the additive members, with as many of their best tables as there is room for."""
    # Each member's first column among the stacking weights.
    positions = np.cumsum([0, *(1 + each.inverse_link.has_logarithms for each in teacher.members)])
    members = {
        position: member
        for position, member in zip(positions.tolist(), teacher.members, strict=False)
        if isinstance(member, AdditiveMember)
    }
    candidates = [
        (worth, position, table)
        for position, member in members.items()
        for worth, table in _rated_tables(member, teacher.coef[:, position], X, teacher.vectors)
    ]
    kept: dict[int, list[LookupTable]] = {position: [] for position in members}
    room = _MAX_TABLE_VALUES
    for _, position, table in sorted(candidates, key=lambda each: -each[0]):
        new = set(table.binnings).difference(*(each.binnings for each in kept[position]))
        size = _size(members[position].model, table, new)
        if size <= room:
            kept[position].append(table)
            room -= size
    for position, member in members.items():
        model = member.model.with_tables(kept[position])
        # The intercept takes the mean of the dropped tables.
        shifts = (member.model.scores(X) - model.scores(X)).mean(axis=1)
        model = replace(model, intercept=model.intercept + shifts)
        members[position] = replace(member, model=model)
    return replace(
        teacher,
        coef=teacher.coef[:, list(members)],
        members=tuple(members.values()),
        vectors=np.zeros((0, teacher.vectors.shape[1])),
    )


def _with_member(ensemble: Ensemble, member: CentresMember) -> Ensemble:
    """Return the ensemble with the network added, at a weight of 1."""
    coef = np.pad(ensemble.coef, ((0, 0), (0, 1)), constant_values=1)
    return replace(ensemble, coef=coef, members=(*ensemble.members, member))


def _bounds_of(scores: Floats) -> InverseLink:
    """Return the link that keeps a network near the range of these scores, on any row."""
    lowest, highest = scores.min(axis=1, keepdims=True), scores.max(axis=1, keepdims=True)
    margins = (highest - lowest) / 4
    return InverseLink(lowest - margins, highest + margins, np.zeros_like(margins))


def _knots(spaces: Sequence[ColumnMaps], column: int) -> Floats:
    """Return the ends of all the segments that some maps have in a column, ascending."""
    ends = [
        np.array([each.lows, each.highs])[:, each.columns[each.segment_outputs] == column]
        for each in spaces
    ]
    return np.unique(np.hstack(ends))


def _refined(maps: ColumnMaps, others: Sequence[ColumnMaps]) -> ColumnMaps:
    """Return the same maps with the others' knots too, unless those are too many."""
    edges, increments = [], []
    for output, column in enumerate(maps.columns):
        own = slice(*maps.starts[output : output + 2])
        old, knots = np.append(maps.lows[own], maps.highs[own][-1]), _knots([maps, *others], column)
        edges.append(knots[(old[0] <= knots) & (knots <= old[-1])])
        heights = np.append(0, maps.increments[own].cumsum())
        increments.append(np.diff(np.interp(edges[-1], old, heights)))
    starts = np.cumsum([0, *map(len, increments)])
    if starts[-1] > _MAX_SEGMENTS:
        return maps
    lows, highs = (np.hstack([each[part] for each in edges]) for part in np.s_[:-1, 1:])
    return ColumnMaps(maps.columns, starts, lows, highs, np.hstack(increments))


def _with_ramp(
    member: CentresMember, column: int, end: float, far: float, slopes: Floats
) -> CentresMember:
    """Return the network plus a term that is 0 up to a column's ``end``, then linear to ``far``."""
    maps, (low, high) = member.maps, sorted((end, far))
    maps = ColumnMaps(
        np.append(maps.columns, column),
        np.append(maps.starts, maps.starts[-1] + 1),
        np.append(maps.lows, low),
        np.append(maps.highs, high),
        np.append(maps.increments, high - low),
    )
    return replace(
        member,
        maps=maps,
        mixing=np.pad(member.mixing, ((0, 1), (0, 0))),  # The kernel does not see the new output.
        slopes=np.column_stack([member.slopes, slopes]),
        intercept=member.intercept - slopes * (end - low),
    )


@dataclass(frozen=True)
class Distillation:
    """Fits a student to the ``teacher``. Scores have shape (n_scores, n_rows)."""

    teacher: Ensemble
    likelihood: Likelihood
    losses: Floats
    """The teacher's mean loss on held-out rows: one for each target, or one for all classes."""
    types: ColumnTypes
    ignored: Collection[int]
    """Monotone features and the exposure, whose effects the network must leave as they are."""
    resources: Resources

    @property
    def _spaces(self) -> list[ColumnMaps]:
        """The maps of the teacher's kernels."""
        return [member.tree.space for member in self.teacher.kernel_members]

    def _scores(self, ensemble: Ensemble, X: Floats) -> Floats:
        """Return the scores as the likelihood takes them: before a log link, with any exposure."""
        scores = replace(ensemble, has_log_link=False).predict(X, self.resources).T
        if ensemble.exposure is None:
            return scores
        return scores + np.log(X[:, ensemble.exposure].clip(np.finfo(float).tiny))

    def _precisions(self, means: Floats) -> Floats:
        """Return 1 over each held-out loss, which rounding keeps above 0 even for exact targets."""
        squares = (means**2).reshape(len(self.losses), -1).mean(axis=1)
        return 1 / (self.losses + 1e-26 * squares + 1e-300)

    def _increases(self, scores: Floats, wanted: Floats) -> Floats:
        """Return the share by which each loss would rise, if the ``wanted`` scores were true."""
        loss, means = self.likelihood.loss, self.likelihood.mean(wanted)
        parts = (np.split(each, len(self.losses)) for each in (scores, wanted, means))
        excess = [
            (loss(own, y) - loss(true, y)).mean() for own, true, y in zip(*parts, strict=True)
        ]
        return np.maximum(excess, 0.0) * self._precisions(means)

    def _learn(
        self,
        fit: CentresFit,
        X: Floats,
        offsets: Floats,
        wanted: Floats,
        n_steps: int,
        random: np.random.Generator,
    ) -> None:
        """Take one round of steps, to bring ``offsets`` plus the network's scores to ``wanted``.

        Rows are drawn by importance sampling: those with large errors more often, with less weight.
        """
        temperature = 1.0 if self.likelihood.has_dispersion else _TEMPERATURE
        means = self.likelihood.mean(wanted / temperature)
        X, weights = self.teacher.extended(X), self._precisions(means)

        def gradients(rows: Indices | slice, scores: Floats) -> Floats:
            softened = (offsets[:, rows] + scores) / temperature
            by_scores, _ = self.likelihood.derivatives(softened, means[:, rows])
            return -weights[:, None] * by_scores

        errors = gradients(slice(None), fit.member().scores(X[:0], X, self.resources))
        sizes = np.linalg.norm(fit.scales * errors, axis=0)
        sizes += sizes.mean() + 1e-300
        batches = random.choice(len(X), (n_steps, _BATCH_ROWS), p=sizes / sizes.sum())
        fit.learn(X, batches, lambda rows, scores: gradients(rows, scores) / sizes[rows])

    def _with_trends(self, member: CentresMember, X: Floats) -> CentresMember:
        """Return the network, carried on straight wherever a kernel's maps reach past its own.

        The slope is the teacher's mean one on the rows X.
        """
        maps = member.maps
        for column in np.unique(maps.columns[maps.columns < X.shape[1]]):
            ends = _knots([maps], column)[[0, -1]]
            for end, far in zip(ends, _knots([maps, *self._spaces], column)[[0, -1]], strict=True):
                if far == end:
                    continue
                step = np.clip(far - end, -np.ptp(ends) / 2, np.ptp(ends) / 2)
                is_own = np.arange(X.shape[1]) == column
                first, second = (
                    self._scores(self.teacher, np.where(is_own, at, X)) for at in (end, end + step)
                )
                member = _with_ramp(member, column, end, far, (second - first).mean(axis=1) / step)
        return member

    def run(self, random: np.random.Generator) -> tuple[Ensemble, Floats, Floats]:
        """Return the student, the share by which each of its losses is larger, and test rows.

        Those are made up, and the student was not fitted to them. The shares are measured there.
        """
        teacher, mixer = self.teacher, RowMixer(self.teacher, self.types, random)
        test = mixer.draw(_N_TEST_ROWS)
        test_scores, sample = self._scores(teacher, test), mixer.draw(_N_SAMPLED_ROWS)

        def increases_of(student: Ensemble) -> Floats:
            return self._increases(self._scores(student, test), test_scores)

        additive = _additive_part(teacher, teacher.extended(sample))
        residuals = self._scores(teacher, sample) - self._scores(additive, sample)
        additive = replace(additive, intercept=additive.intercept + residuals.mean(axis=1))
        increases = increases_of(additive)
        outputs = np.flatnonzero(~np.isin(teacher.space.columns, list(self.ignored)))
        if not len(outputs) or (increases.max() < _TOLERANCE and not teacher.kernel_members):
            return self._with_totals(additive, mixer.X), increases, test

        maps = _refined(teacher.space.subset(outputs), self._spaces)
        n_centres = min(max(len(mixer.X) // 2, _MIN_CENTRES), _MAX_CENTRES)
        fit = CentresFit(maps, teacher.extended(sample), n_centres, residuals.std(axis=1), random)
        # Each round adds made-up rows, with the additive part's scores and the teacher's.
        X, offsets, wanted = sample[:0], residuals[:, :0], residuals[:, :0]
        for n_steps in np.minimum(_ROUND_STEPS, _MAX_STEPS_PER_ROW * len(mixer.X)).tolist():
            new = mixer.draw(min(_NEW_ROWS_PER_STEP * n_steps, _MAX_NEW_ENTRIES // teacher.width))
            X, offsets = np.vstack([X, new]), np.hstack([offsets, self._scores(additive, new)])
            wanted = np.hstack([wanted, self._scores(teacher, new)])
            self._learn(fit, X, offsets, wanted, n_steps, random)
            increases = increases_of(_with_member(additive, fit.member()))
            if increases.max() < _TOLERANCE:
                break
        member = self._with_trends(fit.member(), sample[:_N_TREND_ROWS])
        has_trends = len(member.maps.columns) > len(outputs)
        if not has_trends:  # Then the teacher is bounded too.
            member = replace(member, inverse_link=_bounds_of(wanted - offsets))
        return self._with_totals(_with_member(additive, member), mixer.X), increases, test

    def _with_totals(self, student: Ensemble, X: Floats) -> Ensemble:
        """Return the student, under a log link with the teacher's totals on the rows X."""
        if not student.has_log_link:
            return student
        own, wanted = (
            each.predict(X, self.resources).sum(axis=0) + 1e-300 for each in (student, self.teacher)
        )
        return replace(student, intercept=student.intercept + np.log(wanted / own))
