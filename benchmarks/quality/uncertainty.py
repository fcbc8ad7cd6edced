"""Prediction intervals and sets against conformalised CatBoost, and novelty detection."""

import math
import warnings
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.processes import parallel_results
from benchmarks.quality import accuracy_data as data
from benchmarks.quality.accuracy import shared_run

COVERAGE = 0.9
TAIL = (1 - COVERAGE) / 2
CHANGED_ROWS = 1000
LARGE_SHARE, MIN_LARGE_ROWS = 0.05, 200
"""A category is large if it has this share of the test rows, and so many."""
OTHER_SUITE_REGRESSIONS = (
    *("employee_salaries", "airbnb_nyc", "used_cars_india", "fuel_economy", "cancer_mortality"),
    *("ramen_ratings", "travel_question_views"),
)


def _peer_parts(split):
    """Return (X, y) to train (80%), (X, y) to calibrate (20%), and the test rows."""
    X, cut = data.for_trees(split.X), 4 * len(split.y) // 5
    return (X[:cut], split.y[:cut]), (X[cut:], split.y[cut:]), data.for_trees(split.X_test)


def _peer_intervals(split):
    """Return bounds by conformalised quantile regression (Romano, Patterson and Candes, 2019)."""
    training, (X, y), X_test = _peer_parts(split)
    low, high = (
        data.catboost_model(X, False, loss_function=f"Quantile:alpha={level:.2f}").fit(*training)
        for level in (TAIL, 1 - TAIL)
    )
    misses = np.sort(np.maximum(low.predict(X) - y, y - high.predict(X)))
    margin = misses[math.ceil(COVERAGE * (len(y) + 1)) - 1]
    return low.predict(X_test) - margin, high.predict(X_test) + margin


def _interval_score(y, lower, upper):
    return np.mean(upper - lower + (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)) / TAIL)


def _coverage_cells(y, lower, upper):
    below, above = np.mean(y < lower), np.mean(y > upper)
    return f"{1 - below - above:.1%}|{below:.1%}|{above:.1%}"


def _flag_cells(model, split):
    """Return table cells: the share of rows flagged when the top numeric feature is perturbed."""
    X = split.X_test[:CHANGED_ROWS]
    names = X.columns[np.argsort(-model.feature_importances_)]
    name = next(name for name in names if X[name].dtype.kind in "if" and X[name].nunique() > 2)
    values, span = X[name].astype(float), split.X[name].max() - split.X[name].min()
    changes = values + 2 * span, values * 1000, values * 10, values / 1000
    shares = (model.is_unfamiliar(X.assign(**{name: each})).mean() for each in changes)
    ordinary = model.is_unfamiliar(split.X_test).mean()
    return f"{ordinary:.1%}|{name}|{'|'.join(f'{share:.0%}' for share in shares)}"


def _fingerprints(folder):
    split = data.shuffled_split(folder, "permeability", 0)
    model, bits = shared_run("Mercer", split).model, split.X.to_numpy(float)
    yield "\n|permeability's rows|flagged|\n|-|-|"
    yield f"|test molecules|{model.is_unfamiliar(split.X_test).mean():.1%}|"
    draws = np.random.default_rng(0).random((CHANGED_ROWS, bits.shape[1]))
    for title, probability in (
        ("half of them set", 0.5),
        ("as many set as in a molecule", bits.mean()),
        ("each set as often as in training", bits.mean(axis=0)),
    ):
        share = model.is_unfamiliar((draws < probability).astype(float)).mean()
        yield f"|random bits, {title}|{share:.0%}|"


def _interval_results(folder, name):
    split = data.shuffled_split(folder, name, 0)
    model, y = shared_run("Mercer", split).model, split.y_test
    ours, theirs = model.predict_interval(split.X_test, COVERAGE).T, _peer_intervals(split)
    reference = _interval_score(y, *theirs)
    covered = np.mean((theirs[0] <= y) & (y <= theirs[1]))
    cells = f"{_coverage_cells(y, *ours)}|{covered:.1%}|{reference:.4g}"
    return cells, _interval_score(y, *ours) / reference, _flag_cells(model, split)


def intervals(folder, only):
    yield "|table|coverage|below|above|CatBoost's coverage|CatBoost's score|Mercer's, as a ratio|"
    yield "|-" * 7 + "|"
    ratios, flags = [], []
    names = [name for name in data.REGRESSIONS if only in name]
    names = [name for name in names if len(data.read_table(folder, name)[1]) > data.MAX_ROWS]
    for name, (cells, ratio, flag_cells) in parallel_results(
        partial(_interval_results, folder), names
    ):
        ratios.append(ratio)
        flags.append(f"|{name}|{flag_cells}|")
        yield f"|{name}|{cells}|{ratio:.3f}|"
    if ratios:
        yield f"|**geometric mean**||||||**{geometric_mean(ratios):.3f}**|"
        yield "\n|table|test rows flagged|column|plus twice its range|x 1,000|x 10|/ 1,000|"
        yield "|-" * 7 + "|"
        yield from flags
    if only in "permeability":
        yield from _fingerprints(folder)


