"""Writes the fixtures of a new file format: ``python -m tests.models.make``.

The folders of released formats are never rewritten.
"""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from mercer import kernels
from mercer.cli.arguments import MODELS
from mercer.io.model_files import archive
from mercer.io.tables.datasets import Choices, select_columns
from tests.conftest import class_data, houses, regression_data, some_members, with_ensemble

ESTIMATORS = list(MODELS.values())
OTHERS = ["sparse", "centres", "tuned_price", "tuned_grade"]


def estimator(name):
    model = getattr(mercer, name)()
    settings = {"probability": True, "class_weight": {1: 1.5}, "max_updates": 50}
    return model.set_params(**{k: v for k, v in settings.items() if k in model.get_params()})


def precomputed():
    X, y = class_data(24)
    return mercer.SVC(kernel="precomputed").fit(rbf_kernel(X), y), rbf_kernel(X[:8], X)


def many_targets():
    X, y = regression_data(24)
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = mercer.LSSVR(np.array([1.0, 0.1]), kernel="matern", kernel_params={"nu": 2.5})
    return model.fit(frame, np.column_stack([y, y**2])), frame[:8]


def imported():
    X, y = class_data(24)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.libsvm")
        model = mercer.SVC(kernel="poly", probability=True).fit(X, y)
        with warnings.catch_warnings(action="ignore"):  # LIBSVM's vote changes some labels.
            mercer.export(model, path)
        return mercer.load(path), np.column_stack([X[:8], np.ones(8)])


def many_grids():
    X, y = class_data(24)
    grids = [{"kernel": ("poly",), "degree": range(1, 3)}, {"class_weight": [None, {0: 2}]}]
    return mercer.Tuned(mercer.SVC(), grids, cv=2).fit(X, y), X[:8]


def prepared():
    frame = houses(40)
    table = pd.DataFrame(
        {
            "area": [f"{area} m2" for area in frame["area"]],
            "age": frame["age"].fillna(-1),
            "zone": frame["zone"].str.title(),
            "sold": frame["sold"].dt.strftime("%d/%m/%Y"),
            "time": [f"{row % 24}:{row + 10}" for row in range(40)],
        }
    )
    model = mercer.Tuned(mercer.Ridge(), {"alpha": [1]}, missing_values=[-1], day_first=True)
    return model.fit(table, frame["price"]).best_estimator_, table[:8]


def _ensemble(model, target):
    """Two briefly learnt members, with leaves, additive models and a target encoding."""
    frame = houses(72).assign(street=[f"street {row % 36}" for row in range(72)])
    X = frame[["area", "age", "zone", "sold", "street"]]
    members = some_members(0, 2, n_steps=3, n_knots=4)
    with_ensemble(model, members, n_folds=1 + is_regressor(model), leaf_size=48)
    model.fit(X, target(frame))
    del model._ensemble
    return model, houses(48).assign(street=X["street"])[X.columns][:8]


def blended_price():
    return _ensemble(mercer.MercerRegressor(), lambda frame: np.exp(frame["price"] / 100))


def blended_classes():
    return _ensemble(mercer.MercerClassifier(threshold=0.3), lambda frame: frame["grade"] == "high")


def counts():
    model = mercer.MercerRegressor(loss="poisson", exposure="area", monotonic_cst={"age": -1})
    return _ensemble(model, lambda frame: frame["price"] // 50)


def compacted():
    model, X = blended_price()
    with warnings.catch_warnings(action="ignore"):  # On so few rows it may lose accuracy.
        return model.compact(), X


def text_and_vectors():
    frame, random = houses(72), np.random.default_rng(0)
    words = ["large", "small", "garden", "garage", "quiet", "bright", "new", "roof"]
    X = pd.DataFrame(
        {
            "advert": [" ".join([grade, *random.choice(words, 6)]) for grade in frame["grade"]],
            "photo": list(random.normal(size=(72, 3))),
        }
    )
    return mercer.Tuned(mercer.Ridge(), {"alpha": [1]}).fit(X, frame["price"]), X[:8]


def _regression(model):
    X, y = regression_data(24)
    return model.fit(X, y), X[:8]


def kernel_objects():
    periodic = kernels.Periodic(columns=[0]) * kernels.RationalQuadratic()
    kernel = 2 * kernels.RBF([1, 2], columns=[0, 4]) + periodic + kernels.Tanimoto()
    return _regression(mercer.SVR(kernel=kernel))


def learnt_kernel():
    return _regression(mercer.LSSVR(kernel="learned"))


def gaussian_process():
    return _regression(mercer.GaussianProcessRegressor(kernels.Matern() + kernels.White()))


def quantiles():
    return _regression(mercer.KernelQuantileRegressor([0.1, 0.9]))


def chosen_alpha():
    return _regression(mercer.KernelRidgeCV(kernel="rbf"))


VARIANTS = {
    make.__name__: make
    for make in (
        *(precomputed, many_targets, imported, many_grids, prepared, blended_price),
        *(blended_classes, kernel_objects, learnt_kernel, gaussian_process, quantiles),
        *(chosen_alpha, counts, compacted, text_and_vectors),
    )
}


def fitted(name):
    """Return a model of generated data, and some rows for it."""
    if name in VARIANTS:
        return VARIANTS[name]()
    if name.startswith("tuned"):
        frame = houses(210)
        data = select_columns(frame, Choices((name.removeprefix("tuned_"),)))
        model = mercer.SVC(probability=True) if data.why_classes else mercer.SVR()
        model = mercer.Tuned(model, {"C": [1, 10]}).fit(data.X, data.y)
        model.origin_ = data.origin
        return model, frame[:8]
    special = {"sparse": mercer.SVR(kernel="laplacian"), "centres": mercer.SVC(n_centers=6)}
    model = special[name] if name in special else estimator(name)
    X, y = class_data(24) if is_classifier(model) else regression_data(24)
    return model.fit(sparse.csr_matrix(X) if name == "sparse" else X, y), X[:8]


def answers(model, X):
    methods = "predict", "decision_function", "predict_proba", "predict_interval"
    return {name: getattr(model, name)(X).tolist() for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format{archive.VERSION}")
    folder.mkdir()
    for name in [*ESTIMATORS, *OTHERS, *VARIANTS]:
        model, X = fitted(name)
        mercer.save(model, folder / f"{name}.mercer")
        (folder / f"{name}.json").write_text(json.dumps(answers(model, X)) + "\n")
