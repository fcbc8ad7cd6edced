"""The compiled parts of block SMO: choosing a working set, and solving on it.

Each variable has two slopes. ``up`` is how fast the objective falls as the variable rises, and
``down`` is how fast it grows as the variable falls. A pair with up > down can improve.
"""

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.simd import lane_count, load, max_of, min_of, splat, store, tag_of, tagged

# The slope towards a bound that is reached, in the block solver. It is finite so it can be tagged.
_BLOCKED = 1e18


@inlined
def _slopes(
    residual: float, beta: float, lower: float, upper: float, epsilon: float
) -> tuple[float, float]:
    up = residual - epsilon if beta >= 0 else residual + epsilon
    down = residual + epsilon if beta <= 0 else residual - epsilon
    return up if beta < upper else -np.inf, down if beta > lower else np.inf


@compiled
def survey(
    active: Indices, residual: Floats, state: Floats, epsilon: float, margin: float, slopes: Floats
) -> tuple[int, float, float]:
    """Compute the slopes of the active variables, and drop those that cannot be in any pair.

    ``state`` has a row (beta, lower, upper) for every variable. ``active``, ``residual``
    and ``slopes`` (up, then minus down) are compacted in place. A variable stays if it is within
    ``margin`` gaps of being useful. Returns the count kept, the highest up and the lowest down.
    """
    highest, lowest = -np.inf, np.inf
    for k in range(len(active)):
        i = np.uint64(active[k])
        up, down = _slopes(residual[k], state[i, 0], state[i, 1], state[i, 2], epsilon)
        slopes[0, k], slopes[1, k] = up, -down
        highest = up if up > highest else highest
        lowest = down if down < lowest else lowest
    if not (highest > lowest and margin < np.inf):
        return len(active), highest, lowest
    slack = margin * (highest - lowest)
    kept = 0
    for k in range(len(active)):
        up, down = slopes[0, k], -slopes[1, k]
        active[kept], residual[kept] = active[k], residual[k]
        slopes[0, kept], slopes[1, kept] = up, -down
        kept += (up >= lowest - slack) | (down <= highest + slack)
    return kept, highest, lowest


@compiled
def choose(
    active: Indices,
    slopes: Floats,
    highest: float,
    lowest: float,
    places: Indices,
    is_carried: Indices,
) -> int:
    """Fill the working set with the steepest variables in each direction, and return its size.

    The variables marked in ``is_carried`` come first, and their marks are cleared. ``places``
    receives each member's position in ``active``.
    """
    n_active, size = len(active), 0
    for k in range(n_active):
        if is_carried[np.uint64(active[k])]:
            is_carried[active[k]] = 0
            places[size] = k
            slopes[0, k] = slopes[1, k] = -np.inf
            size += 1
    for side in range(2):
        wanted = (len(places) - size) // (2 - side)
        scores = slopes[side]
        low, high = (lowest, highest) if side == 0 else (-highest, -lowest)
        # Bisect for a threshold that at most `wanted` scores pass: counting vectorises.
        for _ in range(24):
            middle, count = (low + high) / 2, 0
            for k in range(n_active):
                count += scores[k] > middle
            if count > wanted:
                low = middle
            else:
                high = middle
                if count > 0.9 * wanted:
                    break
        stop = size + wanted
        for threshold in (high, low):
            for k in range(n_active):
                if scores[k] > threshold:
                    if size == stop:
                        break
                    places[size] = k
                    slopes[0, k] = slopes[1, k] = -np.inf
                    size += 1
    return size


@compiled
def solve_block(
    block: Floats,
    members: Indices,
    residual: Floats,
    state: Floats,
    epsilon: float,
    centre: float,
    gap: float,
    aim: float,
    max_steps: int,
    scratch: Floats,
    changes: Floats,
) -> int:
    """Run second-order SMO on the working set until its gap is ``aim``, and count the steps.

    ``block`` is the members' kernel matrix, its rows padded to whole vectors. Slopes are held
    relative to ``centre`` and in units of ``gap``, so float32 resolves them at any accuracy.
    Updates beta in ``state`` and writes what it added to ``changes``.
    """
    size, width, lanes = len(members), block.shape[1], lane_count(block)
    ups, downs, diagonal = 0, width, 2 * width
    for k in range(width):
        up, down, scratch[diagonal + k] = -np.inf, np.inf, 0.0
        if k < size:
            i = members[k]
            up, down = _slopes(residual[k] - centre, state[i, 0], state[i, 1], state[i, 2], epsilon)
            scratch[diagonal + k], changes[k] = block[k, k], state[i, 0]
        scratch[ups + k], scratch[downs + k] = max(up / gap, -_BLOCKED), min(down / gap, _BLOCKED)
    kink = min(2 * epsilon / gap, _BLOCKED)
    rounding = 1e-7 if block.itemsize == 4 else 2e-16
    tiny = 1e-18 if block.itemsize == 4 else 1e-200

    i = j = steps = 0
    shift = 0.0
    while steps < max_steps:
        # Apply the last step to all slopes, and find the steepest way up.
        best_up, lowest = splat(block, -_BLOCKED), splat(block, _BLOCKED)
        for at in range(0, width, lanes):
            change = (load(block, i * width + at) - load(block, j * width + at)) * shift
            new_up, new_down = load(scratch, ups + at) - change, load(scratch, downs + at) - change
            store(scratch, ups + at, new_up)
            store(scratch, downs + at, new_down)
            best_up, lowest = max(tagged(new_up, at), best_up), min(new_down, lowest)
        i = tag_of(max_of(best_up))
        up = scratch[ups + i]
        if not up - min_of(lowest) > aim / gap:
            break

        # Its partner is the one with which a full step gains most.
        own = scratch[diagonal + i]
        flattest = max(abs(own) * rounding, tiny)
        best_gain = splat(block, 0.0)
        for at in range(0, width, lanes):
            excess = max(up - load(scratch, downs + at), 0.0)
            curvatures = load(scratch, diagonal + at) + own - load(block, i * width + at) * 2.0
            gain = excess * excess / max(curvatures, flattest)
            best_gain = max(tagged(gain, at), best_gain)
        j = tag_of(max_of(best_gain))
        down = scratch[downs + j]
        if not (up > down and i < size and j < size):
            break

        # Step to the pair's optimum, or to the first bound or kink on the way.
        rising, falling = members[i], members[j]
        beta_i, beta_j = state[rising, 0], state[falling, 0]
        ceiling = min(state[rising, 2], 0.0) if beta_i < 0 < epsilon else state[rising, 2]
        floor = max(state[falling, 1], 0.0) if beta_j > 0 and epsilon > 0 else state[falling, 1]
        curvature = max(np.float64(own) + block[j, j] - 2.0 * block[i, j], flattest)
        step = min((up - down) * gap / curvature, ceiling - beta_i, beta_j - floor)
        beta_i = ceiling if step == ceiling - beta_i else min(beta_i + step, ceiling)
        beta_j = floor if step == beta_j - floor else max(beta_j - step, floor)
        state[rising, 0], state[falling, 0] = beta_i, beta_j
        scratch[downs + i], scratch[ups + j] = up, down
        scratch[ups + i] = -_BLOCKED if beta_i == state[rising, 2] else up - kink * (beta_i == 0)
        scratch[downs + j] = (
            _BLOCKED if beta_j == state[falling, 1] else down + kink * (beta_j == 0)
        )
        shift = step / gap
        steps += 1

    for k in range(size):
        changes[k] = state[members[k], 0] - changes[k]
    return steps
