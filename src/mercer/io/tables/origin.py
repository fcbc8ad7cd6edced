"""What a model remembers of the file that it was fitted to."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from mercer.runtime.arrays import Floats
from mercer.tables.schema.columns import Column
from mercer.tables.targets import target_values


@dataclass(frozen=True)
class Origin:
    """The columns and conventions of a training file, which are kept in a model's ``origin_``."""

    columns: tuple[str, ...] = ()
    """All the file's columns, in order, to match those of a file without a header."""
    targets: tuple[Column, ...] = ()
    """How each is read. A target of categories has its labels there, as they were spelled."""
    first_index: int = 1
    """In LIBSVM text."""
    marks: tuple[str, ...] = ()
    """Its separator and decimal mark, if it was text that showed one."""
    pads_rows: bool = True
    """Whether a row with too few cells gets a warning rather than an error."""
    keeps_totals: bool = False


def read_targets(targets: tuple[Column, ...], frame: Any) -> tuple[Any, Floats]:
    """Return the targets of the rows that have them, and a mask of those rows."""
    values = target_values(targets, frame)
    is_known = pd.notna(values).all(axis=1)
    return values[is_known] if len(targets) > 1 else values[is_known, 0], is_known
