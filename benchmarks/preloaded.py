"""What every process of a run starts with, so that no case pays for importing it again."""

from numba.core.registry import cpu_target

from benchmarks.speed import fits
from mercer import SVR, Tuned

__all__ = ["SVR", "Tuned", "fits"]

cpu_target.target_context.refresh()
