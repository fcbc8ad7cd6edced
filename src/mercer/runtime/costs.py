"""What operations cost, and the rules that choose between methods by those costs.

Choices rest on these estimates and not on the clock, so that a fit repeats exactly. A wrong
estimate costs time, never accuracy. Times are nanoseconds of one core, and only their ratios
matter. There are two kinds of figure:

- *Measured*: ``python -m benchmarks.costs`` times the operation. Its result on one core of an
  AMD EPYC is given beside the figure that is used.
- *Tuned*: a threshold or a factor that suits the benchmark suites. It measures no one operation.
  Every number in the formulas below is of this kind, unless it counts operations.
"""

import math
from dataclasses import dataclass
from typing import Protocol

# Operations.

FLOP_NS = 0.015
"""One float64 operation in a factorisation. Tuned: in a large product it measures 0.009."""
READ_NS = 0.35
"""One float64 read from main memory, in a product of a matrix and a vector. Measured: 0.23."""
SMO_STEP_NS = 0.7
"""One step of SMO, for each member of its working set. Tuned: a bare float32 step measures 0.2."""

# Kernel values, in ns an entry. All are tuned, unless they say otherwise.

TILE_ENTRY_NS = 0.3
"""A compiled float64 entry, apart from its columns. Measured: 0.22."""
DOT_TERM_NS = 0.015
"""Each column of a dot product."""
DISTANCE_TERM_NS = 0.03
"""Each column of a distance. Measured: 0.029."""
CHI_SQUARED_TERM_NS = 0.15
"""Each column of chi-squared, which divides."""
MIRROR_NS = 0.03
"""Using an entry for its mirror image too, for each vector in a product."""
STORED_ENTRY_NS = 1.0
"""An entry gathered from a matrix in memory."""
CONSTANT_ENTRY_NS = 0.1
"""An entry that is only written."""
FUNCTION_ENTRY_NS = 10.0
"""An entry of a user's function: a guess."""
FLOAT32_SPEEDUP = 2.3
"""How many times quicker the tiles are in float32. Measured: 2.2."""


def sparse_slowdown(width: int) -> float:
    """Return what sparse rows multiply a column's cost by: a wide panel leaves the cache."""
    return 3 if width < 300 else 7


def sparse_rows_pay(entries_per_row: float, width: int) -> bool:
    """Say whether the tiles are clearly quicker on sparse rows than on the same rows in full."""
    return sparse_slowdown(width) * entries_per_row + 12 < 0.9 * width


# Keeping kernel values. Both are tuned, in ns an entry: cheaper ones are computed again.

WORTH_STORING_NS = 2.5
"""For the dozens of products of conjugate gradients."""
WORTH_CACHING_NS = 6.0
"""For the few uses that SMO has for a row."""
WORTH_STORING_FOR_A_PATH_NS = 1.0
"""For SMO at several C. Tuned on 3,200 rows."""


class Factor(Protocol):
    """A low-rank factor of K, as it grows."""

    rank: int
    error: float
    """The largest eigenvalue of what it misses."""

    @property
    def leftover_trace(self) -> float:
        """The sum of those eigenvalues."""

    @property
    def cost_ns(self) -> float:
        """What building it has cost."""


def cholesky_ns(size: int, entry_ns: float) -> float:
    """Return the cost of forming a matrix at ``entry_ns`` an entry, and factorising it."""
    return size**2 * (size * FLOP_NS / 3 + entry_ns)


def low_rank_factor_ns(n_rows: int, rank: int, entry_ns: float) -> float:
    """Return the cost of a pivoted Cholesky factor."""
    return n_rows * rank * (1.5 * rank * FLOP_NS + entry_ns + 2)


# Precision. Each method says how much it magnifies an entry's error, and how much it can bear.


def is_float32_safe(error: float, magnification: float, allowed: float) -> bool:
    """Say whether float32's relative ``error`` in a kernel value does no harm."""
    return bool(error * magnification < allowed)


def float32_suits_smo(error: float) -> bool:
    """SMO's rounds only need the right direction: a check in float64 follows them."""
    return is_float32_safe(error, 1.0, allowed=1e-4)


def float32_suits_checks(
    error: float, largest_entry: float, largest_cost: float, cost_norm: float, tol: float
) -> bool:
    """A few entries of each row have the worst error, and all the others float32's own."""
    own_noise = 2e-7 * cost_norm * largest_entry
    return is_float32_safe(error, 5 * largest_cost * largest_entry, allowed=tol - own_noise)


def float32_suits_ridge(error: float, largest_entry: float, n_rows: int, alpha: float) -> bool:
    """A matrix of random errors has about sqrt(n) times their size, which must be under alpha."""
    return is_float32_safe(error, largest_entry * math.sqrt(n_rows), allowed=alpha / 8)


