"""The preprocessor: from raw rows and targets to the numbers that an estimator is fitted to."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.utils import get_tags

from mercer.runtime.arrays import Floats, Rows, dense
from mercer.runtime.cluster import is_distributed
from mercer.runtime.partitions import lazily, mapped
from mercer.runtime.resources import Resources
from mercer.tables.imputation import Imputer, averaged
from mercer.tables.scaling import Scaling
from mercer.tables.schema.schema import Schema
from mercer.tables.text import TextTargets, with_text_features
from mercer.tables.wrapped import first_steps, is_linear, kernel_of, last_step, take_rows


def _by_column(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    return function(y.astype(float)) if y.ndim == 2 else function(y.astype(float)[:, None])[:, 0]


@dataclass(frozen=True)
class ReadingConfig:
    """The user's options for reading, cleaning and scaling a table."""

    scale: bool = True
    missing_values: tuple[str, ...] = ()
    day_first: bool | None = None
    as_codes: bool = False
    """For an estimator that maps the columns itself: one code for a category, and no scaling."""
    clean: bool = True
    exposure: str | int | None = None
    """A column that multiplies the prediction, and so is neither cleaned nor filled."""
    keeps_large_targets: bool = False
    """Whether the cleaning leaves outliers among the targets alone."""

    def schema_of(self, X: Any, left_out: Mapping[Hashable, str] | None = None) -> Schema:
        """Return the schema of raw rows."""
        return Schema.fit(
            X, self.missing_values, self.day_first, self.as_codes, self.clean, left_out
        )


@dataclass(frozen=True)
class EstimatorTraits:
    """The traits of an estimator that its preprocessing depends on, besides a Pipeline's steps."""

    is_kernel_matrix: bool
    may_centre: bool
    measures_distances: bool
    """Whether its kernel decays, so that rows far out in a tail would have no neighbours."""
    lacks_intercept: bool
    """Whether it is linear and passes through the origin, so that all columns need centring."""
    picked_columns: frozenset[int]
    """The positions that its kernel names."""

    @classmethod
    def from_estimator(cls, estimator: Any) -> "EstimatorTraits":
        """Return the traits of an estimator, or of the one that ends a Pipeline."""
        final = last_step(estimator)
        tags = get_tags(final).input_tags
        return cls(
            is_kernel_matrix=tags.pairwise,
            may_centre=not tags.positive_only,
            measures_distances=kernel_of(final).decays,
            lacks_intercept=is_linear(final) and not getattr(final, "fit_intercept", True),
            picked_columns=kernel_of(final).picked_columns,
        )


def _learnt_schema(X: Any, targets: TextTargets, config: ReadingConfig) -> Schema:
    return with_text_features(config.schema_of(X), X, targets, Resources(1), notes=[])


def _through_steps(
    steps: Any, X: Any, targets: TextTargets, config: ReadingConfig
) -> tuple[Schema, Rows]:
    """Fit a Pipeline's first steps; return their output's schema, and all rows encoded."""
    y, rows = targets.y, np.flatnonzero(targets.weights)
    # A step such as TargetEncoder treats its own training rows differently.
    parts = [steps.fit_transform(take_rows(X, rows), y[rows])]
    if len(others := np.setdiff1d(np.arange(len(y)), rows)):
        parts.append(steps.transform(take_rows(X, others)))
    targets = replace(targets, y=y[rows], weights=targets.weights[rows])
    schema = _learnt_schema(parts[0], targets, config)
    parts = [schema.encode(part, checks=False) for part in parts]
    encoded = sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
    return schema, encoded[np.argsort(np.append(rows, others))]


