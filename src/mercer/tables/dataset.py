"""The dataset, which is all that the steps after reading see of a table, and a fit to it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer.kernel_learning.duplicates import codes_of
from mercer.runtime.arrays import Floats, Indices, Rows, dense
from mercer.runtime.partitions import lazily
from mercer.tables.cluster_sample import ClusterRows
from mercer.tables.dependence import Dependence, ValidationScheme
from mercer.tables.preprocessor import Preprocessor, ReadingConfig
from mercer.tables.schema.columns import Column
from mercer.tables.schema.messages import places
from mercer.tables.schema.schema import Schema
from mercer.tables.wrapped import take_rows


@dataclass(frozen=True)
class Dataset:
    """A table that has been read. On Dask's rows, all but ``all_rows`` is of a local sample."""

    X: Any
    """As the user gave it, without the rows that the cleaning has left out."""
    positions: Indices
    """Where each row is among all that the user gave, of shape (n_rows,)."""
    schema: Schema | None
    """None if a Pipeline's steps must see the raw rows first."""
    encoded: Rows
    """X as the schema encodes it, with NaN for missing values. Without a schema, X."""
    y: Any
    """Labels of shape (n_rows,), or targets of shape (n_rows,) or (n_rows, n_targets)."""
    weights: Floats
    """Of shape (n_rows,). 0 for a row whose target is an outlier."""
    has_classes: bool
    config: ReadingConfig
    ranks: Floats
    """A random number in [0, 1) for each row, from which folds and samples are drawn."""
    dependence: Dependence
    groups: Any = None
    """As the user gave them, for a splitter."""
    time: Any = None
    """As the user gave it."""
    all_rows: ClusterRows | None = None
    """All of Dask's rows, encoded as ``encoded`` is."""
    n_left_out: int = 0
    """The number of local rows that the cleaning has left out."""
    notes: list[str] = field(default_factory=list)
    target_columns: tuple[Column, ...] = ()
    """How y was read, unless it was taken as it came."""

    def preprocessed(
        self, estimator: Any, weights: Floats | None = None
    ) -> tuple[Preprocessor, Rows, Any]:
        """Return a preprocessor fitted to the local rows that have weight, and all of X and y."""
        weights = self.weights if weights is None else weights
        return Preprocessor.fit(estimator, self.encoded, self.y, weights, self.config, self.schema)

    def preprocessed_for(self, estimator: Any) -> tuple[Preprocessor, Rows, Any, Floats]:
        """Return a preprocessor with the X, y and weights of a fit to all rows, Dask's too."""
        preprocessor, X, y = self.preprocessed(estimator)
        if self.all_rows is None:
            return preprocessor, X, y, self.weights
        X = lazily(preprocessor.for_training, self.all_rows.X, np.empty((0, X.shape[1])))
        return preprocessor, X, preprocessor.scaled_targets(self.all_rows.y), self.all_rows.weights

    def subset(self, rows: Indices) -> "Dataset":
        """Return some of the local rows, which are still read as all of them were."""
        return replace(
            self,
            X=None if self.X is None else take_rows(self.X, rows),
            positions=self.positions[rows],
            encoded=take_rows(self.encoded, rows),
            y=self.y[rows],
            weights=self.weights[rows],
            ranks=self.ranks[rows],
            dependence=self.dependence.subset(rows),
            groups=None if self.groups is None else take_rows(self.groups, rows),
            time=None,
            all_rows=self.all_rows and replace(self.all_rows, is_partial=False),
        )

    def places(self, mask: Floats) -> str:
        """Name some rows in a note: by a local frame's index, or else by their positions."""
        has_index = isinstance(self.X, pd.DataFrame) and self.all_rows is None
        return places((self.X.index if has_index else pd.Index(self.positions))[mask])

    @cached_property
    def labels(self) -> Any:
        """A classifier's classes, sorted."""
        return np.unique(self.y)

    @cached_property
    def codes(self) -> Indices:
        """Each row's position among the ``labels``."""
        return self.labels.searchsorted(self.y)

    @property
    def targets(self) -> Floats:
        """y as numbers, of shape (n_rows, n_targets)."""
        y = codes_of(self.y).astype(float) if self.has_classes else self.y
        return y.reshape(len(y), -1)

    @cached_property
    def spans(self) -> dict[Any, slice]:
        """Where each column lies in ``encoded``, by its name, but for text, vectors or sparse."""
        if self.schema is None:
            return {}
        if not self.schema.columns:
            width = 0 if sparse.issparse(self.encoded) else self.schema.width
            return {index: slice(index, index + 1) for index in range(width)}
        ends = np.cumsum([column.width for column in self.schema.columns])
        return {
            column.name: slice(end - column.width, end)
            for column, end in zip(self.schema.columns, ends, strict=True)
            if column.width and column.kind not in ("text", "vector")
            if not (self.schema.is_sparse and column.n_stored < column.width)
        }

    @property
    def blocks(self) -> dict[Any, Floats]:
        """Each of those columns as it is encoded, of shape (n_rows, its width)."""
        return {name: dense(self.encoded[:, span]) for name, span in self.spans.items()}


@dataclass(frozen=True)
class ValidatedFit:
    """An estimator fitted to a dataset, with its predictions for rows that were held out."""

    estimator: Any
    template: Any
    """The unfitted estimator or Pipeline that a refit would start as."""
    preprocessor: Preprocessor
    scheme: ValidationScheme
    held_out_rows: Indices
    """Rows of the dataset, ascending."""
    predictions: Any
    """For each of those rows, made without it, in the user's units."""
    class_scores: Floats | None
    """A classifier's, made as the predictions were, of shape (n_held_out, n_classes)."""
    warnings: list[Warning]
