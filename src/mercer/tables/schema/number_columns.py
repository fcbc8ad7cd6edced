"""Columns of numbers, of durations and of times of day."""

from dataclasses import dataclass
from functools import cached_property
from math import isinf, isnan
from typing import Any, Literal

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema import quantities
from mercer.tables.schema.cells import numbers_among
from mercer.tables.schema.columns import FeatureSpec, waves
from mercer.tables.schema.number_marks import plain_number
from mercer.tables.schema.scalar_column import ScalarColumn

_NO_UNIT = "no unit"
"""The rest of a bare number beside 45% or $12k, which could be on either scale."""


def _typed_seconds(values: Any) -> Floats | None:
    if values.dtype.kind != "m":
        return None
    return values.dt.total_seconds().to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class NumberColumn(ScalarColumn):
    """Numbers, perhaps written with a unit or a currency sign."""

    kind = "number"

    unit: str = ""
    decimal_mark: str = ""
    """The decimal mark, if numbers have decimal commas or thousands marks."""
    has_limits: bool = False
    """Whether 90+ or <0.1 is read as its number alone, as in format 2."""
    has_multiples: bool = False
    """Whether an ending such as K or M multiplies the number."""

    @property
    def is_plain(self) -> bool:
        return not (self.unit or self.missing or self.rest)

    def parse(self, texts: list[str]) -> Floats:
        if self.has_limits:
            texts = list(map(quantities.without_limit, texts))
        read = quantities.multiple_in if self.has_multiples else quantities.number_in
        return np.array([read(self._with_point(text), self.unit) for text in texts])

    def split(self, text: str) -> tuple[float, str]:
        keeps_case = self.rest is not None and not self.rest.is_folded
        number, rest = quantities.split_number(self._with_point(text), keeps_case)
        return number, rest or _NO_UNIT

    def is_ambiguous(self, text: str) -> bool:
        return text == _NO_UNIT or super().is_ambiguous(text)

    def _with_point(self, text: str) -> str:
        return plain_number(text, self.decimal_mark) if self.decimal_mark else text

    def _read_typed(self, values: Any) -> Floats | None:
        if values.dtype.kind not in "biuf" or quantities.is_scaled(self.unit):
            return _typed_seconds(values)
        numbers = values.to_numpy(float, na_value=np.nan)
        return None if np.isinf(numbers).any() else numbers

    def _without_placeholders(self, numbers: Floats) -> Floats:
        return np.where(np.isin(numbers, self._codes), np.nan, numbers) if self._codes else numbers

    @cached_property
    def _codes(self) -> list[float]:
        return numbers_among(self.missing)

    def encode_cell(self, cell: Any, checks: bool) -> list[float]:
        is_number = isinstance(cell, float | int | np.floating | np.integer) and not isinf(cell)
        if not (cell is None or is_number) or self.unit or self.rest:
            return super().encode_cell(cell, checks)
        number = np.nan if cell is None or cell in self._codes else cell
        return [number, isnan(number)] if self.marks_missing else [number]

    @property
    def _unit_words(self) -> str:
        unit = f" in {self.unit}" if self.unit else ""
        return unit + " (K is a thousand, M a million, B a billion)" * self.has_multiples


@dataclass(frozen=True)
class DurationColumn(ScalarColumn):
    """Durations, read as seconds."""

    kind = "duration"
    unit_name = "seconds"
    axis_unit = ("seconds", 1)

    unit: str = ""
    """The unit that a cell such as 59:30 begins with: "m" for minutes, and otherwise hours."""

    def parse(self, texts: list[str]) -> Floats:
        return np.array([quantities.seconds_in(text, self.unit) for text in texts])

    def _read_typed(self, values: Any) -> Floats | None:
        return _typed_seconds(values)


@dataclass(frozen=True)
class TimeColumn(ScalarColumn):
    """Times of day, read as fractions of a day."""

    kind = "time"
    unit_name = "share of the day"
    axis_unit = ("hour", 24)
    _label = "time of day"

    cycles: tuple[Literal["day"], ...] = ()
    """Empty only in format 1, where the times could pass 24 hours."""

    def parse(self, texts: list[str]) -> Floats:
        return np.array([quantities.seconds_in(text) for text in texts]) / 86400

    def _cyclic_specs(self) -> list[FeatureSpec]:
        return waves(*self.cycles)
