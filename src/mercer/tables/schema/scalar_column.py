"""What the kinds of column that are read as one number share."""

import warnings
from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.cells import Cells, folded, is_no_number, numbers_among
from mercer.tables.schema.columns import Column, FeatureSpec, Role
from mercer.tables.schema.dates import DAYS_PER_CYCLE
from mercer.tables.schema.messages import FeatureNote, abridged, listed

_N_GRID_POINTS = 12
_GRID_TAIL = 0.01


def nearest_rows(numbers: Floats, wanted: Floats) -> Indices:
    """Return the position in ``numbers`` of the closest to each of ``wanted``, in its shape."""
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    ascending = numbers[order]
    return order[(ascending[:-1] / 2 + ascending[1:] / 2).searchsorted(wanted)]


def _derived_feature(spec: FeatureSpec, numbers: Floats) -> Floats:
    if spec.role == "missing":
        return np.isnan(numbers)
    if spec.role == "code":  # The weekday: 1970 began on a Thursday, and Monday is 0.
        return np.where(np.isnan(numbers), -1, (np.floor(numbers) + 3) % 7)
    phase = numbers / DAYS_PER_CYCLE[spec.cycle] % 1
    if spec.role == "number":
        return phase
    return (np.sin if spec.role == "sine" else np.cos)(2 * np.pi * phase)


