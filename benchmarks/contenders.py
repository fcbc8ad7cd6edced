"""Builds each library's estimator for a case, with both cores and a 4,000 MB cache."""

import importlib
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.pipeline import make_pipeline

CACHE_MB = 4000
MODULES = {
    "mercer": ["mercer"],
    "intelex": ["sklearnex.svm"],
    "scikit-learn": [
        "sklearn.svm",
        "sklearn.kernel_ridge",
        "sklearn.linear_model",
        "sklearn.gaussian_process",
    ],
    "liblinear": ["liblinear"],
}
_LIBLINEAR_SOLVERS = {
    "hinge": [3],
    "squared_hinge": [2, 1],
    "epsilon_insensitive": [13],
    "squared_epsilon_insensitive": [11, 12],
    None: [0, 7],
}


class Liblinear(BaseEstimator):
    """LIBLINEAR's own Python binding, with its bias term."""

    intercept_scaling = 1

    def __init__(self, solver=0, C=1.0, epsilon=0.0, tol=0.1, flags=""):
        self.solver, self.C, self.epsilon, self.tol = solver, C, epsilon, tol
        self.flags = flags

    def fit(self, X, y):
        from liblinear import liblinearutil
        from scipy import sparse

        options = f"-q -B 1 -s {self.solver} -c {self.C} -p {self.epsilon} -e {self.tol}"
        model = liblinearutil.train(
            np.asarray(y, float), sparse.csr_matrix(X), f"{options} {self.flags}"
        )
        n_scores = model.nr_class if model.nr_class > 2 or self.solver == 4 else 1
        weights = np.ctypeslib.as_array(model.w, (X.shape[1] + 1, n_scores)).T.copy()
        if self.solver < 11:
            self.classes_ = np.unique(y)
            if n_scores == 1:
                weights *= 1 if model.get_labels()[0] == self.classes_[1] else -1
            else:
                weights = weights[np.argsort(model.get_labels())]
        if n_scores < 3:
            weights = weights[0] if n_scores == 1 else weights[1] - weights[0]
        self.coef_, self.intercept_ = weights[..., :-1], weights[..., -1]
        return self

    def predict(self, X):
        scores = X @ self.coef_.T + self.intercept_
        if scores.ndim == 2:
            return self.classes_[scores.argmax(axis=1)]
        return self.classes_[(scores > 0).astype(int)] if self.solver < 11 else scores


def _estimator(library, name, parameters, n_features):
    modules = map(importlib.import_module, MODULES[library])
    estimator = next(getattr(module, name) for module in modules if hasattr(module, name))()
    shared = {"cache_size": CACHE_MB, "gamma": 1 / n_features, "kernel": "rbf"}
    accepted = estimator.get_params()
    parameters = {key: value for key, value in (shared | parameters).items() if key in accepted}
    if library != "mercer" and name == "SVR" and parameters["kernel"] == "laplacian":
        parameters["kernel"] = partial(laplacian_kernel, gamma=parameters["gamma"])
    return estimator.set_params(**parameters)


def build(library, case, n_features):
    """Return the library's ways to fit the case. gamma is 1 / n_features by default."""
    name, parameters = case.model, dict(case.parameters)
    if library == "mercer":
        return [_estimator(library, name, parameters, n_features)]
    if library == "liblinear":
        solvers = _LIBLINEAR_SOLVERS[parameters.get("loss")]
        return [Liblinear(solver, parameters.get("C", 1)) for solver in solvers]
    if "n_centers" in parameters:
        features = Nystroem(
            gamma=1 / n_features, n_components=parameters["n_centers"], random_state=0
        )
        name, parameters = {
            "KernelRidge": ("Ridge", {"fit_intercept": False}),
            "SVR": ("LinearSVR", {"epsilon": 0.1}),
        }[name]
        return [make_pipeline(features, _estimator(library, name, parameters, n_features))]
    if parameters.pop("probability", False):
        plain = _estimator(library, name, parameters, n_features)
        return [CalibratedClassifierCV(plain, ensemble=False, n_jobs=2)]
    return [_estimator(library, name.replace("LSSVR", "KernelRidge"), parameters, n_features)]