def _check_picked_columns(schema: Schema, positions: frozenset[int]) -> None:
    """Refuse a kernel whose ``columns`` would mean other columns once the table is encoded."""
    for position in sorted(positions.intersection(range(len(schema.columns)))):
        own = [k for k, feature in enumerate(schema.features) if feature.source == position]
        values = [k for k in own if schema.features[k].role != "missing"]
        if values != [position]:
            raise ValueError(
                f"The kernel's columns include {position}, but encoding the table moves, drops or "
                f"widens that column ({schema.columns[position].name!r}). Put the kernel's columns "
                "first, as numbers, none missing, or encode the table in a Pipeline."
            )
    if schema.columns and max(positions, default=0) >= len(schema.columns):
        raise ValueError(
            f"The kernel's columns include {max(positions)}, but X has only "
            f"{len(schema.columns)} columns, counted from 0."
        )


def check_exposure(X: Rows, feature: int | None) -> None:
    """Refuse encoded rows unless this feature is 0 or more in each."""
    if feature is None:
        raise ValueError("The exposure must be a column of numbers.")
    is_valid = dense(X[:, [feature]])[:, 0] >= 0
    if not is_valid.all():
        raise ValueError(
            f"The exposure is missing or negative in {np.count_nonzero(~is_valid):,} row(s), the "
            f"first at position {is_valid.argmin()}. It must be 0 or more in every row."
        )


def _feature_scaling(
    X: Rows,
    targets: Floats | None,
    weights: Floats,
    schema: Schema,
    config: ReadingConfig,
    traits: EstimatorTraits,
) -> Scaling:
    is_dense = ~schema.is_indicator if schema.is_sparse else None
    scaling = Scaling.fit(X, weights, is_dense)
    if not config.scale or config.as_codes:
        return scaling.only_filling()
    if traits.measures_distances and traits.may_centre and not sparse.issparse(X):
        scaling = scaling.with_short_tails(X, weights, targets)
    scaling = scaling.keeping_flags(X[weights > 0], may_centre=traits.lacks_intercept)
    return scaling if traits.may_centre else scaling.uncentred()


