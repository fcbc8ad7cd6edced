"""The user's columns: how a model reads each, and how much it rests on each."""

from typing import Any

import numpy as np
import pandas as pd

from mercer.inspection.importances import shuffle_importances
from mercer.io.models import parts_of
from mercer.reports.axes import as_text, names_of, show_shares
from mercer.runtime.arrays import dense
from mercer.runtime.resources import Resources
from mercer.tables.preprocessor import is_linear
from mercer.tables.schema.columns import Column
from mercer.tables.schema.frames import pandas_frame
from mercer.tables.schema.schema import Schema


def as_frame(X: Any) -> pd.DataFrame:
    """Return any local table as a pandas frame."""
    if hasattr(X, "columns"):
        return pandas_frame(X)
    return pd.DataFrame(dense(X), columns=names_of(X)).infer_objects()


def column_of(model: Any, X: Any, values: pd.Series) -> Column:
    """Return how to read one of X's columns: as the model does, if it reads raw cells itself."""
    preprocessor = parts_of(model)[1]
    if preprocessor is not None and preprocessor.steps is None and preprocessor.schema.columns:
        names = _input_names(preprocessor.schema, X)
        if values.name not in names:
            raise ValueError(f"The model does not use the column {values.name!r}.")
        return preprocessor.schema.columns[names.index(values.name)]
    if values.dtype.kind in "biuf":
        return Column(values.name, "number")
    return Schema.of(values.to_frame()).columns[0]


def _input_names(schema: Schema | None, X: Any) -> list[Any]:
    """A model that was fitted to names takes a frame's columns by name, and others in order."""
    if schema is not None and schema.columns and hasattr(X, "columns"):
        return [column.name for column in schema.columns]
    return names_of(X)


def importances_of(model: Any, X: Any) -> pd.Series:
    """Return each column's share, the largest first. A linear model needs X's rows to shuffle."""
    estimator, preprocessor = parts_of(model)
    if preprocessor is not None and preprocessor.steps is not None:
        raise ValueError("A Pipeline's steps hide which columns matter. Name them, or give y.")
    if hasattr(type(model), "feature_importances_") and not is_linear(estimator):
        shares = model.feature_importances_
    else:
        rows = X if preprocessor is None else preprocessor.transform(X)
        rows = np.asarray(rows, float) if hasattr(rows, "columns") else rows
        shares = shuffle_importances(estimator, preprocessor, Resources(estimator.n_jobs), rows)
    names = _input_names(None if preprocessor is None else preprocessor.schema, X)
    return pd.Series(shares, pd.Index(names, dtype=object)).sort_values(ascending=False)


def draw_importances(shares: pd.Series, ax: Any) -> Any:
    """Draw a bar for each share, the first on top."""
    shares = shares.iloc[::-1]
    ax.barh(range(len(shares)), shares, height=0.7)
    ax.set_yticks(range(len(shares)), list(map(as_text, shares.index)))
    show_shares(ax.xaxis)
    ax.set_xlabel("Share of the influence on predictions")
    return ax
