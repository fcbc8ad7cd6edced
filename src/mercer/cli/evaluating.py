"""The command ``evaluate``."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score, recall_score

from mercer.cli.applying import labelled_batches, load_for
from mercer.cli.arguments import UsageError
from mercer.cli.printing import say, show
from mercer.inspection import scores
from mercer.inspection.class_scores import scores_by_class
from mercer.inspection.sections import number
from mercer.io import models
from mercer.table_models.default_models import d2_score, log_link_power
from mercer.tables.schema.ambiguities import fixed_columns
from mercer.tables.targets import as_numbers


def _regression_scores(actual: Any, predicted: Any, ends: Any | None) -> dict[str, Any]:
    result = {"r2": r2_score(actual, predicted) if len(actual) > 1 else np.nan}
    result |= scores.errors(actual, predicted)
    if ends is not None:
        lower, upper = np.moveaxis(ends, -1, 0)
        result["coverage"] = np.mean((lower <= actual) & (actual <= upper))
        result["below_interval"] = np.mean(actual < lower)
        result["above_interval"] = np.mean(actual > upper)
        result["interval_width"] = np.mean(upper - lower)
    return result


def _class_scores(model: Any, actual: Any, predicted: Any, rankings: Any) -> dict[str, Any]:
    # As codes, since the file may have labels that scikit-learn would take for a regression's.
    labels = np.concatenate([actual, predicted], dtype=object)
    codes, guesses = pd.factorize(labels)[0].reshape(2, -1)
    result: dict[str, Any] = {
        "accuracy": accuracy_score(codes, guesses),
        "baseline_accuracy": np.bincount(codes).max() / len(codes),
        "balanced_accuracy": recall_score(codes, guesses, labels=np.unique(codes), average="macro"),
    }
    if hasattr(model, "predict_proba"):
        probabilities = (rankings * (actual[:, None] == model.classes_)).sum(axis=1)
        result["log_loss"] = -np.log(probabilities.clip(1e-15)).mean()
    if is_classifier(model):
        result["class_scores"] = scores_by_class(actual, predicted, model.classes_, rankings)
    return result


def _rankings(model: Any, X: Any) -> Any:
    """Return each class's probability, or else its score."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    estimator, preprocessor = models.parts_of(model)

    def scores(rows: Any) -> Any:
        return estimator.labels_and_scores(rows)[1]

    return scores(X) if preprocessor is None else preprocessor.answer(X, scores)


def _outcomes(model: Any, X: Any, y: Any, is_known: Any, coverage: float | None) -> list[Any]:
    """Return the targets, the predictions, and each row's interval or rankings of the classes."""
    if coverage:
        predicted, *ends = (each[is_known] for each in model.predict_with_interval(X, coverage))
        extra = np.stack(ends, axis=-1).reshape(*y.shape, 2)
    else:
        predicted = model.predict(X)[is_known]
        extra = np.zeros(len(y))
        if is_classifier(model):
            extra = _rankings(model, X)[is_known]
    return [y, as_numbers(predicted).reshape(y.shape), as_numbers(extra)]


def evaluate(options: Namespace) -> None:
    """Compare a model's predictions with a file's own targets."""
    model, inputs = load_for(options)
    parts = []
    sets = []
    n_rows = 0
    if is_regressor(model) and models.parts_of(model)[0].sorts_scores:
        raise UsageError("evaluate scores one prediction of a target, not a list of quantiles.")
    with fixed_columns():
        for X, y, is_known in labelled_batches(model, inputs, options):
            parts.append(_outcomes(model, X, y, is_known, options.interval))
            if options.set:
                sets.append(model.predict_set(X, options.set, options.by_class)[is_known])
            n_rows += len(is_known)
    actual, predicted, extra = map(np.concatenate, zip(*parts, strict=True))
    if is_classifier(model) and (unknown := set(actual.tolist()) - set(model.classes_.tolist())):
        say(f"warning: the model has no class for {sorted(unknown)[:5]}, so those rows are wrong.")
    result: dict[str, Any] = {"rows": len(actual), "rows_without_target": n_rows - len(actual)}
    if is_regressor(model):
        result |= _regression_scores(actual, predicted, extra if options.interval else None)
        if power := log_link_power(model):
            result[f"d2_{model.loss}"] = d2_score(actual, predicted, power)
    else:
        result |= _class_scores(model, actual, predicted, extra)
    if sets:
        members = np.vstack(sets)
        result["coverage"] = (members & (actual[:, None] == model.classes_)).any(axis=1).mean()
        result["set_size"] = members.sum(axis=1).mean()
    totals = {name: value for name, value in result.items() if name != "class_scores"}
    rows = [[name.replace("_", " "), number(value)] for name, value in totals.items()]
    by_class = [scores.class_section(result["class_scores"])] if is_classifier(model) else []
    show(result, [("Scores", rows), *by_class], options.json)
