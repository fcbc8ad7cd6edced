"""The sweep's cases: each estimator's base case, with one factor varied at a time."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

KERNEL_REGRESSORS = ["SVR", "NuSVR", "KernelRidge", "LSSVR"]
LINEAR_REGRESSORS = ["LinearSVR", "Ridge"]
KERNEL_CLASSIFIERS = ["SVC", "NuSVC", "LSSVC"]
LINEAR_CLASSIFIERS = ["LinearSVC", "LogisticRegression", "RidgeClassifier"]
CLASSIFIERS = KERNEL_CLASSIFIERS + LINEAR_CLASSIFIERS
KERNEL_MODELS = [*KERNEL_REGRESSORS, *KERNEL_CLASSIFIERS, "OneClassSVM"]
LINEAR_MODELS = LINEAR_REGRESSORS + LINEAR_CLASSIFIERS
TEST_ROWS = 1000
KERNEL_OBJECTS = {
    "RBF(vector)": lambda kernels, lengths: kernels.RBF(lengths),
    "Matern": lambda kernels, lengths: kernels.Matern(lengths.mean(), nu=2.5),
    "Matern + RBF": lambda kernels, lengths: kernels.Matern(lengths) + 0.5 * kernels.RBF(9.0),
    "RBF * RationalQuadratic": (
        lambda kernels, lengths: kernels.RBF(lengths) * kernels.RationalQuadratic(6.0)
    ),
}
"""Each is built from Mercer's module of kernels, or from scikit-learn's."""


@dataclass(frozen=True)
class SweepCase:
    """An estimator, its parameters, and the shape and form of its generated input."""

    model: str
    rows: int = 2000
    columns: int = 12
    form: str = ""
    outputs: int = 0
    """The number of classes or targets, or 0 for the default."""
    parameters: dict = field(default_factory=dict)
    task: str = ""

    def __str__(self):
        kind = "classes" if self.model in CLASSIFIERS else "targets"
        settings = [f"{name}={value}" for name, value in self.parameters.items()]
        words = [self.task, self.form, f"{self.outputs} {kind}" if self.outputs else "", *settings]
        return f"{self.model}|{self.rows:,} x {self.columns:,}|{', '.join(filter(None, words))}"


def _classic_cases():
    for model in KERNEL_MODELS + LINEAR_MODELS:
        is_linear = model in LINEAR_MODELS
        for rows in (100, 500, 2000, 8000):
            yield SweepCase(model, rows)
        if is_linear or model in ("SVR", "SVC"):
            yield SweepCase(model, 100_000 if is_linear or model == "SVC" else 40_000)
        for rows, columns in ((2000, 1), (2000, 200), (100, 5000), (1500, 5000)):
            yield SweepCase(model, rows, columns)
        for form in ("float32", "frame", "weighted", "raw"):
            yield SweepCase(model, form=form)
        yield SweepCase(model, 20_000 if is_linear else 2000, 3000, "sparse")
        yield SweepCase(model, 200, 300, "sparse")
        if model in CLASSIFIERS:
            for rows, n_classes in ((150, 3), (2000, 10), (2000, 100)):
                yield SweepCase(model, rows, outputs=n_classes)
        elif model != "OneClassSVM":
            yield SweepCase(model, 2000 if "SVR" not in model else 500, outputs=100)
    for model in ("SVR", "SVC", "KernelRidge"):
        kernels = ["linear", "poly", "sigmoid", "precomputed"]
        if model == "KernelRidge":
            kernels += ["laplacian", "cosine", "chi2"]
        for parameters in [{"kernel": k} for k in kernels] + [{"gamma": g} for g in (1e-6, 100)]:
            yield SweepCase(model, parameters=parameters)
        for task in ("joblib", "Tuned", "files"):
            yield SweepCase(model, 2000 if task == "files" else 200, task=task)
    for rows, n_classes in ((200, 2), (2000, 10), (1000, 50)):
        yield SweepCase("SVC", rows, outputs=n_classes, parameters={"probability": True})
    yield SweepCase("LogisticRegression", 500, task="joblib")
    yield SweepCase("Ridge", 500, task="Tuned")


def _penalty_cases():
    for model, parameters in (
        ("LogisticRegression", {"l1_ratio": 1}),
        ("LogisticRegression", {"l1_ratio": 0.5}),
        ("LinearSVC", {"penalty": "l1"}),
        ("Ridge", {"positive": True}),
    ):
        for rows, columns in ((100, 12), (2000, 12), (100_000, 12), (2000, 200), (100, 1000)):
            yield SweepCase(model, rows, columns, parameters=parameters)
        for rows, columns in ((200, 300), (5000, 3000)):
            yield SweepCase(model, rows, columns, "sparse", parameters=parameters)
    yield SweepCase("LinearSVC", outputs=10, parameters={"penalty": "l1"})
    together = {"multi_class": "crammer_singer"}
    for rows, columns, n_classes in ((150, 12, 3), (2000, 12, 10), (8000, 12, 3), (500, 200, 5)):
        yield SweepCase("LinearSVC", rows, columns, outputs=n_classes, parameters=together)
    for rows, columns in ((200, 300), (5000, 3000)):
        yield SweepCase("LinearSVC", rows, columns, "sparse", 5, together)
    for rows in (100, 2000):
        yield SweepCase("SVC", rows, parameters={"C": np.inf})


def _kernel_object_cases():
    for model, kernel in product(("SVR", "SVC", "KernelRidge"), KERNEL_OBJECTS):
        for rows in (100, 2000):
            yield SweepCase(model, rows, parameters={"kernel": kernel})


def _gaussian_process_cases():
    for rows in (100, 500, 2000):
        yield SweepCase("GaussianProcessRegressor", rows, parameters={"alpha": 0.1})
    for rows, kernel in product((100, 2000), ("RBF(vector)", "Matern + RBF")):
        parameters = {"alpha": 0.1, "kernel": kernel, "optimizer": None}
        yield SweepCase("GaussianProcessRegressor", rows, parameters=parameters, task="return_std")
    parameters = {"alpha": 0.1, "kernel": "Matern + RBF"}
    yield SweepCase("GaussianProcessRegressor", 300, parameters=parameters, task="return_std")


def _alpha_and_quantile_cases():
    for rows, columns in ((100, 12), (8000, 12), (100_000, 12), (2000, 200), (100, 5000)):
        yield SweepCase("RidgeCV", rows, columns)
    for rows, columns in ((200, 300), (5000, 1000)):
        yield SweepCase("RidgeCV", rows, columns, "sparse")
    yield SweepCase("RidgeCV", outputs=100, parameters={"alpha_per_target": True})
    yield SweepCase("RidgeCV", parameters={"cv": 5})
    for rows in (100, 500, 2000):
        yield SweepCase("KernelRidgeCV", rows)
    yield SweepCase("KernelRidgeCV", 500, outputs=100)
    for rows in (100, 2000, 8000):
        yield SweepCase("KernelQuantileRegressor", rows)
    yield SweepCase("KernelQuantileRegressor", 2000, 3000, "sparse")
    for rows in (100, 2000):
        yield SweepCase("KernelQuantileRegressor", rows, parameters={"kernel": "linear"})


def cases():
    yield from _classic_cases()
    yield from _penalty_cases()
    yield from _kernel_object_cases()
    yield from _gaussian_process_cases()
    yield from _alpha_and_quantile_cases()


def data_for(case):
    """Return X, y, the sample weights and X_test, generated from six latent factors."""
    random, n_rows = np.random.default_rng(9), case.rows + TEST_ROWS
    factors = random.standard_normal((n_rows, 6))
    X = factors @ random.standard_normal((6, case.columns)) + random.standard_normal(
        (n_rows, case.columns)
    )
    X /= X.std(axis=0)
    scores = factors @ random.standard_normal((6, max(2, case.outputs))) / 2.5
    scores += np.sin(2 * np.roll(scores, 1, axis=1)) / 2 + random.normal(0, 0.15, scores.shape)
    y = scores[:, 0] if not case.outputs else scores
    if case.model in CLASSIFIERS:  # Balanced classes keep nu feasible.
        n_classes = case.outputs or 2
        n_bands = 10 if n_classes >= 50 else n_classes
        bands = np.argsort(np.argsort(scores[:, 0])) * n_bands // n_rows
        y = np.argsort(np.lexsort((scores[:, 1], bands))) * n_classes // n_rows
    kernel = case.parameters.get("kernel")
    if case.form == "raw":
        X = X * 10 ** random.uniform(-2, 3, case.columns) + 10 ** random.uniform(0, 3, case.columns)
    X = np.abs(X) if kernel == "chi2" else X
    X = np.exp(X @ X[: case.rows].T / case.columns / 4) if kernel == "precomputed" else X
    if case.form == "sparse":
        X = sparse.csr_matrix(np.where(np.quantile(X[:200], 0.99) < X, X / 4, 0))
    X = X.astype(np.float32) if case.form == "float32" else X
    X = pd.DataFrame(X).add_prefix("x") if case.form == "frame" else X
    weights = random.uniform(0.2, 3, case.rows) if case.form == "weighted" else None
    return X[: case.rows], y[: case.rows], weights, X[case.rows :]