def float32_may_suit_ridge(error: float, largest_entry: float, n_rows: int, alpha: float) -> bool:
    """Few entries have the worst error, so a method that can fall back on float64 may dare more."""
    return float32_suits_ridge(error, largest_entry, n_rows, 16 * alpha)


def float32_ridge_reduction(error: float, largest_entry: float, n_rows: int, alpha: float) -> float:
    """The nearer those errors come to alpha, the sooner they hide the true residual."""
    noise = error * largest_entry * math.sqrt(n_rows) / alpha
    return min(max(0.05 * noise, 2e-4), 3e-3)


def float32_suits_logistic(error: float, largest_entry: float, largest_cost: float) -> bool:
    """A coefficient is at most its cost, and the scores must stay good to three digits."""
    return is_float32_safe(error, largest_entry * largest_cost, allowed=1e-3)


def float32_suits_hessian(error: float, total_curvature: float, penalty: float) -> bool:
    """Errors in the features add their square to the Hessian, which must be under the penalty."""
    return is_float32_safe(error**2, total_curvature, allowed=0.3 * penalty)


# Kernel ridge: conjugate gradients on a low-rank factor or Vecchia's, or a Cholesky factorisation.

MAX_DIRECT_ROWS = 900
"""Tuned. Up to this many rows, a factorisation is made without a look at the other method."""
FACTORS_PER_EIGENDECOMPOSITION = 6
"""Leave-one-out for up to this many alphas takes a factorisation for each. Measured: 7.9."""
TRIANGLE_PRODUCT_NS = 0.11
"""Each entry of K, in a product of one vector with a float32 copy of half of it. Tuned."""
VECCHIA_CELL_ROWS = 256
VECCHIA_NEIGHBOURS = 1024
"""Tuned. The most rows in a cell of Vecchia's factor, and the rows that it is conditioned on."""


@dataclass(frozen=True)
class RidgeCosts:
    """The costs of the ways to gain some ``digits`` on a ridge system."""

    n_rows: int
    n_targets: int
    alpha: float
    digits: float
    entry_ns: float
    product_entry_ns: float
    speedup: float
    """Of the products, by their precision."""
    has_float32_factors: bool
    may_keep_triangle: bool
    """Whether a copy of half of K would have room, in the precision of the factors."""

    @property
    def _check_ns(self) -> float:
        """A float64 product with K. With many targets, symmetry saves nothing."""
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
        """The factorisation, and its solves and checks. Float32 takes a second round of those."""
        round_ns = self._pass_ns(self.n_rows**2 / 2) * self._factor_share + self._check_ns
        factor_ns = cholesky_ns(self.n_rows, self.entry_ns + 1) * self._factor_share
        return factor_ns + (2 if self.has_float32_factors else 1) * round_ns

    @property
    def vecchia_steps(self) -> float:
        """A digit takes from 3 to 9 steps, whatever the condition number."""
        return 5.5 * self.digits

    @property
    def vecchia_steps_ns(self) -> float:
        """The steps on Vecchia's factor."""
        n_entries = self.n_rows * (VECCHIA_CELL_ROWS + VECCHIA_NEIGHBOURS)
        return self._steps_ns(self.vecchia_steps, self._pass_ns(n_entries) * self._factor_share)

    @property
    def vecchia_ns(self) -> float:
        """The search for neighbours, a factorisation for each cell, and the steps."""
        search_ns = self.n_rows**2 * (self.entry_ns / self.speedup + 0.8) / 2
        cell_ns = 1.6 * cholesky_ns(VECCHIA_CELL_ROWS + VECCHIA_NEIGHBOURS, self.entry_ns)
        cells_ns = self.n_rows / VECCHIA_CELL_ROWS * cell_ns * self._factor_share
        return search_ns + cells_ns + self.vecchia_steps_ns

    def low_rank_steps(self, error: float) -> float:
        """A little under Chebyshev's bound, for a factor that misses this eigenvalue."""
        condition = 1 + max(error / self.alpha, 0.1)
        return 0.9 * self.digits / math.atanh(min(condition, 1e300) ** -0.5)

    def low_rank_steps_ns(self, rank: int, error: float) -> float:
        """Return the cost of those steps."""
        return self._steps_ns(
            self.low_rank_steps(error), self._pass_ns((self.n_rows + rank) * rank)
        )

    def _inversion_ns(self, rank: int) -> float:
        return self.n_rows * rank**2 * FLOP_NS

    def growing_pays(self, factor: Factor, rival_ns: float) -> bool:
        """Spend up to half of what the steps would cost, and a quarter of another method.

        While what is left has many eigenvalues near its largest, that falls no faster than the
        spending rises. So a factor that could not catch up with its rival is given up early.
        """
        spent_ns = factor.cost_ns + self._inversion_ns(factor.rank)
        if spent_ns > min(self.low_rank_steps_ns(factor.rank, factor.error) / 2, rival_ns / 4):
            return False
        is_flat = factor.rank > 90 and factor.leftover_trace > 0.5 * factor.rank * factor.error
        if not is_flat or rival_ns == math.inf:
            return True
        for growth in (1, 4, 16, 64, 256):
            rank = round(factor.rank * math.sqrt(growth))
            steps_ns = self.low_rank_steps_ns(rank, factor.error / growth)
            if (
                spent_ns * (growth - 1) + self._inversion_ns(factor.rank) + steps_ns
                < self._slack * rival_ns
            ):
                return True
        return False

    @property
    def _slack(self) -> float:
        """The count of steps is an upper estimate, most of all for few targets."""
        return 1 + 0.3 / math.sqrt(self.n_targets)

    def is_slower(self, factor: Factor, rival_ns: float) -> bool:
        """Say whether to leave a factor that has stopped growing for another method."""
        steps_ns = self.low_rank_steps_ns(factor.rank, factor.error)
        return self._inversion_ns(factor.rank) + steps_ns > self._slack * rival_ns


