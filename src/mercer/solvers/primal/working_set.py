"""Builds the quadratic model of a loss on some of its variables, in the cheaper of two forms."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from mercer.kernels.designs.design import LinearDesign
from mercer.runtime.arrays import Floats, Indices, spans
from mercer.solvers.losses import Loss
from mercer.solvers.primal import costs
from mercer.solvers.primal.penalty import Penalties
from mercer.solvers.primal.quadratic_model import (
    ColumnArrays,
    ColumnModel,
    MatrixModel,
    QuadraticModel,
)
from mercer.solvers.primal.row_blocks import Block, RowBlocks

_CHUNK_ENTRIES = 2**18
_MAX_UNCUT_WIDTH = 300


def _matrix_of_one_score(
    design: LinearDesign, loss: Loss, columns: Indices, damping: float, block: Block
) -> Floats | float:
    """Return the block's Hessian among these columns, of which the last may be the intercept's."""
    curvature = loss.cautious_curvature(block, damping)
    features = block.features
    weighed = columns[columns < design.width]
    if np.count_nonzero(curvature) < 0.6 * len(curvature) and not design.is_sparse:
        curved = curvature.nonzero()[0]
        features = features.subset(curved)
        curvature = curvature[curved]
    if not len(curvature):
        return np.zeros((len(columns), len(columns)))
    if len(weighed) < 0.7 * design.width and design.width > _MAX_UNCUT_WIDTH:
        return features.columns(weighed).products(curvature)[: len(columns), : len(columns)]
    return features.products(curvature)[columns][:, columns]


def _matrix_of_softmax(design: LinearDesign, places: Indices, block: Block) -> Floats:
    """Return the Hessian of dense rows, each of which has weight * (diag(p) - p p')."""
    scores, columns = places.T
    matrix = np.zeros((len(places), len(places)))
    edges = scores.searchsorted(np.arange(len(block.scores) + 1))
    for part in spans(len(block.rows), max(256, _CHUNK_ENTRIES / len(places))):
        rows = design.load(block.rows[part])
        probabilities = block.probabilities[:, part]
        roots = np.sqrt(block.weights[part])
        entries = np.vstack([rows.T * roots, roots])[columns]
        weighted = entries * probabilities[scores]
        matrix -= weighted @ weighted.T
        for own in map(slice, edges[:-1], edges[1:]):
            matrix[own, own] += weighted[own] @ entries[own].T
    return matrix


class ModelBuilder:
    """Builds the models. Variables go score by score: the weights, then the intercept."""

    def __init__(self, rows: RowBlocks, design: LinearDesign, loss: Loss) -> None:
        self._rows = rows
        self._design = design
        self._loss = loss

    def has_matrix(self, n_variables: int) -> bool:
        """Say whether a model on this many variables gets a matrix."""
        design = self._design
        resources = self._rows.resources
        if design.is_sparse and self._loss.is_coupled:
            return False
        size = max(n_variables, min(design.width, _MAX_UNCUT_WIDTH))
        pays = costs.matrix_beats_columns(size, design.is_sparse)
        return pays and resources.fits(8 * size**2 * (3 + 3 * resources.n_threads))

    def model(
        self, variables: Indices, x: Floats, gradient: Floats, penalties: Penalties, damping: float
    ) -> QuadraticModel:
        """Return the model. With one score, ``damping`` from 0 to 1 makes it more cautious."""
        rows = self._rows
        design = self._design
        places = np.column_stack(np.divmod(variables, design.width + 1))
        if self.has_matrix(len(variables)):
            if self._loss.is_coupled:
                matrix = rows.sum(partial(_matrix_of_softmax, design, places))
            elif self._loss.is_quadratic and design.width <= _MAX_UNCUT_WIDTH:
                matrix = self._constant_matrix[variables][:, variables]
            else:
                matrix = rows.sum(
                    partial(_matrix_of_one_score, design, self._loss, variables, damping)
                )
            return MatrixModel(x, gradient, penalties, matrix)
        if self._loss.is_coupled:
            probabilities = rows.gathered("probabilities")
            curvature = probabilities * rows.gathered("weights")
        else:
            probabilities = None
            parts = [self._loss.cautious_curvature(block, damping) for block in rows.blocks]
            curvature = np.concatenate(parts)[None]
        return ColumnModel(x, gradient, penalties, self._columns, places, curvature, probabilities)

    @cached_property
    def _constant_matrix(self) -> Floats:
        """The whole Hessian of a quadratic loss."""
        columns = np.arange(self._design.width + 1)
        return self._rows.sum(partial(_matrix_of_one_score, self._design, self._loss, columns, 0.0))

    @cached_property
    def _columns(self) -> ColumnArrays:
        """The columns of the rows that have weight, and a last one of ones."""
        n_rows = self._rows.shape[1]
        n_bytes = 24 * n_rows * (self._design.entries_per_row + 1)
        self._rows.resources.take(n_bytes, "A copy of the data by columns")
        matrix = sparse.csc_array(self._design.load(self._rows.gathered("rows")))
        return (
            np.concatenate([matrix.data, np.ones(n_rows)]),
            np.concatenate([matrix.indices, np.arange(n_rows, dtype=matrix.indices.dtype)]),
            np.append(matrix.indptr, np.int64(matrix.nnz + n_rows)),
        )
