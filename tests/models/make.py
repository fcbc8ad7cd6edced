"""Writes the fixtures of a new file format: ``python -m tests.models.make``.

The folders of released formats are never rewritten.
"""

import json
from pathlib import Path

from scipy import sparse
from sklearn.base import is_classifier

import mercer
from mercer.cli.arguments import MODELS
from mercer.io.model_files import archive
from mercer.io.tables.datasets import Choices, select_columns
from tests.conftest import class_data, houses, regression_data

ESTIMATORS = list(MODELS.values())
OTHERS = ["sparse", "centres", "tuned_price", "tuned_grade"]


def estimator(name):
    model = getattr(mercer, name)()
    settings = {"probability": True, "class_weight": {1: 1.5}, "max_updates": 50}
    return model.set_params(**{k: v for k, v in settings.items() if k in model.get_params()})


def fitted(name):
    """Return a model of generated data, and some rows for it."""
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
    for name in ESTIMATORS + OTHERS:
        model, X = fitted(name)
        mercer.save(model, folder / f"{name}.mercer")
        (folder / f"{name}.json").write_text(json.dumps(answers(model, X)) + "\n")
