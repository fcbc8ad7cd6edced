"""Error on raw tables, as a ratio to default CatBoost's."""

import time
import warnings
from statistics import geometric_mean, median

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks import accuracy_data as data
from benchmarks import datasets
from benchmarks.measure import best_time, isolated, peak_bytes
from mercer import SVC, SVR, MercerClassifier, MercerRegressor, Tuned

SEEDS = (0, 1, 2)


def _model(library, split):
    has_classes = split.has_classes
    if library == "CatBoost":
        return data.catboost_model(split.X, has_classes)
    if library == "HistGradientBoosting":
        kind = HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
        return kind(random_state=0)
    if library == "Mercer":
        return MercerClassifier() if has_classes else MercerRegressor()
    fixed = ["kernel"] if library == "Tuned, RBF" else []
    return Tuned(SVC(probability=True) if has_classes else SVR(), fixed=fixed)


def _run(library, split):
    """Return the fitted model, its test loss, and the seconds of the fit."""
    if library in ("CatBoost", "HistGradientBoosting"):
        split = split._replace(X=data.for_trees(split.X), X_test=data.for_trees(split.X_test))
    model = _model(library, split)
    with warnings.catch_warnings(action="ignore"):
        started = time.perf_counter()
        model.fit(split.X, split.y)
        seconds = time.perf_counter() - started
        return model, data.mean_loss(model, split.X_test, split.y_test, split.has_classes), seconds


def _score_gap(model, split):
    """Return the validation score less the test score, in standard errors of that difference."""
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
        _run("Mercer", data.shuffled_split(folder, name, 0, 600))


def _measure_table(folder, name):
    runs = []
    for seed in SEEDS:
        split = data.shuffled_split(folder, name, seed)
        _, reference, their_seconds = _run("CatBoost", split)
        model, loss, seconds = _run("Mercer", split)
        trees = _run("HistGradientBoosting", split)[1] / reference
        runs.append([reference, trees, loss / reference, their_seconds, seconds])
        runs[-1].append(_score_gap(model, split))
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
    return geometric_mean(_run(library, each)[1] / _run("CatBoost", each)[1] for each in splits)


def _ratio_table(titles, names, ratios_of):
    yield f"|table|{'|'.join(titles)}|\n{'|-' * (len(titles) + 1)}|"
    rows = []
    for name in names:
        rows.append(ratios_of(name))
        yield f"|{name}|{'|'.join(f'{ratio:.3f}' for ratio in rows[-1])}|"
    means = (f"**{geometric_mean(column):.3f}**" for column in zip(*rows, strict=True))
    yield f"|**geometric mean**|{'|'.join(means)}|"


def few_rows(folder, only):
    sizes = (100, 300, 1000)

    def ratios_of(name):
        return [
            _ratio("Mercer", [data.shuffled_split(folder, name, seed, size) for seed in SEEDS])
            for size in sizes
        ]

    names = [name for name in data.REGRESSIONS if only in name]
    yield from _ratio_table([f"{size:,} rows" for size in sizes], names, ratios_of)


def tuned(folder, only):
    def ratios_of(name):
        return [_ratio("Tuned", [data.shuffled_split(folder, name, seed) for seed in SEEDS])]

    names = [name for name in data.REGRESSIONS if only in name]
    yield from _ratio_table(["Tuned(SVR())"], names, ratios_of)


def _side_by_side(libraries, names, split_of):
    def ratios_of(name):
        split = split_of(name)
        reference = _run("CatBoost", split)[1]
        return [_run(library, split)[1] / reference for library in libraries]

    return _ratio_table(libraries, names, ratios_of)


def others(folder, only):
    names = [name for name in data.OTHER_REGRESSIONS + data.OTHER_CLASSIFICATIONS if only in name]
    libraries = ["Tuned, RBF", "Mercer"]
    yield from _side_by_side(libraries, names, lambda name: data.shuffled_split(folder, name, 0))


def series(folder, only):
    names = [name for name in data.SERIES if only in name]
    libraries = ["HistGradientBoosting", "Mercer"]
    yield from _side_by_side(libraries, names, lambda name: data.later_split(folder, name))


def _fit_generated(n_rows, pipe):
    X, y = datasets.tall(n_rows + 10_000)
    X = np.hstack([X, np.random.default_rng(1).standard_normal(X.shape)])
    MercerRegressor().fit(X[:600], y[:600])
    split = data.Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], False)
    pipe.send((*_run("Mercer", split)[1:], peak_bytes()))


def many_rows(folder, only):
    yield "|data|rows x columns|library|test RMSE|fit s|peak MB|\n|-|-|-|-|-|-|"
    if only in "flights":
        _warm_up(folder)
        split = data.shuffled_split(folder, "flights", 0, 100_000)
        for library in ("CatBoost", "Mercer"):
            _, loss, seconds = _run(library, split)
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
