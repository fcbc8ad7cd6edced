"""Encodes a whole table as a matrix."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError, collecting
from mercer.tables.schema.cells import Cells
from mercer.tables.schema.columns import Column, Role
from mercer.tables.schema.frames import (
    checked_shape,
    column_labels,
    holds_numbers,
    is_numeric,
    numbers_at,
    pandas_frame,
)
from mercer.tables.schema.inference import infer_columns, unused_column
from mercer.tables.schema.messages import Note, listed

_FEW_ROWS = 20
"""Up to here, taking each column from pandas costs more than reading its cells."""
_MAX_DENSE_CELLS = 2**24
_SPARSE_SAVING = 10
_QUANTITIES = "number", "duration"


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
        if frame.columns.has_duplicates:
            raise ValueError(
                f"Column names repeat: {set(frame.columns[frame.columns.duplicated()])}."
            )
        checked_shape(np.broadcast_to(0.0, frame.shape))
        notes: list[Note] = []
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

    def with_turnover(self, X: Any, is_later: Floats) -> "Schema":
        """Return the schema, with the columns marked whose later rows often have new categories."""
        if not self.columns or not is_later.any():
            return self
        pairs = zip(self.columns, pandas_frame(X).items(), strict=True)
        columns = (column.with_turnover(values, is_later) for column, (_, values) in pairs)
        return replace(self, columns=tuple(columns))

    def input_names(self, X: Any) -> list[Any]:
        """Return X's name for each input. A frame is matched by name, and an array in order."""
        if self.columns and hasattr(X, "columns"):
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
        pairs = enumerate(pairwise((None, *self.features)))
        places = [k for k, (last, each) in pairs if each != last or each.role != "indicator"]
        moved = [slot for slot, k in enumerate(places) if self.features[k].role == "indicator"]
        return np.array(places), moved

    def encode(self, X: Any, checks: bool = True) -> Rows:
        """Return a float64 matrix of shape (n_rows, width), with NaN for missing values.

        Named columns are matched by name. With ``checks``, unseen categories give a warning, or an
        error if they fill most rows.
        """
        if not self.columns:
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
            matrix = self._checked_width(checked_shape(X)).astype(np.float64, copy=False)
            if np.isinf(matrix.data if sparse.issparse(X) else matrix).any():
                raise ValueError("X contains infinity.")
            return matrix
        frame = pandas_frame(X)
        if hasattr(X, "columns"):
            names = frame.columns.tolist()
        else:
            names = [column.name for column in self.columns]
            self._checked_width(frame)
        return self._spread(self._read(frame, self._positions(names), checks))

    def _positions(self, names: list[Hashable]) -> list[int]:
        found = {name: position for position, name in enumerate(names)}
        if absent := [column.name for column in self._used if column.name not in found]:
            raise ValueError(f"X lacks the columns {absent}, which the model was fitted to.")
        if len(found) < len(names) and (
            twice := [column.name for column in self._used if names.count(column.name) > 1]
        ):
            raise ValueError(f"Column names repeat: {twice}.")
        return [found[column.name] for column in self._used]

    def _read(self, frame: Any, positions: list[int], checks: bool) -> Floats:
        """Return the stored values, of shape (n_slots, n_rows), with categories as codes."""
        import pandas as pd

        slots = self._slots
        dtypes = frame.dtypes.tolist()
        plain = [
            k
            for k, column in enumerate(self._used)
            if column.is_plain and holds_numbers(dtypes[positions[k]])
        ]
        objects = None
        if len(frame) <= _FEW_ROWS:
            objects = frame.to_numpy(object)
            is_empty = pd.isna(objects)
            taken = [positions[k] for k in plain]
            numbers = np.where(is_empty[:, taken], np.nan, objects[:, taken]).astype(float)
            objects = np.where(is_empty, "", objects).T.tolist()
        else:
            numbers = numbers_at(frame, [positions[k] for k in plain])
        stored = np.empty((slots[-1], len(frame)))
        stored[[slots[k] for k in plain]] = numbers.T
        done = set() if np.isinf(numbers).any() else set(plain)
        ambiguities: list[Ambiguity] = []
        for k, (column, position) in enumerate(zip(self._used, positions, strict=True)):
            if k in done:
                if column.marks_missing:
                    stored[slots[k] + 1] = np.isnan(stored[slots[k]])
                continue
            is_native = not column.is_text and dtypes[position].kind in "biufm"
            if objects is None or is_native:
                values = frame.iloc[:, position]
            else:
                values = Cells.from_objects(objects[position], frame.index)
            with collecting(ambiguities):
                stored[slots[k] : slots[k + 1]] = column.encode(values, checks)
        if ambiguities:
            raise ColumnError(*ambiguities)
        if checks and objects is None:
            self._warn_of_empty_columns(np.isnan(stored).all(axis=1))
        return stored

    def _warn_of_empty_columns(self, is_empty: Any) -> None:
        pairs = zip(self._used, self._slots, strict=False)
        if names := [
            each.name for each, slot in pairs if is_empty[slot] and not each.marks_missing
        ]:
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
                f"X has {X.shape[1]} features, but Tuned is expecting {self.n_inputs} "
                "features as input."
            )
        return X
