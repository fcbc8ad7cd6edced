import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier

from benchmarks import primal_referee, random_problems
from benchmarks.referee import judge_pairs, judge_svr, primal_objective
from mercer import (
    LSSVR,
    SVC,
    SVR,
    KernelRidge,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    Perceptron,
    Ridge,
    RidgeClassifier,
    UselessFitWarning,
)
from tests.conftest import class_data, regression_data

# From 1.10 on, the reference prefers alpha, which the earlier ones lack.
# scikit-learn 1.10 is retiring C, intercept_scaling and the solver that the references use.
pytestmark = pytest.mark.filterwarnings("ignore:.* was deprecated:FutureWarning:sklearn")
LOSSES = ["epsilon_insensitive", "squared_epsilon_insensitive", "hinge", "squared_hinge", "log"]
SHAPES = {"tall": (1500, 6), "sparse": (400, 30), "wide": (60, 300), "wide sparse": (300, 900)}


def problem(shape, n_classes=0):
    n_rows, width = SHAPES[shape]
    X, y = class_data(n_rows, n_classes, width) if n_classes else regression_data(n_rows, width)
    X -= (X != 0) * 1.0
    if "sparse" in shape:
        X = sparse.csr_matrix(X * (np.random.default_rng(1).random(X.shape) < 10 / width))
    return X, y, np.random.default_rng(2).uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", SHAPES)
