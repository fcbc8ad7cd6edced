"""The facts about a model that its report shows, each computed once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mercer.io.models import parts_of
from mercer.io.tables.datasets import FileData
from mercer.reports.plots import importances_of
from mercer.runtime.arrays import Floats
from mercer.runtime.partitions import take
from mercer.table_models.table_model import TableModel
from mercer.tables.schema.date_column import DateColumn
from mercer.tables.schema.inference import infer_column
from mercer.uncertainty.threshold import positive_class

MAX_TARGETS = 4
_MAX_ROWS = 20_000
_MAX_CELLS = 5_000_000
_WIDEST_EXPLAINED = 2000


@dataclass(frozen=True)
class ReportFacts:
    """A model, and the data that it was fitted to, which may be Dask's."""

    model: TableModel
    data: FileData

    @cached_property
    def sample(self) -> Any:
        """Some local rows of X, in random order."""
        count = min(_MAX_ROWS, _MAX_CELLS // self.data.X.shape[1] + 1)
        return take(self.data.X, np.random.default_rng(0).permutation(self.data.n_used)[:count])

    @cached_property
    def actual(self) -> Any:
        """The targets of the held-out rows."""
        return take(self.data.y, self.model.held_out_rows_)

    @property
    def target_names(self) -> list[str]:
        """The targets' names in the file."""
        return [str(target.name) for target in self.data.origin.targets] or ["the target"]

    def class_name(self, label: Any) -> str:
        """Return "target = label", since a label such as 1 or yes says nothing alone."""
        return f"{self.target_names[0]} = {label}"

    @property
    def targets(self) -> list[tuple[str, Floats, Floats]]:
        """A regression's first few targets, each with its held-out values and their predictions."""
        actual = self.actual.reshape(len(self.actual), -1).T
        predicted = self.model.out_of_fold_.reshape(len(self.actual), -1).T
        return list(zip(self.target_names, actual, predicted, strict=False))[:MAX_TARGETS]

    @property
    def probabilities(self) -> Floats | None:
        """The held-out probabilities, of shape (n_held_out, n_classes), if there are any."""
        return self.model.out_of_fold_proba_

    @property
    def positive_code(self) -> int | None:
        """The position of the positive class, or None with more than two classes."""
        classes = self.model.classes_
        if self.model.decision_ is not None:
            return classes.tolist().index(self.model.decision_.positive_class)
        return positive_class(classes, self.actual) if len(classes) == 2 else None

    @cached_property
    def importances(self) -> pd.Series:
        """The non-zero feature importances, by column. Empty for very wide rows."""
        if self.data.X.shape[1] > _WIDEST_EXPLAINED:
            return pd.Series([], dtype=float)
        shares = importances_of(self.model, self.sample)
        return shares[shares > 0]

    @property
    def is_series(self) -> bool:
        """Whether the held-out rows are later than the training rows."""
        return self.model.validation_scheme_.kind == "later_periods"

    @cached_property
    def times(self) -> tuple[Any, Floats, bool]:
        """The time feature's name, each held-out row's time, and whether those are dates."""
        rows = self.model.held_out_rows_
        preprocessor = parts_of(self.model)[1]
        assert preprocessor is not None
        if self.data.time is not None:
            cells = pd.Series(take(self.data.time, rows))
            column = infer_column(cells.name or "time", cells, [], (), self.model.day_first)
            return column.name, column.read(cells), isinstance(column, DateColumn)
        columns = [
            column for column in preprocessor.schema.columns if isinstance(column, DateColumn)
        ]
        if not columns:
            return "row", rows + 1.0, False
        frame = take(self.data.X, rows)
        days = {column.name: column.read(frame[column.name]) for column in columns}
        name = max(days, key=lambda name: _monotonicity(days[name]))
        return name, days[name], True


def _monotonicity(days: Floats) -> float:
    steps = np.sign(np.diff(days[~np.isnan(days)]))
    return abs(steps.sum()) / max(np.count_nonzero(steps), 1)
