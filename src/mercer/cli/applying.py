"""The commands that use a saved model: ``predict``, ``evaluate``, ``inspect`` and ``export``."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score

from mercer.cli import explaining, scores, summary
from mercer.cli.answers import Count, Request, answers, describe_count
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
from mercer.tuning.prepared import take_rows

_CELLS_TO_SCORE = 2**24
"""Many at a time, since a total may sum up rows that are far above it."""
_NEEDS = {
    "interval": ("predict_interval", "regression model"),
    "quantiles": ("predict_quantiles", "regression model"),
    "set": ("predict_set", "classifier"),
    "unfamiliar": ("is_unfamiliar", "model"),
    "calibrate": ("calibrate", "model"),
}
"""The method that each option calls, and what has it."""


def _load(options: Namespace) -> tuple[Any, Inputs]:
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
    for X, y, is_known in _labelled_batches(model, inputs, options):
        parts.append(take_rows(X, np.flatnonzero(is_known)))
        targets.append(y)
    if isinstance(parts[0], pd.DataFrame):
        X = pd.concat(parts)
    else:
        X = sparse.vstack(list(map(sparse.csr_array, parts)))
    with settled_columns():
        model.calibrate(X, np.concatenate(targets))


def _batches(
    inputs: Inputs, options: Namespace, as_text: list[str], n_cells: int = 0
) -> Iterator[Batch]:
    is_empty = True
    with rereadable(options.data) as path:
        for batch in inputs.stream(path, read_options(options), as_text, n_cells):
            is_empty = False
            lines = batch.frame.index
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


class _Part(NamedTuple):
    """The output for a batch of rows."""

    header: bytes
    lines: bytes
    n_rows: int
    unfamiliar: Count


@dataclass(frozen=True)
class _Job:
    """Turns rows into output."""

    model: Any
    inputs: Inputs
    request: Request
    copied: list[str]

    def of_batch(self, batch: Batch) -> _Part:
        targets = [target.name for target in self.inputs.origin.targets]
        names = [find_column(name, batch.frame.columns) for name in self.copied]
        found, count = answers(self.model, batch.X, self.request, targets)
        if batch.is_data is not None:  # A total keeps its line, which stays empty.
            rows = np.where(batch.is_data, batch.is_data.cumsum() - 1, -1)
            found = {name: pd.Series(values).reindex(rows) for name, values in found.items()}
        lines = csv_text.lines([*(batch.frame[name] for name in names), *found.values()])
        return _Part(csv_text.header([*names, *found]), lines, len(batch.frame), count)

    def of_piece(self, piece: Piece) -> list[_Part]:
        return [self.of_batch(self.inputs.batch(chunk)) for chunk in piece.chunks() if len(chunk)]


def _on_cluster(client: Any, job: _Job, options: Namespace) -> Iterator[_Part]:
    """Yield what the workers make of each piece of the data, in order."""
    if options.data == "-" or format_of(options.data, read_options(options)) != "parquet":
        raise UsageError("With --scheduler, predict reads a Parquet file or a folder of them.")
    if not (pieces := pieces_of(options.data)):
        raise ValueError(f"{options.data} has no rows of data.")
    early = {}
    due = 0
    for position, parts in spread(client, _Job.of_piece, shared(client, job), pieces):
        early[position] = parts
        while due in early:
            yield from early.pop(due)
            due += 1


def predict(options: Namespace) -> None:
    """Write a line for each row of the data."""
    output = None if options.output == "-" else options.output
    if output:
        check_destination(output, *filter(None, (options.data, options.model, options.calibrate)))
        if Path(output).suffix.lower() in (".json", ".tsv", *FORMATS, *OPENERS):
            raise UsageError(f"predict writes plain CSV, so {output} would be misnamed. Use .csv.")
    model, inputs = _load(options)
    request = Request(
        interval=options.interval,
        quantiles=options.quantiles,
        set_coverage=options.set,
        by_class=options.by_class,
        marks_unfamiliar=options.unfamiliar,
    )
    job = _Job(model, inputs, request, options.copy)
    n_rows = 0
    counts = []
    destination = writing(output) if output else nullcontext(sys.stdout.buffer)
    with cluster_of(options) as client, destination as stream, settled_columns():
        parts = map(job.of_batch, _batches(inputs, options, options.copy))
        for part in _on_cluster(client, job, options) if client else parts:
            stream.write(part.lines if n_rows else part.header + part.lines)
            n_rows += part.n_rows
            counts.append(part.unfamiliar)
    if output and not options.quiet:
        say(f"Wrote {n_rows:,} predictions to {output}.")
    count = Count(*map(sum, zip(*counts, strict=True)))
    if count.checked and (output or count.unfamiliar) and not options.quiet:
        say(describe_count(count, n_rows, options.unfamiliar))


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
    has_score_per_target = is_regressor(estimator) and not estimator.sorts_scores
    if len(names) != (len(estimator.model_.intercept) if has_score_per_target else 1):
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


def _labelled_batches(
    model: Any, inputs: Inputs, options: Namespace
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield rows, the targets that they have, and which have one."""
    as_text = [str(target.name) for target in inputs.origin.targets if target.kind == "category"]
    has_targets = False
    with settled_columns():
        for batch in _batches(inputs, options, as_text, _CELLS_TO_SCORE):
            frame = batch.frame if batch.is_data is None else batch.frame[batch.is_data]
            y, is_known = read_targets(_target_columns(model, inputs, frame, options), frame)
            has_targets |= bool(len(y))
            yield batch.X, y, is_known
    if not has_targets:
        raise ValueError(f"No row of {options.data} has a target.")


