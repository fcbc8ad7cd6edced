"""Makes up rows like an ensemble's training rows, by exchanging cells among them."""

import numpy as np

from mercer.ensemble.leaves import split_rows
from mercer.formulations.training import ColumnTypes
from mercer.kernels.points import squared_norms
from mercer.model.ensemble import Ensemble
from mercer.runtime.arrays import Floats, Indices

_MAX_ROWS, _MAX_ENTRIES = 100_000, 10**7
_N_NEIGHBOURS, _LEAF_SIZE = 5, 2500
_NEAR_SHARE = 0.4
"""The share of a row's cells that come from one of its neighbours."""
_STRAY_SHARE, _MAX_FAR_SHARE = 0.6, 0.5
"""This share of the rows also takes up to that share of its cells from any other row."""
_SPLIT_SHARE = 0.25
"""The share of rows in which one cell's features are mixed too, to make new texts or vectors."""
_NEW_CELLS = 0.15
"""So many of a row's cells, on average, are values that no row has."""


class RowMixer:
    """Draws the rows. The features of one source, such as a date, mostly stay together.

    ``X`` is the sample of the training rows that they are made from.
    """

    def __init__(self, ensemble: Ensemble, types: ColumnTypes, random: np.random.Generator) -> None:
        count = min(_MAX_ROWS, _MAX_ENTRIES // ensemble.width)
        self.X = ensemble.vectors[
            random.permutation(len(ensemble.vectors))[:count], : ensemble.width
        ]
        self._types, self._space, self._random = types, ensemble.space, random
        extended = ensemble.extended(self.X)
        self._neighbours = np.empty((len(self.X), min(_N_NEIGHBOURS, len(self.X) - 1)), np.int64)
        for rows in split_rows(ensemble.space, extended, _LEAF_SIZE, has_overlap=False)[1]:
            points = ensemble.space(extended[rows])
            points -= points.mean(axis=0)
            distances = squared_norms(points) - 2 * points @ points.T
            np.fill_diagonal(distances, np.inf)
            n_nearest = self._neighbours.shape[1]
            self._neighbours[rows] = rows[distances.argpartition(n_nearest - 1)[:, :n_nearest]]

    def _mixed(self, rows: Floats, donors: Indices, shares: Floats | float) -> Floats:
        """Return the rows, each with about its share of cells from the training row ``donors``."""
        sources = self._types.sources
        draws, chances = self._random.random(rows.shape), self._random.random((len(rows), 1))
        draws = np.where(chances < _SPLIT_SHARE, draws, draws[:, sources.searchsorted(sources)])
        return np.where(draws < shares, self.X[donors], rows)

    def _add_new_values(self, rows: Floats) -> None:
        """Put in some unseen categories, and numbers from anywhere within the kernel's knots."""
        random, space = self._random, self._space
        owners = space.columns[space.segment_outputs]
        for column, cells in enumerate(rows.T):
            share, own = _NEW_CELLS / rows.shape[1], np.flatnonzero(owners == column)
            if self._types.n_levels[column]:
                # A new row has an unseen level as often as a training row is alone in its own.
                counts = np.unique(self.X[:, column], return_counts=True)[1]
                share += np.count_nonzero(counts == 1) / len(self.X)
                cells[random.random(len(rows)) < share] = -1
            elif len(own) > 1:
                places = np.flatnonzero(random.random(len(rows)) < share)
                segments = random.choice(own, len(places))
                cells[places] = random.uniform(space.lows[segments], space.highs[segments])

    def draw(self, count: int) -> Floats:
        """Return so many rows, without target encodings."""
        random = self._random
        own, any_other = random.integers(len(self.X), size=(2, count))
        near = self._neighbours[own, random.integers(self._neighbours.shape[1], size=count)]
        strays = random.random((count, 1)) < _STRAY_SHARE
        far_shares = strays * random.uniform(0, _MAX_FAR_SHARE, (count, 1))
        rows = self._mixed(self._mixed(self.X[own], near, _NEAR_SHARE), any_other, far_shares)
        self._add_new_values(rows)
        return rows
