"""What the primal solvers' steps cost, and the rules that choose a method for a linear model.

Units are as in ``runtime.costs``. Figures are tuned, unless they say otherwise.
"""

import math

from mercer.kernels.designs.factor import PivotedCholesky
from mercer.runtime.costs import FLOP_NS, READ_NS, cholesky_ns

MAX_DUAL_ROWS = 20_000
"""SMO is tried on no more rows than this."""
NEWTON_TRIAL_STEPS = 200
"""The steps that Newton's method gets before something else is tried."""
MAX_JOINT_VARIABLES = 2000
"""The most weights, of all classes together, whose Hessian is factorised whole."""
_CALL_NS = 1e5
"""The Python around one pass over the rows."""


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
    """Return the passes for the logistic loss. Beyond the cache, rows in random order are slow."""
    is_cached = n_rows * entries_per_row < 3e6
    return 40 if is_sparse and is_cached and is_wide(n_rows, width, is_sparse) else 0


def interior_point_suits_centres(n_centres: int, stiffness: float, is_margin: bool) -> bool:
    """Say whether the interior point should solve a Nystrom model, in place of Newton's method.

    Only Newton's steps multiply with the centres and the stiffness: how many typical errors one
    row's beta can move its own score. Nearly separable classes triple the interior point's steps.
    """
    return stiffness > 15 and n_centres * math.sqrt(stiffness) > (15_000 if is_margin else 2500)


def class_descent_passes(
    shape: tuple[int, int], entries_per_row: float, n_joint_variables: int | None
) -> float:
    """Return how many passes over all classes and rows to try before Newton's method."""
    if n_joint_variables is None:
        return 2000
    pass_ns = math.prod(shape) * (entries_per_row + 10) * READ_NS
    return 100 + 10 * hessian_factor_ns(n_joint_variables) / pass_ns


def matrix_beats_columns(size: int, is_sparse: bool) -> bool:
    """Say whether a proximal step should sum its Hessian on this many variables."""
    return size <= (400 if is_sparse else 2500)


def growing_pays_for_logistic(factor: PivotedCholesky, n_scores: int, step_ns: float) -> bool:
    """Say whether the factor, with a Hessian for each score, costs less than the steps it saves."""
    return factor.cost_ns * (1 + n_scores / 6) <= 2.5 * math.sqrt(1 + factor.error) * step_ns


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