def _regression_scores(actual: Any, predicted: Any, ends: Any) -> dict[str, Any]:
    result = {"r2": r2_score(actual, predicted) if len(actual) > 1 else np.nan}
    result |= scores.errors(actual, predicted)
    if ends.any():
        lower = ends[..., 0]
        upper = ends[..., 1]
        result["coverage"] = np.mean((lower <= actual) & (actual <= upper))
        result["below_interval"] = np.mean(actual < lower)
        result["above_interval"] = np.mean(actual > upper)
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
        predicted = model.predict(X)[is_known]
        extra = np.zeros(len(y))
        if is_classifier(model):
            extra = _rankings(model, X)[is_known]
    return [y, predicted.reshape(y.shape), extra]


def evaluate(options: Namespace) -> None:
    """Compare a model's predictions with a file's own targets."""
    (model, inputs) = _load(options)
    parts = []
    sets = []
    n_rows = 0
    if is_regressor(model) and models.parts_of(model)[0].sorts_scores:
        raise UsageError("evaluate scores one prediction of a target, not a list of quantiles.")
    with settled_columns():
        for X, y, is_known in _labelled_batches(model, inputs, options):
            parts.append(_outcomes(model, X, y, is_known, options.interval))
            if options.set:
                sets.append(model.predict_set(X, options.set, options.by_class)[is_known])
            n_rows += len(is_known)
    actual, predicted, extra = map(np.concatenate, zip(*parts, strict=True))
    if is_classifier(model) and (unknown := set(actual.tolist()) - set(model.classes_.tolist())):
        say(f"warning: the model has no class for {sorted(unknown)[:5]}, so those rows are wrong.")
    result: dict[str, Any] = {"rows": len(actual), "rows_without_target": n_rows - len(actual)}
    if is_regressor(model):
        result |= _regression_scores(actual, predicted, extra)
    else:
        result |= _class_scores(model, actual, predicted, extra)
    if sets:
        members = np.vstack(sets)
        result["coverage"] = (members & (actual[:, None] == model.classes_)).any(axis=1).mean()
        result["set_size"] = members.sum(axis=1).mean()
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
