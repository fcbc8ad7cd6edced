"""The commands that use a saved model: ``predict``, ``evaluate``, ``inspect`` and ``export``."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score

from mercer.cli import explaining, scores, summary
from mercer.cli.arguments import UsageError
from mercer.cli.printing import say, show
from mercer.cli.sources import choices_of, cluster_of, read_options, rereadable
from mercer.io import models
from mercer.io.files import OPENERS, check_destination, writing
from mercer.io.tables import csv_text
from mercer.io.tables.datasets import find_column
from mercer.io.tables.inputs import Batch, Inputs
from mercer.io.tables.origin import read_targets
from mercer.io.tables.parquet import Piece, pieces_of
from mercer.io.tables.reading import FORMATS, format_of
from mercer.io.tables.text_table import places
from mercer.preparation.columns import Column
from mercer.preparation.doubts import settled_columns
from mercer.runtime.cluster import shared, spread
from mercer.tuning.class_scores import scores_by_class
from mercer.tuning.prediction_sets import labels_and_scores

_CELLS_TO_SCORE = 2**24
"""Many at a time, since a total may sum up rows that are far above it."""


def _load(options: Namespace) -> tuple[Any, Inputs]:
    model = models.load(options.model)
    if options.interval and not hasattr(model, "predict_interval"):
        raise UsageError("--interval needs a regression model made by mercer fit, or by Tuned.")
    models.parts_of(model)[0].set_params(n_jobs=options.jobs)
    return model, Inputs(model, choices_of(options))


def _batches(
    inputs: Inputs, options: Namespace, as_text: list[str], n_cells: int = 0
) -> Iterator[Batch]:
    is_empty = True
    with rereadable(options.data) as path:
        for batch in inputs.stream(path, read_options(options), as_text, n_cells):
            is_empty, lines = False, batch.frame.index
            if lines[-1] - lines[0] >= len(lines) and vars(options).get("copy") == []:
                message = "Empty rows get no prediction. To align the others, --copy a column."
                warnings.warn(message, stacklevel=1)
            if batch.is_data is not None:
                warnings.warn(
                    f"Totals are left out ({places(lines[~batch.is_data])}).", stacklevel=1
                )
            yield batch
    if is_empty:
        raise ValueError(f"{options.data} has no rows of data.")


def _answers(model: Any, X: Any, coverage: float | None, targets: list[Any]) -> dict[str, Any]:
    """Return the output's columns, from one pass through the kernel."""
    estimator, _ = models.parts_of(model)
    link = estimator.fitted_.link
    if hasattr(model, "predict_proba") and not link.file_order and link.threshold is None:
        chances = model.predict_proba(X)
        answers = {"prediction": estimator.classes_[chances.argmax(axis=1)]}
    elif coverage:
        predictions, lower, upper = model.predict_with_interval(X, coverage)
        answers = {"prediction": predictions, "lower": lower, "upper": upper}
    else:
        answers = {"prediction": model.predict(X)}
        chances = model.predict_proba(X) if hasattr(model, "predict_proba") else None
    if is_classifier(estimator) and chances is not None:
        names = (f"probability_{label}" for label in estimator.classes_)
        return answers | dict(zip(names, chances.T, strict=True))
    tables = {name: values.reshape(len(values), -1) for name, values in answers.items()}
    count = tables["prediction"].shape[1]
    endings = [f"_{name}" for name in targets or range(1, count + 1)] if count > 1 else [""]
    return {name + end: tables[name][:, k] for k, end in enumerate(endings) for name in tables}


@dataclass(frozen=True)
class _Job:
    """Turns rows into the output's header, a line for each, and their count."""

    model: Any
    inputs: Inputs
    coverage: float | None
    copied: list[str]

    def of_batch(self, batch: Batch) -> tuple[bytes, bytes, int]:
        targets = [target.name for target in self.inputs.origin.targets]
        names = [find_column(name, batch.frame.columns) for name in self.copied]
        answers = _answers(self.model, batch.X, self.coverage, targets)
        if batch.is_data is not None:  # A total keeps its line, which stays empty.
            rows = np.where(batch.is_data, batch.is_data.cumsum() - 1, -1)
            answers = {name: pd.Series(values).reindex(rows) for name, values in answers.items()}
        columns = [*(batch.frame[name] for name in names), *answers.values()]
        return csv_text.header([*names, *answers]), csv_text.lines(columns), len(batch.frame)

    def of_piece(self, piece: Piece) -> list[tuple[bytes, bytes, int]]:
        return [self.of_batch(self.inputs.batch(chunk)) for chunk in piece.chunks() if len(chunk)]


def _on_cluster(client: Any, job: _Job, options: Namespace) -> Iterator[tuple[bytes, bytes, int]]:
    """Yield what the workers make of each piece of the data, in order."""
    if options.data == "-" or format_of(options.data, read_options(options)) != "parquet":
        raise UsageError("With --scheduler, predict reads a Parquet file or a folder of them.")
    if not (pieces := pieces_of(options.data)):
        raise ValueError(f"{options.data} has no rows of data.")
    early, due = {}, 0
    for position, parts in spread(client, _Job.of_piece, shared(client, job), pieces):
        early[position] = parts
        while due in early:
            yield from early.pop(due)
            due += 1


