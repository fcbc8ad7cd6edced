"""How much a fitted model rests on each of the user's columns."""

import numpy as np

from mercer.model.blend import Blend
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, dense
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.tuning.prepared import Prepared

_MOST_SHUFFLED_COLUMNS = 60
_PREDICTED_ROWS = 6000
_MOST_ROWS = 500


def _mapped_variances(blend: Blend, rows: Indices, sources: Indices) -> Floats:
    """Return how far apart each source puts the rows, for the kernels."""
    sources = np.append(sources, [sources[means.column] for means in blend.level_means])
    totals = np.zeros(int(sources.max()) + 1)
    for member in blend.members:
        space = member.tree.space
        variances = space(blend.vectors[rows]).var(axis=0)
        owners = sources[space.columns].astype(np.int64)
        totals += np.bincount(owners, variances, len(totals)) / (variances.sum() or 1)
    return totals


def _of_blend(blend: Blend, sources: Indices, resources: Resources) -> Floats:
    """Shuffle the columns that matter most. The many others share by their mapped variances."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(blend.vectors))[:_MOST_ROWS]
    variances = _mapped_variances(blend, rows, sources)
    chosen = np.argsort(-variances, kind="stable")[:_MOST_SHUFFLED_COLUMNS]
    chosen = chosen[variances[chosen] > 0]
    if not len(chosen):
        return variances
    X = blend.vectors[rows[: _PREDICTED_ROWS // len(chosen)], : blend.width]
    copies = np.tile(X, (len(chosen) + 1, 1, 1))
    for copy, source in zip(copies[1:], chosen, strict=True):
        copy[:, sources == source] = np.roll(X[:, sources == source], 1, axis=0)
    scores = blend.predict(copies.reshape(-1, blend.width), resources).reshape(len(copies), -1)
    moves = ((scores[1:] - scores[0]) ** 2).mean(axis=1)
    importances = variances * np.median(moves / variances[chosen])
    importances[chosen] = moves
    return importances


def shuffle_importances(prepared: Prepared, resources: Resources) -> Floats:
    """Return shares that sum to 1, or zeros for a constant model.

    A model of wide, sparse rows has the squares of its weights on the columns.
    """
    model, table = prepared.estimator_.model_, prepared.preparation_.table
    sources = np.array([feature.source for feature in table.features])
    if isinstance(model, Blend):
        with computing():
            importances = _of_blend(model, sources, resources)
    else:
        weights = model.coef @ model.vectors if isinstance(model, KernelModel) else model.coef
        importances = np.bincount(sources, (dense(weights) ** 2).sum(axis=0))
    importances = np.pad(importances, (0, table.n_inputs - len(importances)))
    return importances / (importances.sum() or 1)
