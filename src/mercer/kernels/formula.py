"""The form in which the compiled tiles evaluate a kernel: a function of a metric."""

import math
from typing import NamedTuple

from mercer.kernels import tiles


class Formula(NamedTuple):
    """profile(scale * metric(x, z) + offset). ``tiles`` lists the metrics and the profiles."""

    metric: int
    profile: int
    scale: float = 1.0
    offset: float = 0.0
    order: float = 0.0

    @property
    def is_dot_product(self) -> bool:
        """Whether it is just x.z."""
        return self == (tiles.DOT, tiles.AFFINE, 1.0, 0.0, 0.0)

    @property
    def has_unit_diagonal(self) -> bool:
        """Whether it is 1 between equal rows."""
        profiles = tiles.DECAY, tiles.MATERN, tiles.RATIONAL, tiles.PERIODIC
        return self.metric != tiles.DOT and self.profile in profiles and not self.offset

    @property
    def steepness(self) -> float:
        """Roughly the factor by which it magnifies an error in the metric."""
        if self.profile == tiles.RATIONAL:
            return self.scale * self.order
        if self.profile == tiles.PERIODIC:
            return self.scale * self.order * math.pi**2
        return abs(self.scale)
