"""Compares exported models in onnxruntime with Mercer: prediction error, memory and time."""

import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import parallel_results

N_ROWS, MAX_TUNED_ROWS = 10_000, 2000
EPOCH = pd.Timestamp("1970-01-01", tz="UTC")


def feed(session, frame):
    """Return a graph's inputs, as docs/model-files.md describes them."""
    about = session.get_modelmeta().custom_metadata_map
    columns, kinds = json.loads(about["columns"]), json.loads(about["kinds"])
    frame = frame.rename(columns=str)
    if set(kinds) <= {"number"}:
        return {"X": frame[columns].to_numpy(float)}
    inputs = {}
    for each, name, kind in zip(session.get_inputs(), columns, kinds, strict=True):
        values = frame[name]
        if kind == "category":
            values = values.astype("string").fillna("")
        elif kind == "date":
            values = (pd.to_datetime(values, utc=True) - EPOCH).dt.total_seconds()
        elif kind != "number":
            values = pd.to_timedelta(values).dt.total_seconds()
        inputs[each.name] = values.to_numpy(object if kind == "category" else float)
    return inputs


def damaged(X, random):
    """Return a copy of X with missing values in each column, and new and respelled categories."""
    X = X.copy()
    for name in X:
        draws = random.random(len(X))
        if pd.api.types.is_string_dtype(X[name]):
            X[name] = X[name].mask(draws > 0.97, "never seen")
            X[name] = X[name].mask((draws > 0.9) & (draws < 0.95), X[name].str.swapcase() + " ")
        X[name] = X[name].mask(draws < 0.03)
    return X


def _run(path, X):
    """Return the outputs, CPU seconds and peak MB. Call it in a process without Mercer."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Idle threads spin, which would count as CPU time.
    session = onnxruntime.InferenceSession(path, options)
    started = time.process_time()
    outputs = session.run(None, feed(session, X))
    seconds = time.process_time() - started
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, outputs, strict=True)), seconds, int(peak) / 1024


def _models(has_classes):
    import mercer

    if has_classes:
        return mercer.MercerClassifier(), mercer.Tuned(mercer.SVC(probability=True), {"C": [1]})
    return mercer.MercerRegressor(), mercer.Tuned(mercer.SVR(), {"C": [1]})


def _row(model, X, path):
    import mercer
    from mercer.io.models import parts_of

    has_classes = hasattr(model, "classes_")
    mercer.export(model, path, coverage=None if has_classes else 0.9)
    X = X[~parts_of(model)[1].has_blanks(X)]  # The graph answers these with NaN.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        outputs, seconds, peak = pool.submit(_run, path, X).result()
    if has_classes:
        error = np.abs(outputs["probabilities"] - model.predict_proba(X)).max()
        detail = f"{np.count_nonzero(outputs['prediction'] != model.predict(X))} labels"
    else:
        expected = np.array(model.predict_with_interval(X, 0.9))
        error = np.abs(
            [outputs[name] for name in ("prediction", "lower", "upper")] - expected
        ).max()
        detail = f"{error / expected[0].std():.0e} of the spread"
    return f"{error:.0e}|{detail}|{path.stat().st_size / 2**20:.1f}|{peak:.0f}|{seconds:.1f}"


def _rows(file):
    random = np.random.default_rng(0)
    X = pd.read_parquet(file)
    y = X.pop("target")
    train = np.sort(random.permutation(len(X))[: len(X) * 4 // 5])
    new = damaged(X.sample(N_ROWS, replace=len(X) < N_ROWS, random_state=0), random)
    ensemble, tuned = _models(has_classes=y.dtype.kind not in "if" or y.nunique() == 2)
    lines = []
    for model, rows in ((ensemble, train), (tuned, train[:: 1 + len(train) // MAX_TUNED_ROWS])):
        with tempfile.TemporaryDirectory() as scratch:
            cells = _row(model.fit(X.iloc[rows], y.iloc[rows]), new, Path(scratch, "model.onnx"))
        lines.append(f"|{file.stem}|{len(rows):,}|{type(model).__name__}|{cells}|")
    return lines


def table(folder, only):
    yield "|table|training rows|model|largest difference|that is|file MB|peak MB|CPU s|"
    yield "|-|-|-|-|-|-|-|-|"
    files = [file for file in sorted((folder / "tables").glob("*.parquet")) if only in file.stem]
    for _, lines in parallel_results(_rows, files):
        yield from lines
