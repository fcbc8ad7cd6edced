"""How rows depend on each other: duplicates, groups and time. Folds must not cut across these."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from mercer.kernel_learning.duplicates import codes_of
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import N_FOLDS, group_folds

ValidationKind: TypeAlias = Literal[
    "shuffled", "later_periods", "leave_one_out", "given", "unknown"
]
VALIDATION_WORDS: dict[ValidationKind, str] = {
    "shuffled": "shuffled rows",
    "later_periods": "later periods",
    "leave_one_out": "each row in turn",
    "given": "the folds that were given",
    "unknown": "",
}
_MIN_INDIVIDUALS = 20
"""Fewer groups, or fewer distinct rows, are taken to be kinds of individual, such as sites."""


def individuals_of(X: Floats, groups: Indices | None) -> Indices:
    """Return a number that the rows of one individual share: those of a group, or equal ones."""
    for labels in (groups, np.unique(X, axis=0, return_inverse=True)[1].ravel()):
        if labels is not None and len(np.unique(labels)) >= _MIN_INDIVIDUALS:
            return labels
    return np.arange(len(X))


def nearest_of_individuals(distances: Floats, individuals: Indices, count: int) -> Indices:
    """Return each row's ``count`` nearest columns, of which no two are one individual's.

    A made-up row that summarises such neighbours is not a copy of any of them.
    """
    nearest = []
    for _ in range(min(count, len(individuals))):
        nearest.append(distances.argmin(axis=1))
        distances = np.where(individuals[nearest[-1], None] == individuals, np.inf, distances)
    return np.column_stack(nearest)


@dataclass(frozen=True)
class ValidationScheme:
    """Which rows were held out to validate a model. A file of format 1 does not say."""

    kind: ValidationKind
    n_groups: int = 0
    """The user's groups, each of which stayed on one side of every fold."""
    n_duplicates: int = 0
    """Rows that repeat an earlier one, and stayed with it."""

    def describe(self) -> str:
        """Return the scheme in words."""
        words = VALIDATION_WORDS[self.kind]
        if self.n_groups:
            return f"{words}, keeping each of {self.n_groups:,} groups on one side"
        if self.n_duplicates == 1:
            return f"{words}, keeping 1 copy with its original"
        if self.n_duplicates:
            return f"{words}, keeping {self.n_duplicates:,} copies with their originals"
        return words


@dataclass(frozen=True)
class Dependence:
    """Arrays of shape (n_rows,), each numbered from 0 up."""

    duplicates: Indices
    """A number that only duplicate rows share."""
    times: Indices | None = None
    """Each row's rank in time, if the rows are a series. Rows of one moment share it."""
    given_groups: Indices | None = None

    @property
    def has_groups(self) -> bool:
        """Whether the user has given groups."""
        return self.given_groups is not None

    @property
    def groups(self) -> Indices:
        """The groups that no fold may split: the user's, or else the sets of duplicates."""
        return self.duplicates if self.given_groups is None else self.given_groups

    @property
    def is_independent(self) -> bool:
        """Whether any row may be held out alone."""
        return self.times is None and self.groups.max() + 1 == len(self.groups)

    def subset(self, rows: Indices) -> "Dependence":
        """Return the dependence among some of the rows."""
        return Dependence(
            codes_of(self.duplicates[rows]),
            None if self.times is None else np.unique(self.times[rows], return_inverse=True)[1],
            None if self.given_groups is None else codes_of(self.given_groups[rows]),
        )

    def time_blocks(self, count: int) -> Indices | None:
        """Return each row's block among ``count`` consecutive ones of equal size, in a series."""
        if self.times is None:
            return None
        edges = np.quantile(self.times, np.arange(1, count) / count)
        return edges.searchsorted(self.times, "right")

    def fold_numbers(self) -> Indices:
        """Return each row's fold for cross-fitting: its time block, or its group's random fold."""
        blocks = self.time_blocks(N_FOLDS)
        if blocks is None:
            return group_folds(self.groups, N_FOLDS, np.random.default_rng(0))
        return blocks

    @property
    def validation_scheme(self) -> ValidationScheme:
        """What the default folds hold out."""
        kind: ValidationKind = "shuffled" if self.times is None else "later_periods"
        n_groups = int(self.groups.max()) + 1
        if self.has_groups:
            return ValidationScheme(kind, n_groups=n_groups)
        return ValidationScheme(kind, n_duplicates=len(self.groups) - n_groups)
