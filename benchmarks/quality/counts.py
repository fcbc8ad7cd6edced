"""Poisson deviance on counts with an exposure, beside tuned LightGBM with that objective."""

import warnings
from functools import partial
from itertools import product
from statistics import mean, median

import numpy as np
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import ParameterSampler

from benchmarks.contenders import is_installed
from benchmarks.processes import logging_failure
from benchmarks.quality import accuracy_data as data
from benchmarks.quality.accuracy import SEEDS, run

EXPOSURES = {"motor_claim_count_be": "expo", "mine_injuries": "EMP_HRS_TOTAL"}
_FIXED = {"objective": "poisson", "learning_rate": 0.05, "bagging_freq": 1, "verbosity": -1}
_SEARCHED = {
    "num_leaves": [4, 8, 16, 32],
    "min_data_in_leaf": [20, 50, 200],
    "feature_fraction": [0.4, 0.7, 1.0],
    "bagging_fraction": [0.7, 1.0],
    "lambda_l2": [0, 3, 30],
}
_N_CANDIDATES, _MAX_TREES, _PATIENCE = 8, 1000, 50


def _measures(predict, split):
    """Return the test deviance, and the ratio of the predicted training total to the actual one."""
    return {
        "deviance": float(mean_poisson_deviance(split.y_test, predict(split.X_test))),
        "total": float(predict(split.X).sum() / split.y.sum()),
    }


def _tuned_lightgbm(split, exposure):
    """Return the measures of the best of some random settings, refitted to all training rows."""
    import lightgbm

    # With an init_score, LightGBM does not start from the mean.
    rate = split.y.sum() / split.X[exposure].sum()

    def features_and_offsets(X):
        return data.for_trees(X.drop(columns=exposure)), np.log(rate * X[exposure].to_numpy())

    X, offsets = features_and_offsets(split.X)

    def dataset(rows):
        return lightgbm.Dataset(X[rows], split.y[rows], init_score=offsets[rows])

    cut, candidates = 4 * len(X) // 5, []
    for setting in ParameterSampler(_SEARCHED, _N_CANDIDATES, random_state=0):
        trees = lightgbm.train(
            _FIXED | setting,
            dataset(slice(cut)),
            _MAX_TREES,
            valid_sets=[dataset(slice(cut, None))],
            callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
        )
        candidates.append((trees.best_score["valid_0"]["poisson"], setting, trees.best_iteration))
    _, setting, n_trees = min(candidates, key=lambda candidate: candidate[0])
    trees = lightgbm.train(_FIXED | setting, dataset(slice(None)), n_trees)

    def predict(X):
        features, offsets = features_and_offsets(X)
        return np.exp(trees.predict(features, raw_score=True) + offsets)

    return _measures(predict, split)


def _row(name, split, peers):
    exposure = EXPOSURES[name]
    fit = partial(run, "Mercer", split, loss="poisson", exposure=exposure)
    models, _, times = zip(*(fit(random_state=seed) for seed in SEEDS), strict=True)
    ours = [_measures(model.predict, split) for model in models]
    deviance = mean(each["deviance"] for each in ours)
    total = max((each["total"] for each in ours), key=lambda ratio: abs(ratio - 1))
    their_cells = "||"
    if peers and is_installed("lightgbm"):
        tuned = partial(_tuned_lightgbm, split, exposure)
        theirs = peers.result(f"LightGBM, Poisson {split.label}", tuned)
        their_cells = f"{theirs['deviance']:.4f}|{deviance / theirs['deviance']:.3f}"
        their_cells += f"|{theirs['total']:.3f}"
    return f"|{name}|{len(split.y):,}|{deviance:.4f}|{their_cells}|{total:.3f}|{median(times):.2f}|"


def table(folder, only, peers):
    yield (
        "|table|training rows|Mercer's deviance|LightGBM's deviance|ratio"
        "|LightGBM's training total|Mercer's training total|Mercer fit s|"
    )
    yield "|-" * 8 + "|"
    names = [name for name in EXPOSURES if only in name]
    for name, n_rows in product(names, (data.MAX_ROWS, data.MAX_LARGE_ROWS)):
        with logging_failure(name), warnings.catch_warnings(action="ignore"):
            yield _row(name, data.reference_split(folder, name, n_rows), peers)
