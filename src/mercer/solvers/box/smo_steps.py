"""The compiled parts of block SMO: choosing a working set, and solving on it.

Each variable has two one-sided gradients. ``up`` is how fast the objective falls as the variable
rises, and ``down`` is how fast it grows as it falls. A pair with up > down can improve.
Variables from ``boundary`` on are a second group, and a pair is always within one group.
"""

import numpy as np

from mercer.runtime.arrays import Floats, Indices
from mercer.runtime.jit import compiled, inlined
from mercer.runtime.simd import lane_count, load, max_of, min_of, splat, store, tag_of, tagged

# The gradient towards a bound that is reached, in the block solver. It is finite, to be tagged.
_BLOCKED = 1e18
# A step that ends within this share of a bound goes all the way, so that the variable is not free.
_SNAP_SHARE = 1e-13
# With this share of a set carried over, rows move freely enough that the steepest are the best.
_MAX_CARRIED_SHARE = 0.3
# A block that takes many steps is ill-conditioned, and needs fewer if each goes this much too far.
_OVER_RELAXATION = 1.6


@inlined
def one_sided_gradients(
    residual: float, beta: float, lower: float, upper: float, epsilon: float
) -> tuple[float, float]:
    """Return a variable's ``up`` and ``down``, which are infinite towards a bound it is at."""
    up = residual - epsilon if beta >= 0 else residual + epsilon
    down = residual + epsilon if beta <= 0 else residual - epsilon
    return up if beta < upper else -np.inf, down if beta > lower else np.inf


@compiled
def scan_gradients(
    active: Indices,
    residual: Floats,
    state: Floats,
    epsilon: float,
    boundary: int,
    margin: float,
    gradients: Floats,
    extremes: Floats,
) -> tuple[int, int, float]:
    """Compute the gradients of the active variables, and drop those that cannot be in any pair.

    ``state`` has a row (beta, lower, upper) for every variable. ``active`` (ascending),
    ``residual`` and ``gradients`` (up, then minus down) are compacted in place. A variable stays if
    it is within ``margin`` gaps of being useful. ``extremes`` gets each group's highest up and
    lowest down. Returns how many are kept in the first group and in all, and the gap.
    """
    cut, gap = len(active), -np.inf
    while cut and active[cut - 1] >= boundary:
        cut -= 1
    edges = (0, cut, len(active))
    for group in range(2):
        highest, lowest = -np.inf, np.inf
        for k in range(np.uint64(edges[group]), np.uint64(edges[group + 1])):
            i = np.uint64(active[k])
            up, down = one_sided_gradients(
                residual[k], state[i, 0], state[i, 1], state[i, 2], epsilon
            )
            gradients[0, k], gradients[1, k] = up, -down
            highest = up if up > highest else highest
            lowest = down if down < lowest else lowest
        extremes[group, 0], extremes[group, 1] = highest, lowest
        gap = max(gap, highest - lowest)
    if not (gap > 0 and margin < np.inf):
        return cut, len(active), gap
    kept = 0
    for group in range(2):
        cut = kept
        highest, lowest = extremes[group, 0] + margin * gap, extremes[group, 1] - margin * gap
        for k in range(np.uint64(edges[group]), np.uint64(edges[group + 1])):
            up, down, to = gradients[0, k], -gradients[1, k], np.uint64(kept)
            active[to] = active[k]
            residual[to] = residual[k]
            gradients[0, to] = up
            gradients[1, to] = -down
            kept += (up >= lowest) | (down <= highest)  # A branch here would be mispredicted.
    return cut, kept, gap


@compiled
def multiplier(gradients: Floats, extremes: Floats, boundary: int, group: int) -> float:
    """Return a sum's multiplier: its free variables' mean gradient, or the middle of its range."""
    total = 0.0
    count = 0
    start, stop = (0, boundary) if group == 0 else (boundary, gradients.shape[1])
    for k in range(start, stop):
        if gradients[0, k] == -gradients[1, k]:
            total += gradients[0, k]
            count += 1
    if count == 0:
        for side in range(2):
            if abs(extremes[group, side]) < np.inf:
                total += extremes[group, side]
                count += 1
    return total / max(1, count)


