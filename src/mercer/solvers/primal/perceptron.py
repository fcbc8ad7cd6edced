"""The perceptron learning algorithm, and its pocket variant."""

import numpy as np
from scipy import sparse

from mercer.kernels.designs.row_loops import add_row, dot
from mercer.runtime.arrays import Floats, Indices, Rows, csr_arrays, read_only, spans
from mercer.runtime.jit import compiled
from mercer.runtime.monitor import Monitor
from mercer.solvers.report import Report, Solution

_ENTRIES_PER_CALL = 5e7


def solve_perceptron(
    X: Rows,
    signs: Floats,
    weights: Floats,
    order: Indices,
    coef: Floats,
    has_intercept: bool,
    keeps_best: bool,
    max_updates: int,
    monitor: Monitor,
) -> Solution:
    """Visit the rows in ``order``, over and over, correcting each mistake.

    ``coef`` is the start, with the intercept last. The report counts updates as rounds, and its gap
    is the weighted training error. A score of exactly 0 is a mistake.
    """
    monitor = monitor.for_problem(0.0)
    if sparse.issparse(X):
        rows = csr_arrays(X)
        parts = [slice(None)]
    else:  # All rows share one list of columns.
        rows = read_only(X), read_only(np.arange(X.shape[1])), read_only(np.zeros(0, np.int64))
        parts = list(spans(X.shape[0], 2**18 // X.shape[1]))

    def error_of(coef: Floats) -> float:
        scores = np.concatenate([(X if len(parts) == 1 else X[part]) @ coef[:-1] for part in parts])
        return float(weights @ (signs * (scores + coef[-1]) <= 0) / weights.sum())

    best = coef.copy()
    min_error = error_of(coef)
    position = streak = 0
    max_visits = max(1, int(_ENTRIES_PER_CALL / (1 + X.size / X.shape[0])))
    while streak < len(order) and monitor.n_iter < max_updates and not monitor.limit_reached:
        allowed = 1 if keeps_best else max_updates - monitor.n_iter
        position, streak, n_updates = _correct(
            *rows,
            signs * weights,
            order,
            coef,
            bool(has_intercept),
            position,
            streak,
            allowed,
            max_visits,
        )
        monitor.n_iter += n_updates
        error = error_of(coef)
        if error < min_error or not keeps_best:
            best = coef.copy()
            min_error = error
        monitor.show(min_error)
    reason = monitor.limit_reached or (
        f"max_updates={max_updates} was reached, so the classes may not be linearly separable. "
        f"Try {'LinearSVC' if keeps_best else 'pocket=True'}"
    )
    report = Report.from_monitor(
        monitor, "perceptron", min_error, min_error, reason if min_error else ""
    )
    return Solution(best[None, :-1], best[-1:], report)


@compiled
def _correct(
    values: Floats,
    columns: Indices,
    starts: Indices,
    steps: Floats,
    order: Indices,
    coef: Floats,
    has_intercept: bool,
    position: int,
    streak: int,
    allowed: int,
    max_visits: int,
) -> tuple[int, int, int]:
    n_updates = 0
    for _ in range(max_visits):
        if streak == len(order) or n_updates == allowed:
            break
        row = order[position]
        position = (position + 1) % len(order)
        streak += 1
        first, last = (starts[row], starts[row + 1]) if len(starts) else (0, len(columns))
        own = values if len(starts) else values[row * last :]
        if (dot(own, columns, first, last, coef) + coef[-1]) * steps[row] <= 0:
            add_row(own, columns, first, last, steps[row], coef)
            if has_intercept:
                coef[-1] += steps[row]
            n_updates += 1
            streak = 0
    return position, streak, n_updates
