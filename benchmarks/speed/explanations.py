"""The time of ``explain``, and its error beside Shapley values from all sets of columns."""

import math
import time
import warnings
from functools import partial
from itertools import product

import numpy as np

from benchmarks.measure import best_time
from benchmarks.processes import logging_failure
from benchmarks.quality.accuracy_data import shuffled_split
from mercer import MercerClassifier, MercerRegressor

NARROW = (
    *("power_plant", "airfoil", "insurance", "concrete", "california_housing", "kin8nm"),
    "pulsar_htru2",
)
WIDE = ("elevators", "taxi_tips_nyc", "king_county", "telco_churn", "cpu_act", "rain_australia")
N_TIMED, N_ENUMERATED, N_TRAINING_ROWS = 100, 10, 400


def enumerated(predict, X, background, sources):
    """Return Shapley's formula for each row and column. ``sources`` has each feature's column."""
    n_columns = sources.max() + 1
    values = np.zeros((len(X), n_columns))
    for is_own in map(np.array, product([False, True], repeat=n_columns)):
        hybrids = np.where(is_own[sources], X[:, None], background).reshape(-1, X.shape[1])
        worth = predict(hybrids).reshape(len(X), -1).mean(axis=1)
        for column, is_member in enumerate(is_own.tolist()):
            others = is_own.sum() - is_member
            orders = math.factorial(others) * math.factorial(n_columns - 1 - others)
            values[:, column] += (1 if is_member else -1) * worth * orders
    return values / math.factorial(n_columns)


def fitted(split):
    """Return the default model of a split."""
    with warnings.catch_warnings(action="ignore"):
        return (MercerClassifier if split.has_classes else MercerRegressor)().fit(split.X, split.y)


def errors(model, split, is_narrow):
    """Return the base value's error and the values', as shares of the predictions' deviation."""
    estimator, preprocessor = model._pipeline.estimator_, model._pipeline.preprocessor_

    def predict(rows):
        if split.has_classes:
            return estimator.decision_function(rows)
        return preprocessor.in_units(estimator.predict(rows))

    training, new = preprocessor.transform(split.X), split.X_test[:N_ENUMERATED]
    predictions, found = predict(training), model.explain(new)
    shares = [abs(found.base_values[0] - predictions.mean())]
    if is_narrow:
        sources = np.array([feature.source for feature in preprocessor.schema.features])
        # Rows that are spread evenly from low to high predictions stand for all.
        places = (np.arange(N_TRAINING_ROWS) + 0.5) * len(training) / N_TRAINING_ROWS
        for background in (model._background, training[predictions.argsort()[places.astype(int)]]):
            exact = enumerated(predict, preprocessor.transform(new), background, sources)
            shares += [np.sqrt(np.mean((found.values - exact) ** 2))]
            shares += [np.abs(found.values - exact).max()]
    return [share / predictions.std() for share in shares]


def table(folder, only):
    yield (
        "|table|rows|columns|ms a row|first call, s|base value's error|error|largest"
        "|error beside training rows|largest|\n|-|-|-|-|-|-|-|-|-|-|"
    )
    for name in (name for name in NARROW + WIDE if only in name):
        with logging_failure(name):
            split = shuffled_split(folder, name, 0)
            model, new = fitted(split), split.X_test[:N_TIMED]
            model.predict(new)
            started = time.perf_counter()
            model.explain(new[:1])
            first = time.perf_counter() - started
            each = 1000 * best_time(partial(model.explain, new), seconds=0.5) / N_TIMED
            shares = [f"{share:.1%}" for share in errors(model, split, name in NARROW)]
            cells = "|".join(shares + [""] * (5 - len(shares)))
            yield f"|{name}|{len(split.y):,}|{split.X.shape[1]}|{each:.1f}|{first:.2f}|{cells}|"