# A path of alphas, and kernel logistic regression: how far to grow the factor.

MAX_PATH_STEPS = 150
"""Tuned. An alpha that is expected to need more steps is left for a fit of its own."""


def path_steps(condition: float) -> float:
    """Return the steps that an alpha of a path needs."""
    return 3 * math.sqrt(condition)


def growing_pays_for_path(
    factor: Factor, smallest_alpha: float, n_alphas: int, step_ns: float
) -> bool:
    """Spend, with a small factorisation for each alpha, up to half of what the steps would cost."""
    n_steps = min(MAX_PATH_STEPS, path_steps(1 + factor.error / smallest_alpha))
    spent_ns = 1.7 * factor.cost_ns + n_alphas * factor.rank**3 * FLOP_NS / 2
    return spent_ns <= n_steps * step_ns / 2


def growing_pays_for_logistic(factor: Factor, n_scores: int, step_ns: float) -> bool:
    """Balance the factor's cost, with a Hessian for each score, against the steps that it saves."""
    return factor.cost_ns * (1 + n_scores / 6) <= 2.5 * math.sqrt(1 + factor.error) * step_ns


def product_ns(n_rows: int, n_vectors: int, entry_ns: float, speedup: float) -> float:
    """Return the cost of K times some vectors."""
    return n_rows**2 * (entry_ns + 2 * FLOP_NS * n_vectors) / speedup


# Support vectors: SMO, and then ADMM or the interior point if that should finish sooner.

FIRST_LOOK_NS = 2e7
"""Tuned. No fit that is cheaper than this is worth a second thought."""
SURVEY_SHARE = 1 / 8
"""Tuned. The share of SMO's work so far that may go into pricing the interior point."""
NEAR_MARGIN_PASSES = 2.3
"""Tuned. The passes that the interior point needs if only the rows near the margin take part."""


def smo_round_ns(n_moved: int, n_active: int, size: int, steps: int, entry_ns: float) -> float:
    """Return the cost of a working set's block, its steps, and the update of the active rows."""
    return (n_moved * n_active + size**2) * entry_ns + SMO_STEP_NS * size * steps


def dense_step_ns(size: int, entry_ns: float) -> float:
    """Return the cost of one interior-point step's factorisation and solves, on the true kernel."""
    return cholesky_ns(size, entry_ns + 3)


def low_rank_step_ns(n_rows: int, rank: int) -> float:
    """Return the same on a low-rank factor."""
    return n_rows * rank * (rank * FLOP_NS + 5)


def interior_point_ns(step_ns: float, n_rows: int, n_moving: int, product_entry_ns: float) -> float:
    """About 13 steps are costly, each with two checks and a microsecond of NumPy for every row."""
    return 13 * (step_ns + n_rows * (2 * n_moving * product_entry_ns + 1000))


ADMM_ITERATIONS = 12
"""Tuned. The iterations that share one factorisation."""


def admm_room(n_rows: int, n_free: int) -> int:
    """Return how many rows may join the free ones in a stage, for the least cost a row."""
    return int(max(1.2 * n_free, math.sqrt(80 * n_rows)))


def admm_ns(
    n_rows: int, n_free: int, n_entering: int, entry_ns: float, product_entry_ns: float
) -> float:
    """Return the cost of ADMM from a point of SMO with these many free rows, and rows to free."""
    room = admm_room(n_rows, n_free)
    size = min(n_rows, max(n_free, room))
    solves_ns = ADMM_ITERATIONS * (size**2 * READ_NS + 4e5)
    stage_ns = dense_step_ns(size, entry_ns) + solves_ns + 2 * n_rows * size * product_entry_ns
    return (4 + n_entering / room) * stage_ns


