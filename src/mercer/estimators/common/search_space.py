"""What an estimator declares to a search: which parameters, where, and how loosely to fit."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

Unit = Literal["gamma", "cost", "squared_cost", "penalty", "target", "nu"]
"""What a parameter is measured in. With ``size`` the kernel's, and ``weight`` a row's mean:

gamma         1 / the typical distance between rows
cost          the target's spread / size / weight
squared_cost  1 / size / weight
penalty       size * weight
target        the target's spread, which is 1 for a classifier
nu            a little under the largest feasible nu
"""


@dataclass(frozen=True)
class SearchRange:
    """One parameter's range. Its values are the unit times 2^k, for whole k within the limits."""

    name: str
    unit: Unit
    first: tuple[int, ...]
    """The exponents of the first, coarse grid."""
    lowest: int
    highest: int
    is_path: bool = False
    """Whether many values cost little more than one."""
    aliases: tuple[str, ...] = ()
    """Other parameters for the same quantity. To fix one of them fixes this."""


GAMMA = SearchRange("gamma", "gamma", (-7, -4, -1, 2, 5), -16, 10)
COST = SearchRange("C", "cost", (0, 4, 8), -10, 18)
SQUARED_COST = SearchRange("C", "squared_cost", (0, 4, 8), -10, 18)
# Further up, the rounding of a coefficient for every row hides the gap.
DENSE_COST = SearchRange("C", "cost", (0, 4, 8), -10, 14)
ALPHA = SearchRange("alpha", "penalty", (-12, -9, -6, -3, 0, 3), -30, 16, is_path=True)
NOISE = SearchRange("alpha", "penalty", (-12, -6, -2), -30, 4)
EPSILON = SearchRange("epsilon", "target", (-3,), -10, 0)
REGRESSION_NU = SearchRange("nu", "nu", (-1,), -8, 0)
CLASSIFICATION_NU = SearchRange("nu", "nu", (-3, -1), -8, 0)

_MAX_RANKING_ROUNDS = 400


@dataclass(frozen=True)
class SearchSpace:
    """What to search for an estimator, given its present parameters."""

    ranges: tuple[SearchRange, ...] = ()
    ranking: dict[str, Any] = field(default_factory=dict)
    """Parameters that loosen a fit as far as still ranks it fairly, and may cap its rounds."""
    accurate: dict[str, Any] = field(default_factory=dict)
    """Parameters that loosen a fit only as far as moves a score by well under 1e-3."""
    has_alpha_path: bool = False
    """Whether the model is plain least squares, so that one factorisation serves all alphas."""
    may_warm_start: bool = True
    """False if the solution depends on where the fit starts."""
    kernel: Any = None
    """The ``kernel`` parameter, or None for a linear model."""
    takes_centres: bool = False
    """Whether it has the parameter ``n_centers``."""
    for_rare_classes: dict[str, Any] = field(default_factory=dict)
    """Parameters to search with as well, if the winner hardly ever predicts a rare class."""
    scorer: Any = None
    """The default scorer, if that is not R squared or accuracy."""

    @classmethod
    def for_relative_gap(cls, ranges: tuple[SearchRange, ...], tol: float) -> Self:
        """Return the space of a model whose ``tol`` bounds a relative gap."""
        return cls(ranges, ranking={"tol": max(tol, 1e-3)}, accurate={"tol": max(tol, 1e-4)})

    @classmethod
    def for_least_squares(cls, alpha: Any, tol: float, is_plain: bool = True) -> Self:
        """Return the space of a ridge model. A plain one has no class weights or probabilities."""
        has_path = bool(is_plain and np.ndim(alpha) == 0 and alpha > 0)
        return replace(cls.for_relative_gap((ALPHA,), tol), has_alpha_path=has_path)

    @classmethod
    def for_support_vectors(
        cls,
        ranges: tuple[SearchRange, ...],
        tol: float,
        n_centers: int | None = None,
        epsilon: float = 0.1,
    ) -> Self:
        """Return the space of a support vector machine, whose exact ``tol`` is in units of y."""
        accurate = {"tol": 3 * tol if tol <= 1e-3 else tol}
        if n_centers is not None:
            return replace(cls.for_relative_gap(ranges, tol), accurate=accurate)
        ranking = {"tol": max(tol, min(0.05, epsilon / 2)), "max_iter": _MAX_RANKING_ROUNDS}
        return cls(ranges, ranking, accurate)
