"""The columns that ``mercer predict`` writes, and its count of unfamiliar rows."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor

from mercer.io import models
from mercer.runtime.threads import computing
from mercer.table_models.calibration import place
from mercer.tables.preprocessor import take_rows

_MAX_CHECKED_ROWS = 10_000
_SAMPLED_ROWS = 1000
"""Of a larger batch only a sample is checked, since that can cost more than to predict."""


class Count(NamedTuple):
    """How many rows were checked, and how many of those were unfamiliar."""

    checked: int
    unfamiliar: int


def _class_columns(model: Any, X: Any, options: Namespace) -> dict[str, Any]:
    estimator, _ = models.parts_of(model)
    labels = estimator.classes_
    link = estimator.link_
    probabilities = model.predict_proba(X) if hasattr(model, "predict_proba") else None
    if probabilities is not None and not link.file_order and link.threshold is None:
        columns = {"prediction": labels[probabilities.argmax(axis=1)]}
    else:
        columns = {"prediction": model.predict(X)}
    if probabilities is not None:
        columns |= zip((f"probability_{label}" for label in labels), probabilities.T, strict=True)
    if options.set:
        sets = model.predict_set(X, options.set, options.by_class).astype(int)
        columns |= zip((f"in_set_{label}" for label in labels), sets.T, strict=True)
    return columns


def _number_columns(model: Any, X: Any, options: Namespace, targets: list[Any]) -> dict[str, Any]:
    levels: dict[str, float] = {}
    if options.interval:
        levels |= zip(("lower", "upper"), model.interval_levels(options.interval), strict=True)
    levels |= {f"quantile_{level}": level for level in options.quantiles}
    if levels:
        predictions, quantiles = model.predict_with_quantiles(X, list(levels.values()))
        answers = {"prediction": predictions}
        answers |= zip(levels, np.moveaxis(quantiles, -1, 0), strict=True)
    else:
        answers = {"prediction": model.predict(X)}
    tables = {name: values.reshape(len(values), -1) for name, values in answers.items()}
    count = tables["prediction"].shape[1]
    names = targets if len(targets) == count else range(1, count + 1)
    estimator, _ = models.parts_of(model)
    if is_regressor(estimator) and estimator.sorts_scores:
        names = estimator.quantile
    endings = [f"_{name}" for name in names] if count > 1 else [""]
    return {name + end: tables[name][:, k] for k, end in enumerate(endings) for name in tables}


def _count_unfamiliar(model: Any, X: Any) -> Count:
    if getattr(model, "neighbourhood_", None) is None:
        return Count(0, 0)
    if X.shape[0] > _MAX_CHECKED_ROWS:
        X = take_rows(X, np.random.default_rng(0).permutation(X.shape[0])[:_SAMPLED_ROWS])
    estimator, preprocessor = models.parts_of(model)
    assert preprocessor is not None
    # The predictions have already warned of these cells.
    rows = preprocessor.for_training(preprocessor.schema.encode(X, checks=False))
    with computing():
        novelty = place(estimator, model.neighbourhood_, rows).remoteness
    return Count(len(novelty), int(np.count_nonzero(novelty)))


def answers(
    model: Any, X: Any, options: Namespace, targets: list[Any]
) -> tuple[dict[str, Any], Count]:
    """Return the output's columns by name, and the count of unfamiliar rows."""
    if is_classifier(model):
        columns = _class_columns(model, X, options)
    else:
        columns = _number_columns(model, X, options, targets)
    if not options.unfamiliar:
        return columns, _count_unfamiliar(model, X)
    flags = model.is_unfamiliar(X).astype(int)
    return columns | {"unfamiliar": flags}, Count(len(flags), int(flags.sum()))


def describe_count(count: Count, n_rows: int, is_marked: bool) -> str:
    """Say how many of a file's rows were unfamiliar."""
    rows = f"{count.checked:,} rows" if count.checked == n_rows else f"{count.checked:,} checked"
    text = f"Unlike the training data: {count.unfamiliar:,} of {rows}."
    if count.unfamiliar and not is_marked:
        text += " Add --unfamiliar to mark them."
    return text
