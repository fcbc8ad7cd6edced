"""Every built-in kernel formula, evaluated a tile at a time.

A kernel here is a *profile* of a *metric*: K(x, z) = profile(sum over features of a term in x and
z). One vector's worth of points is transposed into a *panel*; other points stream past it, and
their kernel values fill a *tile* that stays in the first-level cache until it is used. Distances
are summed from differences, so points far from the origin lose nothing to cancellation, unless
the points come with their norms: then |x|^2 + |z|^2 - 2 x.z does it in half the operations.
"""

import math

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined, ir_inlined
from mercer.runtime.simd import (
    Vector,
    exp2,
    exponent_of,
    lane_count,
    load,
    magnitude,
    nearest_whole,
    splat,
    sqrt,
    store,
    sum_of,
)

DOT, SQUARED_DISTANCE, MANHATTAN, CHI_SQUARED, TANIMOTO = range(5)
"""The metrics. TANIMOTO is x.z / (|x|^2 + |z|^2 - x.z), and needs the points' norms."""
AFFINE, DECAY, MATERN, POWER, TANH, RATIONAL, PERIODIC = range(7)
"""The profiles, of t = scale * metric + offset: t; exp(-t), without the offset; Matern's function
of sqrt(t); t^order; tanh(t); (1 + t)^-order; and exp(-order sin^2(pi sqrt(t)))."""
STORE, ADD, SCALE, MULTIPLY, MULTIPLY_SYMMETRIC = range(5)
"""The tasks of ``sweep``."""

TILE_ROWS = 64
_CHUNK_FEATURES = 1024
_PACKED_FEATURES = 64
_MIN_FEW_FEATURES = 128
"""Up to this width, a row is summed in the same order alone as in a batch, on any CPU."""
_LOG2_E = 1 / math.log(2)
# Both series are in x^2, with the highest power first: atanh(x) / x, and sin(pi x) / x.
_ATANH_SERIES = tuple(1 / (2 * k + 1) for k in range(10, -1, -1))
_SINE_SERIES = tuple(
    (-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)
)

Formula = tuple[int, int, float, float, float]
"""Metric, profile, and the profile's scale, offset and order."""
Points = tuple[Floats, Indices, Indices, int, Floats]
"""CSR values, columns and row starts (dense rows have values alone), width, and squared norms."""


@inlined
def _add_term(metric: int, total: Vector, x: float, z: Vector) -> Vector:
    if metric == DOT:
        return total + z * x
    difference = z - x
    if metric == SQUARED_DISTANCE:
        return total + difference * difference
    if metric == MANHATTAN:
        return total + magnitude(difference)
    # 0/0 is NaN, which max() drops.
    return total + max(difference * difference / (z + x), 0.0)


@inlined
def _series(coefficients: tuple[float, ...], x: Vector) -> Vector:
    square = x * x
    total = square * coefficients[0] + coefficients[1]
    for index in range(2, len(coefficients)):
        total = total * square + coefficients[index]
    return total * x


@inlined
def _log2_of_one_plus(t: Vector) -> Vector:
    """Return log2(y) for y = 1 + t, by ln(y / p) = 2 atanh((y - p) / (y + p)) with p = 2^k."""
    exponent = exponent_of((t + 1.0) * math.sqrt(2))
    power = exp2(exponent, 0.0)
    ratio = (t - (power - 1.0)) / (t + (power + 1.0))
    return _series(_ATANH_SERIES, ratio) * (2 * _LOG2_E) + exponent


@inlined
def _whole_power(base: Vector, exponent: int, one: Vector) -> Vector:
    power = one
    while exponent:
        if exponent & 1:
            power = power * base
        base = base * base
        exponent >>= 1
    return power


