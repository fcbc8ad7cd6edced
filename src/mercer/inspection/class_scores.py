"""How well each class is told from the others."""

from typing import Any, TypedDict

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.search.scoring import area_under_curve
from mercer.table_models.table_model import TableModel


class ClassScores(TypedDict):
    """A share of no rows is NaN."""

    rows: int
    predicted: int
    precision: float
    recall: float
    auc: float


def scores_by_class(
    actual: Any, predicted: Any, classes: Any, rankings: Floats | None
) -> dict[Any, ClassScores]:
    """``rankings`` has a column of probabilities or scores for each class."""
    result = {}
    for code, label in enumerate(classes.tolist()):
        is_member, is_named = actual == label, predicted == label
        n_rows, n_named = int(is_member.sum()), int(is_named.sum())
        n_hits = int((is_member & is_named).sum())
        auc = np.nan
        if rankings is not None and 0 < n_rows < len(actual):
            auc = area_under_curve(rankings[:, [code]], is_member, [True], np.ones(len(actual)))
        result[label] = ClassScores(
            rows=n_rows,
            predicted=n_named,
            precision=n_hits / n_named if n_named else np.nan,
            recall=n_hits / n_rows if n_rows else np.nan,
            auc=auc,
        )
    return result


def held_out_scores(model: TableModel, actual: Any) -> dict[Any, ClassScores]:
    """Score a classifier's ``out_of_fold_``, given the true classes of its ``held_out_rows_``."""
    rankings = model.out_of_fold_proba_
    if rankings is None:
        rankings = model.out_of_fold_scores_
    return scores_by_class(actual, model.out_of_fold_, model.classes_, rankings)