def test_objectives_match_liblinear_with_its_intercept(loss, shape):
    is_tube = "epsilon" in loss
    X, y, weights = problem(shape, 0 if is_tube else 2 if loss == "log" else 3)
    shared, tight = {"C": 0.7, "intercept_scaling": 2}, {"tol": 1e-9, "max_iter": 10**6}
    if loss == "log":
        model = LogisticRegression(**shared)
        reference = linear_model.LogisticRegression(solver="liblinear", **shared, **tight)
    else:
        shared |= {"loss": loss} | ({"epsilon": 0.1} if is_tube else {})
        model = (LinearSVR if is_tube else LinearSVC)(**shared)
        reference = (svm.LinearSVR if is_tube else svm.LinearSVC)(**shared, **tight)
    terms = loss, X, y, 0.7, 0.1, weights
    optimum = primal_objective(reference.fit(X, y, weights), *terms)
    for tol in (1e-4, 1e-8):
        objective = primal_objective(model.set_params(tol=tol).fit(X, y, weights), *terms)
        assert optimum * (1 - 1e-6) <= objective <= optimum * (1 + tol)
        assert_allclose(model.report_.objective, objective, rtol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("C", [0.1, 30])
def test_linear_kernel_fits_match_the_linear_models(shape, C):
    X, y, weights = problem(shape)
    kernel = SVR(kernel="linear", C=C, tol=1e-7).fit(X, y, weights)
    linear = LinearSVR(epsilon=0.1, C=C, tol=1e-7).fit(X, y, weights)
    assert judge_svr(kernel, X, y, weights)[0] <= 1e-7
    assert_allclose(linear.report_.objective, -kernel.report_.objective, rtol=1e-6)

    labels = y > np.median(y)
    kernel = SVC(kernel="linear", C=C, tol=1e-7).fit(X, labels, weights)
    linear = LinearSVC(loss="hinge", C=C, tol=1e-7).fit(X, labels, weights)
    assert judge_pairs(kernel, X, labels, weights)[0] <= 1e-7
    assert_allclose(linear.report_.objective, -kernel.report_.objective, rtol=1e-6)

    expected = Ridge(1 / C, tol=1e-10).fit(X, y, weights).predict(X)
    assert_allclose(
        LSSVR(1 / C, kernel="linear").fit(X, y, weights).predict(X), expected, atol=1e-5
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("has_intercept", [False, True])
def test_ridge_and_logistic_match_scikit_learn(shape, has_intercept):
    X, labels, weights = problem(shape, 4)
    rows, Y = (
        X.toarray() if sparse.issparse(X) else X,
        np.column_stack([labels, labels**2, -labels]),
    )
    for name, y, parameters in (
        ("Ridge", Y, {"alpha": np.array([2, 0.1, 2])}),
        ("RidgeClassifier", labels, {"class_weight": {0: 3}}),
        ("LogisticRegression", labels, {"C": 3, "max_iter": 10**4}),
    ):
        parameters |= {"fit_intercept": has_intercept, "tol": 1e-10}
        model = globals()[name](**parameters).fit(X, y, weights)
        reference = getattr(linear_model, name)(**parameters).fit(rows, y, weights)
        assert_allclose(model.coef_, reference.coef_, atol=1e-4)
        assert_allclose(model.intercept_, reference.intercept_, atol=1e-4)


def test_without_a_penalty():
    X, y = class_data(300, 2)
    expected = linear_model.LogisticRegression(C=np.inf, tol=1e-10).fit(X, y).coef_
    for model in (LogisticRegression(None, tol=1e-8), LogisticRegression(C=np.inf, tol=1e-8)):
        assert_allclose(model.fit(X, y).coef_, expected, atol=1e-5)
    X = np.column_stack([X, X[:, 0]])
    assert_allclose(
        Ridge(0).fit(X, y).predict(X), linear_model.LinearRegression().fit(X, y).predict(X)
    )


@pytest.mark.parametrize(
    "model", [Ridge(), LinearSVR(), LinearSVR(loss=LOSSES[1], epsilon=0.1)], ids=repr
)
def test_shifts_move_only_the_intercept(model):
    X, y = regression_data(300)
    model = clone(model).set_params(tol=1e-9)
    coef, intercept = model.fit(X, y).coef_, model.intercept_
    assert_allclose(model.fit(X, y + 100000).coef_, coef, atol=1e-6)
    assert_allclose(model.intercept_ - intercept, 100000, atol=1e-6, rtol=0)
    assert_allclose(model.fit(X + 1e7, y).coef_, coef, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        LinearSVR(C=100),
        LinearSVC(),
        LinearSVC(loss="hinge"),
        LogisticRegression(),
        Ridge(),
        KernelRidge(),
        SVR(kernel="linear"),
    ],
    ids=repr,
)
def test_raw_columns_of_very_different_sizes_converge(model):
    X, y = class_data(3000, 2)
    X = X * [1e-2, 1, 1e4, 30, 1e3] + [0, 2000, 0, -100, 0]
    assert clone(model).fit(X, y).report_.converged


def test_a_tube_that_holds_all_the_data_warns():
    X, _ = regression_data(4)
    with pytest.warns(UselessFitWarning, match="tube"):
        model = LinearSVR(epsilon=0.1).fit(X, [5.00, 5.02, 5.03, 5.12])
    assert_allclose(model.predict(X), 5.06)


@pytest.mark.parametrize(
    "model", [LinearSVC(loss="hinge"), LogisticRegression(), Ridge()], ids=repr
)
def test_rows_stream_from_a_memory_map(model, tmp_path):
    X, y = class_data(40_000, 2, 60)
    X = np.float32(X + 100)
    np.save(tmp_path / "X.npy", X)
    streamed = (
        clone(model).set_params(cache_size=20).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    )
    assert_allclose(
        streamed.report_.objective, clone(model).fit(np.float64(X), y).report_.objective, rtol=1e-4
    )


def test_limits_and_warm_starts():
    X, y = class_data(500)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not LinearSVC(loss="hinge", max_iter=1).fit(X, y).report_.converged
    model = LogisticRegression(warm_start=True).fit(X, y)
    assert model.fit(X, y).report_.n_iter == 0


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LinearSVC(penalty="l1", loss="hinge"), "needs loss='squared_hinge'"),
        (LinearSVC(penalty="elasticnet"), "'l1_ratio' .* with penalty='elasticnet'"),
        (LogisticRegression(l1_ratio=1.5), r"'l1_ratio' .* in \[0, 1\]"),
        (RidgeClassifier(positive="yes"), "True or False"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(model, words):
    with pytest.raises(ValueError, match=words):
        model.fit(*class_data(20))


def test_lins_perceptron_exercise(data_file):
    table = np.loadtxt(data_file("files/hw1_15_train.dat"))
    model = Perceptron().fit(table[:, :-1], table[:, -1])
    assert model.n_updates_ == 45
    assert model.intercept_ == -3
    assert_allclose(model.coef_, [[3.0841436, -1.583081, 2.391305, 4.5287635]])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_perceptron_and_its_pocket_follow_the_textbook(container):
    X, y = class_data(80, 2)
    rows, signs, w, visited = np.column_stack([X, np.ones(80)]), 2 * y - 1, np.zeros(6), []
    for row in np.tile(np.arange(80), 50):
        if signs[row] * (rows[row] @ w) <= 0 and len(visited) < 60:
            w = w + signs[row] * rows[row]
            visited.append((np.mean(signs * (rows @ w) <= 0), len(visited), w))
    for pocket, (error, _, w) in ((False, visited[-1]), (True, min(visited))):
        with pytest.warns(ConvergenceWarning, match="max_updates=60"):
            model = Perceptron(max_updates=60, pocket=pocket).fit(container(X), y)
        assert_allclose(np.append(model.coef_, model.intercept_), w)
        assert_allclose(model.report_.gap, error)


def test_a_shuffled_perceptron_separates_separable_classes():
    X, _ = regression_data(200)
    y = X[:, 0] + X[:, 1] > 1.5
    first, again, other = (
        Perceptron(shuffle=True, random_state=seed).fit(X, y) for seed in (1, 1, 2)
    )
    assert_array_equal(first.predict(X), y)
    assert_array_equal(first.coef_, again.coef_)
    assert not np.array_equal(first.coef_, other.coef_)


def test_a_tiny_c_on_a_few_large_targets_finds_their_median():
    X = sparse.csr_array(regression_data(3, 30)[0])
    with pytest.warns(UselessFitWarning, match="nearly a constant"):
        model = LinearSVR(C=1e-3).fit(X, [551, 168, -1718])
    assert_allclose(model.predict(X), 168, atol=0.5)


@pytest.mark.parametrize("loss", LOSSES[:4])
@pytest.mark.parametrize("intercept", [{}, {"fit_intercept": False}, {"intercept_scaling": 3}])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_correlated_wide_rows_are_finished_in_the_dual(loss, intercept, container):
    random = np.random.default_rng(0)
    X = 20 * random.standard_normal((150, 3)) @ random.random((3, 700)) + random.random((150, 700))
    model = LinearSVR(epsilon=0.1) if "epsilon" in loss else LinearSVC()
    y = random.integers(0, 2, 150)
    report = model.set_params(loss=loss, **intercept).fit(container(X), y).report_
    assert report.solver == "smo"
    assert_allclose(primal_objective(model, loss, X, y, 1, 0.1), report.objective)
    assert_allclose(
        model.set_params(tol=1e-6).fit(X, y).report_.objective, report.objective, rtol=1e-4
    )


def test_least_squares_on_wide_rows_that_repeat():
    X, y = regression_data(40, 100)
    X[20:] = X[:20]
    expected = np.tile((y[:20] + y[20:]) / 2, 2)
    assert_allclose(Ridge(0).fit(X, y).predict(X), expected, atol=1e-3)
    with pytest.warns(ConvergenceWarning, match="singular"):
        assert_allclose(LSSVR(0).fit(X, y).predict(X), expected, atol=1e-8)


def test_the_certificate_is_of_the_returned_weights_after_a_long_detour():
    model, X, y, weights, _ = random_problems.problem(1506)
    assert primal_referee.excess(model.fit(X, y, weights), X, y, weights) < model.tol


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_momentum_finishes_a_tube_that_nearly_as_many_rows_touch_as_there_are_columns(epsilon):
    random = np.random.default_rng(0)
    X = sparse.random(4000, 650, 0.03, "csr", random_state=0)
    y = X @ random.standard_normal(650) + random.standard_normal(4000)
    model = LinearSVR(epsilon=epsilon, C=3, intercept_scaling=1).fit(X, y)
    reference = svm.LinearSVR(epsilon=epsilon, C=3, tol=1e-3, max_iter=10**6).fit(X, y)
    terms = "epsilon_insensitive", X, y, 3, epsilon, np.ones(len(y))
    assert model.report_.solver == "coordinate_descent"
    assert primal_objective(model, *terms) <= primal_objective(reference, *terms) * (1 + 1e-4)


@pytest.mark.parametrize(("C", "unit"), [(1e-6, 1), (1, 1e3), (1e6, 1)])
def test_a_logistic_fit_that_starts_in_the_dual_reaches_the_optimum_of_dense_rows(C, unit):
    X, y, weights = problem("wide sparse", 2)
    weights[::7] *= 1e-9
    X = X * unit
    model = LogisticRegression(C=C, tol=1e-8)
    reference = clone(model).fit(X.toarray(), y, weights)
    assert model.fit(X, y, weights).report_.converged
    assert_allclose(model.report_.objective, reference.report_.objective, rtol=1e-7)


def test_an_outlying_target_does_not_certify_an_intercept_that_is_far_off():
    X = sparse.csr_array([[0, 1.0], [0, -0.88], [0, 0.32]])
    y, weights = np.array([8e4, 0.1, 0.01]), np.array([4.0, 2.0, 3.0])
    model = LinearSVR(C=0.05, epsilon=10, loss="squared_epsilon_insensitive").fit(X, y, weights)
    errors = y - model.predict(X)
    gradients = weights * (errors - errors.clip(-10, 10))
    assert abs(gradients.sum()) < 0.02 * np.abs(gradients).sum()


def test_the_solver_liblinear_fits_each_class_against_the_rest():
    X, y = class_data(150, 3)
    options = {"solver": "liblinear", "intercept_scaling": 1, "tol": 1e-10}
    reference = OneVsRestClassifier(linear_model.LogisticRegression(**options)).fit(X, y)
    model = LogisticRegression(**options).fit(X, y)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-4)
    joint = LogisticRegression(solver="liblinear", multi_class="multinomial").fit(X, y)
    assert_array_equal(joint.coef_, LogisticRegression().fit(X, y).coef_)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        Ridge(positive=True),
        RidgeClassifier(),
        LogisticRegression(),
        LogisticRegression(l1_ratio=1),
    ],
    ids=repr,
)
def test_a_tol_of_zero_fits_as_closely_as_float64_allows(model, shape):
    X, y, _ = problem(shape, 3)
    report = clone(model).set_params(tol=0).fit(X, y).report_
    assert report.converged
    assert report.gap < 1e-9
