"""Times the operations whose costs Mercer's ``costs`` modules state, on one thread."""

import numpy as np

from benchmarks.measure import best_time
from mercer.kernels import Laplacian
from mercer.kernels import costs as kernel_costs
from mercer.kernels.grams.stored_gram import MatrixGram
from mercer.runtime import costs
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.box import costs as box_costs
from mercer.solvers.box import smo_steps
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.ridge import costs as ridge_costs
from mercer.solvers.ridge.path import leave_one_out

SIZE = 1024


def _smo_step_ns(gram, kernel, signs):
    block, steps = kernel.astype(np.float32), 2000
    point = Iterate(gram, BoxProblem.hinge(signs, np.full(SIZE, 1e4)))
    scratch, changes = np.empty(5 * SIZE, np.float32), np.empty(SIZE)

    def run():
        state = point.state.copy()
        problem = block, gram.everything, signs, state, 0.0, SIZE, point.extremes
        assert smo_steps.solve_block(*problem, point.gap, 0.0, steps, scratch, changes) == steps

    return 1e9 * best_time(run) / (steps * SIZE)


def _entry_ns(width, dtype):
    X = np.random.default_rng(0).random((2 * SIZE, width)) / width
    gram, weights = Laplacian().gram(X, Resources(1)), np.ones((1, len(X)))
    sides = gram.everything, gram.everything.copy()  # Two arrays, so no use of symmetry.
    return 1e9 * best_time(lambda: gram.matvec(weights, *sides, dtype)) / len(X) ** 2


def table():
    """Yield each figure beside its measurement."""
    random = np.random.default_rng(0)
    X, signs = random.standard_normal((SIZE, 5)), random.choice([-1.0, 1.0], SIZE)
    kernel = np.exp(-((X[:, None] - X) ** 2).sum(axis=2) / 5)
    gram, tall = MatrixGram(kernel, Resources(1)), np.ones((32 * SIZE, SIZE))

    def leave_one_out_time(n_alphas):
        problem = signs[None], np.ones(SIZE), np.geomspace(0.1, 1, n_alphas), False
        return best_time(lambda: leave_one_out(MatrixGram(kernel, Resources(1)), *problem))

    with computing():
        measured = {
            "FLOP_NS": 1e9 * best_time(lambda: kernel @ tall[:SIZE]) / (2 * SIZE**3),
            "READ_NS": 1e9 * best_time(lambda: tall @ signs) / tall.size,
            "SMO_STEP_NS": _smo_step_ns(gram, kernel, signs),
            "TILE_ENTRY_NS": _entry_ns(1, np.float64),
            "DISTANCE_TERM_NS": (_entry_ns(51, np.float64) - _entry_ns(1, np.float64)) / 50,
            "FLOAT32_SPEEDUP": _entry_ns(10, np.float64) / _entry_ns(10, np.float32),
            "FACTORS_PER_EIGENDECOMPOSITION": leave_one_out_time(20) / leave_one_out_time(1),
        }
    stated = vars(costs) | vars(kernel_costs) | vars(box_costs) | vars(ridge_costs)
    yield "|figure|stated|measured|\n|-|-|-|"
    yield from (f"|{name}|{stated[name]:g}|{each:.2g}|" for name, each in measured.items())


if __name__ == "__main__":
    print("\n".join(table()))
