"""Turns a cluster's blocks of rows into training sets, in the units of the sample's."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from mercer.ensemble.likelihoods import Likelihood
from mercer.formulations.training import Classes, TrainingSet
from mercer.model.ensemble import Ensemble
from mercer.runtime.arrays import Floats
from mercer.runtime.passes import summed
from mercer.runtime.resources import Resources

Block = tuple[Floats, ...]
"""One of ``Partitions.blocks``, computed."""


@dataclass(frozen=True)
class RowScaling:
    """What was done to the sample's targets and weights before its members were fitted."""

    likelihood: Likelihood
    classes: Classes
    exposure: int | None
    scales: Floats
    mean_weight: float

    def scaled(self, X: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return a block's y, which still has a row for each row, and its weights."""
        rows = TrainingSet(X, y.T, weights, Resources(1))
        if self.exposure is not None:
            rows = self.likelihood.per_exposure(rows, X[:, self.exposure])
        return y if self.classes else rows.targets / self.scales, rows.weights / self.mean_weight

    def targets(self, y: Floats) -> Floats:
        """Return that y as a likelihood takes it, of shape (n_scores, n_rows)."""
        has_codes = y.shape[1] < len(self.scales)  # The code of two classes is their indicator.
        return (self.classes.scored[:, None] == y.T).astype(float) if has_codes else y.T


def _block_totals(model: Ensemble, resources: Resources, block: Block) -> Floats:
    X, y, weights, *_ = block
    predictions = model.predict(X, resources) if len(X) else y
    return np.array([weights @ y, weights @ predictions])


def totals(model: Ensemble, training: TrainingSet) -> Floats:
    """Return the totals of the targets and of their predictions, of shape (2, n_targets).

    They are of all the rows on a cluster, if the training set is a sample and time allows.
    """
    partitions = training.structure.partitions
    if partitions is not None:
        function = partial(_block_totals, model, Resources(1))
        with suppress(TimeoutError):
            return summed(function, partitions.blocks, seconds=training.monitor.seconds_left)
    block = training.X, training.targets, training.weights
    return _block_totals(model, training.resources, block)
