"""What every kind of column does, and what the kinds that are read as one number share.

A new kind needs a subclass, a rule in ``inference`` that chooses it, and a record for model files.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.tables.schema.ambiguities import Ambiguity, ColumnError
from mercer.tables.schema.cells import Cells, is_no_number
from mercer.tables.schema.dates import DAYS_PER_CYCLE
from mercer.tables.schema.messages import Note

Role: TypeAlias = Literal[
    "number",
    "indicator",
    "code",
    "day",
    "sine",
    "cosine",
    "missing",
    "length",
    "score",
    "component",
]
_N_GRID_POINTS = 12
_GRID_TAIL = 0.01


class FeatureSpec(NamedTuple):
    """One of the features that a column is encoded as."""

    role: Role
    suffix: str = ""
    """What follows the column's name in the feature's name."""
    cycle: str = ""
    """The key in ``DAYS_PER_CYCLE`` of the cycle that it gives a position in, if any."""
    n_levels: int = 0
    """Of a code."""


def waves(*cycles: str) -> list[FeatureSpec]:
    """Return a sine and a cosine for each cycle."""
    roles: tuple[Role, Role] = "sine", "cosine"
    return [
        FeatureSpec(role, f" ({role} of the {cycle})", cycle) for cycle in cycles for role in roles
    ]


@dataclass(frozen=True)
class Column(ABC):
    """How one column of a table is parsed and encoded.

    The methods' ``values`` are a pandas Series, or ``Cells``. A field's default is the behaviour of
    a model in format 1.
    """

    kind: ClassVar[str]
    is_text: ClassVar[bool] = False
    """Whether cells are matched as text, so that a file's reader must keep their spelling."""
    is_quantity: ClassVar[bool] = False
    """Whether it can be the target of a regression."""
    unit_name: ClassVar[str] = ""
    """The unit that ``read`` converts to, if any."""

    name: Hashable
    missing: tuple[str, ...] = field(default=(), kw_only=True)
    """Words and numbers that mean a missing value, besides the usual ones."""

    @cached_property
    @abstractmethod
    def specs(self) -> tuple[FeatureSpec, ...]:
        """The features that it is encoded as. Any indicators of categories come first."""

    @abstractmethod
    def read(self, values: Any) -> Floats:
        """Return the number that each cell stands for, of shape (n_rows,)."""

    @abstractmethod
    def encode(self, values: Any, checks: bool) -> list[Floats]:
        """Return ``n_stored`` arrays of shape (n_rows,). ``checks`` is as in ``Schema.encode``."""

    @abstractmethod
    def describe(self) -> str:
        """Say how the column is used, for a model's summary."""

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.specs)

    @property
    def n_stored(self) -> int:
        """The number of values that a sparse row stores for it."""
        return self.width

    @property
    def is_plain(self) -> bool:
        """Whether finite numbers need no parsing, so that many columns can be read at once."""
        return False

    @property
    def marks_missing(self) -> bool:
        """Whether the last feature is a missing indicator."""
        return False

    @property
    def categories(self) -> tuple[str, ...]:
        """The known categories. Most kinds of column have none."""
        return ()

    def with_turnover(self, values: Any, is_later: Floats) -> Self:
        """Return the column, adapted to how its values change from earlier to later rows."""
        return self

    def in_date_order(self, values: Any, day_first: bool) -> Any:
        """Return a Series of new values, with ambiguous dates parsed in the given order."""
        return values


@dataclass(frozen=True)
class UnusedColumn(Column):
    """A column that the cleaning has left out. It has no features, and new rows may lack it."""

    kind = "unused"

    reason: str
    input_kind: str = ""
    """The kind that it would have been read as, or "" if it would have had no features anyway."""
    constant: float | None = None
    """The number that it held in every training row, if there was one."""

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        return ()

    def read(self, values: Any) -> Floats:
        return np.full(len(values), -1)

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        return []

    def describe(self) -> str:
        return f"left out: {self.reason}"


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
    """A column whose cells are each parsed as a number. A missing one is NaN, for ``Scaling``."""

    role: ClassVar[Role] = "number"
    axis_unit: ClassVar[tuple[str, float]] = ("", 1)
    """The unit of an effect curve's axis, and how many of it are in one of ``read``'s."""

    marks_missing: bool = field(default=False, kw_only=True)

    @abstractmethod
    def parse(self, texts: list[str]) -> Floats:
        """Return the number for each text, or NaN where it is not of this kind."""

    def _cyclic_specs(self) -> list[FeatureSpec]:
        return []

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        own = FeatureSpec(self.role, f" ({self.unit_name})" if self.unit_name else "")
        marks = [FeatureSpec("missing", " is missing")] if self.marks_missing else []
        return (own, *self._cyclic_specs(), *marks)

    def fit(self, values: Any, notes: list[Note]) -> Self:
        """Return the column with the fields that depend on all its training values."""
        return replace(self, marks_missing=bool(np.isnan(self.read(values)).any()))

    def read(self, values: Any) -> Floats:
        if not isinstance(values, Cells) and (numbers := self._read_typed(values)) is not None:
            return numbers
        cells = Cells.from_series(values).blanked(self.missing)
        numbers = self._parse_cells(cells)
        is_unread = ~np.isfinite(numbers)
        for k in is_unread.nonzero()[0]:
            is_unread[k] = not is_no_number(cells.texts[k])
        if is_unread.any() and is_unread[cells.codes].any():
            cell, place = cells.first(is_unread[cells.codes])
            contents = f"{self.kind}s{self._unit_words}"
            problem = f"Column {self.name!r} holds {contents}, but {place} has {cell[:60]!r}."
            raise ColumnError(Ambiguity(self.name, problem, "cell", cell))
        return numbers[cells.codes]

    def _read_typed(self, values: Any) -> Floats | None:
        """Return the numbers of a Series whose dtype needs no parsing, and otherwise None."""
        return None

    def _parse_cells(self, cells: Cells) -> Floats:
        return self.parse(cells.texts)

    def encode(self, values: Any, checks: bool) -> list[Floats]:
        numbers = self.read(values)
        return [numbers, *(_derived_feature(spec, numbers) for spec in self.specs[1:])]

    @property
    def _unit_words(self) -> str:
        return ""

    @property
    def _label(self) -> str:
        return self.kind + self._unit_words

    def describe(self) -> str:
        marks = "; missing cells get the mean, and a mark" if self.marks_missing else ""
        return self._label + marks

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
