"""A model's feature importances, by the user's columns, and their bar chart."""

from typing import Any

import numpy as np
import pandas as pd

from mercer.inspection.importances import shuffle_importances
from mercer.io.models import parts_of
from mercer.reports.axes import as_text, show_shares
from mercer.runtime.resources import Resources
from mercer.tables.preprocessor import is_linear
from mercer.tables.schema.frames import column_labels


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
    names = column_labels(X) if preprocessor is None else preprocessor.schema.input_names(X)
    return pd.Series(shares, pd.Index(names, dtype=object)).sort_values(ascending=False)


def draw_importances(shares: pd.Series, ax: Any) -> Any:
    """Draw a bar for each share, the first on top."""
    shares = shares.iloc[::-1]
    ax.barh(range(len(shares)), shares, height=0.7)
    ax.set_yticks(range(len(shares)), list(map(as_text, shares.index)))
    show_shares(ax.xaxis)
    ax.set_xlabel("Share of the influence on predictions")
    return ax
