"""Builds each library's estimator for a case, with both cores and a 4,000 MB cache."""

import importlib
import importlib.util
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVR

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


def is_installed(library):
    """Return whether a library can be imported."""
    return (
        importlib.util.find_spec(MODULES.get(library, [library])[0].partition(".")[0]) is not None
    )


def default_estimator(library, name):
    """Return a library's estimator of this name, with default parameters."""
    modules = map(importlib.import_module, MODULES[library])
    return next(getattr(module, name) for module in modules if hasattr(module, name))()


def set_supported_params(model, **parameters):
    """Return the model, after setting those of the parameters that it has."""
    accepted = model.get_params()
    return model.set_params(**{key: parameters[key] for key in parameters if key in accepted})


def _estimator(library, name, parameters, gamma):
    parameters = {"cache_size": CACHE_MB, "gamma": gamma, "kernel": "rbf"} | parameters
    if library != "mercer" and name == "SVR" and parameters["kernel"] == "laplacian":
        parameters["kernel"] = partial(laplacian_kernel, gamma=parameters["gamma"])
    return set_supported_params(default_estimator(library, name), **parameters)


def build(library, case, n_features):
    """Return the library's estimators for a case: one for each solver to try."""
    name, parameters, gamma = case.model, dict(case.parameters), case.gamma_factor / n_features
    if library == "mercer":
        return [_estimator(library, name, parameters, gamma)]
    if library == "liblinear":
        solvers = _LIBLINEAR_SOLVERS[parameters.get("loss")]
        return [Liblinear(solver, parameters.get("C", 1)) for solver in solvers]
    if "n_centers" in parameters:
        features = Nystroem(gamma=gamma, n_components=parameters["n_centers"], random_state=0)
        linear = LinearSVR(epsilon=0.1) if name == "SVR" else Ridge(fit_intercept=False)
        return [make_pipeline(features, set_supported_params(linear, **parameters))]
    if parameters.pop("probability", False):
        plain = _estimator(library, name, parameters, gamma)
        return [CalibratedClassifierCV(plain, ensemble=False, n_jobs=2)]
    return [_estimator(library, name.replace("LSSVR", "KernelRidge"), parameters, gamma)]
