import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.metrics.pairwise import rbf_kernel

from mercer import SVR, LinearSVR, LogisticRegression, NuSVR
from mercer.formulations.formulation import Settings
from mercer.formulations.support_vectors import SupportVectors
from mercer.formulations.training import TrainingSet
from mercer.kernels import RBF, Linear
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing
from mercer.solvers.piecewise_losses import HINGE, PiecewiseLoss
from tests.conftest import class_data, regression_data

C = 3.0
# Each loss beside its textbook formula.
LOSSES = {
    "pinball": (PiecewiseLoss(-0.2, 0.8), lambda e: np.maximum(0.8 * e, -0.2 * e)),
    "huber": (
        PiecewiseLoss(-0.3, 0.3, quadratic=1),
        lambda e: np.where(abs(e) < 0.3, e**2 / 2, 0.3 * abs(e) - 0.045),
    ),
    "lopsided": (
        PiecewiseLoss(-np.inf, 0.5, epsilon=0.1, quadratic=1),
        lambda e: np.where(e > 0.6, 0.5 * e - 0.175, np.maximum(abs(e) - 0.1, 0) ** 2 / 2),
    ),
}


def direct_minimum(features, y, weights, loss):
    """Solve the primal as a quadratic programme, with each error split into its pieces."""
    n, width = features.shape
    identity = np.eye(n)
    # The variables: w, b, the error within epsilon, in the parabola, above it, and below it.
    matrix = np.hstack([features, np.ones((n, 1)), identity, identity, identity, -identity])
    slopes = [0 if np.isinf(slope) else slope for slope in (loss.upper, -loss.lower)]
    linear = np.concatenate([np.zeros(width + 1 + 2 * n), *(slope * weights for slope in slopes)])
    parabola = weights / (loss.quadratic or 1)
    squares = np.concatenate([np.ones(width), np.zeros(1 + n), parabola, np.zeros(2 * n)])
    limits = [
        (-loss.epsilon, loss.epsilon),
        (None, None) if loss.quadratic else (0, 0),
        *((0, None if slope else 0) for slope in slopes),
    ]
    result = optimize.minimize(
        lambda v: (squares @ v**2 / 2 + linear @ v, squares * v + linear),
        np.zeros(len(linear)),
        jac=True,
        bounds=[(None, None)] * (width + 1) + [limit for limit in limits for _ in range(n)],
        constraints=optimize.LinearConstraint(matrix, y, y),
        method="SLSQP",
        options={"ftol": 1e-11, "maxiter": 500},
    )
    return result.fun


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("kind", ["exact", "centres", "linear", "sparse", "wide", "linear kernel"])
def test_a_piecewise_loss_reaches_the_minimum_of_a_direct_solve(name, kind):
    loss, formula = LOSSES[name]
    random = np.random.default_rng(0)
    X = random.normal(size=(18, 250 if kind == "wide" else 3))
    y = np.sin(X[:, 0]) + X[:, 1] + random.standard_t(2, 18) / 2
    weights = random.uniform(0.5, 2, 18)
    X = X / 20 if kind == "wide" else X
    kernel = {"exact": RBF(), "centres": RBF(), "linear kernel": Linear()}.get(kind)
    settings = Settings(1e-8, kernel, n_centers=7 if kind == "centres" else None)
    training = TrainingSet(sparse.csr_array(X) if kind == "sparse" else X, y[None], weights)
    with computing():
        fit = SupportVectors(loss, C).fit(training, settings)
        scores = fit.model.predict(X, Resources())[:, 0]
    coef = fit.model.coef[0]
    gram, squared_norm = X @ X.T, coef @ coef
    if kernel is not None:
        gram = gram if kind == "linear kernel" else rbf_kernel(X, gamma=0.5)
        support = fit.model.support
        among = gram[np.ix_(support, support)]
        squared_norm = coef @ among @ coef
        if kind == "centres":
            gram = gram[:, support] @ np.linalg.solve(among, gram[support])
    values, vectors = np.linalg.eigh(gram)
    features = (vectors * np.sqrt(abs(values)))[:, values > 1e-10]
    objective = squared_norm / 2 + C * weights @ formula(y - scores)
    assert fit.report.converged
    assert objective == pytest.approx(direct_minimum(features, y, C * weights, loss), rel=1e-6)


def test_a_loss_is_frozen_and_must_be_convex_and_finite():
    with pytest.raises(dataclasses.FrozenInstanceError):
        HINGE.epsilon = 1.0
    for numbers in [(0.5, 1), (-1, np.inf), (-1, 1, -0.1), (-1, 1, 0, -1), (0, 0)]:
        with pytest.raises(ValueError, match="needs bounds"):
            PiecewiseLoss(*numbers)


@pytest.mark.parametrize(
    ("model", "form", "unit"),
    [
        (LinearSVR(), np.asarray, 1),
        (LinearSVR(fit_intercept=False), sparse.csr_array, 1),
        (SVR(C=30, n_centers=30), np.asarray, 1),
        (SVR(C=1e-3, epsilon=1e-5), np.asarray, 1e-4),
        (NuSVR(C=1e-3), np.asarray, 1e-4),
    ],
)
@pytest.mark.parametrize(("n_outliers", "size"), [(1, 1e9), (2, -1e12), (40, 1e9)])
def test_extreme_outliers_give_the_model_that_mild_outliers_give(
    model, form, unit, n_outliers, size
):
    X, y = regression_data(250)
    predictions = []
    for outlier in (1e3 * np.sign(size), size if unit == 1 else size / 1e3):
        y[:n_outliers] = outlier
        assert model.fit(form(X), y * unit).report_.converged
        predictions.append(model.predict(X) / unit)
    assert_allclose(*predictions, atol=0.02 * y[n_outliers:].std())


def test_a_model_may_follow_targets_that_look_like_outliers():
    X, y = regression_data(300)
    y = np.where(X[:, 0] > np.quantile(X[:, 0], 0.6), 1e3, 1e-13) * y
    model = SVR(C=30, n_centers=30).fit(X, y)
    exact = SVR(C=30, n_centers=30, tol=1e-7).fit(X, y.round(6))
    assert model.report_.objective == pytest.approx(exact.report_.objective, rel=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("outlier", ["entry", "weight"])
def test_one_row_does_not_certify_an_unpenalised_logistic_fit(outlier, n_classes):
    X, y = class_data(300, n_classes)
    y[::7] = np.roll(y[::7], 1)  # So that no plane separates the classes.
    weights = np.ones(300)
    if outlier == "entry":
        X[0, 0] = 1e9
    else:
        weights[0] = 1e9
    model = LogisticRegression(alpha=0).fit(X, y, weights)
    tight = LogisticRegression(alpha=0, tol=1e-7)
    tight.fit_quietly(X, y, weights)
    assert model.report_.objective == pytest.approx(tight.report_.objective, rel=1e-4)
