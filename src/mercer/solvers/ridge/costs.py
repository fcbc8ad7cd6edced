"""What kernel ridge costs by conjugate gradients, with either preconditioner, and by Cholesky.

Units are as in ``runtime.costs``. Figures are tuned, unless they say otherwise.
"""

import math
from dataclasses import dataclass

from mercer.kernels.costs import FLOAT32_SPEEDUP, MIRROR_NS
from mercer.kernels.designs.factor import PivotedCholesky
from mercer.runtime.costs import FLOP_NS, READ_NS, cholesky_ns

MAX_DIRECT_ROWS = 900
"""Up to this many rows, a factorisation is made without a look at the other method."""
FACTORS_PER_EIGENDECOMPOSITION = 6
"""Leave-one-out for up to this many alphas takes a factorisation for each. Measured: 7.9."""
TRIANGLE_PRODUCT_NS = 0.11
"""Each entry of K, in a product of one vector with a float32 copy of half of it. Tuned."""
VECCHIA_GROUP_ROWS = 256
VECCHIA_NEIGHBOURS = 1024
"""The most rows in a group of Vecchia's factor, and the rows that it is conditioned on."""
MAX_PATH_STEPS = 150
"""An alpha that is expected to need more steps is left for a fit of its own."""


@dataclass(frozen=True)
class RidgeCosts:
    """The estimated time of each way to gain some ``digits`` on a ridge system."""

    n_rows: int
    n_targets: int
    alpha: float
    digits: float
    entry_ns: float
    product_entry_ns: float
    speedup: float
    """The speed-up of the products from float32; 1 if they are in float64."""
    has_float32_factors: bool
    may_keep_triangle: bool
    """Whether a copy of half of K would have room, in the precision of the factors."""

    @property
    def _check_ns(self) -> float:
        """The cost of a float64 product with K. With many targets, symmetry saves nothing."""
        entry_ns = min(
            self.product_entry_ns + MIRROR_NS * self.n_targets, 2 * self.product_entry_ns
        )
        return self.n_rows**2 * (entry_ns + 1.5 * FLOP_NS * self.n_targets)

    def _triangle_ns(self, n_products: float) -> float:
        if not self.may_keep_triangle:
            return math.inf
        filling_ns = self.entry_ns / FLOAT32_SPEEDUP / 2 + 0.8
        entry_ns = filling_ns + n_products * self.n_targets * TRIANGLE_PRODUCT_NS
        return self.n_rows**2 * entry_ns * (1 if self.has_float32_factors else 2)

    def triangle_pays(self, n_products: float) -> bool:
        """Say whether a copy saves enough on this many products to be worth its memory."""
        return 1.2 * self._triangle_ns(n_products) < n_products * self._check_ns / self.speedup

    def _steps_ns(self, n_steps: float, factor_ns: float) -> float:
        """Return the cost of steps that each apply a factor too, and of two checks."""
        products_ns = n_steps * self._check_ns / self.speedup
        if self.triangle_pays(n_steps):
            products_ns = self._triangle_ns(n_steps)
        numpy_ns = 5e5 + 50 * self.n_rows * self.n_targets
        return products_ns + n_steps * (factor_ns + numpy_ns) + 2 * self._check_ns

    @property
    def _factor_share(self) -> float:
        return 0.55 if self.has_float32_factors else 1.0

    def _pass_ns(self, n_entries: float) -> float:
        """Return the cost of multiplying the targets by a float64 matrix and by its transpose."""
        return n_entries * (2 * READ_NS + 4 * FLOP_NS * self.n_targets)

    @property
    def direct_ns(self) -> float:
        """The cost of the factorisation, its solves and checks. Float32 needs two rounds."""
        round_ns = self._pass_ns(self.n_rows**2 / 2) * self._factor_share + self._check_ns
        factor_ns = cholesky_ns(self.n_rows, self.entry_ns + 1) * self._factor_share
        return factor_ns + (2 if self.has_float32_factors else 1) * round_ns

    @property
    def vecchia_steps(self) -> float:
        """The steps on Vecchia's factor: from 3 to 9 a digit, whatever the condition number."""
        return 5.5 * self.digits

    @property
    def vecchia_steps_ns(self) -> float:
        """The cost of those steps."""
        n_entries = self.n_rows * (VECCHIA_GROUP_ROWS + VECCHIA_NEIGHBOURS)
        return self._steps_ns(self.vecchia_steps, self._pass_ns(n_entries) * self._factor_share)

    @property
    def vecchia_ns(self) -> float:
        """The cost of the search for neighbours, a factorisation for each group, and the steps."""
        search_ns = self.n_rows**2 * (self.entry_ns / self.speedup + 0.8) / 2
        group_ns = 1.6 * cholesky_ns(VECCHIA_GROUP_ROWS + VECCHIA_NEIGHBOURS, self.entry_ns)
        groups_ns = self.n_rows / VECCHIA_GROUP_ROWS * group_ns * self._factor_share
        return search_ns + groups_ns + self.vecchia_steps_ns

    def low_rank_steps(self, error: float) -> float:
        """Return the steps on a factor with this error: a little under Chebyshev's bound."""
        condition = 1 + max(error / self.alpha, 0.1)
        return 0.9 * self.digits / math.atanh(min(condition, 1e300) ** -0.5)

    def low_rank_steps_ns(self, rank: int, error: float) -> float:
        """Return the cost of those steps."""
        return self._steps_ns(
            self.low_rank_steps(error), self._pass_ns((self.n_rows + rank) * rank)
        )

    def _inversion_ns(self, rank: int) -> float:
        return self.n_rows * rank**2 * FLOP_NS

    def growing_pays(self, factor: PivotedCholesky, other_ns: float) -> bool:
        """Say whether to raise the factor's rank.

        It may cost up to half as much as the steps, and a quarter as much as another method.
        While what is left has many eigenvalues near its largest, that falls no faster than the
        spending rises. So a factor that could not catch up with that method is given up early.
        """
        spent_ns = factor.cost_ns + self._inversion_ns(factor.rank)
        if spent_ns > min(self.low_rank_steps_ns(factor.rank, factor.error) / 2, other_ns / 4):
            return False
        is_flat = factor.rank > 90 and factor.residual_trace > 0.5 * factor.rank * factor.error
        if not is_flat or other_ns == math.inf:
            return True
        for growth in (1, 4, 16, 64, 256):
            rank = round(factor.rank * math.sqrt(growth))
            steps_ns = self.low_rank_steps_ns(rank, factor.error / growth)
            if (
                spent_ns * (growth - 1) + self._inversion_ns(factor.rank) + steps_ns
                < self._slack * other_ns
            ):
                return True
        return False

    @property
    def _slack(self) -> float:
        """An allowance for the count of steps, which is too high, most of all for few targets."""
        return 1 + 0.3 / math.sqrt(self.n_targets)

    def is_slower(self, factor: PivotedCholesky, other_ns: float) -> bool:
        """Say whether to leave a factor that has stopped growing for another method."""
        steps_ns = self.low_rank_steps_ns(factor.rank, factor.error)
        return self._inversion_ns(factor.rank) + steps_ns > self._slack * other_ns


def path_steps(condition: float) -> float:
    """Return the steps that an alpha of a path needs."""
    return 3 * math.sqrt(condition)


def growing_pays_for_path(
    factor: PivotedCholesky, smallest_alpha: float, n_alphas: int, step_ns: float
) -> bool:
    """Say whether the factor, with a small one for each alpha, costs under half of the steps."""
    n_steps = min(MAX_PATH_STEPS, path_steps(1 + factor.error / smallest_alpha))
    spent_ns = 1.7 * factor.cost_ns + n_alphas * factor.rank**3 * FLOP_NS / 2
    return spent_ns <= n_steps * step_ns / 2
