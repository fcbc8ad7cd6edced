import numpy as np
import pytest
from numpy.testing import assert_allclose

from mercer.runtime import lapack


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_rows", "size"), [(1, 1), (1, 7), (5, 1), (9, 6)])
def test_routines_work_in_place_on_blocks_of_a_larger_matrix(dtype, n_rows, size):
    random = np.random.default_rng(0)
    whole = random.standard_normal((40, 50)).astype(dtype)
    before = whole.copy()
    square, wide, rows = whole[:size, 3 : 3 + size], whole[10 : 10 + size, 5:25], whole[20:, 1:]
    rows = rows[:n_rows, :size]

    square[:] = np.eye(size)
    lapack.add_square(square, wide, 2.0)
    assert lapack.factorise_in_place(square)
    lower = np.linalg.cholesky(np.eye(size) + 2 * wide @ wide.T)
    assert_allclose(np.tril(square), lower, atol=1e-4)
    for is_transposed, triangle in ((False, lower), (True, lower.T)):
        expected = np.linalg.solve(triangle, rows.T).T
        lapack.substitute(square, rows, is_transposed)
        assert_allclose(rows, expected, atol=1e-5)
    left = whole[30 : 30 + n_rows, 2:22]
    expected = rows - left @ wide.T
    lapack.subtract_product(rows, left, wide, is_transposed=True)
    assert_allclose(rows, expected, atol=1e-4)
    expected = left - rows @ wide
    lapack.subtract_product(left, rows, wide)
    assert_allclose(left, expected, atol=1e-3)
    expected = rows @ lower.T
    lapack.multiply_by_triangle(rows, lower.T.astype(dtype, order="C"))
    assert_allclose(rows, expected, rtol=1e-4, atol=1e-3)
    assert (whole[:, 25:] == before[:, 25:]).all()
    assert not lapack.factorise_in_place(-np.eye(size, dtype=dtype))
