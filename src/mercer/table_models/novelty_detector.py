"""A one-class SVM on a raw table, with gamma tuned to flag few normal rows."""

from typing import Any

import numpy as np

from mercer.table_models.pipeline import TablePipeline
from mercer.tables.preprocessor import ReadingConfig

_MAX_HALVINGS = 6


def fit_novelty_detector(
    estimator: Any, X: Any, config: ReadingConfig, tunes_gamma: bool
) -> TablePipeline:
    """Return a fitted one-class SVM, whose gamma is halved until it has few support vectors.

    Only a support vector would be flagged if it were held out, so they bound the false alarms.
    """
    n_rows = X.shape[0]
    y = np.zeros(n_rows)
    model = TablePipeline(estimator, config).fit(X, y)
    for _ in range(_MAX_HALVINGS if tunes_gamma and estimator.kernel_traits.decays else 0):
        if len(model.estimator_.support_) <= 1.5 * estimator.nu * n_rows:
            break
        estimator.set_params(gamma=model.estimator_.gamma_ / 2)
        model.fit(X, y)
    share = len(model.estimator_.support_) / n_rows
    model.notes_ = [
        *model.preprocessor_.schema.notes,
        f"About {100 * estimator.nu:.3g}% of the training rows are flagged as novel, and roughly "
        f"{share:.0%} of new rows like them will be. Choose another share with --set nu=SHARE.",
    ]
    return model
