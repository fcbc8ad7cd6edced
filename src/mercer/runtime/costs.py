"""What operations cost, and the rules that choose between methods by those costs."""

import math


def is_float32_safe(error: float, size: float, allowed: float) -> bool:
    """Say whether a relative ``error``, on a quantity of this size, is under what is allowed."""
    return bool(error * size < allowed)


def is_float32_safe_for_ridge(
    error: float, largest_entry: float, n_rows: int, alpha: float
) -> bool:
    """The entries' errors have about sqrt(n) times the norm of one. That must be under alpha."""
    return is_float32_safe(error, largest_entry * math.sqrt(n_rows), alpha / 8)
