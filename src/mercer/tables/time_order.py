"""Finds each row's rank in time: from the user's ``time``, or from a column that shows it."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.tables.preprocessor import ReadingConfig
from mercer.tables.schema.columns import Column
from mercer.tables.schema.inference import infer_column

_MIN_TIMED_ROWS, _MIN_DATES = 30, 12
# Several series, one after another, step back in time only where the next one starts.
_SHARE_OF_STEPS = 0.9
_MIN_AUTOCORRELATION, _MAX_CELLS = 0.5, 2_000_000
_TIME_WORD = re.compile(
    r"(^|[^a-z])(t|time|timestamp|epoch|date|year|yr|month|week|day|hour)($|[^a-z])"
)
_BIRTH = re.compile(r"birth|(^|[^a-z])(born|dob)($|[^a-z])")


def _ranks(moments: Floats) -> Indices:
    """Return dense ranks. A row without a time counts as the earliest, so is never held out."""
    return np.unique(np.where(np.isnan(moments), -np.inf, moments), return_inverse=True)[1]


def time_values(time: Any) -> Any:
    """Return the user's times as a pandas Series, which a column can read."""
    values = pd.Series(time if isinstance(time, pd.Series | pd.Index) else np.asarray(time))
    return values.dt.to_timestamp() if isinstance(values.dtype, pd.PeriodDtype) else values


def time_column(time: Any, config: ReadingConfig) -> Column:
    """Return the column that reads the user's dates or numbers."""
    values = time_values(time)
    name = "time" if values.name is None else values.name
    column = infer_column(name, values, [], config.missing_values, config.day_first)
    if column.is_text or getattr(column, "rest", None):
        raise ValueError(f"The time must be dates or numbers, but {name!r} holds other text.")
    return column


def given_times(time: Any, config: ReadingConfig) -> Indices:
    """Return the ranks of the user's dates or numbers."""
    column = time_column(time, config)
    times = _ranks(column.read(time_values(time)))
    if not times.any():
        raise ValueError(
            f"{column.name!r} is the same in every row, so no period is later than another."
        )
    return times


def _steps(values: Floats) -> Floats:
    """Return the sign of each change from one known value to the next."""
    signs = np.sign(np.diff(values[~np.isnan(values)]))
    return signs[signs != 0]


def _has_autocorrelated_errors(X: Rows, target: Floats) -> bool:
    """Say whether neighbouring rows are more alike than their columns and a trend explain."""
    n_rows = min(len(target), max(_MIN_TIMED_ROWS, _MAX_CELLS // X.shape[1]))
    X, target = np.nan_to_num(X[:n_rows]), target[:n_rows]
    trend = np.polynomial.legendre.legvander(np.linspace(-1, 1, n_rows), 3)
    design = np.column_stack([(X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300), trend])
    errors = target - design @ np.linalg.lstsq(design, target)[0]
    return bool(errors[1:] @ errors[:-1] > _MIN_AUTOCORRELATION * (errors @ errors))


def _words(name: Any) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()


def infer_times(
    dates: dict[Any, Floats], numbers: dict[Any, Floats], X: Rows, target: Floats
) -> tuple[Any, Indices | None]:
    """Return the column that shows the rows to be in time order, and their ranks in time.

    Dates that run one way show it. Any table may be sorted by a number, so a number shows it only
    if it is named as a time and the target's errors persist from row to row.
    """
    if len(target) < _MIN_TIMED_ROWS:
        return None, None
    for name, days in dates.items():
        steps = _steps(days)
        if len(steps) + 1 < _MIN_DATES or _BIRTH.search(_words(name)):
            continue
        if max(np.mean(steps > 0), np.mean(steps < 0)) >= _SHARE_OF_STEPS:
            return name, _ranks(days)
    if sparse.issparse(X) or len(set(_steps(target))) < 2:
        return None, None
    for name, values in numbers.items():
        if not _TIME_WORD.search(_words(name)) or _BIRTH.search(_words(name)):
            continue
        directions = set(_steps(values))
        if len(directions) == 1 and _has_autocorrelated_errors(X, target):
            return name, _ranks(directions.pop() * np.arange(len(target)))
    return None, None