def is_smo_slow(work_ns: float, remaining_ns: float) -> bool:
    """Say whether SMO is projected to need twice its work so far."""
    return remaining_ns >= 2 * work_ns


def slow_smo_allowance_ns(work_ns: float, remaining_ns: float) -> float:
    """Return what a rival may cost. SMO often speeds up, so it gets a tenth of that in any case."""
    return min(remaining_ns, 10 * work_ns)


def end_game_ns(work_ns: float, gap: float, tol: float) -> float:
    """Even a quick SMO spends a quarter of its work so far on each digit that is left."""
    digits = math.log10(gap / tol) if tol else math.inf
    return work_ns * min(digits / 4, 2)


# Linear models: Newton's method, or the dual methods first. All are tuned.

MAX_DUAL_ROWS = 20_000
"""SMO is tried on no more rows than this."""
NEWTON_TRIAL_STEPS = 200
"""The steps that Newton's method gets before something else is tried."""


def is_wide(n_rows: int, width: int, is_sparse: bool) -> bool:
    """Say whether there are so many columns that the dual methods go first."""
    return width > (600 if is_sparse else max(200, n_rows / 20))


def descent_passes(n_rows: int, width: int, is_sparse: bool, has_kinks: bool) -> int:
    """Return how many passes of coordinate descent are worth trying."""
    some, many = 60, 1000
    if is_wide(n_rows, width, is_sparse):
        is_smo_next = n_rows <= MAX_DUAL_ROWS and n_rows < 2 * width
        return some if is_smo_next else many
    # Rare columns put many small kinks in Newton's way.
    return some if is_sparse and has_kinks else 0


def logistic_descent_passes(
    n_rows: int, width: int, entries_per_row: float, is_sparse: bool
) -> int:
    """Return the same for the logistic loss. Beyond the cache, rows in random order are slow."""
    is_cached = n_rows * entries_per_row < 3e6
    return 40 if is_sparse and is_cached and is_wide(n_rows, width, is_sparse) else 0


def interior_point_suits_centres(n_centres: int, stiffness: float, is_margin: bool) -> bool:
    """Newton's steps multiply with the centres and the stiffness, and the interior point's do not.

    The stiffness is how many typical errors one row's beta can move its own score. Classes that
    are nearly separable take the interior point three times the steps.
    """
    return stiffness > 15 and n_centres * math.sqrt(stiffness) > (15_000 if is_margin else 2500)


MAX_JOINT_VARIABLES = 2000
"""Tuned. The most weights, of all classes together, whose Hessian is factorised whole."""


def class_descent_passes(
    shape: tuple[int, int], entries_per_row: float, n_joint_variables: int | None
) -> float:
    """Return how many passes over all classes and rows to try before Newton's method. Tuned."""
    if n_joint_variables is None:
        return 2000
    pass_ns = math.prod(shape) * (entries_per_row + 10) * READ_NS
    return 100 + 10 * hessian_factor_ns(n_joint_variables) / pass_ns


def matrix_beats_columns(size: int, is_sparse: bool) -> bool:
    """Say whether a proximal step should sum its Hessian on this many variables. Tuned."""
    return size <= (400 if is_sparse else 2500)


# Newton's method: a sampled Hessian as the preconditioner, priced in products with the true one.

_CALL_NS = 1e5
"""Tuned. The Python around one pass over the rows."""


def hessian_row_ns(entries: float, entry_ns: float, is_sparse: bool) -> float:
    """Return the cost of adding a row with this many entries to one Hessian."""
    pair_ns = 2 * READ_NS if is_sparse else FLOP_NS
    return entries * (entries * pair_ns + 3 * entry_ns)


def hessian_product_ns(
    n_rows: int, entries: float, entry_ns: float, width: int, n_scores: int, is_float32: bool
) -> float:
    """Return the cost of a Hessian's product with a vector, by a pass over its rows."""
    row_ns = entries * (entry_ns + 2 * FLOP_NS * n_scores) + 3 * n_scores
    return n_rows * row_ns * (1 if is_float32 else 2) + _CALL_NS + 10 * width * n_scores


def hessian_factor_ns(width: int) -> float:
    """Return the cost of factorising one Hessian."""
    return cholesky_ns(width, 10)


def cells_ns(n_rows: int, cell_rows: int, width: int) -> float:
    """Return the cost of solving a learnt kernel's ridge problem in cells of at most this size.

    Beside the factorisation, each entry of three terms is computed about four times.
    """
    copies = 1.0 if n_rows <= cell_rows else 1.5
    size = min(n_rows, cell_rows)
    return copies * n_rows * size * (size * FLOP_NS / 4 + 5 + 0.1 * width)
