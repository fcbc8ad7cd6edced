"""Blocks of rows with their solver state beside them. Only sums ever leave a block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mercer.kernels.designs.design import Design
from mercer.kernels.designs.features import Features
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.resources import Resources

_BYTES_PER_SCORE = 72


class Block:
    """Some rows and their state. ``weights`` is (n_rows,), and other arrays (n_scores, n_rows).

    Solvers replace these arrays and never write into them, so a shallow copy is a snapshot.
    """

    features: Features

    def __init__(self, rows: Indices, part: slice, targets: Floats, weights: Floats) -> None:
        self.rows = rows[part]
        self.part = part
        self.targets = np.ascontiguousarray(targets[:, part])
        self.weights = weights[part].copy()
        self.total_weight = float(self.weights.sum())
        self.scores = np.zeros(self.targets.shape)
        self.change = self.scores
        """What a full step along the current direction adds to the scores."""
        self.origin = self.scores
        """The scores at the start of that step, for a search that goes back and forth."""
        self.beta = self.curvature = self.scores
        """The loss's first derivative negated, and its second."""
        self.probabilities = self.scores
        """Each class's probability, under the softmax loss."""
        self.centre = self.scores
        self.width = 1.0
        """A kink is smoothed about this beta, and over this range of scores."""
        self.path_point = self.path_step = self.scores
        """The interior point's numbers for each row, and their step."""
        self.curved_rows: Indices | slice = slice(None)
        """The rows that have any curvature."""
        self.curved_features: Features | None = None
        self._leverages: list[Floats | None] = []

    @property
    def curved(self) -> tuple[Features, Indices | slice]:
        """The features of ``curved_rows``, and those."""
        rows = self.curved_rows
        if self.curved_features is None:
            is_all = isinstance(rows, slice)
            self.curved_features = self.features if is_all else self.features.subset(rows)  # type: ignore[arg-type]
        return self.curved_features, rows

    @property
    def leverages(self) -> Floats | None:
        """The rows' leverage scores, computed once for the block and all its copies."""
        if not self._leverages:
            self._leverages.append(self.features.leverages())
        return self._leverages[0]


def cut_into_blocks(design: Design, targets: Floats, weights: Floats) -> list[Block]:
    """Return the rows that have weight, in blocks that do not have their features yet."""
    rows = weights.nonzero()[0]
    if len(rows) < len(weights):
        targets, weights = targets[:, rows], weights[rows]
    return [Block(rows, part, targets, weights) for part in design.parts(len(rows))]


class RowBlocks:
    """The blocks of a local design. ``targets`` and ``weights`` have a column for every row."""

    def __init__(
        self, design: Design, targets: Floats, weights: Floats, resources: Resources
    ) -> None:
        self.design = design
        self.resources = resources
        self.shape = len(targets), int(np.count_nonzero(weights))
        resources.take(
            _BYTES_PER_SCORE * len(targets) * self.shape[1], f"Fitting {self.shape[1]:,} rows"
        )
        self.blocks = cut_into_blocks(design, targets, weights)
        for block in self.blocks:
            block.features = design.features(block.rows)

    def sum(
        self, function: Callable[[Block], Any], is_light: bool = False, is_pure: bool = False
    ) -> Any:
        """Return the sum, in order, of an array that ``function`` makes of each block.

        The function may travel, so it should hold nothing but coefficients and the loss. A light
        one does not touch the features, so few rows do not repay waking a thread. A pure one
        leaves the block as it was.
        """
        if len(self.blocks) == 1:
            return function(self.blocks[0])
        is_small = is_light and self.shape[0] * self.shape[1] < 60_000
        run = map if is_small or not self.design.is_thread_safe else self.resources.map
        # Heavy shares are added wave by wave, so that few are held at once.
        wave_size = len(self.blocks) if is_light else 2 * self.resources.n_threads
        total = 0.0
        for wave in spans(len(self.blocks), wave_size):
            for share in run(function, self.blocks[wave]):
                total = total + share
        return total

    def has_room(self, bytes_per_row: float) -> bool:
        """Say whether the blocks may keep this much more."""
        return self.resources.fits(bytes_per_row * self.shape[1])

    def gathered(self, name: str) -> Floats:
        """Return one of the blocks' arrays, for all their rows."""
        return np.hstack([getattr(block, name) for block in self.blocks])
