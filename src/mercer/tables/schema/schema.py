"""Encodes a whole table as a matrix."""

import warnings
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError, collecting
from mercer.tables.schema.cells import Cells, is_sequence, text_of
from mercer.tables.schema.columns import Column, Role
from mercer.tables.schema.frames import (
    as_array,
    checked_shape,
    column_labels,
    holds_numbers,
    is_frame,
    is_numeric,
    named_rows,
    numbers_at,
    pandas_frame,
)
from mercer.tables.schema.inference import infer_columns, unused_column
from mercer.tables.schema.messages import listed
from mercer.tables.schema.scalar_column import ScalarColumn

_FEW_ROWS = 20
"""Up to here, taking each column from pandas costs more than reading its cells."""
_MAX_DENSE_CELLS = 2**24
_SPARSE_SAVING = 10
_QUANTITIES = "number", "duration"


def _objects(frame: Any) -> Any:
    """Return a frame's cells, with None for the missing ones."""
    import pandas as pd

    cells = frame.to_numpy(object, copy=True)
    cells[pd.isna(cells)] = None
    return cells


def _check_distinct(names: list[Hashable], used: Iterable[Hashable]) -> None:
    if len(counts := Counter(names)) < len(names) and (twice := {n for n in used if counts[n] > 1}):
        raise ValueError(f"Column names repeat: {listed(twice)}.")


class Feature(NamedTuple):
    """A column of the matrix."""

    source: int
    """The position of the user's column that it comes from."""
    role: Role
    n_levels: int = 0
    """Of a code, which runs from 0, and is -1 for a missing or unseen cell."""


