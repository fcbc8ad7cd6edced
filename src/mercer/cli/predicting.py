"""The command ``predict``: the columns that it writes, and its count of unfamiliar rows."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from mercer.cli.applying import batches, load_for
from mercer.cli.arguments import UsageError
from mercer.cli.printing import say
from mercer.cli.reasons import reason_columns
from mercer.cli.sources import cluster_of, read_options
from mercer.io import models
from mercer.io.files import OPENERS, check_destination, writing
from mercer.io.tables import csv_text
from mercer.io.tables.inputs import Batch, Inputs
from mercer.io.tables.names import find_column
from mercer.io.tables.parquet import Fragment, fragments_of
from mercer.io.tables.reading import FORMATS, format_of
from mercer.runtime.cluster import shared, spread
from mercer.table_models.calibration import unfamiliar_rows
from mercer.tables.schema.ambiguities import fixed_columns
from mercer.tables.wrapped import take_rows

_MAX_CHECKED_ROWS = 10_000
_SAMPLED_ROWS = 1000
"""Of a larger batch only a sample is checked, since that can cost more than to predict."""


class _Count(NamedTuple):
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


def _clock(span: timedelta) -> str:
    minutes, seconds = divmod(round(abs(span.total_seconds()), 3), 60)
    return f"{'-' * (span.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"


def _spelled(values: Any, model: Any) -> Any:
    """Return durations and dates as text that is read back as such, and numbers as they are."""
    if values.dtype.kind == "m":
        return np.vectorize(_clock, [object])(values.astype(object))
    if values.dtype.kind == "M":
        return np.datetime_as_string(
            values, "s", "UTC" if model.target_columns_[0].has_zone else "naive"
        )
    return values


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
    tables = {
        name: _spelled(values, model).reshape(len(values), -1) for name, values in answers.items()
    }
    count = tables["prediction"].shape[1]
    names = targets if len(targets) == count else range(1, count + 1)
    estimator, _ = models.parts_of(model)
    if is_regressor(estimator) and estimator.sorts_scores:
        names = estimator.quantile
    endings = [f"_{name}" for name in names] if count > 1 else [""]
    return {name + end: tables[name][:, k] for k, end in enumerate(endings) for name in tables}


def _count_unfamiliar(model: Any, X: Any) -> _Count:
    if getattr(model, "neighbourhood_", None) is None:
        return _Count(0, 0)
    if X.shape[0] > _MAX_CHECKED_ROWS:
        X = take_rows(X, np.random.default_rng(0).permutation(X.shape[0])[:_SAMPLED_ROWS])
    estimator, preprocessor = models.parts_of(model)
    assert preprocessor is not None
    # The predictions have already warned of these cells.
    flags = unfamiliar_rows(preprocessor, estimator, model.neighbourhood_, X, checks=False)
    return _Count(len(flags), int(flags.sum()))


def _answers(
    model: Any, X: Any, options: Namespace, targets: list[Any]
) -> tuple[dict[str, Any], _Count]:
    """Return the output's columns by name, and the count of unfamiliar rows."""
    if is_classifier(model):
        columns = _class_columns(model, X, options)
    else:
        columns = _number_columns(model, X, options, targets)
    if options.explain:
        columns |= reason_columns(model, X, columns, options.explain)
    if not options.unfamiliar:
        return columns, _count_unfamiliar(model, X)
    flags = model.is_unfamiliar(X).astype(int)
    return columns | {"unfamiliar": flags}, _Count(len(flags), int(flags.sum()))


def _describe_count(count: _Count, n_rows: int, is_marked: bool) -> str:
    """Say how many of a file's rows were unfamiliar."""
    rows = f"{count.checked:,} rows" if count.checked == n_rows else f"{count.checked:,} checked"
    text = f"Unlike the training data: {count.unfamiliar:,} of {rows}."
    if count.unfamiliar and not is_marked:
        text += " Add --unfamiliar to mark them."
    return text


class _Part(NamedTuple):
    """The output for a batch of rows."""

    header: bytes
    lines: bytes
    n_rows: int
    unfamiliar: _Count


@dataclass(frozen=True)
class _Predictor:
    """Turns rows into output."""

    model: Any
    inputs: Inputs
    options: Namespace

    def predict_batch(self, batch: Batch) -> _Part:
        targets = [target.name for target in self.inputs.origin.targets]
        names = [find_column(name, batch.frame.columns) for name in self.options.copy]
        found, count = _answers(self.model, batch.X, self.options, targets)
        if batch.is_data is not None:  # A total keeps its line, which stays empty.
            rows = np.where(batch.is_data, batch.is_data.cumsum() - 1, -1)
            found = {name: pd.Series(values).reindex(rows) for name, values in found.items()}
        lines = csv_text.lines([*(batch.frame[name] for name in names), *found.values()])
        return _Part(csv_text.header([*names, *found]), lines, len(batch.frame), count)

    def predict_fragment(self, fragment: Fragment) -> list[_Part]:
        return [
            self.predict_batch(self.inputs.batch(chunk))
            for chunk in fragment.chunks()
            if len(chunk)
        ]


def _on_cluster(client: Any, predictor: _Predictor, options: Namespace) -> Iterator[_Part]:
    """Yield what the workers make of each fragment of the data, in order."""
    if options.data == "-" or format_of(options.data, read_options(options)) != "parquet":
        raise UsageError("With --scheduler, predict reads a Parquet file or a folder of them.")
    fragments = fragments_of(options.data)
    early = {}
    due = 0
    for position, parts in spread(
        client, _Predictor.predict_fragment, shared(client, predictor), fragments
    ):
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
    model, inputs = load_for(options)
    predictor = _Predictor(model, inputs, options)
    n_rows = 0
    counts = []
    destination = writing(output) if output else nullcontext(sys.stdout.buffer)
    with cluster_of(options) as client, destination as stream, fixed_columns():
        if client:
            parts = _on_cluster(client, predictor, options)
        else:
            parts = map(predictor.predict_batch, batches(inputs, options, options.copy))
        for part in parts:
            stream.write(part.lines if n_rows else part.header + part.lines)
            n_rows += part.n_rows
            counts.append(part.unfamiliar)
    if output and not options.quiet:
        say(f"Wrote {n_rows:,} predictions to {output}.")
    count = _Count(*map(sum, zip(*counts, strict=True)))
    if count.checked and (output or count.unfamiliar) and not options.quiet:
        say(_describe_count(count, n_rows, options.unfamiliar))