def _worst_category(X, is_covered):
    """Return a table cell: the least coverage among the large categories, if there are any."""
    coverages = []
    for _, values in X.select_dtypes(exclude=["number", "datetime", "datetimetz"]).items():
        groups = pd.Series(is_covered).groupby(pd.factorize(values)[0])
        is_large = groups.size() >= max(MIN_LARGE_ROWS, LARGE_SHARE * len(X))
        coverages += groups.mean()[is_large].tolist()
    return f"{min(coverages):.1%}" if coverages else ""


def _suite_cells(folder, name):
    split = data.reference_split(folder, name, data.MAX_ROWS)
    model, y = shared_run("Mercer", split).model, split.y_test
    with warnings.catch_warnings(action="ignore"):
        predictions, lower, upper = model.predict_with_interval(split.X_test, COVERAGE)
    is_covered = (lower <= y) & (y <= upper)
    fifths = np.array_split(is_covered[np.argsort(predictions, kind="stable")], 5)
    return (
        f"{len(y):,}|{np.mean(y == 0):.0%}|{_coverage_cells(y, lower, upper)}"
        f"|{min(map(np.mean, fifths)):.1%}|{_worst_category(split.X_test, is_covered)}"
        f"|{_interval_score(y, lower, upper):.4g}"
    )


def suite(folder, only, peers):
    yield "|table|test rows|zeros|coverage|below|above|worst fifth|worst large category|score|"
    yield "|-" * 9 + "|"
    names = [name for name in data.SUITE_REGRESSIONS + OTHER_SUITE_REGRESSIONS if only in name]
    for name, cells in parallel_results(partial(_suite_cells, folder), names):
        yield f"|{name}|{cells}|"


class _Probabilities(ClassifierMixin, BaseEstimator):
    """A classifier that returns its input, so that MAPIE can use precomputed probabilities.

    MAPIE would otherwise call CatBoost on arrays, which lose the categorical dtypes.
    """

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.unique(y), X.shape[1]
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


def _peer_sets(split):
    from mapie.classification import SplitConformalClassifier

    (X, y), (X_calibration, y_calibration), X_test = _peer_parts(split)
    classes = np.unique(split.y)
    trees = data.catboost_model(X, True).fit(X, classes.searchsorted(y))
    probabilities, codes = trees.predict_proba(X_calibration), classes.searchsorted(y_calibration)
    peer = SplitConformalClassifier(_Probabilities().fit(probabilities, codes), COVERAGE, "lac")
    peer.conformalize(probabilities, codes)
    return peer.predict_set(trees.predict_proba(X_test))[1][:, :, 0]


def _set_results(folder, name):
    split = data.shuffled_split(folder, name, 0)
    model = shared_run("Mercer", split).model
    is_true = split.y_test[:, None] == model.classes_
    ours, theirs = model.predict_set(split.X_test, COVERAGE), _peer_sets(split)
    by_class = model.predict_set(split.X_test, COVERAGE, by_class=True)
    coverages = (by_class & is_true).sum(axis=0) / is_true.sum(axis=0)
    ratio = ours.sum() / theirs.sum()
    pairs = (f"{each[is_true].mean():.1%}|{each.sum() / len(each):.3f}" for each in (ours, theirs))
    class_cells = f"{coverages.mean():.1%}|{coverages.min():.1%}|{by_class.sum(axis=1).mean():.3f}"
    return f"{'|'.join(pairs)}|{ratio:.3f}|{class_cells}", ratio


def sets(folder, only):
    yield (
        "|table|coverage|mean size|MAPIE's coverage|MAPIE's size|ratio"
        "|by class: mean coverage|worst class|mean size|"
    )
    yield "|-" * 9 + "|"
    ratios, names = [], [name for name in data.CLASSIFICATIONS if only in name]
    for name, (cells, ratio) in parallel_results(partial(_set_results, folder), names):
        ratios.append(ratio)
        yield f"|{name}|{cells}|"
    if ratios:
        yield f"|**geometric mean**|||||**{geometric_mean(ratios):.3f}**||||"


def _series_rows(folder, name):
    split, rows = data.chronological_split(folder, name), []
    for library in ("Mercer", "Tuned"):
        model = shared_run(library, split).model
        lower, upper = model.predict_interval(split.X_test, COVERAGE).T
        rows.append(
            f"|{name}|{model}|{_coverage_cells(split.y_test, lower, upper)}"
            f"|{lower.min():.3g}|{model.is_unfamiliar(split.X_test).mean():.1%}|"
        )
    return rows


def series(folder, only):
    yield "|series|model|coverage|below|above|least lower end|flagged|\n" + "|-" * 7 + "|"
    names = [name for name in data.SERIES if only in name]
    for _, rows in parallel_results(partial(_series_rows, folder), names):
        yield from rows


TABLES = {"intervals": intervals, "intervals_series": series, "sets": sets}
