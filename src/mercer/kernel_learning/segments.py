"""The piecewise linear maps of the columns: their knots, initial slopes and parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mercer.formulations.training import ColumnTypes
from mercer.kernel_learning.configs import KernelConfig
from mercer.kernels.column_maps import ColumnMaps
from mercer.runtime.arrays import Floats, Indices

_SAMPLED_ROWS = 20_000
_TAIL_SHARES = (0.005, 0.02, 0.98, 0.995)
_MAX_SEGMENTS = 6000
"""Wide tables get fewer knots in each column."""
_LEVEL_HEIGHT = 0.7
_FLAG_HEIGHT = 2.0
"""A column of two values has a spread of 1 if they are equally common. A rare flag is no taller."""
_MIN_ROWS_OF_LEVEL = 3
MAX_LEVELS = 32
"""A category with more has a target encoding, and indicators for the common ones."""
_MIN_ROWS_AMONG_MANY_LEVELS, _MAX_AMONG_MANY_LEVELS = 30, 12
_MAX_INDICATORS = 300
_N_SHAPES = 3
_MIN_VARIANCE = 0.01


class _Output(NamedTuple):
    """One column's map, or one level's."""

    column: int
    edges: Floats
    increments: Floats
    slots: Indices
    """Segments with the same slot share their own parameter."""


def knots_among(counts: Indices, n_knots: int) -> Indices:
    """Return the knots' positions among ascending values, given how many rows have each.

    The knots are spaced by rows and by distinct values alike, so that ties do not use them up.
    """
    if len(counts) <= n_knots:
        return np.arange(len(counts))
    masses = counts / counts.sum() + 1 / len(counts)
    places = (masses.cumsum() - masses / 2) / 2
    shares = np.append(np.linspace(0, 1, n_knots), _TAIL_SHARES if n_knots > 8 else ())
    chosen = np.minimum(places.searchsorted(shares), len(counts) - 1)
    return np.unique(np.append(chosen, 0))


def _number_output(column: int, x: Floats, n_knots: int, config: KernelConfig) -> list[_Output]:
    values, counts = np.unique(x, return_counts=True)
    if len(values) < 2:
        return []
    if len(values) == 2:
        return [_Output(column, values, np.array([_FLAG_HEIGHT]), np.zeros(1, np.int64))]
    chosen = knots_among(counts, n_knots)
    knots = values[chosen]
    ranks = (counts.cumsum() - counts / 2)[chosen]
    span = knots[-1] - knots[0]
    increments = (np.diff(knots) / span) ** (1 - config.rank_share) * np.diff(
        ranks
    ) ** config.rank_share
    mapped = np.interp(values, knots, np.append(0, increments.cumsum()))
    increments /= np.sqrt(np.cov(mapped, fweights=counts, ddof=0))
    if not config.extrapolation_range:
        return [_Output(column, knots, increments, np.arange(len(increments)))]
    # The last segments may be steep and short, so the ends rise no more than the mean slope would.
    slopes = np.minimum(increments[[0, -1]] / np.diff(knots)[[0, -1]], increments.sum() / span)
    margin = config.extrapolation_range * span
    ends = slopes * margin
    edges = np.concatenate([[knots[0] - margin], knots, [knots[-1] + margin]])
    slots = np.arange(-1, len(increments) + 1).clip(0, len(increments) - 1)
    return [_Output(column, edges, np.concatenate([ends[:1], increments, ends[1:]]), slots)]


def _level_outputs(column: int, codes: Floats, n_levels: int, limit: int) -> list[_Output]:
    """Return an indicator for each common level: a map that rises to its code and falls again."""
    levels, counts = np.unique(codes, return_counts=True)
    min_rows = _MIN_ROWS_OF_LEVEL
    if n_levels > MAX_LEVELS:
        min_rows = _MIN_ROWS_AMONG_MANY_LEVELS
        limit = min(limit, _MAX_AMONG_MANY_LEVELS)
    elif counts[counts < min_rows].sum() > len(codes) / 2:
        min_rows = 1  # Most rows are in rare levels, so those are all that the column tells.
    order = np.argsort(-counts, kind="stable")
    levels = levels[order[(counts[order] >= min_rows) & (counts[order] < len(codes))]][:limit]
    height = _LEVEL_HEIGHT
    if len(counts) == 2:
        levels = levels[:1]
        height = _FLAG_HEIGHT
    hat = np.array([height, -height])
    return [
        _Output(column, level + np.arange(-1.0, 2.0), hat, np.zeros(2, np.int64))
        for level in levels
    ]


def _outputs(X: Floats, types: ColumnTypes, config: KernelConfig) -> list[_Output]:
    ignored = set(config.ignored)
    n_knots = max(2, min(config.n_knots, _MAX_SEGMENTS // max(X.shape[1] - len(ignored), 1)))
    max_levels = max(4, _MAX_INDICATORS // max(1, int((types.n_levels > 10).sum())))
    outputs = []
    for column, values in enumerate(np.ascontiguousarray(X.T)):
        if column in ignored:
            continue
        if n_levels := types.n_levels[column]:
            outputs += _level_outputs(column, values, n_levels, max_levels)
        else:
            outputs += _number_output(column, values, n_knots, config)
    # If no column varies, the kernel is a constant.
    return outputs or [_Output(0, np.arange(2.0), np.zeros(1), np.zeros(1, np.int64))]


@dataclass(frozen=True)
class Segments:
    """The maps' increments over each segment: start.increments * exp(design @ parameters).

    The parameters are one for all segments, one for each source, a few slow shapes of each output,
    and one for each slot.
    """

    start: ColumnMaps
    n_sources: int
    design: sparse.csr_array
    kinds: Indices
    """Which of those four each parameter is."""
    families: Indices
    """Parameters of one family take steps in proportion to their gradients."""
    sample: Floats
    """Up to 2,000 of the rows."""

    @classmethod
    def fit(cls, X: Floats, types: ColumnTypes, config: KernelConfig) -> "Segments":
        """Place the knots among the rows of X."""
        if len(X) > _SAMPLED_ROWS:
            X = X[np.random.default_rng(0).choice(len(X), _SAMPLED_ROWS, replace=False)]
        outputs = _outputs(X, types, config)
        lows = np.concatenate([output.edges[:-1] for output in outputs])
        highs = np.concatenate([output.edges[1:] for output in outputs])
        start = ColumnMaps(
            columns=np.array([output.column for output in outputs], np.int64),
            starts=np.cumsum([0, *(len(output.increments) for output in outputs)]),
            lows=lows,
            highs=np.maximum(highs, np.nextafter(lows, np.inf)),
            increments=np.concatenate([output.increments for output in outputs]),
        )
        sources = np.unique(types.sources[start.columns], return_inverse=True)[1]
        slots = np.concatenate([output.slots for output in outputs])
        design, kinds, families = _design(start.segment_outputs, sources, slots)
        n_sources = int(sources.max()) + 1
        return cls(start, n_sources, design, kinds, families, X[:: 1 + len(X) // 2000])

    def whitening(self) -> Floats:
        """Return the matrix that decorrelates the first maps' outputs, and keeps their size."""
        covariance = np.cov(self.start(self.sample), rowvar=False)
        spreads = np.sqrt(covariance.diagonal()) + 1e-9
        values, vectors = np.linalg.eigh(covariance / spreads / spreads[:, None])
        factors = (np.maximum(values, 0) + _MIN_VARIANCE) ** -0.5
        return (vectors * factors) @ vectors.T * spreads / spreads[:, None]


