"""Fits an additive model of all rows, by Newton steps on one term at a time.

Terms join by their gain in marginal likelihood. Each has its own prior variance, which follows
MacKay's update: the coefficients' sum of squares over their degrees of freedom.
"""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from mercer.ensemble.additive_terms import INTERCEPT, BinnedTerm, BinnedTerms, TermName
from mercer.ensemble.histograms import evidence_gain, newton_step
from mercer.ensemble.likelihoods import Likelihood
from mercer.ensemble.monotone import monotone_model
from mercer.formulations.training import TrainingSet
from mercer.model.additive import AdditiveModel, LookupTable
from mercer.runtime.arrays import Floats

MIN_GAIN, MIN_PAIR_GAIN = 0.1, 1.0
"""In the logarithm of the marginal likelihood."""
_N_PAIRED_COLUMNS, N_PAIRS_PER_ROUND, N_PAIR_ROUNDS = 24, 20, 5
_N_SWEEPS = 3
_MATCHING_VARIANCE = 0.7
"""Of the whole matching kernel, as a share of the noise's."""
_MAX_VARIANCE, _MAX_VARIANCE_CHANGE = 100.0, 4.0
_MIN_FREEDOM = 0.05
MAX_SCORES_WITH_PAIRS = 30
_MAX_MATCHED_COLUMNS, _MAX_ENTRIES_WITH_TRIPLES = 9, 100_000


