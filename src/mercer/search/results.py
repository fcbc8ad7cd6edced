"""Trials as GridSearchCV's ``cv_results_``."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from mercer.search.trials import Trial


def _ranks(trials: list[Trial], best: Trial) -> Any:
    """Return each trial's rank: the winner first, then by rows, folds and score."""
    keys = [
        (
            each.ranking_score == best.ranking_score and each.n_rows == best.n_rows,
            each.n_rows,
            each.n_folds,
            each.ranking_score,
        )
        for each in trials
    ]
    places = {key: place for place, key in enumerate(sorted(set(keys), reverse=True))}
    return rankdata([places[key] for key in keys], "min").astype(np.int32)


def results_table(trials: list[Trial], best: Trial) -> dict[str, Any]:
    """Return ``cv_results_``: for each key, a column of shape (n_trials,)."""
    table: dict[str, Any] = {}
    for step in ("fit", "score"):
        seconds = [
            [getattr(result, f"{step}_seconds") for result in trial.results.values()] or [np.nan]
            for trial in trials
        ]
        table[f"mean_{step}_time"] = np.array([np.mean(each) for each in seconds])
        table[f"std_{step}_time"] = np.array([np.std(each) for each in seconds])
    for name in sorted({name for trial in trials for name in trial.parameters}):
        column = np.ma.masked_all(len(trials), object)
        for index, trial in enumerate(trials):
            if name in trial.parameters:
                column[index] = trial.parameters[name]
        table[f"param_{name}"] = column
    table["params"] = [trial.parameters for trial in trials]
    splits = np.full((len(trials), max(trial.n_folds for trial in trials)), np.nan)
    for row, trial in zip(splits, trials, strict=True):
        row[-trial.n_folds :] = trial.scores
    table |= {f"split{index}_test_score": column for index, column in enumerate(splits.T)}
    table["mean_test_score"] = np.array([trial.scores.mean() for trial in trials])
    table["std_test_score"] = np.array([trial.scores.std() for trial in trials])
    table["n_rows"] = np.array([trial.n_rows for trial in trials])
    table["rank_test_score"] = _ranks(trials, best)
    return table
