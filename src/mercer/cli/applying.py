"""What ``predict`` and ``evaluate`` share: loading a model, and reading rows for it."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from mercer.cli.arguments import UsageError
from mercer.cli.sources import choices_of, read_options, rereadable
from mercer.io import models
from mercer.io.tables.inputs import Batch, Inputs
from mercer.io.tables.names import find_column
from mercer.io.tables.origin import read_targets
from mercer.tables.schema.ambiguities import fixed_columns
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.columns import Column
from mercer.tables.schema.messages import places
from mercer.tables.schema.number_columns import NumberColumn
from mercer.tables.wrapped import take_rows

_NEEDS = {
    "interval": ("predict_interval", "regression model"),
    "quantiles": ("predict_quantiles", "regression model"),
    "set": ("predict_set", "classifier"),
    "unfamiliar": ("is_unfamiliar", "model"),
    "explain": ("explain", "model"),
    "calibrate": ("calibrate", "model"),
}
"""The method that each option calls, and what has it."""


def load_for(options: Namespace) -> tuple[Any, Inputs]:
    """Return the model, calibrated if that is asked for, and the reader of its rows."""
    model = models.load(options.model)
    for option, (method, kind) in _NEEDS.items():
        if vars(options).get(option) and not hasattr(model, method):
            raise UsageError(f"--{option} needs a {kind} made by mercer fit, or by Tuned.")
    if options.by_class and not options.set:
        raise UsageError("--by-class says how sets cover, so it needs --set.")
    models.parts_of(model)[0].set_params(n_jobs=options.jobs)
    inputs = Inputs(model, choices_of(options))
    if options.calibrate:
        _calibrate(model, inputs, Namespace(**vars(options) | {"data": options.calibrate}))
    return model, inputs


def _calibrate(model: Any, inputs: Inputs, options: Namespace) -> None:
    """Set the intervals or sets by the rows of the data that have a target."""
    if not (options.interval or options.set or vars(options).get("quantiles")):
        raise UsageError("--calibrate changes only intervals, quantiles and sets. Ask for one.")
    parts = []
    targets = []
    for X, y, is_known in labelled_batches(model, inputs, options):
        parts.append(take_rows(X, np.flatnonzero(is_known)))
        targets.append(y)
    if isinstance(parts[0], pd.DataFrame):
        X = pd.concat(parts)
    else:
        X = sparse.vstack(list(map(sparse.csr_array, parts)))
    with fixed_columns():
        model.calibrate(X, np.concatenate(targets))


def batches(
    inputs: Inputs, options: Namespace, as_text: list[str], is_labelled: bool = False
) -> Iterator[Batch]:
    """Yield the data's rows, and warn of those that get no prediction."""
    with rereadable(options.data) as path:
        for batch in inputs.stream(path, read_options(options), as_text, is_labelled):
            if batch.is_data is not None:
                where = places(batch.frame.index[~batch.is_data])
                warnings.warn(f"Totals are left out ({where}).", stacklevel=1)
            yield batch


def _target_columns(
    model: Any, inputs: Inputs, frame: Any, options: Namespace
) -> tuple[Column, ...]:
    estimator, _ = models.parts_of(model)
    known = inputs.origin.targets
    names = options.target or [str(target.name) for target in known]
    if not names and "label" in frame:
        names = ["label"]
    if not names:
        raise UsageError("Say which column holds the true values, with --target.")
    has_score_per_target = is_regressor(estimator) and not estimator.sorts_scores
    if len(names) != (len(estimator.model_.intercept) if has_score_per_target else 1):
        raise UsageError("--target must name each of the model's targets.")
    is_text = is_classifier(estimator) and estimator.classes_.dtype.kind not in "biuf"
    plain = CategoryColumn("", tuple(estimator.classes_)) if is_text else NumberColumn("")
    return tuple(
        replace(
            target,
            name=find_column(name, frame.columns),
            missing=(*target.missing, *options.missing),
        )
        for name, target in zip(names, known or [plain] * len(names), strict=True)
    )


def labelled_batches(
    model: Any, inputs: Inputs, options: Namespace
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield rows, the targets that they have, and which have one."""
    as_text = [str(target.name) for target in inputs.origin.targets if target.is_text]
    has_targets = False
    with fixed_columns():
        for batch in batches(inputs, options, as_text, is_labelled=True):
            frame = batch.frame if batch.is_data is None else batch.frame[batch.is_data]
            y, is_known = read_targets(_target_columns(model, inputs, frame, options), frame)
            has_targets |= bool(len(y))
            yield batch.X, y, is_known
    if not has_targets:
        raise ValueError(f"No row of {options.data} has a target.")