@inlined
def apply_profile(formula: Formula, floor: float, tile: Floats, count: int) -> None:
    """Apply the profile in place. Each has its own loop, to keep its constants in registers."""
    _, profile, scale, offset, order = formula
    lanes = lane_count(tile)
    end = count * lanes
    if profile == DECAY:
        for at in range(0, end, lanes):
            store(tile, at, exp2(load(tile, at) * (-scale * _LOG2_E), floor))
    elif profile == MATERN:
        linear = 1.0 if order > 1 else 0.0
        square = 1 / 3 if order > 2 else 0.0
        for at in range(0, end, lanes):
            radius = min(sqrt(load(tile, at) * scale + offset), 1e4)
            polynomial = (radius * square + linear) * radius + 1.0
            store(tile, at, polynomial * exp2(radius * -_LOG2_E, floor))
    elif profile == RATIONAL:
        for at in range(0, end, lanes):
            logarithm = _log2_of_one_plus(load(tile, at) * scale + offset)
            store(tile, at, exp2(logarithm * -order, floor))
    elif profile == PERIODIC:
        for at in range(0, end, lanes):
            periods = sqrt(load(tile, at) * scale + offset)
            sine = _series(_SINE_SERIES, periods - nearest_whole(periods))
            store(tile, at, exp2(sine * sine * (-order * _LOG2_E), floor))
    elif profile == TANH:
        for at in range(0, end, lanes):
            exponent = min((load(tile, at) * scale + offset) * (2 * _LOG2_E), 100.0)
            store(tile, at, 1.0 - 2.0 / (exp2(exponent, floor) + 1.0))
    elif profile == POWER and int(order) == order:
        for at in range(0, end, lanes):
            base = load(tile, at) * scale + offset
            store(tile, at, _whole_power(base, int(order), splat(tile, 1.0)))
    else:
        for at in range(0, end, lanes):
            store(tile, at, load(tile, at) * scale + offset)
        if profile == POWER:
            for at in range(end):
                tile[at] = math.pow(tile[at], order)


@inlined
def _measure_dense(
    metric: int, points: Points, rows: Indices, first: int, count: int, panel: Floats, tile: Floats
) -> None:
    """Fill the tile with the metric. Four rows share each load of a vector of the panel."""
    values, _, _, width, _ = points
    lanes, last = lane_count(tile), first + count - 1
    # A long panel is taken in chunks that stay in the cache.
    for start in range(0, width, _CHUNK_FEATURES):
        stop = min(start + _CHUNK_FEATURES, width)
        for row in range(0, count, 4):
            a, b = rows[first + row] * width, rows[min(first + row + 1, last)] * width
            c, d = (
                rows[min(first + row + 2, last)] * width,
                rows[min(first + row + 3, last)] * width,
            )
            sum_a = sum_b = sum_c = sum_d = splat(tile, 0.0)
            if start:
                sum_a, sum_b = load(tile, row * lanes), load(tile, (row + 1) * lanes)
                sum_c, sum_d = load(tile, (row + 2) * lanes), load(tile, (row + 3) * lanes)
            for feature in range(start, stop):
                z = load(panel, feature * lanes)
                sum_a = _add_term(metric, sum_a, values[np.uint64(a + feature)], z)
                sum_b = _add_term(metric, sum_b, values[np.uint64(b + feature)], z)
                sum_c = _add_term(metric, sum_c, values[np.uint64(c + feature)], z)
                sum_d = _add_term(metric, sum_d, values[np.uint64(d + feature)], z)
            store(tile, row * lanes, sum_a)
            store(tile, (row + 1) * lanes, sum_b)
            store(tile, (row + 2) * lanes, sum_c)
            store(tile, (row + 3) * lanes, sum_d)


@ir_inlined
def _measure(
    metric: int, points: Points, rows: Indices, first: int, count: int, panel: Floats, tile: Floats
) -> None:
    """Call ``_measure_dense`` with a constant metric: a test in its loop would halve the speed."""
    if metric == DOT:
        _measure_dense(DOT, points, rows, first, count, panel, tile)
    elif metric == SQUARED_DISTANCE:
        _measure_dense(SQUARED_DISTANCE, points, rows, first, count, panel, tile)
    elif metric == MANHATTAN:
        _measure_dense(MANHATTAN, points, rows, first, count, panel, tile)
    else:
        _measure_dense(CHI_SQUARED, points, rows, first, count, panel, tile)


