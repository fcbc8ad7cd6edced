import numpy as np
import pytest

from benchmarks.referee import JUDGES
from mercer import SVC, SVR, NuSVR
from mercer.kernels import RBF
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.box.admm import Admm
from mercer.solvers.box.interior_point import InteriorPoint
from mercer.solvers.box.problem import BoxProblem, Iterate
from mercer.solvers.box.smo_progress import SmoProgress
from tests.conftest import regression_data


@pytest.mark.parametrize(
    ("model", "n_rows", "width"),
    [
        (SVR(C=1e5), 1500, 2),
        (SVR(C=1e5, epsilon=0), 600, 4),
        (SVR(C=1e4, kernel="poly", coef0=1), 3000, 3),
        (SVR(C=1e4, cache_size=20), 2500, 3),
        (SVC(C=1e6), 1500, 3),
        (NuSVR(C=1e5), 400, 2),
    ],
    ids=repr,
)
@pytest.mark.parametrize("method", [Admm, InteriorPoint])
def test_each_method_for_hard_problems_is_certified(model, n_rows, width, method, monkeypatch):
    other = InteriorPoint if method is Admm else Admm
    monkeypatch.setattr(other, "cost_ns", lambda *_: np.inf)
    X, y = regression_data(n_rows, width)
    y = y > np.median(y) if isinstance(model, SVC) else y
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    model.fit(X, y, weights)
    assert model.report_.solver == method.name
    assert JUDGES[type(model).__name__](model, X, y, weights)[0] <= 1e-3


def test_admm_reaches_the_model_of_smo_and_repeats(monkeypatch):
    X, y = regression_data(1500, 3)
    model = SVR(C=300, tol=1e-6)
    first, second = (model.fit(X, y).predict(X) for _ in range(2))
    assert model.report_.solver == "admm"
    assert np.array_equal(first, second)
    monkeypatch.setattr(SmoProgress, "faster_method", lambda *_: None)
    assert np.abs(model.fit(X, y).predict(X) - first).max() < 1e-4


@pytest.mark.parametrize("n_stages", [1, 3, 6])
def test_admm_leaves_a_point_no_worse_when_it_is_stopped(n_stages):
    X, y = regression_data(1500, 4)
    problem = BoxProblem(y, np.full(1500, -1e4), np.full(1500, 1e4), epsilon=0.1)
    point = Iterate(RBF().gram(X, Resources()), problem)
    before = point.objective, point.duality_gap
    Admm(point).improve(1e-3, Monitor(max_iter=n_stages).for_problem(1e-3))
    assert point.gap > 1e-3
    assert point.objective <= before[0] + 1e-6
    assert point.duality_gap <= before[1] * (1 + 1e-6)
    assert abs(point.beta.sum()) < 1e-6


def test_easy_problems_stay_with_smo():
    assert SVR(C=10).fit(*regression_data(4000)).report_.solver == "smo"


def test_an_indefinite_kernel_at_large_c_stays_truthful():
    X, y = regression_data(500)
    model = SVR(kernel="sigmoid", gamma=0.05, C=1e4).fit(X, y)
    assert JUDGES["SVR"](model, X, y)[0] <= 1e-3
