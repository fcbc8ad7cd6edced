"""Error on raw tables, as a ratio to default CatBoost's."""

import warnings
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks import datasets, scratch
from benchmarks.measure import best_time, one_run, peak_bytes
from benchmarks.processes import isolated, logging_failure, parallel_results
from benchmarks.quality import accuracy_data as data
from mercer import SVC, SVR, MercerClassifier, MercerRegressor, Tuned

TREES = ("CatBoost", "HistGradientBoosting")
SEEDS = (0, 1, 2)
FEW_ROWS = (100, 300, 1000)


def _model(library, split):
    has_classes = split.has_classes
    if library == "CatBoost":
        return data.catboost_model(split.X, has_classes)
    if library == "HistGradientBoosting":
        estimator_class = (
            HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
        )
        return estimator_class(random_state=0)
    if library == "Mercer":
        return MercerClassifier() if has_classes else MercerRegressor()
    estimator = SVC(probability=True) if has_classes else SVR()
    return Tuned(estimator, fixed=["kernel"]) if library == "Tuned, RBF" else Tuned(estimator)


class Run(NamedTuple):
    """A fitted model, its test loss and its fit time."""

    model: Any
    """None for the trees."""
    loss: float
    seconds: float


def run(library, split, is_timed=True, **parameters):
    """Return a new ``Run`` of a library, with its default parameters but for these."""
    if library in TREES:
        split = split._replace(X=data.for_trees(split.X), X_test=data.for_trees(split.X_test))
    model = _model(library, split).set_params(**parameters)
    with warnings.catch_warnings(action="ignore"):
        fit, seconds = partial(model.fit, split.X, split.y), np.nan
        if is_timed:
            seconds = one_run(fit)
        else:
            fit()
        loss = data.loss_on_test_rows(model, split)
    return Run(None if library in TREES else model, loss, seconds)


def _timed_run(library, split):
    """Return a new, timed ``Run``, and cache it for the suites that need no timing."""
    return scratch.store((library, split.label), run(library, split))


def shared_run(library, split):
    """Return the cached ``Run`` of a library on a split, fitting it if there is none."""
    return scratch.load_or_compute(
        (library, split.label), partial(run, library, split, is_timed=False)
    )


def score_gap(model, split):
    """Return the validation score minus the test score, in standard errors of the difference."""
    sides = [
        (model.out_of_fold_, split.y[model.held_out_rows_]),
        (model.predict(split.X_test), split.y_test),
    ]
    variance = 0.0
    for predicted, actual in sides:
        if split.has_classes:
            terms = predicted == actual
        else:
            errors, deviations = (predicted - actual) ** 2, (actual - actual.mean()) ** 2
            terms = (errors - errors.mean() / deviations.mean() * deviations) / deviations.mean()
        variance += terms.var() / len(terms)
    return (model.validation_score_ - model.score(split.X_test, split.y_test)) / np.sqrt(variance)


def _prediction_seconds(model, X):
    many, one = X.sample(10_000, replace=True, random_state=0), X[:1]
    return best_time(lambda: model.predict(many), 0.2), best_time(lambda: model.predict(one), 0.05)


def _warm_up(folder):
    for name in ("insurance", "german_credit"):
        run("Mercer", data.shuffled_split(folder, name, 0, 600), is_timed=False)


def _measure_table(folder, name):
    runs = []
    for seed in SEEDS:
        split = data.shuffled_split(folder, name, seed)
        _, reference, their_seconds = _timed_run("CatBoost", split)
        model, loss, seconds = _timed_run("Mercer", split)
        trees = shared_run("HistGradientBoosting", split).loss / reference
        runs.append([reference, trees, loss / reference, their_seconds, seconds])
        runs[-1].append(score_gap(model, split))
    *positive, gaps = zip(*runs, strict=True)
    means = [geometric_mean(column) for column in positive]
    return [*means, max(gaps, key=abs), *_prediction_seconds(model, split.X_test)]


