"""Builds each library's estimator for a case, with both cores and a 4,000 MB cache."""

import importlib
from functools import partial

from sklearn.metrics.pairwise import laplacian_kernel

CACHE_MB = 4000
MODULES = {
    "mercer": ["mercer"],
    "intelex": ["sklearnex.svm"],
    "scikit-learn": ["sklearn.svm", "sklearn.kernel_ridge"],
}


def build(library, case, n_features):
    """Return the estimator. gamma is 1 / n_features unless the case says otherwise."""
    name = "KernelRidge" if case.model == "LSSVR" and library != "mercer" else case.model
    modules = map(importlib.import_module, MODULES[library])
    estimator = next(getattr(module, name) for module in modules if hasattr(module, name))()
    shared = {"cache_size": CACHE_MB, "gamma": 1 / n_features, "kernel": "rbf"}
    accepted = estimator.get_params()
    parameters = {
        key: value for key, value in (shared | case.parameters).items() if key in accepted
    }
    if library != "mercer" and name == "SVR" and parameters["kernel"] == "laplacian":
        parameters["kernel"] = partial(laplacian_kernel, gamma=parameters["gamma"])
    return estimator.set_params(**parameters)
