"""What basic operations cost. The kernels and each family of solvers build a ``costs`` on it.

Choices rest on these estimates and not on the clock, so that a fit repeats exactly. A wrong
estimate costs time, never accuracy. Times are nanoseconds of one core, and only their ratios
matter. There are two kinds of figure:

- *Measured*: ``python -m benchmarks.costs`` times the operation. Its result on one core of an
  AMD EPYC is given beside the figure that is used.
- *Tuned*: a threshold or a factor that suits the benchmark suites. It measures no one operation.
  Every number in those modules' formulas is of this kind, unless it counts operations.
"""

FLOP_NS = 0.015
"""One float64 operation in a factorisation. Tuned: in a large product it measures 0.009."""
READ_NS = 0.35
"""One float64 read from main memory, in a product of a matrix and a vector. Measured: 0.23."""


def cholesky_ns(size: int, entry_ns: float) -> float:
    """Return the cost of forming a matrix at ``entry_ns`` an entry, and factorising it."""
    return size**2 * (size * FLOP_NS / 3 + entry_ns)
