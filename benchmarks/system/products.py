"""Measures the throughput of the matrix-free RBF kernel product, against BLAS's GEMM."""

from functools import partial

import numpy as np

from benchmarks.measure import best_time
from mercer.kernels import RBF
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing

ROWS, GEMM_SIZE = 6000, 3000


def table(folder, only):
    yield "|type|columns|G entries/s|GFLOP/s of x.z alone|GEMM's GFLOP/s|share|\n|-|-|-|-|-|-|"
    random = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        square = random.standard_normal((GEMM_SIZE, GEMM_SIZE)).astype(dtype)
        gemm = 2e-9 * GEMM_SIZE**3 / best_time(partial(np.matmul, square, square))
        for width in (4, 10, 30, 100, 1000):
            X, weights = random.standard_normal((ROWS, width)), np.ones((1, ROWS))
            gram = RBF(gamma=1 / width).gram(X, Resources())
            sides = gram.everything, gram.everything.copy()  # Two arrays, so no use of symmetry.
            with computing():
                rate = 1e-9 * ROWS**2 / best_time(partial(gram.matvec, weights, *sides, dtype))
            flops = 2 * width * rate
            cells = f"{rate:.2f}|{flops:.0f}|{gemm:.0f}|{flops / gemm:.0%}"
            yield f"|{dtype.__name__}|{width:,}|{cells}|"
