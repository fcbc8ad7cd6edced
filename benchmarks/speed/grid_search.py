"""Times Tuned against GridSearchCV, on the same grid and folds."""

from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks import contenders, datasets
from benchmarks.datasets import Data
from benchmarks.measure import TIME_LIMIT, one_run
from benchmarks.processes import isolated, logging_failure
from benchmarks.speed.suites import BOTH, SKLEARN, Case
from mercer import Tuned

REGRESSION = ["kin8nm", "cpu_act", "power_plant", "california_housing"]
CLASSES = ["magic", "spambase", "ijcnn1", "letter"]
GRID_CASES = [
    ("SVR", [*REGRESSION, "views"], BOTH),
    ("SVC", [*CLASSES, "view_signs"], BOTH),
    ("KernelRidge", REGRESSION, SKLEARN),
]
FOLDS = KFold(5, shuffle=True, random_state=0)


def _search(library, case, folder, pipe):
    estimator = contenders.build(library, case, 1)[0]
    X, y, X_more, y_more = datasets.load(folder, case.data, case.model != "SVC")
    X, y = (np.concatenate(parts)[: case.data.max_rows] for parts in ((X, X_more), (y, y_more)))
    if case.model == "SVC":
        estimator.set_params(break_ties=False)
    strength = {"C": [0.3, 1, 3, 10, 30]}
    if case.model == "KernelRidge":
        strength = {"alpha": [0.01, 0.03, 0.1, 1, 10]}
    grid = strength | {"gamma": [factor / X.shape[1] for factor in (0.25, 0.5, 1, 2)]}
    if library == "mercer":
        search = Tuned(estimator, grid, FOLDS, scale=False, clean=False)
    else:  # intelex has threads of its own.
        search = GridSearchCV(
            estimator, grid, cv=FOLDS, n_jobs=2 if library == "scikit-learn" else 1
        )
    # The warm-up starts GridSearchCV's processes. intelex has none, and is slow on each fit.
    (estimator if library == "intelex" else search).fit(X[:200], y[:200])
    pipe.send(X.shape)
    pipe.send((one_run(partial(search.fit, X, y)), search.cv_results_["mean_test_score"]))


def _grid_rows(case, folder):
    for library in filter(contenders.is_installed, ("mercer", *case.peers)):
        with isolated(_search, library, case, folder) as pipe:
            n_rows, width = pipe.recv()
            is_done = pipe.poll(None if library == "mercer" else TIME_LIMIT)
            seconds, scores = pipe.recv() if is_done else (TIME_LIMIT, None)
        if library == "mercer":
            our_seconds, our_scores = seconds, scores
            yield f"|{case.data.name}|{n_rows:,} x {width}|{case.model}|mercer|{seconds:.2f}|||"
        elif not is_done:
            yield f"||||{library}|>{seconds}|>{seconds / our_seconds:.1f}||"
        else:
            differs = np.abs(scores - our_scores).max()
            yield f"||||{library}|{seconds:.1f}|{seconds / our_seconds:.1f}|{differs:.0e}|"


def table(folder, only):
    yield "|data|rows x columns|model|library|seconds|ratio|scores differ by|\n|-|-|-|-|-|-|-|"
    for model, names, peers in GRID_CASES:
        for name in (name for name in names if only in f"{name} {model}"):
            with logging_failure(f"{name} {model}"):
                yield from _grid_rows(Case(model, model, Data(name, 4000), peers), folder)
