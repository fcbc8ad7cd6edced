"""When SMO may stop. Block SMO calls these rules, and ``compiled_smo`` compiles them."""

import math

_EPSILON = math.ulp(1.0)
# A longer round would polish its working set while other rows matter more.
_STEPS_PER_MEMBER = 8
_MIN_STEPS = 4096
# A nu problem's margin under this share of the mean weight would stand for a C of over 1e8.
_MIN_MARGIN = 1e-8


def max_round_steps(size: int) -> int:
    """Return the steps that one round may take on a working set of this size."""
    return max(_MIN_STEPS, _STEPS_PER_MEMBER * size)


def rounding_of(largest_entry: float, weighted_squares: float, largest_target: float) -> float:
    """Return roughly how much of a gap float64 cannot resolve, given the sum of K_ii beta_i^2."""
    terms = math.sqrt(largest_entry) * math.sqrt(weighted_squares)
    return 4 * _EPSILON * (terms + largest_target)


def nu_tol(tol: float, margin: float) -> float:
    """Return the gap that a nu problem needs: its scores will be divided by its margin."""
    return tol * min(1.0, 10 * margin)


def min_margin(mean_weight: float, mean_entry: float, rounding: float) -> float:
    """Return the margin under which a nu problem has none, given the mean of K's diagonal."""
    return max(_MIN_MARGIN * mean_weight * min(1.0, mean_entry), 100 * rounding)