@dataclass(frozen=True)
class Schema:
    """How each column is read. It has no ``columns`` if the data were a matrix of numbers."""

    n_inputs: int
    columns: tuple[Column, ...] = ()
    notes: tuple[str, ...] = ()
    """What was left out, merged or blanked."""
    is_sparse: bool = False
    """Whether the matrix is CSR. All but the categories' indicators are stored in every row."""
    model_name: str = "Mercer"
    """The user's class, for errors."""

    @classmethod
    def fit(
        cls,
        X: Any,
        missing: tuple[str, ...] = (),
        day_first: bool | None = None,
        as_codes: bool = False,
        finds_codes: bool = True,
        left_out: Mapping[Hashable, str] | None = None,
    ) -> "Schema":
        """Infer the schema of a data frame, an array or a sparse matrix.

        With ``as_codes``, a category becomes one column of codes, the commonest level first.
        ``finds_codes`` looks for missing-value codes. ``left_out`` says why columns are not used.
        """
        if is_numeric(X) and (not missing or sparse.issparse(X)):
            return cls(checked_shape(X if sparse.issparse(X) else np.asarray(X)).shape[1])
        frame = pandas_frame(X)
        _check_distinct(frame.columns.tolist(), frame.columns)
        checked_shape(np.broadcast_to(0.0, frame.shape))
        notes: list[str] = []
        left_out = left_out or {}
        used = frame.drop(columns=list(left_out)) if left_out else frame
        inferred = iter(infer_columns(used, notes, missing, day_first, as_codes, finds_codes))
        unused = {
            name: unused_column(name, frame[name], reason, missing, day_first)
            for name, reason in left_out.items()
        }
        columns = tuple(unused.get(name) or next(inferred) for name in frame.columns.tolist())
        width = sum(column.width for column in columns)
        if not width:
            raise ValueError("X has no usable column: each is empty, constant or an identifier.")
        n_stored = sum(column.n_stored for column in columns)
        is_sparse = len(frame) * width > _MAX_DENSE_CELLS and width > _SPARSE_SAVING * n_stored
        return cls(len(columns), columns, tuple(map(str, notes)), is_sparse)

    def input_names(self, X: Any) -> list[Any]:
        """Return X's name for each input. A frame is matched by name, and an array in order."""
        if self.columns and is_frame(X):
            return [column.name for column in self.columns]
        return column_labels(X)

    def number_feature(self, column: Hashable, parameter: str) -> int | None:
        """Return the feature of a numeric column, named or by position. None if it is unused."""
        names: list[Any] = [each.name for each in self.columns]
        source = names.index(column) if column in names else column
        if not isinstance(source, Integral) or not 0 <= int(source) < self.n_inputs:
            known = f" Its columns are {listed(names, 20)}." if names else ""
            raise ValueError(f"{parameter} names {column!r}, which is no column of X.{known}")
        own = [k for k, each in enumerate(self.features) if each.source == source]
        if own and self.columns and (kind := self.columns[int(source)].kind) not in _QUANTITIES:
            raise ValueError(f"{parameter} needs numbers, but {column!r} is a {kind} column.")
        return own[0] if own else None

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of the matrix."""
        names = [f"{column.name}{spec.suffix}" for column in self.columns for spec in column.specs]
        return names or [f"x{position}" for position in range(self.n_inputs)]

    @cached_property
    def width(self) -> int:
        """How many columns the matrix has."""
        return sum(column.width for column in self.columns) or self.n_inputs

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """Where each column of the matrix comes from, and what it stands for."""
        features = tuple(
            Feature(source, spec.role, spec.n_levels)
            for source, column in enumerate(self.columns)
            for spec in column.specs
        )
        return features or tuple(Feature(source, "number") for source in range(self.n_inputs))

    @cached_property
    def is_indicator(self) -> Floats:
        """A mask of the one-hot features and missing indicators, of shape (width,)."""
        if not self.columns:
            return np.zeros(self.n_inputs, bool)
        return np.array([feature.role in ("indicator", "missing") for feature in self.features])

    @cached_property
    def _used(self) -> list[Column]:
        return [column for column in self.columns if column.width]

    @cached_property
    def _slots(self) -> list[int]:
        """Each column's first slot among a row's stored values, and then their number."""
        return list(accumulate((column.n_stored for column in self._used), initial=0))

    @cached_property
    def _places(self) -> tuple[Indices, list[int]]:
        """Each slot's place in the row, and the slots of one-hot columns, which codes move on."""
        pairs = enumerate(pairwise(self.features), start=1)
        places = [0] + [k for k, (last, each) in pairs if each != last or each.role != "indicator"]
        moved = [slot for slot, k in enumerate(places) if self.features[k].role == "indicator"]
        return np.array(places), moved

    def encode(self, X: Any, checks: bool = True) -> Rows:
        """Return a float64 matrix of shape (n_rows, width), with NaN for missing values.

        Frames and dicts are matched by name. With ``checks``, unseen values give a warning.
        """
        rows = named_rows(X)
        if not self.columns:
            if rows and isinstance(rows[0], Mapping):
                raise ValueError(f"This {self.model_name} has no column names to match a dict by.")
            X = X.tocsr() if sparse.issparse(X) else as_array(X)
            if X.dtype == object and any(map(is_sequence, X.flat)):
                raise ValueError(f"X has a vector in a cell, but {self.model_name} takes numbers.")
            matrix = self._checked_width(checked_shape(X)).astype(np.float64, copy=False)
            if np.isinf(matrix.data if sparse.issparse(X) else matrix).any():
                raise ValueError("X contains infinity.")
            return matrix
        for position, row in enumerate(rows):
            self._check_names(row, f"Row {position}")
        if len(rows) == 1:
            return self._spread(self._read_row(rows[0], checks))
        frame, names = pandas_frame(X), [column.name for column in self.columns]
        if not rows and not is_frame(X):
            frame = self._checked_width(frame).set_axis(names, axis=1)
        self._check_names(frame, "X")
        if checks and not len(frame):
            raise ValueError("X has no rows.")
        return self._spread(self._read(frame, checks))

    def _check_names(self, names: Container[Hashable], subject: str) -> None:
        if absent := [column.name for column in self._used if column.name not in names]:
            raise ValueError(
                f"{subject} lacks the columns {absent}, which the model was fitted to."
            )

    def _read_row(self, row: Any, checks: bool) -> Floats:
        """Return the stored values of one dict, of shape (n_slots, 1)."""
        stored: list[float] = []
        are_lists = all(is_sequence(row[column.name]) for column in self._used)
        for column in self._used:
            takes_one = isinstance(column, ScalarColumn) or (are_lists and column.is_text)
            if is_sequence(cell := row[column.name]) and takes_one:
                raise ValueError(
                    f"A dict is one row, but its {column.name!r} has several values. Give "
                    "pandas.DataFrame(X) if they are columns, or DataFrame([X]) if they are cells."
                )
            stored += column.encode_cell(cell, checks)
        return np.array(stored, float)[:, None]

    def _read(self, frame: Any, checks: bool) -> Floats:
        """Return the stored values, of shape (n_slots, n_rows), with categories as codes."""
        used, slots, names = self._used, self._slots, frame.columns.tolist()
        positions = {name: position for position, name in enumerate(names)}
        _check_distinct(names, (column.name for column in used))
        typed = dict(zip(names, map(holds_numbers, frame.dtypes.tolist()), strict=True))
        plain = [k for k, column in enumerate(used) if column.is_plain and typed[column.name]]
        taken = [positions[used[k].name] for k in plain]
        few = _objects(frame) if len(frame) <= _FEW_ROWS else None
        numbers = numbers_at(frame, taken) if few is None else few[:, taken].astype(float)
        stored = np.empty((slots[-1], len(frame)))
        stored[[slots[k] for k in plain]] = numbers.T
        done = set() if np.isinf(numbers).any() else set(plain)
        ambiguities: list[Ambiguity] = []
        for k, column in enumerate(used):
            if k not in done:
                if few is not None and column.is_text:
                    cells = few[:, positions[column.name]]
                    texts = ["" if cell is None else text_of(cell) for cell in cells]
                    values = Cells(texts, np.arange(len(texts)), frame.index)
                else:
                    values = frame.iloc[:, positions[column.name]]
                with collecting(ambiguities):
                    stored[slots[k] : slots[k + 1]] = column.encode(values, checks)
            elif column.marks_missing:
                stored[slots[k] + 1] = np.isnan(stored[slots[k]])
        if ambiguities:
            raise ColumnError(*ambiguities)
        if checks and few is None:
            self._warn_of_empty_columns(np.isnan(stored).all(axis=1))
        return stored

    def _warn_of_empty_columns(self, is_empty: Any) -> None:
        pairs = zip(self._used, self._slots, strict=False)
        if names := [each.name for each, k in pairs if is_empty[k] and not each.marks_missing]:
            problem = f"The columns {listed(names)} are empty"
            warnings.warn(f"{problem}, but had no missing values in training.", stacklevel=2)

    def _spread(self, stored: Floats) -> Rows:
        """Return the matrix for the stored values, with the one-hot columns' codes expanded."""
        places, moved = self._places
        values = np.ascontiguousarray(stored.T)
        if not moved:
            return values
        codes = values[:, moved].astype(np.int64)
        columns = np.tile(places, (len(values), 1))
        columns[:, moved] += codes.clip(0)
        values[:, moved] = codes >= 0
        if self.is_sparse:
            starts = np.arange(len(values) + 1) * len(places)
            shape = len(values), self.width
            return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), shape)
        matrix = np.zeros((len(values), self.width))
        np.put_along_axis(matrix, columns, values, axis=1)
        return matrix

    def _checked_width(self, X: Any) -> Any:
        if X.shape[1] != self.n_inputs:
            raise ValueError(
                f"X has {X.shape[1]} features, but {self.model_name} is expecting "
                f"{self.n_inputs} features as input."
            )
        return X
