"""The command ``predict``."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mercer.cli.answers import Count, answers, describe_count
from mercer.cli.applying import batches, load_for
from mercer.cli.arguments import UsageError
from mercer.cli.printing import say
from mercer.cli.sources import cluster_of, read_options
from mercer.io.files import OPENERS, check_destination, writing
from mercer.io.tables import csv_text
from mercer.io.tables.inputs import Batch, Inputs
from mercer.io.tables.names import find_column
from mercer.io.tables.parquet import Fragment, fragments_of
from mercer.io.tables.reading import FORMATS, format_of
from mercer.runtime.cluster import shared, spread
from mercer.tables.schema.ambiguities import fixed_columns


class _Part(NamedTuple):
    """The output for a batch of rows."""

    header: bytes
    lines: bytes
    n_rows: int
    unfamiliar: Count


@dataclass(frozen=True)
class _Predictor:
    """Turns rows into output."""

    model: Any
    inputs: Inputs
    options: Namespace

    def predict_batch(self, batch: Batch) -> _Part:
        targets = [target.name for target in self.inputs.origin.targets]
        names = [find_column(name, batch.frame.columns) for name in self.options.copy]
        found, count = answers(self.model, batch.X, self.options, targets)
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
    count = Count(*map(sum, zip(*counts, strict=True)))
    if count.checked and (output or count.unfamiliar) and not options.quiet:
        say(describe_count(count, n_rows, options.unfamiliar))
