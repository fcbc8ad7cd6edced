"""Error on tables from everyday work, as a ratio to that of tuned boosting."""

import warnings
from functools import partial
from statistics import geometric_mean, mean, median

from benchmarks import scratch
from benchmarks.contenders import is_installed
from benchmarks.measure import TIME_LIMIT, one_run
from benchmarks.processes import isolated, logging_failure
from benchmarks.quality import accuracy_data as data
from benchmarks.quality.accuracy import SEEDS, run, score_gap

_REFERENCES = {"lightgbm": "tuned LightGBM", "catboost": "CatBoost"}
"""The title of some columns of the reference file."""
_SUMMARIES = {"median": median, "geometric mean": geometric_mean, "worst": max}


def _fit_catboost(split, pipe):
    X = data.for_trees(split.X)
    model = data.catboost_model(X, split.has_classes)
    pipe.send("ready")
    pipe.send(one_run(partial(model.fit, X, split.y)))


def _time_catboost(split):
    with isolated(_fit_catboost, split) as pipe:
        pipe.recv()
        is_stopped = not pipe.poll(TIME_LIMIT)
        return {"seconds": TIME_LIMIT if is_stopped else pipe.recv(), "stopped": is_stopped}


def seeded_run(split, seed):
    """Return the default model's timed ``Run`` with this ``random_state``, fitted once a run."""
    fit = partial(run, "Mercer", split, random_state=seed)
    return scratch.load_or_compute(("Mercer", split.label, seed), fit)


def _score_cells(models, split):
    validation = mean(model.validation_score_ for model in models)
    test = mean(model.score(split.X_test, split.y_test) for model in models)
    gap = max((score_gap(model, split) for model in models), key=abs)
    return f"{validation:.3f}|{test:.3f}|{gap:+.1f}"


def _table(names, n_rows, time_limits, folder, only, peers):
    """Yield the table's lines. Each of ``time_limits`` is a ``max_time`` that gets a column."""
    titles = [*_REFERENCES.values(), "Mercer", *(f"max_time={each}" for each in time_limits)]
    yield (
        f"|table|training rows|boosting's loss|{'|'.join(titles)}|CatBoost fit s|Mercer fit s"
        "|validation score|test score|validation less test, standard errors|"
    )
    yield "|-" * (len(titles) + 8) + "|"
    rows, time_ratios = [], []
    for name in (name for name in names if only in name):
        with logging_failure(name), warnings.catch_warnings(action="ignore"):
            split = data.reference_split(folder, name, n_rows)
            reference = data.reference_losses(folder, name, n_rows)
            models, seeded_losses, times = zip(*(seeded_run(split, k) for k in SEEDS), strict=True)
            losses = [*reference[list(_REFERENCES)], geometric_mean(seeded_losses)]
            for limit in time_limits:
                losses.append(run("Mercer", split, random_state=SEEDS[0], max_time=limit).loss)
            rows.append([loss / reference["boosting"] for loss in losses])
            their_time = ""
            if peers and is_installed("catboost"):
                theirs = peers.result(f"CatBoost {split.label}", partial(_time_catboost, split))
                time_ratios.append(median(times) / theirs["seconds"])
                their_time = f"{'>' if theirs['stopped'] else ''}{theirs['seconds']:.2f}"
            yield (
                f"|{name}|{len(split.y):,}|{reference['boosting']:.4g}"
                f"|{'|'.join(f'{ratio:.3f}' for ratio in rows[-1])}"
                f"|{their_time}|{median(times):.2f}|{_score_cells(models, split)}|"
            )
    for title, summary in _SUMMARIES.items() if rows else ():
        cells = (f"**{summary(column):.3f}**" for column in zip(*rows, strict=True))
        yield f"|**{title}**|||{'|'.join(cells)}||||||"
    if time_ratios:
        yield f"\nMercer's fit time over CatBoost's has a median of {median(time_ratios):.2f}."


TABLES = {
    "accuracy_suite": partial(_table, data.SUITE, data.MAX_ROWS, ()),
    "accuracy_suite_text": partial(_table, data.TEXT_SUITE, data.MAX_ROWS, ()),
    "accuracy_suite_large": partial(_table, data.LARGE_SUITE, data.MAX_LARGE_ROWS, (1,)),
}
