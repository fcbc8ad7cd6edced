"""Notes on how a table was read, and the wording of lists of values and rows."""

from collections.abc import Iterable, Sequence
from typing import Any


class FeatureNote(str):
    """A note on the features that a column gives, which does not hold of a target."""


def listed(words: Iterable[object], most: int = 5) -> str:
    """Return the first ``most`` words in quotes, and a count of the others."""
    quoted = [repr(word[:40] if isinstance(word, str) else word) for word in words]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def places(index: Any) -> str:
    """Name the rows of a pandas index: as lines, if the table came from a file."""
    labels = [label if isinstance(label, int) else str(label) for label in index.tolist()]
    return f"{'line' if index.name == 'line' else 'row'} {listed(labels, 10)}"


def abridged(words: Sequence[object], most: int = 6) -> str:
    """Return the first ``most`` words without quotes, and an ellipsis if there are more."""
    shown = ", ".join(map(str, words[:most]))
    return f"{shown}, ..." if len(words) > most else shown
