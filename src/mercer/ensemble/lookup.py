"""Where most rows recur, as in a list of prices, a known row is answered with its own target.

The kernels are learnt for new rows, so they may take what only its duplicates predict for noise.
"""

from dataclasses import replace

import numpy as np

from mercer.ensemble.likelihoods import Likelihood
from mercer.formulations.training import TrainingSet
from mercer.kernels import Laplacian, Mapped
from mercer.kernels.column_maps import ColumnMaps
from mercer.model.ensemble import Ensemble, InverseLink, Leaf, Member, SplitTree

_MIN_COPIES, _MAX_ROWS = 2, 3000
_STEEPNESS = 1e6


def with_lookup(
    ensemble: Ensemble, training: TrainingSet, likelihood: Likelihood, n_unmerged: int
) -> Ensemble:
    """Add a member whose kernel is 0 between any rows that differ, if most rows were duplicates."""
    X, resources = training.X, training.resources
    if training.structure.blocks is not None or len(X) > min(_MAX_ROWS, n_unmerged / _MIN_COPIES):
        return ensemble
    spans = np.ptp(X, axis=0)
    margins = np.where(spans > 0, spans, np.abs(X[0]) + 1)
    maps = ColumnMaps(
        columns=np.arange(X.shape[1]),
        starts=np.arange(X.shape[1] + 1),
        lows=X.min(axis=0) - margins,
        highs=X.max(axis=0) + margins,
        rises=np.full(X.shape[1], _STEEPNESS),
    )
    kernel = Mapped(Laplacian(gamma=1.0), maps)
    scores = ensemble.predict(X, resources)
    gram = kernel.gram(X, resources)
    # Rows that are equal by chance share one correction.
    n_alike = gram.matvec(np.ones((1, len(X))), gram.everything, gram.everything)
    coef = np.ascontiguousarray(
        (likelihood.scores_for(training.targets, scores) - scores).T / n_alike
    )
    limit = np.abs(coef).sum(axis=1, keepdims=True)
    space = ensemble.members[0].tree.space
    member = Member(
        kernel,
        SplitTree(space, np.zeros((0, len(space.columns))), np.zeros(0)),
        (Leaf(np.arange(len(X)), coef, np.zeros(len(coef))),),
        InverseLink(-limit, limit, np.zeros_like(limit)),
    )
    weights = np.column_stack([ensemble.coef, np.ones(len(coef))])
    return replace(ensemble, coef=weights, members=(*ensemble.members, member))