@dataclass(frozen=True)
class ScalarColumn(Column):
    """A column whose cells are each parsed as a number. A missing one is NaN, for ``Scaling``.

    What else a cell holds is its rest: a word in place of the number, or a flag or unit beside it.
    """

    role: ClassVar[Role] = "number"
    axis_unit: ClassVar[tuple[str, float]] = ("", 1)
    """The unit of an effect curve's axis, and how many of it are in one of ``read``'s."""

    marks_missing: bool = field(default=False, kw_only=True)
    rest: CategoryColumn | None = field(default=None, kw_only=True)
    """The categories of the rests, if training had any."""

    @abstractmethod
    def parse(self, texts: list[str]) -> Floats:
        """Return the number for each text, or NaN where it is not of this kind."""

    def split(self, text: str) -> tuple[float, str]:
        """Return the number, or NaN, and the rest of a text that ``parse`` cannot read."""
        return np.nan, folded(text)

    def is_ambiguous(self, text: str) -> bool:
        """Say whether a text that ``parse`` cannot read is a value on an unknown scale."""
        return not any(map(str.isalpha, text)) and bool(numbers_among([text.replace(",", "")]))

    def _cyclic_specs(self) -> list[FeatureSpec]:
        return []

    @cached_property
    def derived_specs(self) -> list[FeatureSpec]:
        """The features that are functions of the number."""
        marks = [FeatureSpec("missing", " is missing")] if self.marks_missing else []
        return self._cyclic_specs() + marks

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        own = FeatureSpec(self.role, f" ({self.unit_name})" if self.unit_name else "")
        rests = self.rest.specs if self.rest else ()
        named = (spec._replace(suffix=spec.suffix or " (category)") for spec in rests)
        return (own, *self.derived_specs, *named)

    def fit(self, values: Any, is_coded: bool, notes: list[str]) -> Self:
        """Return the column with the fields that depend on all its training values."""
        numbers, rests = self.numbers_and_rests(values)
        column = replace(self, marks_missing=bool(np.isnan(numbers).any()))
        if rests is None:
            return column
        counts = Counter(rests.counts())
        text = (
            f"Column {self.name!r} has {listed(counts, 3)} among its {self.kind}s. It gives the "
            f"{self.kind} where there is one, and the rest as a category."
        )
        notes.append(FeatureNote(text))
        # Even a flag or unit that occurs once is kept, since its number would be lost with it.
        flags = {rests.texts[code] for code in np.unique(rests.codes[~np.isnan(numbers)])}
        kept = tuple(
            rest
            for rest, count in counts.most_common()
            if count > 1 or rest in flags or self.is_ambiguous(rest)
        )
        rest = self.rest or CategoryColumn(self.name)
        return replace(column, rest=replace(rest, categories=kept, is_coded=is_coded, spellings=()))

    def numbers_and_rests(self, values: Any) -> tuple[Floats, Cells | None]:
        """Return each row's number, and its rest, unless no row has one."""
        rests = None
        numbers = None if isinstance(values, Cells) else self._read_typed(values)
        if numbers is None:
            cells = Cells.from_series(values).blanked(self.missing)
            numbers, texts = self._parse_cells(cells), [""] * len(cells.texts)
            for k in np.flatnonzero(~np.isfinite(numbers)):
                if not is_no_number(cells.texts[k]):
                    numbers[k], texts[k] = self.split(cells.texts[k])
            numbers = numbers[cells.codes]
            if np.isinf(numbers).any():
                raise self._error(values, np.isinf(numbers))
            rests = replace(cells, texts=texts) if any(texts) else None
        return self._without_placeholders(numbers), rests

    def _without_placeholders(self, numbers: Floats) -> Floats:
        return numbers

    def _is_unknown(self, rests: Cells) -> Floats:
        known = self.rest or CategoryColumn(self.name)
        return rests.map(bool) & (known.read(rests) < 0)

    def _error(self, values: Any, is_unread: Floats) -> ColumnError:
        cell, place = Cells.from_series(values).first(is_unread)
        contents = f"{self.kind}s{self._unit_words}"
        problem = f"Column {self.name!r} holds {contents}, but {place} has {cell[:60]!r}."
        return ColumnError(Ambiguity(self.name, problem, "cell", cell))

    def read(self, values: Any) -> Floats:
        """Return the numbers. In a column without a ``rest``, any other cell is an error."""
        numbers, rests = self.numbers_and_rests(values)
        if rests is not None and self.rest is None and rests.map(bool).any():
            raise self._error(values, rests.map(bool))
        return numbers

    def _read_typed(self, values: Any) -> Floats | None:
        """Return the numbers of a Series whose dtype needs no parsing, and otherwise None."""
        return None

    def _parse_cells(self, cells: Cells) -> Floats:
        return self.parse(cells.texts)

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        numbers, rests = self.numbers_and_rests(values)
        if rests is not None and (is_unknown := self._is_unknown(rests)).any():
            if (is_ambiguous := is_unknown & rests.map(self.is_ambiguous)).any():
                raise self._error(values, is_ambiguous)
            # An unknown rest may be another unit, so its number cannot be trusted.
            numbers = np.where(is_unknown, np.nan, numbers)
            if checks:
                problem = self._error(values, is_unknown).ambiguities[0].problem
                outcome = f"Such cells count as missing, in {is_unknown.sum():,} row(s)."
                warnings.warn(f"{problem} {outcome}", stacklevel=2)
        stored = [numbers, *(_derived_feature(spec, numbers) for spec in self.derived_specs)]
        if self.rest and self.rest.width:
            stored.append(np.full(len(numbers), -1) if rests is None else self.rest.read(rests))
        return stored

    @property
    def _unit_words(self) -> str:
        return ""

    @property
    def _label(self) -> str:
        return self.kind + self._unit_words

    def describe(self) -> str:
        marks = "; missing cells get the mean, and a mark" if self.marks_missing else ""
        levels = self.rest.categories if self.rest else ()
        rests = f", with categories beside it: {abridged(levels)}" if levels else ""
        return self._label + rests + marks

    def effect_grid(self, known: Floats) -> tuple[Floats, int]:
        """Return the values at which to evaluate an effect curve, and a period or 0.

        They cover both the range and the bulk of the ``known`` values, but for the far tails. With
        a period, each row is to keep its own phase in it.
        """
        distinct = np.unique(known)
        if len(distinct) <= 2 * _N_GRID_POINTS:
            return distinct, 0
        quantiles = np.quantile(known, np.linspace(_GRID_TAIL, 1 - _GRID_TAIL, _N_GRID_POINTS))
        low, high = quantiles[[0, -1]] if np.ptp(quantiles) else distinct[[0, -1]]
        grid = np.union1d(quantiles, np.linspace(low, high, _N_GRID_POINTS))
        return np.unique(known[nearest_rows(known, grid)]), 0
