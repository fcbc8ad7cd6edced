"""What the reader cannot settle for itself, gathered into one error."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

_PYTHON_ADVICE = {
    "cell": "Correct it, list it in missing_values, or use .astype('category') on the column.",
    "order": "Say which with day_first=True or False.",
    "zone": "Give all its times a zone, or none, as in training.",
    "unseen": "Spell them as in training, or set them to None if they are really new.",
}


@dataclass(frozen=True)
class Ambiguity:
    """Why a column cannot be read. Python and the command line each add their own advice."""

    column: Hashable
    problem: str
    topic: Literal["cell", "order", "zone", "unseen"]
    cell: str = ""
    is_settled: bool = False
    """Whether it is too late to read the column in another way, or to leave it out."""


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
    """Keep a column's doubts for later, so that one error can list those of all."""
    try:
        yield
    except ColumnError as error:
        ambiguities.extend(error.ambiguities)


@contextmanager
def settled_columns() -> Iterator[None]:
    """Mark the errors of columns that must be read as they are: a target, or a fitted model's."""
    try:
        yield
    except ColumnError as error:
        raise ColumnError(*(replace(each, is_settled=True) for each in error.ambiguities)) from None
