"""The terms that the additive model may have: kernels of one to three binned columns."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from mercer.formulations.training import TrainingSet
from mercer.kernel_learning.segments import knots_among
from mercer.model.additive import Binning, combined_keys
from mercer.runtime.arrays import Floats, Indices, midpoints

_N_BINS, _N_SMOOTH_COSINES, _N_ROUGH_COSINES = 200, 8, 48
_N_BINS_IN_PAIRS, _N_COSINES_IN_PAIRS = 24, 8
_SAMPLED_ROWS = 100_000
_MAX_DENSE_KEYS = 2048
_MAX_CACHED_ENTRIES = 30_000_000


class TermName(NamedTuple):
    """A term's columns and its kind. A "free" term has a value of its own for each bin."""

    columns: tuple[int, ...]
    kind: Literal["smooth", "rough", "free", "pair"]


INTERCEPT = TermName((), "free")


@dataclass(frozen=True)
class BinnedTerm:
    """A function of some columns' bins. Groups of bins each have coefficients of one basis."""

    binnings: tuple[int, ...]
    bins: Indices
    """Each training row's, of shape (n_rows,)."""
    n_bins: int
    basis: Floats
    """Of shape (bins in a group, n_functions)."""
    keys: Indices | None = None
    """The key of each bin, if only the combinations that occur have a bin."""


@cache
def _cosines(n_bins: int, count: int, decay: int) -> Floats:
    """Return cosines of the bin's place, of shape (n_bins, count), with amplitudes 1 / k^decay."""
    orders = np.arange(1, min(count + 1, n_bins))
    places = midpoints(n_bins)
    return np.cos(np.pi * np.outer(places, orders)) / orders**decay


@cache
def _cosine_products(*sizes: int) -> Floats:
    """Return the basis of a pair's numeric columns, given how many bins each has."""
    basis: Floats = np.ones((1, 1))
    for n_bins in sizes:
        basis = np.kron(basis, _cosines(n_bins, _N_COSINES_IN_PAIRS, 1))
    return basis


def _edges(values: Floats, counts: Indices, n_bins: int) -> Floats:
    """Return edges between ascending values. A value that fills a bin, such as 0, has its own."""
    common = np.flatnonzero(counts * n_bins > counts.sum())
    firsts = knots_among(counts, n_bins + 1)
    firsts = firsts[:-1] if len(values) > n_bins + 1 else firsts
    firsts = np.unique(np.concatenate([firsts, common, common + 1]))
    firsts = firsts[(firsts > 0) & (firsts < len(values))]
    return values[firsts - 1] / 2 + values[firsts] / 2


class BinnedTerms:
    """Makes terms from their names. Column j has binning 2 j, and the coarser 2 j + 1 in pairs."""

    def __init__(self, training: TrainingSet) -> None:
        self.X = training.X
        self.n_levels = training.column_types.n_levels
        self.binnings: list[Binning] = []
        sample = training.X[:: 1 + training.n_rows // _SAMPLED_ROWS]
        for column, n_levels in enumerate(self.n_levels):
            values, counts = np.unique(sample[:, column], return_counts=True)
            for n_bins in (_N_BINS, _N_BINS_IN_PAIRS):
                edges = np.arange(n_levels) - 0.5 if n_levels else _edges(values, counts, n_bins)
                self.binnings.append(Binning(column, edges))
        self._bins: dict[int, Indices] = {}
        self._terms: dict[TermName, BinnedTerm] = {}

    def of_column(self, column: int) -> list[TermName]:
        """Return the terms of one column that differ from each other. A constant has none."""
        if self.n_levels[column]:
            return [TermName((column,), "free")]
        names = [TermName((column,), kind) for kind in ("smooth", "rough", "free")]
        return names[: self.binnings[2 * column].n_bins - 1]

    def bins_of(self, binning: int) -> Indices:
        """Return each training row's bin, of shape (n_rows,)."""
        if binning not in self._bins:
            self._bins[binning] = self.binnings[binning](self.X).astype(np.int32)
        return self._bins[binning]

    def __getitem__(self, name: TermName) -> BinnedTerm:
        if name in self._terms:
            return self._terms[name]
        term = self._of_column(name) if len(name.columns) == 1 else self._of_columns(name)
        # One column's terms share their bins, and finding keys takes a sort.
        is_worth_keeping = len(name.columns) == 1 or term.keys is not None
        if is_worth_keeping or len(self._terms) * len(self.X) < _MAX_CACHED_ENTRIES:
            self._terms[name] = term
        return term

    def _of_column(self, name: TermName) -> BinnedTerm:
        binning = 2 * name.columns[0]
        n_bins, basis = self.binnings[binning].n_bins, _cosine_products()
        if name.kind == "smooth":
            basis = _cosines(n_bins, _N_SMOOTH_COSINES, 2)
        elif name.kind == "rough":
            basis = _cosines(n_bins, _N_ROUGH_COSINES, 1)
        return BinnedTerm((binning,), self.bins_of(binning), n_bins, basis)

    def _of_columns(self, name: TermName) -> BinnedTerm:
        """Return the product of the columns' kernels. Categories come first, as the groups."""
        columns = sorted(name.columns, key=lambda column: not self.n_levels[column])
        binnings = tuple(2 * column + 1 for column in columns)
        sizes = [self.binnings[binning].n_bins for binning in binnings]
        bins = combined_keys(list(map(self.bins_of, binnings)), sizes, len(self.X))
        of_numbers = sizes[np.count_nonzero(self.n_levels[columns]) :]
        n_bins, keys = int(np.prod(sizes)), None
        if n_bins > _MAX_DENSE_KEYS and not of_numbers:
            keys, bins = np.unique(bins, return_inverse=True)
            n_bins = len(keys)
        return BinnedTerm(
            binnings, bins.astype(np.int32), n_bins, _cosine_products(*of_numbers), keys
        )
