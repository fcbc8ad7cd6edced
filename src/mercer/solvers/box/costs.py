"""What SMO, ADMM and the interior point cost, and when SMO hands over to one of the others.

Units are as in ``runtime.costs``. Figures are tuned, unless they say otherwise.
"""

import math

from mercer.runtime.costs import FLOP_NS, READ_NS, cholesky_ns

SMO_STEP_NS = 0.7
"""One step of SMO, for each member of its working set. A bare float32 step measures 0.2."""
WORTH_STORING_FOR_A_PATH_NS = 1.0
"""Kernel values that cost this much are stored for SMO at several C. Tuned on 3,200 rows."""
MIN_SMO_NS = 2e7
"""SMO works for this long before any other method is considered."""
ESTIMATION_SHARE = 1 / 8
"""The share of SMO's work so far that may go into estimating the interior point's cost."""
NEAR_MARGIN_PASSES = 2.3
"""The passes that the interior point needs if only the rows near the margin take part."""
ADMM_ITERATIONS = 12
"""The iterations that share one factorisation."""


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
    """Return the cost of 13 steps, each with two checks and a microsecond of NumPy a row."""
    return 13 * (step_ns + n_rows * (2 * n_moving * product_entry_ns + 1000))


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
    """Return what another method may cost. SMO often speeds up, so it runs a tenth of it first."""
    return min(remaining_ns, 10 * work_ns)


def finishing_ns(work_ns: float, gap: float, tol: float) -> float:
    """Return the cost for a quick SMO to finish: a quarter of its work so far for each digit."""
    digits = math.log10(gap / tol) if tol else math.inf
    return work_ns * min(digits / 4, 2)
