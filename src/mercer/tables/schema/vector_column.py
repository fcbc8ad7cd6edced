"""A column whose cells are vectors, such as embeddings or spectra."""

import re
import warnings
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema.category_column import FEW_LEVELS
from mercer.tables.schema.cells import Cells, is_no_number, is_sequence, text_of
from mercer.tables.schema.columns import Column, FeatureSpec
from mercer.tables.schema.messages import FeatureNote, places

_VECTOR_TEXT = re.compile(r"(?s)\[.*\]|\([^,]*, .*\)")
"""A list or a tuple. Without a space, (1,250) is a negative number."""
_LENGTH_QUANTILE = 0.99
"""Among vectors of different lengths, a few long ones must not decide the width."""


def _vector(cell: Any) -> Floats | None:
    """Return the numbers of a list, an array or text such as [1.5, 2]. A missing cell has none."""
    if not is_sequence(cell):
        text = text_of(cell)
        if is_no_number(text) or text == "<NA>":
            return np.empty(0)
        if not _VECTOR_TEXT.fullmatch(text):
            return None
        cell = text[1:-1].replace(",", " ").split()
    elif isinstance(next(iter(cell), None), str):  # Tags or codes, even if they are digits.
        return None
    elif getattr(cell, "dtype", None) == np.dtype(object):  # Arrow's lists of lists.
        cell = list(cell)
    with suppress(TypeError, ValueError):
        return np.asarray(cell, float).ravel()
    return None


def holds_vectors(values: Any) -> bool:
    """Say whether a Series has a list, an array or text in brackets near its start."""
    if values.dtype.kind != "O" or values.dtype.name == "category":
        return False
    cells = values.dropna().iloc[:20]
    return any(is_sequence(cell) or _VECTOR_TEXT.match(text_of(cell)) for cell in cells)


@dataclass(frozen=True)
class VectorColumn(Column):
    """Vectors, with a feature for each position. A missing vector is missing in all of them."""

    kind = "vector"

    size: int
    is_ragged: bool
    """Whether the lengths vary. Short vectors are then padded with missing values."""
    marks_missing: bool = False

    @classmethod
    def fit(cls, name: Hashable, values: Any, notes: list[str]) -> "VectorColumn | None":
        """Return the column, or None unless most of the known cells are vectors of numbers."""
        if not holds_vectors(values):
            return None
        if values.dropna().map(type).eq(str).all() and values.astype(str).nunique() <= FEW_LEVELS:
            return None  # Bands such as [0, 10].
        lengths = np.array([-1 if each is None else len(each) for each in map(_vector, values)])
        known, n_strays = lengths[lengths > 0], np.count_nonzero(lengths < 0)
        if len(known) <= n_strays:
            return None
        if n_strays:
            text = f"In column {name!r}, {n_strays:,} cell(s) hold no vector, and count as missing."
            notes.append(FeatureNote(text))
        size = int(np.quantile(known, _LENGTH_QUANTILE, method="higher"))
        if is_ragged := bool(np.ptp(known)):
            text = (
                f"The vectors of column {name!r} have {known.min():,} to {known.max():,} numbers. "
                f"Their length and their first {size:,} are used."
            )
            notes.append(FeatureNote(text))
        return cls(name, size, is_ragged, marks_missing=len(known) < len(lengths))

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        specs = [FeatureSpec("number", f"[{k}]") for k in range(self.size)]
        specs += [FeatureSpec("length", " (length)")] * self.is_ragged
        return tuple(specs + [FeatureSpec("missing", " is missing")] * self.marks_missing)

    def read(self, values: Any) -> Floats:
        raise ValueError(f"Column {self.name!r} holds vectors, so it has no one value for a row.")

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        cells = [values.texts[k] for k in values.codes] if isinstance(values, Cells) else values
        matrix, lengths = np.full((len(cells), self.size), np.nan), np.zeros(len(cells))
        strays = []
        for row, vector in enumerate(map(_vector, cells)):
            if vector is None:
                strays.append(row)
            elif np.isinf(vector).any() or not (self.is_ragged or len(vector) in (0, self.size)):
                raise ValueError(self._problem(values, row))
            else:
                matrix[row, : len(vector)], lengths[row] = vector[: self.size], len(vector)
        if checks and strays:
            outcome = f"Such cells count as missing, in {len(strays):,} row(s)."
            warnings.warn(f"{self._problem(values, strays[0])} {outcome}", stacklevel=2)
        return [*matrix.T, *[lengths] * self.is_ragged, *[lengths == 0] * self.marks_missing]

    def _problem(self, values: Any, row: int) -> str:
        place = "row 0" if values.index is None else places(values.index[[row]])
        return f"Column {self.name!r} holds {self.describe()}, but {place} has something else."

    def describe(self) -> str:
        return f"vectors of {'up to ' * self.is_ragged}{self.size:,} numbers"
