"""The ambiguities in a table that the user must resolve, gathered into one error."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

_PYTHON_ADVICE = {
    "cell": "Write it as the column's other values are written, or list it in missing_values.",
    "order": "Say which with day_first=True or False.",
    "zone": "Give all its times a zone, or none, as in training.",
}


@dataclass(frozen=True)
class Ambiguity:
    """Why a column cannot be read. Python and the command line each add their own advice."""

    column: Hashable
    problem: str
    topic: Literal["cell", "order", "zone"]
    cell: str = ""
    is_fixed: bool = False
    """Whether it is too late to change the column's kind, or to leave it out."""


class ColumnError(ValueError):
    """Some columns cannot be read until the user says how."""

    def __init__(self, *ambiguities: Ambiguity) -> None:
        super().__init__(*ambiguities)
        self.ambiguities = ambiguities

    def __str__(self) -> str:
        return "\n".join(
            f"{each.problem} {_PYTHON_ADVICE[each.topic]}" for each in self.ambiguities
        )


@contextmanager
def collecting(ambiguities: list[Ambiguity]) -> Iterator[None]:
    """Append a ``ColumnError``'s ambiguities to the list, so that one error can report all."""
    try:
        yield
    except ColumnError as error:
        ambiguities.extend(error.ambiguities)


@contextmanager
def fixed_columns() -> Iterator[None]:
    """Mark ambiguities as of columns whose kind is fixed: a target, or a fitted model's."""
    try:
        yield
    except ColumnError as error:
        raise ColumnError(*(replace(each, is_fixed=True) for each in error.ambiguities)) from None
