"""The cost model of kernel values: nanoseconds an entry, and when they are worth storing.

Units are as in ``runtime.costs``. Figures are tuned, unless they say otherwise.
"""

from mercer.runtime.costs import FLOP_NS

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

# Values that cost less than these are computed again.
WORTH_STORING_NS = 2.5
"""For the dozens of products of conjugate gradients."""
WORTH_CACHING_NS = 6.0
"""For the few uses that SMO has for a row."""


def sparse_slowdown(width: int) -> float:
    """Return the factor on a column's cost if rows are sparse. A wide panel leaves the cache."""
    return 3 if width < 300 else 7


def is_sparse_quicker(entries_per_row: float, width: int) -> bool:
    """Say whether the tiles are clearly quicker on sparse rows than on the same rows in full."""
    return sparse_slowdown(width) * entries_per_row + 12 < 0.9 * width


def product_ns(n_rows: int, n_vectors: int, entry_ns: float, speedup: float) -> float:
    """Return the nanoseconds that K times some vectors takes."""
    return n_rows**2 * (entry_ns + 2 * FLOP_NS * n_vectors) / speedup