@inlined
def _measure_few(
    metric: int, across: Floats, starts: Indices, down: Points, rows: Indices, tile: Floats
) -> None:
    """Fill the tile for a few wide points, which would leave a panel nearly empty."""
    values, _, _, width, _ = down
    lanes = lane_count(tile)
    whole = width - width % lanes
    for row in range(len(rows)):
        for lane in range(len(starts)):
            x, z = rows[row] * width, starts[lane] * width
            total = rest = splat(tile, 0.0)
            for at in range(0, whole, lanes):
                total = _add_term(metric, total, load(values, x + at), load(across, z + at))
            for at in range(whole, width):
                rest = _add_term(metric, rest, values[x + at], splat(tile, across[z + at]))
            tile[row * lanes + lane] = sum_of(total) + sum_of(rest) / lanes


@inlined
def _measure_sparse(
    metric: int,
    points: Points,
    rows: Indices,
    first: int,
    count: int,
    panel: Floats,
    slots: Indices,
    tile: Floats,
) -> None:
    """Sum over a row's entries, then add the terms of the panel's entries that the row lacks."""
    values, columns, starts, _, _ = points
    lanes = lane_count(tile)
    for row in range(count):
        total = shared = splat(tile, 0.0)
        index = rows[first + row]
        for at in range(np.uint64(starts[index]), np.uint64(starts[index + 1])):
            z = load(panel, slots[np.uint64(columns[at])])
            total = _add_term(metric, total, values[at], z)
            shared = _add_term(metric, shared, 0.0, z)
        store(tile, row * lanes, total + max(load(panel, lanes) - shared, 0.0))


@inlined
def _dot_sparse(
    points: Points,
    rows: Indices,
    first: int,
    count: int,
    panel: Floats,
    slots: Indices,
    tile: Floats,
) -> None:
    """Fill the tile with dot products, in two sums, so that no term waits for the one before."""
    values, columns, starts, _, _ = points
    lanes = lane_count(tile)
    for row in range(count):
        index = rows[np.uint64(first + row)]
        at, stop = starts[np.uint64(index)], starts[np.uint64(index + 1)]
        even = odd = splat(tile, 0.0)
        while at < stop:
            this = np.uint64(at)
            even = even + load(panel, slots[np.uint64(columns[this])]) * values[this]
            if at + 1 < stop:
                following = np.uint64(at + 1)
                odd = odd + load(panel, slots[np.uint64(columns[following])]) * values[following]
            at += 2
        store(tile, row * lanes, even + odd)


@inlined
def _profile_from_norms(
    formula: Formula,
    floor: float,
    panel_norms: Vector,
    norms: Floats,
    rows: Indices,
    first: int,
    count: int,
    tile: Floats,
) -> None:
    """Turn dot products into kernel values: Tanimoto's, or the decay of a squared distance."""
    lanes = lane_count(tile)
    if formula[0] == TANIMOTO:
        for row in range(count):
            dot = load(tile, row * lanes)
            both = panel_norms + norms[np.uint64(rows[np.uint64(first + row)])]
            store(tile, row * lanes, min(dot / (both - dot), 1.0))  # 0/0 is NaN, which min() drops.
        return
    rate = splat(tile, -formula[2] * _LOG2_E)
    for row in range(count):
        both = panel_norms + norms[np.uint64(rows[np.uint64(first + row)])]
        distance = max(both - load(tile, row * lanes) * 2.0, 0.0)
        store(tile, row * lanes, exp2(distance * rate, floor))


@inlined
def _pack_dense(points: Points, rows: Indices, first: int, count: int, panel: Floats) -> None:
    values, _, _, width, _ = points
    lanes = lane_count(panel)
    # Each point touches the whole panel, so a long one is filled in chunks that stay in the cache.
    for chunk in range(0, width, _PACKED_FEATURES):
        for lane in range(count):
            start = rows[first + lane] * width
            for feature in range(chunk, min(chunk + _PACKED_FEATURES, width)):
                panel[np.uint64(feature * lanes + lane)] = values[np.uint64(start + feature)]


