"""How a model uses its columns, as plain data and as sections to print."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mercer.inspection.sections import Section, number
from mercer.tables.preprocessor import Preprocessor

_WIDEST = 100_000
_MAX_TERMS = 60
_MAX_SCORES = 8
_MAX_IMPORTANCES = 12


def _score_names(model: Any, targets: list[Any], n_scores: int) -> list[str]:
    if is_classifier(model):
        return list(map(str, model.classes_[-n_scores:]))
    if len(targets) == n_scores:
        return list(map(str, targets))
    return [f"target {k + 1}" for k in range(n_scores)]


def _has_readable_coefficients(model: Any, estimator: Any) -> bool:
    """Say whether the model is linear, with few scores, and none for pairs of classes."""
    link = estimator.fitted_.link
    has_pairs = link is not None and link.scheme == "one_vs_one" and len(link.is_present) > 2
    return (
        hasattr(model, "coef_") and not has_pairs and len(np.atleast_2d(model.coef_)) <= _MAX_SCORES
    )


def describe(
    model: Any, estimator: Any, preprocessor: Preprocessor, targets: list[Any]
) -> dict[str, Any]:
    """Return a table model's coefficients if it is linear, and otherwise its importances."""
    if estimator.model_.width > _WIDEST:
        return {}
    if _has_readable_coefficients(model, estimator):
        coef = np.atleast_2d(model.coef_)
        terms = preprocessor.schema.feature_names
        names = _score_names(model, targets, len(coef))
        return {
            "coefficients": {
                name: dict(zip(terms, row.tolist(), strict=True))
                for name, row in zip(names, coef, strict=True)
            },
            "intercepts": dict(zip(names, np.ravel(model.intercept_).tolist(), strict=True)),
        }
    shares = getattr(model, "feature_importances_", None)
    if shares is None:
        return {}
    table = preprocessor.schema
    names = [str(column.name) for column in table.columns] or table.feature_names
    return {"importances": {names[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable")}}


def _coefficient_section(summary: dict[str, Any]) -> Section:
    columns = summary["coefficients"].values()
    terms = list(next(iter(columns)))
    heading = "Coefficients, in the data's units"
    if "classes" in summary:
        heading = "Coefficients of each class's score, in the data's units"
    if len(terms) > _MAX_TERMS:
        heading += f" (the {_MAX_TERMS} largest of {len(terms):,})"
        terms.sort(key=lambda term: -max(abs(column[term]) for column in columns))
    rows = [
        ["", *summary["coefficients"]],
        ["(intercept)", *map(number, summary["intercepts"].values())],
        *([term, *(number(column[term]) for column in columns)] for term in terms[:_MAX_TERMS]),
    ]
    return heading, rows


def sections(summary: dict[str, Any]) -> list[Section]:
    """Return the sections to print for the result of ``describe``."""
    if "coefficients" in summary:
        return [_coefficient_section(summary)]
    shares = list(summary.get("importances", {}).items())[:_MAX_IMPORTANCES]
    rows = [[name, f"{share:.1%}"] for name, share in shares if share]
    return [("The columns that move the predictions most", rows)] if rows else []