@dataclass
class FittedTerm:
    """One term's part in one score."""

    term: BinnedTerm
    coef: Floats
    variance: float
    is_variance_learnt: bool
    freedom: float = 0.0

    @classmethod
    def zero(cls, term: BinnedTerm, variance: float, is_variance_learnt: bool) -> "FittedTerm":
        size, width = term.basis.shape
        return cls(term, np.zeros((term.n_bins // size, width)), variance, is_variance_learnt)

    @property
    def values(self) -> Floats:
        """Of shape (n_bins,)."""
        return (self.coef @ self.term.basis.T).ravel()

    def update_variance(self, squares: float) -> None:
        """Take MacKay's step, if the variance is learnt. ``squares`` is the coefficients' sum."""
        if self.is_variance_learnt:
            wanted, change = squares / max(self.freedom, 1e-12), _MAX_VARIANCE_CHANGE
            lowest, highest = self.variance / change, self.variance * change
            self.variance = min(max(wanted, lowest), highest, _MAX_VARIANCE)

    @property
    def is_negligible(self) -> bool:
        """Whether so little is left of it that it is to be dropped."""
        return self.is_variance_learnt and self.freedom < _MIN_FREEDOM


def _tables(effects: Sequence[Mapping[TermName, FittedTerm]]) -> tuple[LookupTable, ...]:
    """Return each score's terms as lookup tables, but for the intercept."""
    tables: dict[tuple[int, ...], LookupTable] = {}
    for index, of_score in enumerate(effects):
        for effect in (each for each in of_score.values() if each.term.binnings):
            term = effect.term
            if term.binnings not in tables:
                values = np.zeros((len(effects), term.n_bins))
                tables[term.binnings] = LookupTable(term.binnings, values, term.keys)
            tables[term.binnings].values[index] += effect.values
    return tuple(tables.values())


class _OneScore:
    """Improves one score of a fit while the others are held."""

    def __init__(
        self, fit: "AdditiveFit", index: int, likelihood: Likelihood, offset: Floats | float
    ) -> None:
        self.effects = fit.effects[index]
        self.scores, self._y = fit.scores[index], fit.y[index]
        self._likelihood, self._offset = likelihood, offset
        self._terms, self._weights, self._column_gains = fit.terms, fit.weights, fit.column_gains
        if likelihood.has_dispersion:  # Pearson's estimate.
            gradients, curvatures = likelihood.derivatives(self.scores, self._y)
            n_rows = np.count_nonzero(fit.weights)
            n_spare = max(n_rows - sum(each.freedom for each in self.effects.values()), n_rows / 10)
            squares = fit.weights @ (gradients**2 / curvatures)
            self._weights = fit.weights * n_spare / (squares + 1e-9 * n_rows)
        self.derivatives = np.empty((len(self._y), 2))
        """Each row's weighted gradient and curvature."""
        self._differentiate()

    def _differentiate(self) -> None:
        parts = self._likelihood.derivatives(self.scores + self._offset, self._y)
        for column, part in zip(self.derivatives.T, parts, strict=True):
            np.multiply(part, self._weights, out=column)
        self._moved = 0.0

    def step(self, name: TermName) -> None:
        """Take a Newton step on one term, update its variance, and drop it if little is left."""
        effect, max_step = self.effects[name], self._likelihood.max_step
        term, variance = effect.term, effect.variance
        squares, effect.freedom, moved = newton_step(
            term.bins, term.basis, effect.coef, variance, max_step, self.derivatives, self.scores
        )
        self._moved += moved
        if self._moved > max_step:  # The quadratic model no longer holds.
            self._differentiate()
        effect.update_variance(squares)
        if effect.is_negligible:
            self.scores -= effect.values[term.bins]
            del self.effects[name]

    def _gain(self, term: BinnedTerm) -> tuple[float, float]:
        return evidence_gain(term.bins, term.n_bins, term.basis, self.derivatives)

    def add_best(self, candidates: list[TermName], min_gain: float, limit: int) -> int:
        """Add up to ``limit`` terms, best first, if they still gain. Return how many stay."""
        names = [name for name in candidates if name not in self.effects]
        gains = np.array([self._gain(self._terms[name])[0] for name in names])
        for name, gain in zip(names, gains, strict=True):
            if len(name.columns) == 1:
                self._column_gains[name.columns] = max(self._column_gains[name.columns], gain)
        n_before = len(self.effects)
        for index in np.argsort(-gains)[: np.count_nonzero(gains > min_gain)]:
            term = self._terms[names[index]]
            gain, variance = self._gain(term)
            if gain > min_gain and len(self.effects) < n_before + limit:
                self.effects[names[index]] = FittedTerm.zero(
                    term, variance, is_variance_learnt=True
                )
                self.step(names[index])
        return len(self.effects) - n_before


class AdditiveFit:
    """An additive model while it is fitted to the rows that have ``weights``.

    ``scores`` has shape (n_scores, n_rows), and covers the rows without weight too.
    """

    def __init__(
        self, training: TrainingSet, likelihood: Likelihood, terms: BinnedTerms, weights: Floats
    ) -> None:
        self._likelihood = likelihood
        self.terms, self.weights = terms, weights
        self.y = np.ascontiguousarray(training.y)
        # Half a row of each class, or of the overall mean, keeps the start finite.
        self._baseline = likelihood.baseline(self.y, weights + 0.5 / len(weights))
        self.scores = np.repeat(self._baseline[:, None], training.n_rows, axis=1)
        self.effects = [
            {INTERCEPT: FittedTerm.zero(terms[INTERCEPT], _MAX_VARIANCE, is_variance_learnt=False)}
            for _ in self.y
        ]
        self._monotone_tables: tuple[LookupTable, ...] = ()
        self.column_gains = np.zeros(len(terms.n_levels))
        """The most that a term of each column alone has offered to the log evidence."""

    def _each_score(self) -> Iterator[_OneScore]:
        for index, (likelihood, offset) in enumerate(self._likelihood.conditionals(self.scores)):
            yield _OneScore(self, index, likelihood, offset)

    def _sweep(self, count: int) -> None:
        for _ in range(count):
            for score in self._each_score():
                for name in list(score.effects):
                    score.step(name)

    def _strongest(self, columns: Sequence[int]) -> list[int]:
        """Return those of the columns whose terms vary most, ascending."""
        variances = np.zeros(len(self.terms.n_levels))
        for effects in self.effects:
            for name, effect in effects.items():
                variances[list(name.columns)] += effect.values[effect.term.bins[:2000]].var()
        varying = [column for column in columns if self.terms.binnings[2 * column + 1].n_bins > 1]
        return sorted(sorted(varying, key=lambda column: -variances[column])[:_N_PAIRED_COLUMNS])

    def learn(self, columns: Sequence[int], paired: Sequence[int], seconds: float) -> bool:
        """Choose terms of ``columns``, then pairs of ``paired``. Say whether the time sufficed."""
        started = time.perf_counter()
        singles = [name for column in columns for name in self.terms.of_column(column)]
        n_rounds = 2 + (N_PAIR_ROUNDS if len(self.y) <= MAX_SCORES_WITH_PAIRS else 0)
        for turn in range(n_rounds):
            if turn and time.perf_counter() - started > seconds * turn / (turn + 1):
                return False
            pairs = combinations(self._strongest(paired) if turn >= 2 else (), 2)
            names = [TermName(pair, "pair") for pair in pairs]
            n_added = 0
            for score in self._each_score():
                score.add_best(singles if turn <= 2 else [], MIN_GAIN, len(singles))
                n_added += score.add_best(names, MIN_PAIR_GAIN, N_PAIRS_PER_ROUND)
            self._sweep(_N_SWEEPS)
            if names and not n_added:
                break
        return True

    def _copy(self) -> "AdditiveFit":
        """Return a copy whose terms and prior variances are fixed."""
        other = copy.copy(self)
        other.scores = self.scores.copy()
        other.effects = [
            {
                name: replace(effect, coef=effect.coef.copy(), is_variance_learnt=False)
                for name, effect in effects.items()
            }
            for effects in self.effects
        ]
        return other

    def refitted(self, weights: Floats) -> "AdditiveFit":
        """Return the same terms, fitted to other rows."""
        other = self._copy()
        other.weights = weights
        other._sweep(_N_SWEEPS)
        return other

    def with_matching_kernel(self, columns: Sequence[int]) -> "AdditiveFit":
        """Return the model plus a kernel that counts the categories' matching levels.

        It has a free term for each category, pair and triple. Their levels are too rare for the
        marginal likelihood to choose among them, so they share a variance.
        """
        columns = sorted(
            sorted(columns, key=lambda k: -self.terms.n_levels[k])[:_MAX_MATCHED_COLUMNS]
        )
        max_order = min(len(columns), 3 if self.scores.size <= _MAX_ENTRIES_WITH_TRIPLES else 2)
        other = self._copy()
        for score in other._each_score():
            mean_curvature = score.derivatives[:, 1].sum() / np.count_nonzero(self.weights)
            total = min(_MATCHING_VARIANCE / (mean_curvature + 1e-300), _MAX_VARIANCE / 5)
            for order in range(1, max_order + 1):
                names = [TermName(each, "free") for each in combinations(columns, order)]
                variance = total / max_order / len(names)
                for name in names:
                    effect = FittedTerm.zero(self.terms[name], 0.0, is_variance_learnt=False)
                    score.effects.setdefault(name, effect).variance += variance
        other._sweep(2 * _N_SWEEPS)
        return other

    def made_monotone(self, directions: Mapping[int, int]) -> "AdditiveFit":
        """Return the model with these columns' terms projected on monotone ones, and fixed."""
        if not directions:
            return self
        other = self._copy()
        constrained = [
            {name: effects.pop(name) for name in list(effects) if directions.keys() & name.columns}
            for effects in other.effects
        ]
        X, zeros = self.terms.X, np.zeros(len(self.y))
        free = AdditiveModel(tuple(self.terms.binnings), _tables(constrained), zeros)
        curvatures = self._likelihood.derivatives(self.scores, self.y)[1]
        monotone = monotone_model(free, directions, X, curvatures * self.weights)
        other.scores += monotone.scores(X) - free.scores(X)
        other._monotone_tables = monotone.tables
        other._sweep(_N_SWEEPS)
        return other

    def offset(self) -> AdditiveModel:
        """Return the part of the model that other members build on: the monotone columns'."""
        return AdditiveModel(tuple(self.terms.binnings), self._monotone_tables, self._baseline)

    def model(self) -> AdditiveModel:
        """Return the model as it is now."""
        intercept = self._baseline + [effects[INTERCEPT].values[0] for effects in self.effects]
        tables = self._monotone_tables + _tables(self.effects)
        return AdditiveModel(tuple(self.terms.binnings), tables, intercept)