@inlined
def _pack_sparse(
    metric: int,
    points: Points,
    rows: Indices,
    first: int,
    count: int,
    panel: Floats,
    slots: Indices,
) -> None:
    """Give each column in use a vector of the panel, and note in ``slots`` where it is.

    The first vector is zero and serves all other columns. The second holds each point's metric
    to the origin, summed as ``_measure_sparse`` does, so that equal rows are at distance 0. The
    third is spare.
    """
    values, columns, starts, _, _ = points
    lanes = lane_count(panel)
    zero = splat(panel, 0.0)
    store(panel, 0, zero)
    used = 3 * lanes
    for lane in range(count):
        for at in range(starts[rows[first + lane]], starts[rows[first + lane] + 1]):
            if slots[columns[at]] == 0:
                slots[columns[at]] = used
                store(panel, used, zero)
                used += lanes
            panel[slots[columns[at]] + lane] = values[at]
    for lane in range(count if metric != DOT else 0):
        to_origin = zero
        for at in range(starts[rows[first + lane]], starts[rows[first + lane] + 1]):
            to_origin = _add_term(metric, to_origin, 0.0, load(panel, slots[columns[at]]))
        store(panel, 2 * lanes, to_origin)
        panel[lanes + lane] = panel[2 * lanes + lane]


@inlined
def _add_lanes(
    total: Vector, tile: Floats, sums: Floats, target: int, at: int, n_lanes: int
) -> None:
    """Add a vector to a target's float64 sums, by way of the tile's spare row."""
    spare = TILE_ROWS * lane_count(tile)
    store(tile, spare, total)
    for lane in range(n_lanes):
        sums[target, np.uint64(at + lane)] += tile[np.uint64(spare + lane)]


@inlined
def _accumulate(
    tile: Floats, count: int, weights: Floats, first: int, sums: Floats, at: int, n_lanes: int
) -> None:
    """Add ``weights @ tile`` to the float64 sums. Only one tile's terms are summed in float32."""
    lanes = lane_count(tile)
    # Four targets share each load from the tile.
    n_grouped = len(weights) - len(weights) % 4
    for target in range(0, n_grouped, 4):
        sum_a = sum_b = sum_c = sum_d = splat(tile, 0.0)
        for row in range(count):
            values, column = load(tile, row * lanes), np.uint64(first + row)
            sum_a = sum_a + values * weights[np.uint64(target), column]
            sum_b = sum_b + values * weights[np.uint64(target + 1), column]
            sum_c = sum_c + values * weights[np.uint64(target + 2), column]
            sum_d = sum_d + values * weights[np.uint64(target + 3), column]
        _add_lanes(sum_a, tile, sums, target, at, n_lanes)
        _add_lanes(sum_b, tile, sums, target + 1, at, n_lanes)
        _add_lanes(sum_c, tile, sums, target + 2, at, n_lanes)
        _add_lanes(sum_d, tile, sums, target + 3, at, n_lanes)
    for target in range(n_grouped, len(weights)):
        even = odd = splat(tile, 0.0)
        for row in range(0, count - 1, 2):
            even = even + load(tile, row * lanes) * weights[target, np.uint64(first + row)]
            odd = odd + load(tile, (row + 1) * lanes) * weights[target, np.uint64(first + row + 1)]
        if count & 1:
            even = even + load(tile, (count - 1) * lanes) * weights[target, first + count - 1]
        _add_lanes(even + odd, tile, sums, target, at, n_lanes)


