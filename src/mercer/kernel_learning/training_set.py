"""What a kernel is learnt from."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats, Indices

_SHORT_SERIES, _ROWS_PER_INDEPENDENT_MOMENT = 40, 20


class Fold(NamedTuple):
    """The rows to learn from, and those that judge the result."""

    train: Indices
    held_out: Indices


@dataclass(frozen=True)
class Layout:
    """What each column of X stands for."""

    sources: Indices
    """Columns that come from one of the user's share a number, and so a scale."""
    n_levels: Indices
    """Of a category, whose codes run from 0 with the commonest first. 0 for a number."""

    @classmethod
    def of_numbers(cls, width: int) -> "Layout":
        """Return the layout of a plain matrix."""
        return cls(np.arange(width), np.zeros(width, np.int64))


@dataclass(frozen=True)
class Lesson:
    """Dense rows with positive weights. ``targets`` has a row for each, and a spread near 1."""

    X: Floats
    targets: Floats
    weights: Floats
    blocks: Indices | None = None
    """Rows of one block are left out together: a group, or a stretch of time."""
    has_classes: bool = False
    is_series: bool = False

    def __len__(self) -> int:
        return len(self.X)

    @property
    def n_independent(self) -> float:
        """Roughly how many independent rows these are worth. A block's rows share their errors."""
        if self.is_series:
            return max(min(len(self), _SHORT_SERIES), len(self) / _ROWS_PER_INDEPENDENT_MOMENT)
        if self.blocks is None:
            return len(self)
        return math.sqrt(len(self) * len(np.unique(self.blocks)))

    def clocks(self) -> tuple[int, ...]:
        """Return the columns of a series that only ever rise with time, or only fall."""
        if not self.is_series or self.blocks is None:
            return ()
        order = np.argsort(self.blocks, kind="stable")
        starts = np.unique(self.blocks[order], return_index=True)[1]
        lows, highs = (each.reduceat(self.X[order], starts) for each in (np.minimum, np.maximum))
        rises, falls = (highs[:-1] <= lows[1:]).all(axis=0), (lows[:-1] >= highs[1:]).all(axis=0)
        return tuple(np.flatnonzero(rises != falls).tolist())

    def of(self, rows: Indices) -> "Lesson":
        """Return some of the rows."""
        return replace(
            self,
            X=self.X[rows],
            targets=self.targets[rows],
            weights=self.weights[rows],
            blocks=None if self.blocks is None else self.blocks[rows],
        )

    def merged(self, numbers: Indices) -> "Lesson":
        """Make one row, with all their weight, of the equal rows that share a number from 0 up.

        Left out one at a time, copies would reward a kernel for memorising.
        """
        if (numbers == np.arange(len(self))).all():
            return self
        weights = np.bincount(numbers, self.weights)
        sums = [np.bincount(numbers, self.weights * target) for target in self.targets.T]
        firsts = self.of(np.unique(numbers, return_index=True)[1])
        return replace(firsts, targets=np.column_stack(sums) / weights[:, None], weights=weights)


def indicators(codes: Indices, n_classes: int) -> Floats:
    """Return a column of 0 and 1 for each class; of two classes, for the second alone."""
    owners = np.arange(n_classes) if n_classes > 2 else np.array([1])
    return (codes[:, None] == owners).astype(float)


def centre_and_spread(lesson: Lesson) -> tuple[Floats, Floats]:
    """Return what standardises each target. Classes share one spread, so rare ones stay light."""
    centre = np.average(lesson.targets, axis=0, weights=lesson.weights)
    variance = np.average((lesson.targets - centre) ** 2, axis=0, weights=lesson.weights)
    if lesson.has_classes:
        variance[:] = variance.mean()
    return centre, np.sqrt(np.where(variance > 0, variance, 1.0))