def tables(folder, only):
    yield (
        "|table|CatBoost's loss|HistGradientBoosting|Mercer|CatBoost fit s|Mercer fit s"
        "|10,000 rows, share of fit|one row, ms|validation less test, standard errors|"
    )
    yield "|-" * 9 + "|"
    _warm_up(folder)
    times = []
    for title, names in (("regressions", data.REGRESSIONS), ("classes", data.CLASSIFICATIONS)):
        ratios = []
        for name in (name for name in names if only in name):
            with logging_failure(name):
                loss, trees, ours, their_fit, fit, gap, many, one = _measure_table(folder, name)
                ratios.append((trees, ours))
                times.append((their_fit, fit))
                yield (
                    f"|{name}|{loss:.4g}|{trees:.3f}|{ours:.3f}|{their_fit:.2f}|{fit:.2f}"
                    f"|{many / fit:.2f}|{1e3 * one:.1f}|{gap:+.1f}|"
                )
        if ratios:
            trees, ours = map(geometric_mean, zip(*ratios, strict=True))
            yield f"|**{title}, geometric mean**||{trees:.3f}|**{ours:.3f}**||||||"
    if times:
        theirs, ours = map(median, zip(*times, strict=True))
        ratio = median(fit / their_fit for their_fit, fit in times)
        yield f"\nThe median fit takes {ours:.2f} s, {ours / theirs:.2f} times CatBoost's."
        yield f"The median of the tables' ratios is {ratio:.2f}."


def _ratio(library, splits):
    return geometric_mean(
        shared_run(library, each).loss / shared_run("CatBoost", each).loss for each in splits
    )


def _ratio_table(titles, ratios_of, folder, names, only):
    yield f"|table|{'|'.join(titles)}|\n{'|-' * (len(titles) + 1)}|"
    rows, chosen = [], [name for name in names if only in name]
    for name, ratios in parallel_results(partial(ratios_of, folder), chosen):
        rows.append(ratios)
        yield f"|{name}|{'|'.join(f'{ratio:.3f}' for ratio in ratios)}|"
    means = (f"**{geometric_mean(column):.3f}**" for column in zip(*rows, strict=True))
    yield f"|**geometric mean**|{'|'.join(means)}|"


def _few_rows_ratios(folder, name):
    return [
        _ratio("Mercer", [data.shuffled_split(folder, name, seed, size) for seed in SEEDS])
        for size in FEW_ROWS
    ]


def few_rows(folder, only):
    titles = [f"{size:,} rows" for size in FEW_ROWS]
    return _ratio_table(titles, _few_rows_ratios, folder, data.REGRESSIONS, only)


def _tuned_ratios(folder, name):
    return [_ratio("Tuned", [data.shuffled_split(folder, name, seed) for seed in SEEDS])]


def tuned(folder, only):
    return _ratio_table(["Tuned(SVR())"], _tuned_ratios, folder, data.REGRESSIONS, only)


def _one_split_ratios(libraries, split_of, folder, name):
    return [_ratio(library, [split_of(folder, name)]) for library in libraries]


def others(folder, only):
    libraries, names = ["Tuned, RBF", "Mercer"], data.OTHER_REGRESSIONS + data.OTHER_CLASSIFICATIONS
    ratios_of = partial(_one_split_ratios, libraries, partial(data.shuffled_split, seed=0))
    return _ratio_table(libraries, ratios_of, folder, names, only)


def series(folder, only):
    libraries = ["HistGradientBoosting", "Mercer"]
    ratios_of = partial(_one_split_ratios, libraries, data.chronological_split)
    return _ratio_table(libraries, ratios_of, folder, data.SERIES, only)


def _fit_generated(n_rows, pipe):
    X, y = datasets.tall(n_rows + 10_000)
    X = np.hstack([X, np.random.default_rng(1).standard_normal(X.shape)])
    MercerRegressor(max_time=2).fit(X[:6000], y[:6000])  # Enough rows for several leaves.
    split = data.Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], False, "generated")
    pipe.send((*run("Mercer", split)[1:], peak_bytes()))


def many_rows(folder, only):
    yield "|data|rows x columns|library|test RMSE|fit s|peak MB|\n|-|-|-|-|-|-|"
    if only in "flights":
        _warm_up(folder)
        split = data.shuffled_split(folder, "flights", 0, 100_000)
        for library in ("CatBoost", "Mercer"):
            _, loss, seconds = run(library, split)
            yield f"|flights|100,000 x 11|{library}|{loss:.4g}|{seconds:.1f}||"
    for n_rows in (100_000, 1_000_000) if only in "generated" else ():
        with isolated(_fit_generated, n_rows) as pipe:
            loss, seconds, peak = pipe.recv()
        yield f"|generated|{n_rows:,} x 20|Mercer|{loss:.4g}|{seconds:.1f}|{peak / 2**20:,.0f}|"


TABLES = {
    "accuracy": tables,
    "accuracy_few_rows": few_rows,
    "accuracy_others": others,
    "accuracy_series": series,
    "accuracy_many_rows": many_rows,
    "accuracy_tuned": tuned,
}
