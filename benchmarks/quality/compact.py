"""What ``compact()`` loses and saves, on tables from everyday work."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import mercer
from benchmarks.processes import logging_failure
from benchmarks.quality import accuracy_data as data
from mercer.tables.text import has_text


def _megabytes(model):
    with tempfile.TemporaryDirectory() as folder:
        mercer.save(model, path := Path(folder) / "model.mercer")
        return path.stat().st_size / 1e6


def _coverage(model, split):
    """Return the share of the test targets within their 90% intervals or sets."""
    X, y = split.X_test, split.y_test
    if split.has_classes:
        return model.predict_set(X)[np.arange(len(y)), model.classes_.searchsorted(y)].mean()
    lower, upper = model.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


def _table(names, n_rows, folder, only, peers):
    """Yield the table's lines."""
    yield (
        "The loss is the test RMSE or log loss, as a ratio to the whole model's. The estimate is "
        "`compaction_.estimated_increase` as such a ratio. Pairs are the whole model's figure and "
        "the compact one's.\n\n"
        "|table|training rows|loss|estimate|file MB|has text|90% coverage|unfamiliar rows"
        "|CPU s to compact|\n" + "|-" * 9 + "|"
    )
    ratios = []
    for name in (name for name in names if only in name):
        with logging_failure(name), warnings.catch_warnings(action="ignore"):
            split = data.reference_split(folder, name, n_rows)
            whole = mercer.MercerClassifier() if split.has_classes else mercer.MercerRegressor()
            whole, started = whole.fit(split.X, split.y), time.process_time()
            small = whole.compact()
            seconds, models = time.process_time() - started, (whole, small)
            first, second = (data.loss_on_test_rows(model, split) for model in models)
            ratios.append(second / first)
            estimate = (1 + small.compaction_.estimated_increase) ** (
                1 if split.has_classes else 0.5
            )
            cells = [
                ", ".join(f"{_megabytes(model):.2f}" for model in models),
                "yes" if has_text(small._pipeline.preprocessor_.schema) else "",
                ", ".join(f"{_coverage(model, split):.1%}" for model in models),
                ", ".join(f"{model.is_unfamiliar(split.X_test).mean():.1%}" for model in models),
            ]
            yield (
                f"|{name}|{len(split.y):,}|{ratios[-1]:.3f}|{estimate:.3f}|{'|'.join(cells)}"
                f"|{seconds:.1f}|"
            )
    for title, summary, target in (("median", median, 1.01), ("worst", max, 1.1)) if ratios else ():
        yield f"|**{title}** (target {target})||**{summary(ratios):.3f}**|||||||"


TABLES = {
    "compact": partial(_table, data.SUITE + data.TEXT_SUITE, data.MAX_ROWS),
    "compact_large": partial(_table, ("amazon_access", "rain_australia"), data.MAX_LARGE_ROWS),
}
