"""What a model remembers of the file that it was fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats
from mercer.tables.schema.ambiguities import fixed_columns
from mercer.tables.schema.category_column import CategoryColumn
from mercer.tables.schema.cells import NO_VALUE, Cells, folded
from mercer.tables.schema.columns import Column


@dataclass(frozen=True)
class Origin:
    """The columns and conventions of a training file, which are kept in a model's ``origin_``."""

    columns: tuple[str, ...] = ()
    """All the file's columns, in order, to match those of a file without a header."""
    targets: tuple[Column, ...] = ()
    """How each is read. A target of categories has its labels there, as they were spelled."""
    first_index: int = 1
    """In LIBSVM text."""
    has_decimal_commas: bool = False
    marks: tuple[str, ...] = ()
    """Its separator and decimal mark, if it was text that showed one."""
    pads_rows: bool = True
    """Whether a row with too few cells gets a warning rather than an error."""
    keeps_totals: bool = False


def read_targets(targets: tuple[Column, ...], frame: Any) -> tuple[Any, Floats]:
    """Return the targets of the rows that have them, and a mask of those rows."""
    first = targets[0]
    if isinstance(first, CategoryColumn):

        def label_of(text: str) -> str:
            if (code := first.code_of(text)) >= 0:
                return first.categories[code]
            return "" if folded(text) in NO_VALUE else text

        cells = Cells.from_series(frame[first.name]).blanked(first.missing)
        labels = np.array(list(map(label_of, cells.texts)), object)[cells.codes]
        return labels[labels != ""], labels != ""
    with fixed_columns():
        numbers = np.column_stack([target.read(frame[target.name]) for target in targets])
    is_known = ~np.isnan(numbers).any(axis=1)
    return numbers[is_known] if len(targets) > 1 else numbers[is_known, 0], is_known
