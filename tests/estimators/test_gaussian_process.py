"""Gaussian processes beside scikit-learn's, and beside the formulas."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import gaussian_process
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer
from mercer import (
    LSSVR,
    SVR,
    GaussianProcessRegressor,
    KernelRidge,
    Tuned,
    kernels,
)
from mercer.kernels.row_maps import UnitRows
from tests.conftest import regression_data

LENGTHS = [0.7, 2.0, 1.3]
KERNELS = {
    "default": None,
    "rbf": 2.0 * sk.RBF(LENGTHS) + sk.WhiteKernel(0.1),
    "matern": sk.Matern(LENGTHS, nu=0.5) + sk.Matern(LENGTHS) * sk.Matern(2.0, nu=2.5),
    "one length": sk.Matern(1.5, nu=0.5) + 0.5 * sk.Matern([2.0], nu=np.inf),
    "rational": sk.RationalQuadratic(1.2, 0.7) * (sk.WhiteKernel(0.2) + sk.DotProduct(0.6)),
    "periodic": sk.ExpSineSquared(3.0, 40.0) * sk.RBF(1.0, "fixed") + sk.WhiteKernel(0.3),
    "unconverted": sk.DotProduct(0.5) ** 2 + sk.RBF(LENGTHS) + sk.WhiteKernel(0.2),
}


def problem(n_rows=60, n_targets=None, noise=0.1):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows + 9, 3))
    y = 3 + np.sin(X @ random.normal(size=(3, n_targets or 1))) + X[:, :1]
    y = y + noise * random.normal(size=y.shape)
    return X[9:], y[9:] if n_targets else y[9:, 0], X[:9]


def both(X, y, **parameters):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = gaussian_process.GaussianProcessRegressor(**parameters).fit(X, y)
    return GaussianProcessRegressor(**parameters).fit(X, y), theirs


def assert_same(ours, theirs, tolerance=1e-8):
    assert np.shape(ours) == np.shape(theirs)
    assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_same_answers(first, second, X, tolerance=1e-8):
    for option in ("return_std", "return_cov"):
        answers = (model.predict(X, **{option: True}) for model in (first, second))
        for pair in zip(*answers, strict=True):
            assert_same(*pair, tolerance)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("n_rows", "n_targets"), [(140, None), (30, 1), (30, 6)])
def test_fixed_parameters_give_scikit_learns_answers(name, n_rows, n_targets):
    X, y, new = problem(n_rows, n_targets)
    alpha = np.linspace(0.01, 0.2, n_rows) if n_targets else 0.01
    ours, theirs = both(
        X, y, kernel=KERNELS[name], alpha=alpha, optimizer=None, normalize_y=bool(n_targets)
    )
    assert_same_answers(ours, theirs, new)
    for attribute in ("alpha_", "L_", "X_train_", "y_train_", "log_marginal_likelihood_value_"):
        assert_same(getattr(ours, attribute), getattr(theirs, attribute))
    assert_same(ours.sample_y(new, 3), theirs.sample_y(new, 3), 1e-6)
    if name == "default" and theirs.kernel_.n_dims == 0:
        pytest.skip("this scikit-learn's default kernel has no free parameters")
    assert_same(ours.kernel_.theta, theirs.kernel_.theta)
    theta = theirs.kernel_.theta + 0.1
    results = (model.log_marginal_likelihood(theta, True) for model in (ours, theirs))
    for pair in zip(*results, strict=True):
        assert_same(*pair)


def test_gradients_of_mercers_own_kernels_equal_differences():
    X, y, _ = problem(400)
    inner = 0.5 * kernels.Matern([1.0, 2.0], columns=[0, 2]) * kernels.Laplacian(3.0)
    kernel = (
        kernels.Laplacian(LENGTHS) * kernels.RationalQuadratic(LENGTHS, 2.0)
        + kernels.Periodic(columns=[1]) * kernels.Mapped(inner, UnitRows())
        + kernels.White(0.1)
    )
    model = GaussianProcessRegressor(kernel, optimizer=None).fit(X, y)
    theta, likelihood = kernel.theta, model.log_marginal_likelihood
    step = 1e-5 * np.random.default_rng(0).normal(size=len(theta))
    change = likelihood(theta + step) - likelihood(theta - step)
    assert_allclose(likelihood(theta, True)[1] @ step, change / 2, rtol=1e-6)


def test_a_kernel_of_the_users_own_is_fitted_too():
    class Own(kernels.RBF):
        pass

    X, y, _ = problem()
    own, known = (
        GaussianProcessRegressor(2 * kind(LENGTHS) + kernels.White(0.1)).fit(X, y)
        for kind in (Own, kernels.RBF)
    )
    assert_allclose(own.kernel_.theta, known.kernel_.theta, atol=0.05)
    assert type(own.kernel_.k1.k2) is Own


@pytest.mark.parametrize(("name", "n_rows"), [("rbf", 380), ("rational", 60), ("unconverted", 60)])
def test_the_search_reaches_scikit_learns_likelihood(name, n_rows):
    X, y, _ = problem(n_rows)
    ours, theirs = both(X, y, kernel=KERNELS[name], normalize_y=True)
    assert ours.log_marginal_likelihood_value_ > theirs.log_marginal_likelihood_value_ - 0.02
    judged = theirs.log_marginal_likelihood(ours.kernel_.theta)
    assert_allclose(ours.log_marginal_likelihood_value_, judged, atol=1e-6)
    assert type(ours.kernel_.k1) is type(theirs.kernel_.k1)
    assert ours.kernel == KERNELS[name] != ours.kernel_


def test_an_optimizer_and_its_restarts_are_called_as_by_scikit_learn():
    starts = []

    def optimizer(objective, theta, bounds):
        starts.append(theta)
        assert objective(theta, eval_gradient=False) == pytest.approx(objective(theta)[0])
        found = optimize.minimize(objective, theta, jac=True, bounds=bounds)
        return found.x, found.fun

    X, y, new = problem(25)
    kernel = sk.RBF(1.0, (0.1, 10)) + sk.WhiteKernel(0.1, (0.01, 1))
    ours, theirs = both(
        X, y, kernel=kernel, optimizer=optimizer, n_restarts_optimizer=2, random_state=3
    )
    assert_allclose(starts[:3], starts[3:])
    assert_same_answers(ours, theirs, new, 1e-5)


def test_restarts_leave_a_poor_maximum():
    x = np.linspace(0, 5, 40)[:, None]
    kernel = kernels.RBF(5.0, (0.05, 5)) + kernels.White(1.0, (1e-3, 10))
    fits = (GaussianProcessRegressor(kernel, n_restarts_optimizer=n) for n in (0, 6))
    stuck, best = (fit.fit(x, np.sin(6 * x[:, 0])).log_marginal_likelihood_value_ for fit in fits)
    assert best > stuck + 20


@pytest.mark.parametrize("n_targets", [None, 2])
def test_before_a_fit_the_prior_answers(n_targets, tmp_path):
    _, _, new = problem()
    parameters = {"kernel": KERNELS["rational"], "n_targets": n_targets}
    ours = GaussianProcessRegressor(**parameters)
    assert_same_answers(ours, gaussian_process.GaussianProcessRegressor(**parameters), new)
    with pytest.raises(NotFittedError):
        mercer.save(ours, tmp_path / "m")


def test_a_noise_free_simulator_is_recovered():
    X, y = make_friedman1(500, 10, random_state=0)
    kernel = 1.0 * kernels.RBF(np.ones(10))
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(X[:200], y[:200])
    assert np.std(model.predict(X[200:]) - y[200:]) < 0.005 * y.std()


@pytest.mark.parametrize("alpha", [0, 1e-10])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_repeated_points_without_noise_give_their_mean(alpha, form):
    X, y, _ = problem(20)
    model = GaussianProcessRegressor(kernels.RBF(), alpha=alpha, optimizer=None)
    model.fit(form(np.vstack([X, X])), np.r_[y - 1, y + 1])
    mean, deviation = model.predict(X, return_std=True)
    assert_allclose(mean, y, atol=1e-7)
    assert ((deviation >= 0) & (deviation < 1e-4)).all()
    assert model.predict(X, return_cov=True)[1].diagonal().min() >= 0
    assert (model.jitter_ > 0) == (alpha == 0)


def test_a_function_is_a_kernel_without_parameters():
    X, y, new = problem()
    function = GaussianProcessRegressor(rbf_kernel, alpha=0.1).fit(X, y)
    same = GaussianProcessRegressor(kernels.RBF(1, "fixed", gamma=1 / 3), alpha=0.1).fit(X, y)
    assert_same_answers(function, same, new)


@pytest.mark.parametrize("name", ["rbf", "unconverted"])
def test_centres_give_the_projected_process(name):
    X, y, new = problem(150)
    kernel, alpha = KERNELS[name], np.linspace(0, 0.1, 150)
    model = GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None, n_centers=30).fit(X, y)
    Z, noise = model.X_train_, alpha + kernel.k2.noise_level
    own, cross, out = kernel(Z, Z), kernel(X, Z), kernel(new, Z)
    inner = np.linalg.inv(own + cross.T / noise @ cross)
    mean, covariance = model.predict(new, return_cov=True)
    assert len(Z) == 30
    assert_allclose(mean, out @ inner @ cross.T @ (y / noise), atol=1e-5)
    assert_allclose(covariance, kernel(new) + out @ (inner - np.linalg.inv(own)) @ out.T, atol=1e-7)
    assert_allclose(model.predict(new, return_std=True)[1] ** 2, covariance.diagonal())


@pytest.mark.parametrize("n_centers", [None, 20])
@pytest.mark.parametrize("kernel", [KERNELS["rational"], kernels.RBF(LENGTHS) + kernels.White()])
def test_models_save_whole_and_export_their_mean(kernel, n_centers, tmp_path):
    X, y, new = problem(40, 2)
    model = GaussianProcessRegressor(kernel, normalize_y=True, n_centers=n_centers).fit(X, y)
    mercer.save(model, tmp_path / "m")
    for copy in (mercer.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert (copy.kernel, copy.kernel_) == (kernel, model.kernel_)
        assert_same_answers(copy, model, new, 1e-12)
        likelihood = copy.log_marginal_likelihood(model.kernel_.theta)
        assert_allclose(likelihood, model.log_marginal_likelihood_value_)
    mercer.export(model, path := str(tmp_path / "m.onnx"))
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    assert_allclose(session.run(["prediction"], {"X": new})[0], model.predict(new), atol=1e-6)


def test_tuned_chooses_among_kernels(tmp_path):
    X, y, new = problem()
    grid = {"kernel": [sk.WhiteKernel(), KERNELS["rbf"]]}
    tuned = Tuned(GaussianProcessRegressor(), grid, cv=3).fit(X, y)
    mercer.save(tuned, tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert loaded.best_params_ == {"kernel": KERNELS["rbf"]}
    assert_array_equal(loaded.predict(new), tuned.predict(new))


def test_a_limit_on_the_search_is_reported():
    X, y, _ = problem()
    with pytest.warns(ConvergenceWarning, match="max_iter=1 was reached"):
        assert GaussianProcessRegressor(KERNELS["rbf"], max_iter=1).fit(X, y).n_iter_ == 1


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"alpha": np.ones(3)}, "same number of entries as y"),
        ({"n_targets": 2}, "number of targets"),
        ({"kernel": "rbf"}, "a kernel object or a function"),
        ({"kernel": kernels.RBF(1.0, (2, 1))}, "length_scale_bounds must be"),
        ({"kernel": kernels.RBF(1.0, (1, np.inf)), "n_restarts_optimizer": 1}, "bounds are finite"),
        ({"kernel": kernels.Sigmoid()}, "not returning a positive definite"),
    ],
)
def test_bad_parameters_are_named(parameters, words):
    with pytest.raises(ValueError, match=words):
        GaussianProcessRegressor(**parameters).fit(*problem()[:2])


@pytest.mark.parametrize("estimator", [KernelRidge, LSSVR])
def test_ridge_deviations_are_those_of_the_likeliest_process(estimator, tmp_path):
    X, y, new = problem(40, 2)
    weights, alphas = np.arange(40) % 3, [0.1, 0.5]
    model = estimator(alphas, kernel="rbf", gamma=0.5, tol=1e-12).fit(X, 100 * y, weights)
    mercer.save(model, tmp_path / "m")
    mean, deviation = mercer.load(tmp_path / "m").predict(new, return_std=True)
    kept = weights > 0
    # A huge constant stands for the free intercept.
    kernel = sk.RBF() + 1e7 if estimator is LSSVR else sk.RBF()
    for target, alpha in enumerate(alphas):
        process = gaussian_process.GaussianProcessRegressor(
            kernel, alpha=alpha / weights[kept], optimizer=None
        ).fit(X[kept], 100 * y[kept, target])
        amplitude = process.alpha_ @ process.y_train_ / (kept.sum() - (estimator is LSSVR))
        expected_mean, unit_deviation = process.predict(new, return_std=True)
        assert_allclose(mean[:, target], expected_mean, rtol=1e-5)
        assert_allclose(deviation[:, target], amplitude**0.5 * unit_deviation, rtol=1e-5)
        assert_allclose(model.amplitude_[target], amplitude, rtol=1e-5)


def test_ridge_on_centres_says_where_to_get_deviations():
    X, y, new = problem()
    with pytest.raises(ValueError, match="GaussianProcessRegressor has deviations"):
        LSSVR(n_centers=10).fit(X, y).predict(new, return_std=True)


@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
@parametrize_with_checks([GaussianProcessRegressor(alpha=0.01)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_process_with_its_own_optimiser_saves(tmp_path):
    def one_step(objective, theta, bounds):
        return theta + 0.5, objective(theta + 0.5, eval_gradient=False)

    X, y = regression_data(20)
    model = GaussianProcessRegressor(kernels.RBF(), alpha=0.1, optimizer=one_step).fit(X, y)
    mercer.save(model, tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert_allclose(loaded.predict(X, return_std=True), model.predict(X, return_std=True))


@pytest.mark.parametrize("estimator", [SVR, GaussianProcessRegressor])
def test_a_mix_of_both_libraries_kernels_is_refused_by_name(estimator):
    with pytest.raises(ValueError, match="cannot mix"):
        estimator(kernel=sk.ConstantKernel() * kernels.RBF()).fit(*regression_data(20))
