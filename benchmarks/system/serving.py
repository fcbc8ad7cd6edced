"""The time to predict, of the default models, their compact forms and ONNX graphs, and CatBoost."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import is_classifier

import mercer
from benchmarks.contenders import is_installed
from benchmarks.measure import best_time, run_times
from benchmarks.onnx_tables import feed
from benchmarks.processes import logging_failure
from benchmarks.quality import accuracy_data as data

NAMES = ("bank_marketing", "rain_australia", "taxi_tips_nyc", "cpu_act")
N_ROWS = 100_000
HEADER = (
    "|table|columns|whole s|compact s|compact in ONNX s|CatBoost s"
    "|whole ms|compact ms|compact in ONNX ms|CatBoost ms|\n" + "|-" * 10 + "|"
)
TARGETS = "|**target**||1|0.2|0.6||1|0.3|0.9||"


def fitted(split):
    """Return the whole model, the compact one, and CatBoost's if that is installed."""
    whole = mercer.MercerClassifier() if split.has_classes else mercer.MercerRegressor()
    whole, theirs = whole.fit(split.X, split.y), None
    if is_installed("catboost"):
        X = data.for_trees(split.X)
        theirs = data.catboost_model(X, split.has_classes).fit(X, split.y)
    return whole, whole.compact(), theirs


def _in_onnx(model, X):
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        mercer.export(model, path := Path(folder) / "model.onnx")
        session = onnxruntime.InferenceSession(path)
    return [partial(session.run, None, feed(session, rows)) for rows in (X, X[:1])]


def line(name, split, whole, small, theirs):
    """Return the times of ``N_ROWS`` rows and of one, from a frame and a dict."""
    X = split.X_test.iloc[np.arange(N_ROWS) % len(split.X_test)]
    method = "predict_proba" if is_classifier(whole) else "predict"
    inputs = X, X[:1].to_dict("records")[0]
    actions = [[partial(getattr(each, method), rows) for rows in inputs] for each in (whole, small)]
    actions.append(_in_onnx(small, X))
    if theirs is not None:
        X = data.for_trees(X)
        actions.append([partial(getattr(theirs, method), rows) for rows in (X, list(X.iloc[0]))])
    blank = [""] * (theirs is None)
    seconds = [f"{best_time(many, seconds=0.8):.2f}" for many, _ in actions] + blank
    milliseconds = [f"{1e3 * np.median(run_times(one, 200)):.2f}" for _, one in actions] + blank
    return f"|{name}|{split.X.shape[1]}|{'|'.join(seconds + milliseconds)}|"


def table(folder, only):
    """Yield the table's lines."""
    yield (
        f"Seconds for a frame of {N_ROWS:,} rows, and median milliseconds for one dict, after a "
        f"fit to {data.MAX_ROWS:,} rows. ONNX gets arrays, and CatBoost a frame of categories or "
        "a list.\n"
    )
    yield HEADER
    for name in (name for name in NAMES if only in name):
        with logging_failure(name), warnings.catch_warnings(action="ignore"):
            split = data.reference_split(folder, name, data.MAX_ROWS)
            yield line(name, split, *fitted(split))
    yield TARGETS
