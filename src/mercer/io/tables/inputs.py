"""Streams a file in the form that a fitted model takes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mercer.io.files import FilePath
from mercer.io.libsvm.text import quickest_form, stream_libsvm
from mercer.io.models import parts_of
from mercer.io.tables.datasets import Choices
from mercer.io.tables.layout import ReadOptions
from mercer.io.tables.names import find_column, key_of
from mercer.io.tables.origin import Origin
from mercer.io.tables.reading import format_of, stream_table
from mercer.runtime.arrays import with_width
from mercer.tables.schema.cells import without
from mercer.tables.schema.columns import Column
from mercer.tables.schema.messages import places
from mercer.tables.schema.number_columns import NumberColumn
from mercer.tables.totals import find_totals

_CELLS_TO_SCORE = 2**24
"""Many at a time, since a total may sum up rows that are far above it."""


@dataclass(frozen=True)
class Batch:
    """Some rows: as the model takes them, and as the file has them."""

    X: Any
    frame: Any
    is_data: Any = None
    """Which of the frame's rows are in X, if some are totals."""


class Inputs:
    """Matches a file's columns with a model's: by name, or in order where either has none."""

    def __init__(self, model: Any, choices: Choices) -> None:
        self._estimator, preprocessor = parts_of(model)
        default = Origin(keeps_totals=not getattr(model, "clean", True))
        self.origin: Origin = getattr(model, "origin_", default)
        self._choices = choices
        self._imputes = bool(preprocessor)
        names = getattr(self._estimator, "feature_names_in_", [])
        self._columns: tuple[Column, ...] = tuple(NumberColumn(name) for name in names)
        self._width = self._estimator.n_features_in_
        if preprocessor is not None:
            self._columns = preprocessor.schema.columns
            self._width = preprocessor.schema.n_inputs

    def stream(
        self, path: FilePath, options: ReadOptions, as_text: list[str], is_labelled: bool = False
    ) -> Iterator[Batch]:
        """Yield the file's rows in order. LIBSVM's labels are the column "label"."""
        if format_of(path, options) == "libsvm":
            for lines in stream_libsvm(path, options.encoding):
                yield Batch(self._from_libsvm(lines, path), pd.DataFrame({"label": lines.labels}))
            return
        names = [column.name for column in self._columns if isinstance(column.name, str)]
        as_text = as_text + [str(c.name) for c in self._columns if c.is_text]
        pad_rows = options.pad_rows or self.origin.pads_rows
        missing = [*options.missing, *{word for each in self._columns for word in each.missing}]
        options = replace(
            options, pad_rows=pad_rows, missing=missing, known_marks=self.origin.marks
        )
        expected = [name for name in names if not name.startswith("column_")]
        expected = expected or [name for name in self._choices.targets if not name.isdecimal()]
        if is_labelled and expected and not self._choices.targets:
            expected += [str(target.name) for target in self.origin.targets]
        n_cells = _CELLS_TO_SCORE if is_labelled else 0
        yield from map(self.batch, stream_table(path, options, expected, as_text, n_cells=n_cells))

    def _from_libsvm(self, lines: Any, path: FilePath) -> Any:
        if lines.first_index < self.origin.first_index:
            raise ValueError(f"{path} has an index 0, but the model's indices start at 1.")
        X = lines.features(self.origin.first_index)
        if self._columns:
            raise ValueError(f"{path} is LIBSVM text, but the model needs named columns.")
        if self._estimator.fitted_.is_imported:
            return X
        if not self._imputes and X[:, self._width :].count_nonzero():
            raise ValueError(f"{path} has indices past the model's {self._width} columns.")
        # Tuned ignores a column that was 0 throughout training.
        return quickest_form(with_width(X, self._width))

    def batch(self, frame: Any) -> Batch:
        """Return some rows of a table, ready for the model."""
        is_named = self._columns and all(isinstance(column.name, str) for column in self._columns)
        if is_named and frame.attrs.get("has_header", True):
            sources = self._by_name(frame)
        else:
            frame, sources = self._in_order(frame)
        columns = self._columns or [NumberColumn(source) for source in sources]
        is_total = np.zeros(len(frame), bool) if self.origin.keeps_totals else find_totals(frame)
        rows, is_data = (frame[~is_total], ~is_total) if is_total.any() else (frame, None)
        pairs = [(c, rows[source]) for c, source in zip(columns, sources, strict=True) if source]
        if self._imputes and self._columns:
            X = pd.DataFrame({c.name: self._with_options(c, values) for c, values in pairs})
        else:
            X = np.column_stack([self._numbers(column, values) for column, values in pairs])
            X = pd.DataFrame(X, columns=[c.name for c in columns]) if self._columns else X
        return Batch(X, frame, is_data)

    def _by_name(self, frame: Any) -> list[str]:
        """Return the file's name for each of the model's columns, or "" for one that is unused."""
        by_key = {key_of(name): name for name in frame.columns}
        sources = []
        absent = []
        for column in self._columns:
            source = str(column.name) if column.name in frame else by_key.get(key_of(column.name))
            if column.width and not source:
                absent.append(column.name)
            sources.append(source if column.width and source else "")
        if absent:
            raise ValueError(
                f"The data lack the columns {absent[:10]}, which the model was fitted to. "
                f"They have {list(frame.columns)[:10]}."
            )
        return sources

    def _in_order(self, frame: Any) -> tuple[Any, list[str]]:
        ignored = [find_column(name, frame.columns) for name in self._choices.ignore]
        names = [name for name in frame.columns if name not in ignored]
        # A separator at the end of each line makes an empty column.
        while len(names) > self._width and len(names) != len(self.origin.columns):
            if not names[-1].startswith("column_") or frame[names[-1]].notna().any():
                break
            names.pop()
        targets = [target.name for target in self.origin.targets]
        for known in (self.origin.columns, [n for n in self.origin.columns if n not in targets]):
            if known and len(known) == len(names):
                frame = frame[names].set_axis(list(known), axis=1)
                return frame, [str(column.name) for column in self._columns]
        targets = [find_column(name, frame.columns) for name in self._choices.targets]
        names = [name for name in names if name not in targets]
        if len(names) != self._width:
            raise ValueError(
                f"Columns are matched in order here, and the data have {len(names)} where the "
                f"model takes {self._width}. Leave out the others with --ignore."
            )
        return frame, names

    def _with_options(self, column: Column, values: Any) -> Any:
        """Return the values after the options given for this file, which the model lacks."""
        values = without(values, self._choices.missing)
        if column.is_text and key_of(column.name) in map(key_of, self._choices.ignore):
            return values.mask(values.notna())
        day_first = self._choices.day_first
        return values if day_first is None else column.in_date_order(values, day_first)

    def _numbers(self, column: Column, values: Any) -> Any:
        numbers = replace(column, missing=self._choices.missing).read(values)
        if not self._imputes and (is_missing := np.isnan(numbers)).any():
            place = places(values.index[is_missing][:1])
            raise ValueError(
                f"Column {column.name!r} is missing in {place}, and only Tuned imputes values."
            )
        return numbers
