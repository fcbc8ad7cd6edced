"""Trials as GridSearchCV's ``cv_results_``."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from mercer.tuning.trials import Trial


def results_table(trials: list[Trial], best_index: int) -> dict[str, Any]:
    """Return a column for each key. The winner ranks first; then more rows and folds come first."""
    table: dict[str, Any] = {}
    for step in ("fit", "score"):
        seconds = [getattr(trial, f"{step}_seconds") or [np.nan] for trial in trials]
        table[f"mean_{step}_time"] = np.array([np.mean(each) for each in seconds])
        table[f"std_{step}_time"] = np.array([np.std(each) for each in seconds])
    for name in sorted({name for trial in trials for name in trial.parameters}):
        column = np.ma.masked_all(len(trials), object)
        for index, trial in enumerate(trials):
            if name in trial.parameters:
                column[index] = trial.parameters[name]
        table[f"param_{name}"] = column
    table["params"] = [trial.parameters for trial in trials]
    n_splits = max(len(trial.scores) for trial in trials)
    splits = np.full((len(trials), n_splits), np.nan)
    for row, trial in zip(splits, trials, strict=True):
        row[n_splits - len(trial.scores) :] = trial.scores
    table |= {f"split{index}_test_score": column for index, column in enumerate(splits.T)}
    table["mean_test_score"] = np.array([trial.scores.mean() for trial in trials])
    table["std_test_score"] = np.array([trial.scores.std() for trial in trials])
    table["n_rows"] = np.array([trial.n_rows for trial in trials])
    best = trials[best_index]
    keys = [
        (
            trial.score == best.score and trial.n_rows == best.n_rows,
            trial.n_rows,
            len(trial.scores),
            trial.score,
        )
        for trial in trials
    ]
    places = {key: place for place, key in enumerate(sorted(set(keys), reverse=True))}
    table["rank_test_score"] = rankdata([places[key] for key in keys], "min").astype(np.int32)
    return table
