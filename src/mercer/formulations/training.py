"""What one fit has to work with."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources


@dataclass(frozen=True)
class Classes:
    """A classifier's classes. Each row's code is the position of its label."""

    labels: Any
    weights: Floats
    """The factors that the rows' weights already include."""
    is_present: Floats
    """Which classes have any weight."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def scored(self) -> Indices:
        """The classes that have a score against the rest: all, or of two just the second."""
        return np.arange(len(self)) if len(self) > 2 else np.array([1])

    def signs(self, codes: Indices) -> Floats:
        """Return a row of +1 and -1 for each of those."""
        return np.where(codes == self.scored[:, None], 1.0, -1.0)


NO_CLASSES = Classes(np.zeros(0), np.zeros(0), np.zeros(0, bool))


@dataclass
class TrainingSet:
    """Checked input: a regressor's y has a row for each target, and a classifier's is codes."""

    X: Rows
    y: Any
    weights: Floats
    resources: Resources = field(default_factory=Resources)
    monitor: Monitor = field(default_factory=Monitor)
    advice: list[str] = field(default_factory=list)
    """Ways in which the parameters do not suit the scale of the data."""
    classes: Classes = NO_CLASSES
    objects: Any = None
    """If a kernel function is to get these, the rows of X are positions among them."""
