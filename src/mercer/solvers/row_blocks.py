"""Blocks of rows with their solver state beside them. Only sums ever leave a block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mercer.kernels.design import Design
from mercer.kernels.features import Features
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.runtime.resources import Resources

_BYTES_PER_SCORE = 72


class Block:
    """Some rows. Each array but ``weights`` has a row for each score."""

    def __init__(self, features: Features, part: slice, targets: Floats, weights: Floats) -> None:
        self.features, self.part = features, part
        self.targets, self.weights = np.ascontiguousarray(targets[:, part]), weights[part].copy()
        self.scores = np.zeros(self.targets.shape)
        self.change = self.scores
        """What a full step along the current direction adds to the scores."""
        self.beta = self.curvature = self.centre = self.scores
        """The loss's first derivative negated, its second, and the beta that smoothing is about."""
        self.curved: tuple[Features, Indices | slice] = features, slice(None)
        """The rows that have any curvature."""


class RowBlocks:
    """The blocks of a local design. ``targets`` and ``weights`` are those of ``rows``."""

    def __init__(
        self, design: Design, rows: Indices, targets: Floats, weights: Floats, resources: Resources
    ) -> None:
        resources.take(_BYTES_PER_SCORE * targets.size, f"Fitting {len(rows):,} rows")
        self.design, self.resources, self.shape = design, resources, targets.shape
        self.blocks = [
            Block(design.features(rows[part]), part, targets, weights)
            for part in design.parts(len(rows))
        ]

    def sum(self, function: Callable[[Block], Any], is_light: bool = False) -> Any:
        """Return the sum, in order, of an array that ``function`` makes of each block.

        A light function does not touch the features, so few rows do not repay waking a thread.
        """
        total, n_threads = 0.0, self.resources.n_threads
        is_serial = not self.design.is_thread_safe or (is_light and np.prod(self.shape) < 60_000)
        for wave in spans(len(self.blocks), 2 * n_threads if not is_light else len(self.blocks)):
            blocks = self.blocks[wave]
            for share in (
                map(function, blocks) if is_serial else self.resources.map(function, blocks)
            ):
                total = total + share
        return total