@inlined
def _count_above(scores: Floats, threshold: float) -> int:
    count = 0
    for k in range(len(scores)):
        count += scores[k] > threshold
    return count


@inlined
def _bracket(scores: Floats, low: float, high: float, wanted: int) -> tuple[float, float]:
    """Narrow two thresholds until a little under ``wanted`` scores pass the higher one."""
    for _ in range(24):
        middle = (low + high) / 2
        count = _count_above(scores, middle)
        if count >= wanted:
            low = middle
        else:
            high = middle
            if count > 0.9 * wanted:
                break
    return low, high


@compiled
def select_working_set(
    active: Indices,
    cut: int,
    gradients: Floats,
    extremes: Floats,
    places: Indices,
    is_carried: Indices,
) -> int:
    """Fill the working set with steep variables in each direction, and return its size.

    The variables marked in ``is_carried`` come first, and their marks are cleared. ``places``
    receives each member's position in ``active``, where the second group starts at ``cut``.

    The steepest rows are often neighbours, and moving a few would settle them all. So while many
    gradients are past the middle of the gap, it takes an even sample of those, and the steepest.
    """
    size, edges = 0, (0, cut, len(active))
    for k in range(len(active)):
        if is_carried[np.uint64(active[k])] or len(active) <= len(places):
            is_carried[active[k]] = 0
            places[size] = k
            gradients[0, k] = gradients[1, k] = -np.inf
            size += 1
    if size == len(active):
        return size
    is_sampled = size < _MAX_CARRIED_SHARE * len(places)
    n_lists = 2 if cut == len(active) else 4
    for turn in range(n_lists):
        group, side = turn // 2, turn % 2
        wanted = (len(places) - size) // (n_lists - turn)
        first = edges[group]
        scores = gradients[side][first : edges[group + 1]]
        highest, lowest = extremes[group, 0], extremes[group, 1]
        if not highest > lowest:
            continue
        bottom, top = (lowest, highest) if side == 0 else (-highest, -lowest)
        n_steep = _count_above(scores, (bottom + top) / 2) if is_sampled else 0
        stride = max(1, n_steep // max(1, wanted))
        low, high = _bracket(scores, bottom, top, (wanted - 1) * stride + 1)
        stop = size + wanted
        for threshold, step in ((high, stride), (low, 1)):
            skipped = 0
            for k in range(np.uint64(len(scores))):
                if size == stop:
                    break
                skipped += scores[k] > threshold  # A branch here would be mispredicted.
                if skipped == step or scores[k] == top:
                    skipped = 0
                    places[size] = first + np.int64(k)
                    gradients[0, places[size]] = gradients[1, places[size]] = -np.inf
                    size += 1
    return size


@compiled
def keep_moved(
    members: Indices, changes: Floats, state: Floats, is_carried: Indices
) -> tuple[int, int]:
    """Compact the members that moved, mark those of them that are free, and count both."""
    n_moved = n_free = 0
    for k in range(len(members)):
        i = members[k]
        if changes[k]:
            members[n_moved] = i
            changes[n_moved] = changes[k]
            is_carried[i] = state[i, 0] != 0 and state[i, 1] < state[i, 0] < state[i, 2]
            n_moved += 1
            n_free += is_carried[i]
    return n_moved, n_free


@compiled
def solve_block(
    block: Floats,
    members: Indices,
    residual: Floats,
    state: Floats,
    epsilon: float,
    boundary: int,
    extremes: Floats,
    gap: float,
    tol: float,
    max_steps: int,
    scratch: Floats,
    changes: Floats,
) -> int:
    """Run second-order SMO on the working set until its gap is ``tol``, and count the steps.

    ``block`` is the members' kernel matrix, its rows padded to whole vectors. Gradients are
    held relative to their group's middle and in units of ``gap``, so float32 resolves them at any
    accuracy. Updates beta in ``state`` and writes what it added to ``changes``.
    """
    size, width, lanes = len(members), block.shape[1], lane_count(block)
    # The scratch space holds the diagonal, then each group's ups and downs.
    n_groups = 2 if boundary < len(state) else 1
    for k in range(width):
        scratch[k] = 0.0
        for group in range(n_groups):
            up, down = -np.inf, np.inf
            middle = (extremes[group, 0] + extremes[group, 1]) / 2
            if k < size and (members[k] >= boundary) == group and abs(middle) < np.inf:
                i = members[k]
                up, down = one_sided_gradients(
                    residual[k] - middle, state[i, 0], state[i, 1], state[i, 2], epsilon
                )
            scratch[(2 * group + 1) * width + k] = max(up / gap, -_BLOCKED)
            scratch[(2 * group + 2) * width + k] = min(down / gap, _BLOCKED)
    for k in range(size):
        scratch[k] = block[k, k]
        changes[k] = state[members[k], 0]
    kink = min(2 * epsilon / gap, _BLOCKED)
    rounding = 1e-7 if block.itemsize == 4 else 2e-16
    tiny = 1e-18 if block.itemsize == 4 else 1e-200

    plain_steps = size // 2 + 32
    i = j = steps = 0
    shift = 0.0
    while steps < max_steps:
        # Apply the last step to all gradients, and find the steepest way up in the worse group.
        widest = tol / gap
        ups = steepest = 0
        for first in range(width, 2 * width * n_groups, 2 * width):
            best_up, lowest = splat(block, -_BLOCKED), splat(block, _BLOCKED)
            for at in range(0, width, lanes):
                change = (load(block, i * width + at) - load(block, j * width + at)) * shift
                new_up = load(scratch, first + at) - change
                new_down = load(scratch, first + width + at) - change
                store(scratch, first + at, new_up)
                store(scratch, first + width + at, new_down)
                best_up = max(tagged(new_up, at), best_up)
                lowest = min(new_down, lowest)
            best = tag_of(max_of(best_up))
            violation = scratch[first + best] - min_of(lowest)
            if violation > widest:
                widest = violation
                ups = first
                steepest = best
        if not ups:
            break
        i = steepest
        up = scratch[ups + i]
        downs = ups + width

        # Its partner is the one with which a full step gains most.
        own = scratch[i]
        flattest = max(abs(own) * rounding, tiny)
        best_gain = splat(block, 0.0)
        for at in range(0, width, lanes):
            excess = max(up - load(scratch, downs + at), 0.0)
            curvatures = load(scratch, at) + own - load(block, i * width + at) * 2.0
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
        relaxation = _OVER_RELAXATION if steps > plain_steps else 1.0
        step = min(relaxation * (up - down) * gap / curvature, ceiling - beta_i, beta_j - floor)
        padded_step = step + _SNAP_SHARE * max(step, min(abs(beta_i), abs(beta_j)))
        beta_i = ceiling if padded_step >= ceiling - beta_i else beta_i + step
        beta_j = floor if padded_step >= beta_j - floor else beta_j - step
        state[rising, 0] = beta_i
        state[falling, 0] = beta_j
        scratch[downs + i] = up
        scratch[ups + j] = down
        next_up = up - kink if beta_i == 0 else up
        next_down = down + kink if beta_j == 0 else down
        scratch[ups + i] = -_BLOCKED if beta_i == state[rising, 2] else next_up
        scratch[downs + j] = _BLOCKED if beta_j == state[falling, 1] else next_down
        shift = step / gap
        steps += 1

    for k in range(size):
        changes[k] = state[members[k], 0] - changes[k]
    return steps
