"""Refines a sample's additive model on all rows, whose histograms are summed where they lie.

A round trip for each term would take far too long. So each pass sums the histograms of all terms,
and their Newton steps precondition conjugate gradients. The pass also finds how the gradients
change along the last direction, which gives the step's length and the histograms after it.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from mercer.ensemble.additive import (
    MIN_GAIN,
    MIN_PAIR_GAIN,
    N_PAIR_ROUNDS,
    N_PAIRS_PER_ROUND,
    AdditiveFit,
    FittedTerm,
)
from mercer.ensemble.additive_terms import TermName
from mercer.ensemble.cluster.rows import Block, RowScaling
from mercer.ensemble.histograms import gain_of_sums, newton_step
from mercer.model.additive import Binning, combined_keys
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.jit import compiled

_CHUNK_ENTRIES = 2**15
_MAX_PASSES = 12
_TOL = 2e-5
"""Passes end once they gain less log likelihood than this for each row."""
_PROBE, _NORM, _MAX_MOVE = 1e-4, 16, 4.0
"""A step moves no score by more than so many times the likelihood's ``max_step``."""
_MAX_NEW_BINS = 100_000
"""Of a pair that the sample did not choose. Every partition sends each one's histogram."""

_Key = tuple[int, tuple[int, ...]]
"""A score, and the binnings of one of its tables."""


@dataclass
class _Table:
    """What a pass needs of the terms that share their bins."""

    n_bins: int
    keys: Indices | None
    values: Floats | None = None
    """Of shape (n_bins + 1, 2): the effect, and its direction. The last bin is of unknown keys."""

    def add(self, column: int, values: Floats) -> None:
        if self.values is None:
            self.values = np.zeros((self.n_bins + 1, 2))
        self.values[:-1, column] += values


@compiled
def _add_values(bins: Indices, values: Floats, scores: Floats) -> None:
    for row in range(len(bins)):
        for column in range(2):
            scores[row, column] += values[np.uint64(bins[row]), column]


@compiled
def _add_to_bins(bins: Indices, rows: Floats, sums: Floats) -> None:
    for row in range(len(bins)):
        for column in range(4):
            sums[np.uint64(bins[row]), column] += rows[row, column]


def binned(binnings: Sequence[Binning], scaling: RowScaling, block: Block) -> tuple[Any, ...]:
    """Return a block with each binning's bins in place of X, which take far less memory."""
    X, y, weights, is_withheld = block
    bins = [each(X).astype(np.min_scalar_type(each.n_bins)) for each in binnings]
    return bins, *scaling.scaled(X, y, weights), is_withheld