def _one_hot(positions: Indices, width: int, values: Floats | float = 1.0) -> sparse.csr_array:
    size = len(positions)
    return sparse.csr_array((values * np.ones(size), positions, np.arange(size + 1)), (size, width))


def _design(
    owners: Indices, sources: Indices, slots: Indices
) -> tuple[sparse.csr_array, Indices, Indices]:
    """Return ``Segments``' design, kinds and families.

    ``owners`` and ``slots`` have shape (n_segments,), and ``sources`` (n_outputs,).
    """
    n_outputs = len(sources)
    n_slots = np.zeros(n_outputs, np.int64)
    np.maximum.at(n_slots, owners, slots + 1)
    places = (slots + 0.5) / n_slots[owners]
    shapes = []
    for order in range(1, _N_SHAPES + 1):
        wave = np.where(n_slots[owners] > order, np.cos(np.pi * order * places) / order, 0.0)
        shapes.append(_one_hot(owners, n_outputs, wave))
    first_slots = n_slots.cumsum() - n_slots
    parts = [
        _one_hot(np.zeros_like(owners), 1),
        _one_hot(sources[owners], int(sources.max()) + 1),
        sparse.hstack(shapes),
        _one_hot(first_slots[owners] + slots, int(n_slots.sum())),
    ]
    kinds = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    n_single = len(kinds) - n_slots.sum()
    families = np.append(np.arange(n_single), n_single + np.repeat(np.arange(n_outputs), n_slots))
    return sparse.csr_array(sparse.hstack(parts)), kinds, families
