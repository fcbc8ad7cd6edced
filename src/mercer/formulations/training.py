"""The training set: the rows of one fit, and the resources that it may use."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources


@dataclass(frozen=True)
class Classes:
    """A classifier's classes. Each row's code is the position of its label."""

    labels: Any
    weights: Floats
    """The factors that the rows' weights already include."""
    is_present: Floats
    """Which classes have any weight."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def scored(self) -> Indices:
        """The classes that have a score against the rest: all, or of two just the second."""
        return np.arange(len(self)) if len(self) > 2 else np.array([1])

    def signs(self, codes: Indices) -> Floats:
        """Return a row of +1 and -1 for each of those."""
        return np.where(codes == self.scored[:, None], 1.0, -1.0)


NO_CLASSES = Classes(np.zeros(0), np.zeros(0), np.zeros(0, bool))


class Fold(NamedTuple):
    """The positions of the rows to train on, and of those to validate on."""

    train: Indices
    held_out: Indices


@dataclass(frozen=True)
class ColumnTypes:
    """What each column of X stands for. Both arrays have shape (n_features,)."""

    sources: Indices
    """Columns that come from one of the user's share a number, and so a length scale."""
    n_levels: Indices
    """Of a category, whose codes run from 0 with the commonest first. 0 for a number."""

    @classmethod
    def numeric(cls, width: int) -> "ColumnTypes":
        """Return the types of a plain matrix."""
        return cls(np.arange(width), np.zeros(width, np.int64))


@dataclass(frozen=True)
class Partitions:
    """All the rows on a cluster, of which a training set is a sample."""

    blocks: list[Any]
    """Delayed arrays of the rows that have weight: X, y with a column for each target or one of
    classes' codes, the weights, and whether each row is withheld from the first fold's training."""
    n_rows: int
    are_independent: bool
    """Whether only that fold's own held-out rows are withheld, and none that are related."""
    has_fixed_order: bool
    """Whether the partitions of a lost worker are rebuilt with their rows in the same order."""


@dataclass(frozen=True)
class Structure:
    """What a table says of its rows and columns beyond their values. Learnt kernels use it."""

    column_types: ColumnTypes | None = None
    """None if all columns are numbers."""
    duplicates: Indices | None = None
    """A number for each row, which only duplicates share. None if they are yet to be found."""
    blocks: Indices | None = None
    """Each row's group or time block. The rows of a block are left out together."""
    is_series: bool = False
    folds: tuple[Fold, ...] = ()
    """The folds to validate on. Without any, they are drawn at random."""
    has_given_folds: bool = False
    """Whether the folds are the user's. All then count, and their rows may be related."""
    partitions: Partitions | None = None

    @property
    def leaves_one_out(self) -> bool:
        """Whether a row may be validated by a fit to all the others."""
        return self.blocks is None and not self.has_given_folds


@dataclass
class TrainingSet:
    """Checked input: X of shape (n_rows, n_features), y, and weights of shape (n_rows,).

    y has shape (n_targets, n_rows). A classifier's holds codes, of shape (n_rows,), until they are
    replaced by a row of signs or indicators for each class.
    """

    X: Rows
    y: Any
    weights: Floats
    resources: Resources = field(default_factory=Resources)
    monitor: Monitor = field(default_factory=Monitor)
    advice: list[str] = field(default_factory=list)
    """Ways in which the parameters do not suit the scale of the data."""
    classes: Classes = NO_CLASSES
    objects: Any = None
    """If a kernel function is to get these, the rows of X are positions among them."""
    has_flat_target: bool = True
    """Whether the user's y had one axis."""
    structure: Structure = field(default_factory=Structure)
    offsets: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """A known part of the scores, for the members of an ensemble: of shape (n_scores, n_rows)."""

    @property
    def n_rows(self) -> int:
        """How many rows there are, with or without weight."""
        return self.X.shape[0]

    @property
    def targets(self) -> Floats:
        """y transposed, of shape (n_rows, n_targets)."""
        return self.y.T

    @property
    def column_types(self) -> ColumnTypes:
        """What each column of X stands for."""
        return self.structure.column_types or ColumnTypes.numeric(self.X.shape[1])

    def with_targets(self, targets: Floats) -> "TrainingSet":
        """Return the same rows with other targets, of shape (n_rows, n_targets)."""
        return replace(self, y=targets.T)

    def subset(self, rows: Indices) -> "TrainingSet":
        """Return some of the local rows, without the duplicates and folds of the whole."""
        blocks = None if self.structure.blocks is None else self.structure.blocks[rows]
        return replace(
            self,
            X=self.X[rows],
            y=self.targets[rows].T,
            weights=self.weights[rows],
            offsets=self.offsets[:, rows] if self.offsets.size else self.offsets,
            structure=replace(self.structure, duplicates=None, blocks=blocks, folds=()),
        )
