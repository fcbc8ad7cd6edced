"""The five LIBSVM formulations, against LIBSVM as scikit-learn bundles it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_svmlight_files
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.preprocessing import MinMaxScaler

import mercer
from benchmarks.referee import JUDGES, dense, judge_pairs
from mercer import SVC, NuSVC, OneClassSVM
from mercer.solvers.box import smo_pairs
from tests.conftest import class_data, regression_data


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("name", "n_classes"),
    [("SVC", 2), ("SVC", 4), ("NuSVC", 2), ("NuSVC", 3), ("NuSVR", 0), ("OneClassSVM", 0)],
)
def test_objectives_and_scores_match_libsvm(name, n_classes, kernel, container):
    X, y = class_data(240, n_classes) if n_classes else regression_data(240)
    weights = np.random.default_rng(1).uniform(0.5, 2, 240)
    parameters = {"kernel": kernel, "gamma": 0.4, "coef0": 1, "tol": 1e-7}
    parameters |= {"decision_function_shape": "ovo"} if n_classes else {}
    parameters |= {"nu": 0.8} if name == "NuSVC" else {}
    model = getattr(mercer, name)(**parameters).fit(container(X), y, weights)
    reference = getattr(svm, name)(**parameters).fit(X, y, weights)
    gap, objective = JUDGES[name](model, X, y, weights)
    assert gap <= 1.01e-7
    assert_allclose(
        [objective, model.report_.objective], JUDGES[name](reference, X, y, weights)[1], rtol=1e-5
    )
    method = "predict" if name == "NuSVR" else "decision_function"
    expected = getattr(reference, method)(X)
    assert_allclose(getattr(model, method)(container(X)), expected, atol=2e-3)
    assert_allclose(model.intercept_, reference.intercept_, atol=2e-3)
    if kernel == "linear":
        assert_allclose(dense(model.coef_), reference.coef_, atol=2e-3)
    if kernel == "rbf":
        assert_array_equal(model.support_, reference.support_)
        assert_array_equal(model.n_support_, reference.n_support_)
        assert_allclose(dense(model.dual_coef_), reference.dual_coef_, atol=0.02)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_and_ties_follow_scikit_learn(break_ties):
    X, y = class_data(200, 4)
    new = np.random.default_rng(0).uniform(0, 2, (3000, 5))
    parameters = {"kernel": "linear", "tol": 1e-9, "break_ties": break_ties}
    model, reference = SVC(**parameters).fit(X, y), svm.SVC(**parameters).fit(X, y)
    assert (
        np.mean(np.abs(model.decision_function(new) - reference.decision_function(new)) < 1e-3)
        > 0.999
    )
    assert np.mean(model.predict(new) == reference.predict(new)) > 0.999


@pytest.mark.parametrize("seed", range(16))
def test_random_problems_are_certified(seed):
    random, name = np.random.default_rng(seed), ["SVC", "NuSVC", "NuSVR", "OneClassSVM"][seed % 4]
    shape = (
        int(random.choice([70, 700, 2500])),
        int(random.choice([2, 3, 5])),
        int(random.choice([2, 20, 250])),
    )
    X, y = class_data(*shape, seed)
    model = getattr(mercer, name)(kernel=random.choice(["rbf", "laplacian", "matern"]).item())
    model.set_params(
        **({"C": 10 ** random.uniform(-1, 2)} if name == "SVC" else {"nu": random.uniform(0.6, 1)})
    )
    weights = random.uniform(0.99, 1.01, len(y)) * 2
    assert JUDGES[name](model.fit(X, y, weights), X, y, weights)[0] <= 1e-3


@pytest.mark.parametrize("estimator", [SVC, NuSVC, OneClassSVM])
def test_precomputed_callable_and_warm_fits_equal_the_plain_one(estimator):
    X, y = class_data(150)
    K, weights = laplacian_kernel(X), np.arange(150) % 3
    model = estimator(kernel="laplacian", gamma="auto", tol=1e-9, warm_start=True)
    expected = model.fit(X, y, weights).decision_function(X)
    for kernel, rows in (("laplacian", X), ("precomputed", K), (laplacian_kernel, X)):
        for fit in (estimator(tol=1e-9), model):
            scores = (
                fit.set_params(kernel=kernel, gamma="auto")
                .fit(rows, y, weights)
                .decision_function(rows)
            )
            assert_allclose(scores, expected, atol=1e-6)


def test_an_infeasible_nu_gives_the_range():
    X, _ = regression_data(100)
    y = np.arange(100) < 10
    with pytest.raises(ValueError, match=r"nu=0.5 is infeasible.*\(0, 0.2\]"):
        NuSVC().fit(X, y)
    assert NuSVC(nu=0.2).fit(X, y).report_.converged


def test_a_nu_that_leaves_no_margin_says_so():
    X, y = class_data(200, 2, 1)
    with pytest.warns(ConvergenceWarning, match="no margin"):
        model = NuSVC(nu=0.05, kernel="linear").fit(X, y)
    assert_array_equal(model.decision_function(X), 0)


@pytest.mark.parametrize("nu", [0.05, 0.5, 1])
def test_nu_bounds_the_shares_of_outliers_and_support_vectors(nu):
    X, _ = regression_data(400)
    model = OneClassSVM(nu=nu).fit(X)
    assert np.mean(model.predict(X) == -1) <= nu <= len(model.support_) / 400


def test_raw_rows_that_float32_cannot_tell_apart():
    X = np.array([[3.0, 200000], [4, 200000]])
    scores = SVC(kernel="poly", degree=2, gamma=1).fit(X, [0, 1]).decision_function(X)
    assert_allclose(scores, [-1, 1], atol=1e-3)


@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
@pytest.mark.parametrize(
    ("is_scaled", "parameters", "n_right", "objective"),
    [
        (False, {}, 2677, -1061.53),
        (True, {}, 3846, -507.31),
        (True, {"C": 2, "gamma": 2}, 3875, None),
    ],
)
def test_the_practical_guide(data_file, is_scaled, parameters, n_right, objective):
    X, y, X_test, y_test = load_svmlight_files(
        [data_file("files/svmguide1"), data_file("files/svmguide1.t")]
    )
    X, X_test = X.toarray(), X_test.toarray()
    if is_scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    model = SVC(**{"gamma": "auto", **parameters}).fit(X, y)
    # One scaled test row lies within tol of the boundary: LIBSVM itself flips it at a tighter tol.
    margins = model.decision_function(X_test) * (2 * y_test - 1)
    assert (margins > 1e-3).sum() <= n_right <= (margins > -1e-3).sum() <= n_right + 1
    if objective:
        assert_allclose(judge_pairs(model, X, y)[1], objective, atol=0.005)
    if not is_scaled:
        assert_allclose(model.intercept_, 0.495, atol=1e-3)


def test_lins_linear_svm_exercise(data_file):
    table = np.loadtxt(data_file("files/features.train"))
    X, y = table[:, 1:], table[:, 0] == 0
    for model in (SVC(C=0.01, kernel="linear"), mercer.LinearSVC(C=0.01, loss="hinge", tol=1e-9)):
        assert_allclose(np.linalg.norm(model.fit(X, y).coef_), 0.5713, atol=1e-4)


@pytest.mark.parametrize("n_classes", [6, 60])
@pytest.mark.parametrize("n_rows", [1, 4, 7, 34, 75])
def test_many_classes_score_and_vote_as_in_libsvm(n_classes, n_rows):
    random = np.random.default_rng(n_classes)
    y = np.arange(4 * n_classes) % n_classes
    X, new = random.normal(size=(len(y), 3)), random.normal(size=(n_rows, 3))
    for shape in ("ovo", "ovr"):
        parameters = {"C": 100, "gamma": 2, "tol": 1e-9, "decision_function_shape": shape}
        model, reference = SVC(break_ties=False, **parameters), svm.SVC(**parameters)
        expected = reference.fit(X, y).decision_function(new)
        assert_allclose(model.fit(X, y).decision_function(new), expected, atol=1e-4)
    assert_array_equal(model.predict(new), reference.predict(new))


@pytest.mark.parametrize("estimator", [SVC, NuSVC])
def test_small_pairs_equal_pairs_solved_one_by_one(estimator, monkeypatch):
    X, y = class_data(400, 7)
    weights = np.random.default_rng(0).uniform(0.5, 2, 400) * (y != 3)
    model = estimator(tol=1e-6, probability=True, warm_start=True)
    together = clone(model).fit(X[::-1], y[::-1]).fit(X, y, weights)
    monkeypatch.setattr(smo_pairs, "MAX_PAIR_NS", 0)
    apart = clone(model).fit(X, y, weights)
    assert_allclose(together.decision_function(X), apart.decision_function(X), atol=1e-3)
    assert_allclose(together.report_.objective, apart.report_.objective, rtol=1e-6)
    assert_allclose(together.predict_proba(X), apart.predict_proba(X), atol=0.03)


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize(
    ("n_rows", "width", "spread"), [(2400, 5, 1), (600, 200, 0.1), (2400, 200, 0.1), (2400, 200, 2)]
)
def test_pairs_of_many_working_sets_match_libsvm(name, n_rows, width, spread):
    random = np.random.default_rng(width)
    y = np.arange(n_rows) % 3
    X = random.normal(size=(n_rows, width)) + spread * random.normal(size=(3, width))[y]
    model, reference = getattr(mercer, name)(tol=1e-5), getattr(svm, name)(tol=1e-5)
    gap, objective = JUDGES[name](model.fit(X, y), X, y, np.ones(n_rows))
    assert gap <= 1.01e-5
    assert_allclose(model.report_.objective, objective, rtol=1e-6)
    expected = reference.fit(X, y).decision_function(X[:50])
    assert_allclose(model.decision_function(X[:50]), expected, atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3, 8])
@pytest.mark.parametrize("C", [0.3, 0.03, 0.003])
def test_a_warm_start_with_every_row_at_its_bound_keeps_the_middle_intercept(C, n_classes):
    for seed in range(5):
        X, y = (
            np.random.default_rng(seed).normal(size=(7 * n_classes, 2)),
            np.arange(7 * n_classes) % n_classes,
        )
        warm = SVC(warm_start=True, tol=1e-8).fit(X, y).set_params(C=C).fit(X, y)
        assert_allclose(warm.intercept_, svm.SVC(C=C, tol=1e-8).fit(X, y).intercept_, atol=1e-5)