@dataclass(frozen=True)
class Preprocessor:
    """The fitted encoding and scaling that come before an estimator."""

    steps: Any
    schema: Schema
    features: Scaling | None
    targets: Scaling | None
    lower_bounds: Floats | None = None
    """Of shape (n_targets,): 0 for a target that was never negative, else -inf."""
    exposure: int | None = None
    """The feature of the exposure, if there is one."""
    imputer: Imputer | None = None
    """Only a final model has one. Without it, a blank is always filled with the mean."""

    @classmethod
    def fit(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        weights: Floats,
        config: ReadingConfig,
        schema: Schema | None = None,
    ) -> tuple["Preprocessor", Rows, Any]:
        """Return a preprocessor fitted to the rows that have weight, and all X and y transformed.

        With a ``schema``, X is already encoded by it.
        """
        steps, rows = first_steps(estimator), weights.nonzero()[0]
        of_text = TextTargets(y, not is_regressor(last_step(estimator)), weights)
        if steps is not None:
            steps = clone(steps)
            schema, X = _through_steps(steps, X, of_text, config)
        elif schema is None:
            schema = _learnt_schema(X, of_text, config)
            X = schema.encode(X, checks=False)
        features = targets = lower_bounds = None
        traits = EstimatorTraits.from_estimator(estimator)
        _check_picked_columns(schema, traits.picked_columns)
        columns = y.reshape(len(y), -1) if is_regressor(last_step(estimator)) else None
        exposure = None
        if config.exposure is not None:
            exposure = schema.number_feature(config.exposure, "exposure")
            check_exposure(X, exposure)
        if not traits.is_kernel_matrix:
            features = _feature_scaling(X, columns, weights, schema, config, traits)
            X = features.for_training(X)
        if columns is not None:
            is_never_negative = columns[rows].min(axis=0) >= 0
            if config.clean and is_never_negative.any():
                lower_bounds = np.where(is_never_negative, 0.0, -np.inf)
            is_scaled = config.scale and not config.as_codes
            # The bounds are applied as the scaling is undone.
            if is_scaled or lower_bounds is not None:
                targets = Scaling.fit(columns, weights)
                targets = targets if is_scaled else targets.only_filling()
        preprocessor = cls(steps, schema, features, targets, lower_bounds, exposure)
        return preprocessor, X, preprocessor.scaled_targets(y)

    def with_imputer(
        self, estimator: Any, X: Any, target: Floats, weights: Floats, encoded: Any = None
    ) -> Self:
        """Return it with an imputer of raw rows, which need not be read if they come ``encoded``.

        ``target`` has one axis.
        """
        if self.features is None:
            return self
        if encoded is None or self.steps is not None:
            X, encoded = self._read(X, checks=False)
        fixed = {*(getattr(estimator, "monotonic_cst", None) or ()), self.exposure}
        imputer = Imputer.fit(self.schema, X, encoded, target, np.flatnonzero(weights), fixed)
        return replace(self, imputer=imputer)

    def _read(self, X: Any, checks: bool = True) -> tuple[Any, Rows]:
        """Return the rows as the schema takes them, and as it encodes them."""
        raw = X if self.steps is None else self.steps.transform(X)
        encoded = self.schema.encode(raw, checks)
        if self.exposure is not None:
            check_exposure(encoded, self.exposure)
        return raw, encoded

    def _scaled(self, encoded: Rows) -> Rows:
        return encoded if self.features is None else self.features.apply(encoded)

    def transform(self, X: Any, checks: bool = True) -> Rows:
        """Return the matrix that the estimator takes, from raw rows. A blank gets the mean."""
        if is_distributed(X):
            return lazily(self.transform, X, np.empty((0, self.schema.width)))
        return self._scaled(self._read(X, checks)[1])

    def answer(
        self,
        X: Any,
        of_rows: Callable[[Rows], Any],
        of_draws: Callable[[Floats, Floats], Any] | None = None,
    ) -> Any:
        """Return ``of_rows(transform(X))``, but for rows with a blank that is to be imputed.

        Each of those becomes ``N_DRAWS`` transformed rows with weights, from which ``of_draws``
        makes one answer. By default that is the mean of ``of_rows``.
        """
        raw, encoded = self._read(X)
        answers = of_rows(self._scaled(encoded))
        if (
            self.imputer
            and (is_blank := self.imputer.blanks(self.schema, raw, encoded)) is not None
        ):
            for rows, draws, weights in self.imputer.completions(encoded, is_blank):
                if of_draws is None:
                    answers[rows] = averaged(of_rows(self._scaled(draws)), weights)
                else:
                    answers[rows] = of_draws(self._scaled(draws), weights)
        return answers

    def blank_cells(self, X: Any) -> Floats:
        """Return a mask of the blanks that are imputed, of shape (n_rows, n_inputs).

        Without an imputer, it has no columns.
        """
        raw, encoded = self._read(X, checks=False)
        cells = np.zeros((encoded.shape[0], self.schema.n_inputs if self.imputer else 0), bool)
        if self.imputer and (found := self.imputer.blanks(self.schema, raw, encoded)) is not None:
            rows, columns = found.nonzero()
            cells[rows, self.imputer.sources(self.schema)[columns]] = True
        return cells

    def has_blanks(self, X: Any) -> Floats:
        """Return True for each raw row with a blank that is imputed."""
        return self.blank_cells(X).sum(axis=1) > 0

    def for_training(self, X: Any) -> Rows:
        """Return that matrix from rows that are encoded already, unless there are ``steps``."""
        X = X if self.steps is None else self.schema.encode(self.steps.transform(X), False)
        return X if self.features is None else self.features.for_training(X)

    def scaled_targets(self, y: Any) -> Any:
        """Return the targets that the estimator is fitted to."""
        scaling = self.targets
        return y if scaling is None else mapped(partial(_by_column, scaling.for_training), y, float)

    def in_units(self, predictions: Floats) -> Floats:
        """Return predictions in the units of y, clipped at their lower bounds."""
        if self.targets is None:
            return predictions
        values = mapped(partial(_by_column, self.targets.undo), predictions, float)
        return values if self.lower_bounds is None else np.maximum(values, self.lower_bounds)
