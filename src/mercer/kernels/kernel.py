"""A kernel as plain data, and what each named kernel means."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mercer.kernels import tiles
from mercer.runtime.arrays import Floats, Rows

KERNEL_NAMES = (
    "linear",
    "poly",
    "rbf",
    "sigmoid",
    "laplacian",
    "matern",
    "chi2",
    "additive_chi2",
    "cosine",
    "precomputed",
)
MATERN_ORDERS = (0.5, 1.5, 2.5, math.inf)


@dataclass(frozen=True)
class Kernel:
    """One of ``KERNEL_NAMES`` with its parameters, or "callable" with its function."""

    name: str
    gamma: float = 1.0
    degree: float = 3.0
    coef0: float = 0.0
    nu: float = 1.5
    function: Callable[[Rows, Rows], Floats] | None = None

    @property
    def formula(self) -> tiles.Formula:
        """The kernel as ``profile(scale * metric + offset)``."""
        gamma = self.gamma
        match self.name:
            case "linear" | "cosine":
                return tiles.DOT, tiles.AFFINE, 1.0, 0.0, 0.0
            case "poly":
                return tiles.DOT, tiles.POWER, gamma, self.coef0, self.degree
            case "sigmoid":
                return tiles.DOT, tiles.TANH, gamma, self.coef0, 0.0
            case "matern" if self.nu < math.inf:
                return tiles.SQUARED_DISTANCE, tiles.MATERN, 4 * self.nu * gamma, 0.0, self.nu
            case "rbf" | "matern":
                return tiles.SQUARED_DISTANCE, tiles.DECAY, gamma, 0.0, 0.0
            case "laplacian":
                return tiles.MANHATTAN, tiles.DECAY, gamma, 0.0, 0.0
            case "chi2":
                return tiles.CHI_SQUARED, tiles.DECAY, gamma, 0.0, 0.0
            case "additive_chi2":
                return tiles.CHI_SQUARED, tiles.AFFINE, -1.0, 0.0, 0.0
        raise ValueError(f"kernel={self.name!r} has no formula.")

    @property
    def decays(self) -> bool:
        """Whether it is 1 between equal points and falls to 0 with their distance."""
        return self.name in ("rbf", "matern", "laplacian", "chi2")