def predict(options: Namespace) -> None:
    """Write a line for each row of the data."""
    output = None if options.output == "-" else options.output
    if output:
        check_destination(output, options.data, options.model)
        if Path(output).suffix.lower() in (".json", ".tsv", *FORMATS, *OPENERS):
            raise UsageError(f"predict writes plain CSV, so {output} would be misnamed. Use .csv.")
    (model, inputs), n_rows = _load(options), 0
    job = _Job(model, inputs, options.interval, options.copy)
    destination = writing(output) if output else nullcontext(sys.stdout.buffer)
    with cluster_of(options) as client, destination as stream, settled_columns():
        parts = map(job.of_batch, _batches(inputs, options, options.copy))
        for header, lines, count in _on_cluster(client, job, options) if client else parts:
            stream.write(lines if n_rows else header + lines)
            n_rows += count
    if output and not options.quiet:
        say(f"Wrote {n_rows:,} predictions to {output}.")


def _target_columns(
    model: Any, inputs: Inputs, frame: Any, options: Namespace
) -> tuple[Column, ...]:
    estimator, _ = models.parts_of(model)
    known = inputs.origin.targets
    names = (
        options.target or [str(target.name) for target in known] or ["label"] * ("label" in frame)
    )
    if not names:
        raise UsageError("Say which column holds the true values, with --target.")
    if len(names) != (len(estimator.model_.intercept) if is_regressor(estimator) else 1):
        raise UsageError("--target must name each of the model's targets.")
    is_text = is_classifier(estimator) and estimator.classes_.dtype.kind not in "biuf"
    plain = Column("", "category", tuple(estimator.classes_)) if is_text else Column("", "number")
    return tuple(
        replace(
            target,
            name=find_column(name, frame.columns),
            missing=(*target.missing, *options.missing),
        )
        for name, target in zip(names, known or [plain] * len(names), strict=True)
    )


def _regression_scores(actual: Any, predicted: Any, ends: Any) -> dict[str, Any]:
    result = {"r2": r2_score(actual, predicted) if len(actual) > 1 else np.nan}
    result |= scores.errors(actual, predicted)
    if ends.any():
        lower, upper = ends[..., 0], ends[..., 1]
        result["coverage"] = np.mean((lower <= actual) & (actual <= upper))
        result["interval_width"] = np.mean(upper - lower)
    return result


def _class_scores(model: Any, actual: Any, predicted: Any, rankings: Any) -> dict[str, Any]:
    result: dict[str, Any] = scores.accuracies(actual, predicted)
    if hasattr(model, "predict_proba"):
        chances = (rankings * (actual[:, None] == model.classes_)).sum(axis=1)
        result["log_loss"] = -np.log(chances.clip(1e-15)).mean()
    if is_classifier(model):
        result["class_scores"] = scores_by_class(actual, predicted, model.classes_, rankings)
    return result


def _rankings(model: Any, X: Any) -> Any:
    """Return each class's probability, or else its score."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    estimator, preparation = models.parts_of(model)
    return labels_and_scores(estimator, X if preparation is None else preparation.transform(X))[1]


def _outcomes(model: Any, X: Any, y: Any, is_known: Any, coverage: float | None) -> list[Any]:
    """Return the targets, the predictions, and each row's interval or rankings of the classes."""
    if coverage:
        predicted, *ends = (each[is_known] for each in model.predict_with_interval(X, coverage))
        extra = np.stack(ends, axis=-1).reshape(*y.shape, 2)
    else:
        predicted, extra = model.predict(X)[is_known], np.zeros(len(y))
        if is_classifier(model):
            extra = _rankings(model, X)[is_known]
    return [y, predicted.reshape(y.shape), extra]


def evaluate(options: Namespace) -> None:
    """Compare a model's predictions with a file's own targets."""
    (model, inputs), parts, n_rows = _load(options), [], 0
    as_text = [str(target.name) for target in inputs.origin.targets if target.kind == "category"]
    with settled_columns():
        for batch in _batches(inputs, options, as_text, _CELLS_TO_SCORE):
            frame = batch.frame if batch.is_data is None else batch.frame[batch.is_data]
            y, is_known = read_targets(_target_columns(model, inputs, frame, options), frame)
            parts.append(_outcomes(model, batch.X, y, is_known, options.interval))
            n_rows += len(is_known)
    actual, predicted, extra = map(np.concatenate, zip(*parts, strict=True))
    if not len(actual):
        raise ValueError(f"No row of {options.data} has a target.")
    if is_classifier(model) and (unknown := set(actual.tolist()) - set(model.classes_.tolist())):
        say(f"warning: the model has no class for {sorted(unknown)[:5]}, so those rows are wrong.")
    result: dict[str, Any] = {"rows": len(actual), "rows_without_target": n_rows - len(actual)}
    if is_regressor(model):
        result |= _regression_scores(actual, predicted, extra)
    else:
        result |= _class_scores(model, actual, predicted, extra)
    show(result, scores.sections(result), options.json)


def inspect(options: Namespace) -> None:
    """Describe a saved model."""
    model = models.load(options.model)
    result = summary.describe(model)
    result |= explaining.explain(model, result["targets"])
    show(result, summary.sections(result) + summary.note_sections(result["notes"]), options.json)


def export(options: Namespace) -> None:
    """Write a saved model for other software."""
    check_destination(options.output, options.model)
    models.export(models.load(options.model), options.output, options.format, options.interval)
