"""Modules that the fork server imports once, so that no timed process has to import them."""

from numba.core.registry import cpu_target

from benchmarks.speed import fits
from mercer import SVR, Tuned

__all__ = ["SVR", "Tuned", "fits"]

cpu_target.target_context.refresh()
