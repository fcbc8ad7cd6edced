"""A prepared linear model's weights, in the user's units and under the user's names."""

from typing import Any, NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats, dense
from mercer.tables.preprocessor import Preprocessor, TablePipeline
from mercer.tables.schema.columns import Column
from mercer.tables.schema.schema import Schema

_UNITS = {"date": " (days)", "time": " (share of the day)", "duration": " (seconds)"}


class Coefficients(NamedTuple):
    """score = coef . x + intercept, in the shapes that the estimator itself gives them."""

    names: list[str]
    coef: Floats
    intercept: Any


def _names_of(column: Column) -> list[str]:
    if column.kind == "category":
        return [f"{column.name}={level}" for level in column.categories]
    names = [f"{column.name}{_UNITS.get(column.kind, '')}"]
    for cycle in column.cycles:
        names += [f"{column.name} ({wave} of the {cycle})" for wave in ("sine", "cosine")]
    return [*names, f"{column.name} is missing"] if column.marks_missing else names


def feature_names(schema: Schema) -> list[str]:
    """Name each column of the matrix of a table that has indicators for its categories."""
    if not schema.columns:
        return [f"x{position}" for position in range(schema.n_inputs)]
    return [name for column in schema.columns for name in _names_of(column)]


def weights_in_units(
    preprocessor: Preprocessor, coef: Floats, intercept: Floats
) -> tuple[Floats, Floats]:
    """Fold the scalings into a linear model, which has a row of ``coef`` for each score."""
    if (features := preprocessor.features) is not None:
        coef = coef * features.factor
        intercept = intercept - coef @ features.centre
    if (targets := preprocessor.targets) is not None:
        coef = coef / np.where(targets.factor > 0, targets.factor, np.inf)[:, None]
        intercept = targets.undo(intercept)
    return coef, intercept


def coefficients_of(pipeline: TablePipeline) -> Coefficients:
    """Raises an AttributeError unless the estimator has ``coef_``."""
    estimator, preprocessor = pipeline.estimator_, pipeline.preprocessor_
    scaled = dense(estimator.coef_)
    coef = np.atleast_2d(scaled)
    intercept = np.broadcast_to(estimator.intercept_, len(coef))
    coef, intercept = weights_in_units(preprocessor, coef, intercept)
    if np.ndim(estimator.intercept_) == 0 and len(intercept) == 1:
        intercept = intercept[0]
    return Coefficients(feature_names(preprocessor.schema), coef.reshape(scaled.shape), intercept)
