"""A column whose cells are vectors, such as embeddings or spectra."""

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
from mercer.tables.schema.messages import Note, places

_LENGTH_QUANTILE = 0.99
"""Among vectors of different lengths, a few long ones must not decide the width."""


def _vector(cell: Any) -> Floats | None:
    """Return the numbers of a list, an array or text such as [1.5, 2]. A missing cell has none."""
    if not is_sequence(cell):
        text = text_of(cell)
        if is_no_number(text) or text == "<NA>":
            return np.empty(0)
        if text[0] + text[-1] != "[]":
            return None
        cell = text[1:-1].replace(",", " ").split()
    elif len(cell) and isinstance(cell[0], str):  # Tags or codes, even if they are digits.
        return None
    with suppress(TypeError, ValueError):
        return np.asarray(cell, float).ravel()
    return None


def holds_vectors(values: Any) -> bool:
    """Say whether a Series starts with a list, an array, or text in square brackets."""
    if values.dtype.kind != "O" or values.dtype.name == "category":
        return False
    first = next((cell for cell in values.dropna()[:100] if text_of(cell)), "")
    return is_sequence(first) or text_of(first).startswith("[")


@dataclass(frozen=True)
class VectorColumn(Column):
    """Vectors, with a feature for each position. A missing vector is missing in all of them."""

    kind = "vector"

    size: int
    is_ragged: bool
    """Whether the lengths vary. Short vectors are then padded with missing values."""
    marks_missing: bool = False

    @classmethod
    def fit(cls, name: Hashable, values: Any, notes: list[Note]) -> "VectorColumn | None":
        """Return the column, or None unless all the cells of a Series are vectors of numbers."""
        if not holds_vectors(values):
            return None
        if values.map(type).eq(str).any() and values.astype(str).nunique() <= FEW_LEVELS:
            return None  # Bands such as [0, 10].
        lengths = np.array([-1 if each is None else len(each) for each in map(_vector, values)])
        if lengths.min() < 0 or not lengths.any():
            return None
        known = lengths[lengths > 0]
        size = int(np.quantile(known, _LENGTH_QUANTILE, method="higher"))
        if is_ragged := bool(np.ptp(known)):
            text = (
                f"The vectors of column {name!r} have {known.min():,} to {known.max():,} numbers. "
                f"Their length and their first {size:,} are used."
            )
            notes.append(Note("vectors", text))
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
        for row, vector in enumerate(map(_vector, cells)):
            is_valid = vector is not None and (self.is_ragged or len(vector) in (0, self.size))
            if vector is None or not is_valid or np.isinf(vector).any():
                place = "row 0" if values.index is None else places(values.index[[row]])
                count = "" if self.is_ragged else f"{self.size:,} "
                raise ValueError(
                    f"Column {self.name!r} holds vectors of {count}finite numbers, "
                    f"but {place} has something else."
                )
            matrix[row, : len(vector)], lengths[row] = vector[: self.size], len(vector)
        return [*matrix.T, *[lengths] * self.is_ragged, *[lengths == 0] * self.marks_missing]

    def describe(self) -> str:
        return f"vectors of {'up to ' * self.is_ragged}{self.size:,} numbers"
