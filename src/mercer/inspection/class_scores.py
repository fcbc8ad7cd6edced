"""Precision, recall and ROC AUC of each class against the rest."""

from typing import Any, TypedDict

import numpy as np

from mercer.estimators.common.roc import area_under_curve
from mercer.runtime.arrays import Floats


class ClassScores(TypedDict):
    """One class's counts and scores. A share of no rows is NaN."""

    rows: int
    predicted: int
    precision: float
    recall: float
    auc: float


def scores_by_class(
    actual: Any, predicted: Any, classes: Any, rankings: Floats | None
) -> dict[Any, ClassScores]:
    """Return each class's scores. ``rankings`` are probabilities or scores, (n_rows, n_classes)."""
    result = {}
    for code, label in enumerate(classes.tolist()):
        is_member, is_predicted = actual == label, predicted == label
        n_found = np.count_nonzero(is_member & is_predicted)
        precision, recall = (n_found / (each.sum() or np.nan) for each in (is_predicted, is_member))
        auc = np.nan
        if rankings is not None and is_member.any() and not is_member.all():
            auc = area_under_curve(
                rankings[:, code], is_member, [False, True], np.ones(len(actual))
            )
        result[label] = ClassScores(
            rows=int(is_member.sum()),
            predicted=int(is_predicted.sum()),
            precision=float(precision),
            recall=float(recall),
            auc=auc,
        )
    return result


def held_out_scores(model: Any, actual: Any) -> dict[Any, ClassScores]:
    """Return the scores of a classifier's ``out_of_fold_``, given its held-out rows' classes."""
    rankings = model.out_of_fold_proba_
    if rankings is None:
        rankings = model.out_of_fold_scores_
    return scores_by_class(actual, model.out_of_fold_, model.classes_, rankings)