@dataclass(frozen=True)
class _Pass:
    """Sums a binned block's histograms, end to end in an array of shape (n_bins, 4).

    A bin has its rows' gradients, curvatures and squared gradients, and the fall of the gradients
    along the direction. Each score has a last line: Pearson's statistic, the weight, the rows,
    and the sum of a high power of the direction's scores, which bounds the largest.
    """

    scaling: RowScaling
    sizes: list[int]
    baseline: Floats
    tables: dict[_Key, _Table]
    withholds: bool

    def split(self, sums: Floats) -> tuple[dict[_Key, Floats], Floats]:
        """Return views of each table's histogram, and of the last lines."""
        *parts, last = np.split(sums, np.cumsum([t.n_bins + 1 for t in self.tables.values()]))
        return dict(zip(self.tables, parts, strict=True)), last

    def _bins(self, columns: list[Indices], n_rows: int) -> dict[tuple[int, ...], Indices]:
        found: dict[tuple[int, ...], Any] = {}
        for binnings, table in {key[1]: table for key, table in self.tables.items()}.items():
            digits, sizes = [columns[k] for k in binnings], [self.sizes[k] for k in binnings]
            keys = combined_keys(digits, sizes, n_rows)
            if table.keys is not None:
                places = table.keys.searchsorted(keys)
                keys = np.where(table.keys.take(places, mode="clip") == keys, places, table.n_bins)
            found[binnings] = keys.astype(np.int32)
        return found

    def __call__(self, block: tuple[Any, ...]) -> Floats:
        columns, all_y, all_weights, is_withheld = block
        all_weights = all_weights * ~is_withheld if self.withholds else all_weights
        n_scores, likelihood = len(self.baseline), self.scaling.likelihood
        sums = np.zeros((sum(table.n_bins + 1 for table in self.tables.values()) + n_scores, 4))
        histograms, last = self.split(sums)
        for part in spans(len(all_y), _CHUNK_ENTRIES / n_scores**0.5):
            y, weights = self.scaling.targets(all_y[part]), all_weights[part]
            bins = self._bins([each[part] for each in columns], len(weights))
            scores = np.zeros((*y.shape, 2))
            for (score, binnings), table in self.tables.items():
                if table.values is not None:
                    _add_values(bins[binnings], table.values, scores[score])
            now = scores[..., 0] + self.baseline[:, None]
            gradients, curvatures = likelihood.derivatives(now, y)
            probed = likelihood.derivatives(now + _PROBE * scores[..., 1], y)[0]
            falls = (gradients - probed) / _PROBE
            rows = np.stack([gradients, curvatures, weights * gradients**2, falls], axis=-1)
            rows = np.multiply(rows, weights[:, None], order="C")
            for (score, binnings), histogram in histograms.items():
                _add_to_bins(bins[binnings], rows[score], histogram)
            last[:, 0] += gradients**2 / (curvatures + 1e-300) @ weights
            last[:, 1:3] += weights.sum(), np.count_nonzero(weights)
            last[:, 3] += (scores[..., 1] ** 2) ** (_NORM // 2) @ (weights > 0)
        return sums


class ClusterAdditiveFit(AdditiveFit):
    """An additive model that goes on from a ``sample``'s, with sweeps over all rows.

    ``summed`` adds up a function of all the ``binned`` blocks, or raises a TimeoutError.
    """

    def __init__(
        self, sample: AdditiveFit, scaling: RowScaling, summed: Callable[[_Pass], Floats]
    ) -> None:
        vars(self).update(vars(sample))
        self._scaling, self._summed = scaling, summed
        self.withholds = True
        """Whether the rows that validation withholds are left out."""

    def _each_effect(self) -> Iterable[tuple[tuple[int, TermName], _Key, FittedTerm]]:
        for score, effects in enumerate(self.effects):
            for name, effect in effects.items():
                yield (score, name), (score, effect.term.binnings), effect

    def _histograms(
        self, directions: dict[Any, Floats], candidates: Iterable[TermName] = ()
    ) -> dict[_Key, Floats]:
        """Return each table's histogram, in units of the log likelihood."""
        tables: dict[_Key, _Table] = {}
        for term in map(self.terms.__getitem__, candidates):
            for score in range(len(self.effects) if term.n_bins <= _MAX_NEW_BINS else 0):
                tables[score, term.binnings] = _Table(term.n_bins, term.keys)
        for fixed in self._monotone_tables:
            for score, values in enumerate(fixed.values):
                tables.setdefault((score, fixed.binnings), _Table(len(values), None)).add(0, values)
        for place, key, effect in self._each_effect():
            table = tables.setdefault(key, _Table(effect.term.n_bins, effect.term.keys))
            table.add(0, effect.values)
            if place in directions:
                table.add(1, replace(effect, coef=directions[place]).values)
        sizes = [binning.n_bins for binning in self.terms.binnings]
        work = _Pass(self._scaling, sizes, self._baseline, tables, self.withholds)
        histograms, last = work.split(self._summed(work))
        squares, weight, self._n_rows = last[:, 0], last[0, 1], last[0, 2]
        self._largest_move = last[:, 3].max() ** (1 / _NORM) + 1e-100
        precisions = np.ones(len(last))
        if self._likelihood.has_dispersion:  # Pearson's estimate.
            freedom = [sum(effect.freedom for effect in each.values()) for each in self.effects]
            spare = np.maximum(1 - np.array(freedom) / self._n_rows, 0.1)
            precisions = spare * weight / (squares + 1e-9 * weight)
        return {
            key: sums[:-1] * precisions[key[0]] ** np.array([1, 1, 2, 1])
            for key, sums in histograms.items()
        }

    def _move(self, directions: dict[Any, Floats]) -> tuple[dict[Any, Floats], float]:
        """Step along the directions. Return the next ones, and the gain that those promise."""
        histograms, images = self._histograms(directions), {}
        slope, curvature = 0.0, 1e-300
        for place, key, effect in self._each_effect():
            if place in directions:
                gradient, image = (_by_coef(effect, histograms[key][:, k]) for k in (0, 3))
                images[place] = image + directions[place] / effect.variance
                slope += np.vdot(gradient - effect.coef / effect.variance, directions[place])
                curvature += np.vdot(images[place], directions[place])
        limit = _MAX_MOVE * self._likelihood.max_step / self._largest_move
        length = np.clip(slope / curvature, -limit, limit)
        sums = {
            key: each[:, :2] - length * each[:, [3]] * [1, 0] for key, each in histograms.items()
        }
        steps, overlap, promise = {}, 0.0, 0.0
        for place, key, effect in self._each_effect():
            effect.coef += length * directions.get(place, 0.0)
            own, coef = sums[key], effect.coef.copy()
            gradient = _by_coef(effect, own[:, 0]) - coef / effect.variance
            squares, effect.freedom, _ = newton_step(
                np.arange(len(own), dtype=np.int32),
                effect.term.basis,
                coef,
                effect.variance,
                self._likelihood.max_step,
                own,
                np.zeros(len(own)),
            )
            # Only a part of this step will be taken, so the prior must not close in ahead of it.
            effect.update_variance(max(squares, float(np.vdot(effect.coef, effect.coef))))
            steps[place] = coef - effect.coef
            promise += np.vdot(gradient, steps[place]) / 2
            overlap += np.vdot(images[place], steps[place]) if place in images else 0.0
        # Hestenes and Stiefel's formula, which needs a whole step.
        momentum = max(-overlap / curvature, 0.0) if abs(length) < limit else 0.0
        return {k: step + momentum * directions.get(k, 0.0) for k, step in steps.items()}, promise

    def _sweep(self, count: int) -> None:
        """Take at least so many passes, and more while they gain."""
        directions: dict[Any, Floats] = {}
        with suppress(TimeoutError):
            for turn in range(1, _MAX_PASSES + 1):
                directions, promise = self._move(directions)
                if turn >= count and promise < _TOL * self._n_rows:
                    break

    def _add_terms(self, singles: list[TermName], pairs: list[TermName]) -> float:
        """Drop the terms of which little is left, and add the best others. Return their gain."""
        histograms, total = self._histograms({}, singles + pairs), 0.0
        for score, effects in enumerate(self.effects):
            for name in [name for name, effect in effects.items() if effect.is_negligible]:
                del effects[name]
            for names, min_gain in ((singles, MIN_GAIN), (pairs, MIN_PAIR_GAIN)):
                found = []
                for name in (name for name in names if name not in effects):
                    term = self.terms[name]
                    if (sums := histograms.get((score, term.binnings))) is not None:
                        rated = gain_of_sums(sums[:, :2].copy(), sums[:, 2].copy(), term.basis)
                        found.append((*rated, name))
                limit = N_PAIRS_PER_ROUND if names is pairs else None
                for gain, variance, name in sorted(found, reverse=True)[:limit]:
                    if gain > min_gain:
                        effects[name] = FittedTerm.zero(self.terms[name], variance, True)
                        total += gain
        return total

    def refine(self, columns: Sequence[int], n_rounds: int = N_PAIR_ROUNDS) -> None:
        """Fit the sample's terms, and then add those that only all the rows can show."""
        singles = [name for column in columns for name in self.terms.of_column(column)]
        self._sweep(3)
        with suppress(TimeoutError):
            for _ in range(n_rounds):
                pairs = [
                    TermName(pair, "pair") for pair in combinations(self._strongest(columns), 2)
                ]
                gain = self._add_terms(singles, pairs)
                self._sweep(3)
                if gain < 10 * _TOL * self._n_rows:
                    break


def _by_coef(effect: FittedTerm, by_bin: Floats) -> Floats:
    """Return a gradient by a term's coefficients, given that by its bins' values."""
    return by_bin.reshape(len(effect.coef), -1) @ effect.term.basis
