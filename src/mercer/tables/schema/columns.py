"""What every kind of column does.

A new kind needs a subclass, a rule in ``inference`` that chooses it, and a record for model files.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema.cells import Cells, text_of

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
    unit_name: ClassVar[str] = ""
    """The unit that ``read`` converts to, if any."""

    name: Hashable
    missing: tuple[str, ...] = field(default=(), kw_only=True)
    """Words and numbers that mean a missing value, besides the usual ones."""

    @cached_property
    @abstractmethod
    def specs(self) -> tuple[FeatureSpec, ...]:
        """The features that it is encoded as. Any indicators of categories are side by side."""

    @abstractmethod
    def read(self, values: Any) -> Floats:
        """Return the number that each cell stands for, of shape (n_rows,)."""

    @abstractmethod
    def encode(self, values: Any, checks: bool) -> list[Floats]:
        """Return ``n_stored`` arrays of shape (n_rows,). ``checks`` is as in ``Schema.encode``."""

    def encode_cell(self, cell: Any, checks: bool) -> list[float]:
        """Return what ``encode`` does, for one cell. Subclasses know their usual ones sooner."""
        import pandas as pd

        is_text = isinstance(cell, str | date) and cell is not pd.NaT
        values = Cells([text_of(cell)], np.zeros(1, int)) if is_text else pd.Series([cell])
        return [each[0] for each in self.encode(values, checks)]

    @abstractmethod
    def describe(self) -> str:
        """Say how the column is used, for a model's summary."""

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.specs)

    @property
    def n_stored(self) -> int:
        """The number of values that a sparse row stores for it. Its indicators share one."""
        n_indicators = sum(spec.role == "indicator" for spec in self.specs)
        return self.width - n_indicators + bool(n_indicators)

    @property
    def is_plain(self) -> bool:
        """Whether finite numbers need no parsing, so that many columns can be read at once."""
        return False

    @property
    def marks_missing(self) -> bool:
        """Whether one of its features is a missing indicator."""
        return False

    @property
    def categories(self) -> tuple[str, ...]:
        """The known categories. Most kinds of column have none."""
        return ()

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