@inlined
def _write(
    task: int,
    weight: float,
    floor: float,
    tile: Floats,
    count: int,
    matrix: Floats,
    first: int,
    left: int,
    n_lanes: int,
) -> None:
    """Put the weighted tile into the matrix, from row ``first`` and column ``left``."""
    lanes = lane_count(tile)
    spare, tiny = TILE_ROWS * lanes, exp2(splat(tile, floor), floor)
    for row in range(count):
        at = (first + row) * matrix.shape[1] + left
        value = load(tile, row * lanes) * weight
        if task != STORE:
            if n_lanes == lanes:
                old = load(matrix, at)
            else:
                for lane in range(n_lanes):
                    tile[spare + lane] = matrix[first + row, left + lane]
                old = load(tile, spare)
            # The detour by way of tiny rounds a product far below the floor to 0.
            value = value + old if task == ADD else (value * old + tiny) - tiny
        if n_lanes == lanes:
            store(matrix, at, value)
        else:
            store(tile, row * lanes, value)
            for lane in range(n_lanes):
                matrix[first + row, left + lane] = tile[row * lanes + lane]


@compiled
def sweep(
    task: int,
    formula: Formula,
    weight: float,
    floor: float,
    across: Points,
    across_rows: Indices,
    down: Points,
    down_rows: Indices,
    start: int,
    stop: int,
    matrix: Floats,
    sums: Floats,
    panel: Floats,
    slots: Indices,
    tile: Floats,
) -> None:
    """Do a task on columns ``start:stop`` of the kernel matrix K(down_rows, across_rows).

    STORE writes them, times ``weight``, into ``matrix``; ADD adds them to what is there, and SCALE
    multiplies that by them. MULTIPLY adds those columns of ``matrix @ K`` to ``sums``.
    MULTIPLY_SYMMETRIC evaluates them down to the diagonal only, and adds the mirror image's share
    as well; it needs ``matrix`` padded with a vector of zeros. ``panel``, ``slots`` and ``tile``
    are scratch space that starts as zeros. Exponentials under 2^floor become 0.
    """
    _, columns, starts, width, norms = across
    is_sparse, uses_norms = len(starts) > 0, len(norms) > 0
    metric, lanes = DOT if uses_norms else formula[0], lane_count(tile)
    spare = (2 if is_sparse else width) * lanes
    for at in range(start, stop, lanes):
        n_lanes = min(lanes, stop - at)
        is_wide = width > max(4 * n_lanes * lanes, _MIN_FEW_FEATURES)
        is_few = not is_sparse and 4 * n_lanes < lanes and is_wide
        if is_sparse:
            _pack_sparse(metric, across, across_rows, at, n_lanes, panel, slots)
        elif not is_few:
            _pack_dense(across, across_rows, at, n_lanes, panel)
        if uses_norms:
            for lane in range(n_lanes):
                panel[spare + lane] = norms[across_rows[at + lane]]

        depth = at + n_lanes if task == MULTIPLY_SYMMETRIC else len(down_rows)
        for first in range(0, depth, TILE_ROWS):
            count = min(TILE_ROWS, depth - first)
            if is_sparse and metric == DOT:
                _dot_sparse(down, down_rows, first, count, panel, slots, tile)
            elif is_sparse:
                _measure_sparse(metric, down, down_rows, first, count, panel, slots, tile)
            elif is_few:
                few, rows = across_rows[at : at + n_lanes], down_rows[first : first + count]
                _measure_few(metric, across[0], few, down, rows, tile)
            else:
                _measure(metric, down, down_rows, first, count, panel, tile)
            if uses_norms:
                own = load(panel, spare)
                _profile_from_norms(formula, floor, own, down[4], down_rows, first, count, tile)
            else:
                apply_profile(formula, floor, tile, count)
            if task < MULTIPLY:
                _write(task, weight, floor, tile, count, matrix, first, at, n_lanes)
                continue
            _accumulate(tile, count, matrix, first, sums, at, n_lanes)
            if task == MULTIPLY_SYMMETRIC:
                for target in range(len(matrix)):
                    weights = load(matrix, target * matrix.shape[1] + at)
                    for row in range(min(count, at - first)):
                        mirrored = sum_of(load(tile, row * lanes) * weights)
                        sums[target, np.uint64(first + row)] += mirrored

        if is_sparse:
            for lane in range(at, at + n_lanes):
                for entry in range(starts[across_rows[lane]], starts[across_rows[lane] + 1]):
                    slots[columns[entry]] = 0
