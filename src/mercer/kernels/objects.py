"""A kernel function on strings, graphs or any other objects.

Solvers take only rows of numbers, so each object is represented by a row that holds its position.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.kernels.given import Function
from mercer.kernels.grams.basis import Basis
from mercer.runtime.arrays import Floats, Rows

Objects = Any
"""A list, an array or a data frame, with one data point at each position."""


def positions(objects: Objects, start: int = 0) -> Rows:
    """Return the rows that represent these objects, of shape (n_objects, 1)."""
    return np.arange(start, start + len(objects), dtype=np.float64)[:, None]


def objects_at(objects: Objects, rows: Rows) -> Objects:
    """Return the objects that these rows stand for, in the same kind of container."""
    places = rows[:, 0].astype(np.int64)
    if isinstance(objects, Sequence):
        return [objects[place] for place in places.tolist()]
    return objects.take(places, axis=0)


@dataclass(eq=False, repr=False)
class ObjectFunction(Function):
    """A function of two collections. Positions past the training ``objects`` index ``new``."""

    function: Callable[[Objects, Objects], Floats]
    objects: Objects
    new: Objects = ()

    def __repr__(self) -> str:
        return f"{self.function!r} on {len(self.objects)} objects"

    def named_by(self, rows: Rows) -> Objects:
        """Return the objects at these positions, which are all known or all new."""
        n_known = len(self.objects)
        if rows[0, 0] < n_known:
            return objects_at(self.objects, rows)
        return objects_at(self.new, rows - n_known)

    def _between(self, X: Rows, Z: Rows) -> Floats:
        return self.function(self.named_by(X), self.named_by(Z))

    def basis(self, Z: Rows, keeps_tiny_values: bool = True) -> Basis:
        return Function(self._between).basis(Z)
