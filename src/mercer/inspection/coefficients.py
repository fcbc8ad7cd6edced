"""A prepared linear model's weights, in the user's units and under the user's names."""

from typing import Any, NamedTuple

import numpy as np

from mercer.runtime.arrays import Floats, dense
from mercer.tables.preprocessor import Preparation, Prepared
from mercer.tables.schema.columns import Column
from mercer.tables.schema.table import Table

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


def feature_names(table: Table) -> list[str]:
    """Name each column of the matrix of a table that has indicators for its categories."""
    if not table.columns:
        return [f"x{position}" for position in range(table.n_inputs)]
    return [name for column in table.columns for name in _names_of(column)]


def weights_in_units(
    preparation: Preparation, coef: Floats, intercept: Floats
) -> tuple[Floats, Floats]:
    """Fold the scalings into a linear model, which has a row of ``coef`` for each score."""
    if (features := preparation.features) is not None:
        coef = coef * features.factor
        intercept = intercept - coef @ features.centre
    if (targets := preparation.targets) is not None:
        coef = coef / np.where(targets.factor > 0, targets.factor, np.inf)[:, None]
        intercept = targets.undo(intercept)
    return coef, intercept


def coefficients_of(prepared: Prepared) -> Coefficients:
    """Raises an AttributeError unless the estimator has ``coef_``."""
    estimator, preparation = prepared.estimator_, prepared.preparation_
    scaled = dense(estimator.coef_)
    coef = np.atleast_2d(scaled)
    intercept = np.broadcast_to(estimator.intercept_, len(coef))
    coef, intercept = weights_in_units(preparation, coef, intercept)
    if np.ndim(estimator.intercept_) == 0 and len(intercept) == 1:
        intercept = intercept[0]
    return Coefficients(feature_names(preparation.table), coef.reshape(scaled.shape), intercept)
