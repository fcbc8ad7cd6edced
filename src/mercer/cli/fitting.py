"""The commands that fit to a file: ``fit`` and ``compare``."""

import ast
import sys
import time
import warnings
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer_names
from sklearn.model_selection import KFold, StratifiedKFold

from mercer import estimators
from mercer.cli import summary
from mercer.cli.arguments import MODELS, UsageError
from mercer.cli.printing import say, show
from mercer.cli.sources import choices_of, cluster_of, read_options, rereadable
from mercer.io.files import check_destination
from mercer.io.models import parts_of, save
from mercer.io.tables.cluster_datasets import read_on_cluster
from mercer.io.tables.datasets import Dataset, read_dataset
from mercer.io.tables.reading import format_of
from mercer.runtime.partitions import take
from mercer.solvers.folds import stratified_folds
from mercer.tuning.prepared import Prepared, Recipe, take_rows
from mercer.tuning.scoring import method_read_by
from mercer.tuning.tuned import Tuned

_FEWEST_TO_COMPARE = 20


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None, "inf": np.inf}
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return words.get(text.lower(), text)


def _estimator(name: str, settings: list[str]) -> tuple[Any, list[str]]:
    """Return the estimator with the user's parameters, and their names."""
    estimator = getattr(estimators, MODELS[name])()
    known, given = {key.lower(): key for key in estimator.get_params()}, {}
    for key, _, text in (setting.partition("=") for setting in settings):
        if (word := key.strip().lower().replace("-", "_")) not in known:
            raise UsageError(
                f"{name} has no parameter {key!r}. It has {', '.join(known.values())}."
            )
        given[known[word]] = _value(text.strip())
    defaults = {"kernel": "rbf", "probability": True, "pocket": True}
    estimator.set_params(**{key: defaults[key] for key in defaults if key in known} | given)
    try:
        estimator.check_parameters()
    except ValueError as error:
        raise UsageError(str(error)) from None
    return estimator, list(given)


def _tuned(estimator: Any, fixed: list[str], options: Namespace) -> Tuned:
    if options.scoring and options.scoring not in get_scorer_names():
        raise UsageError(f"--scoring must be one of {', '.join(get_scorer_names())}.")
    folds = StratifiedKFold if is_classifier(estimator) else KFold
    return Tuned(
        estimator,
        cv=options.cv and folds(options.cv, shuffle=True, random_state=options.seed),
        scoring=options.scoring,
        scale=not options.no_scale,
        max_time=options.max_time,
        fixed=fixed,
        missing_values=options.missing,
        day_first=options.day_first,
        n_jobs=options.jobs,
        verbose=not options.quiet and sys.stderr.isatty(),
        random_state=options.seed,
    )


def _read(options: Namespace, names: list[str]) -> Dataset:
    kinds = {
        getattr(estimators, MODELS[name])().__sklearn_tags__().estimator_type for name in names
    }
    if len(kinds) > 1:
        raise UsageError("The models must be all regressors, or all classifiers.")
    kind = kinds.pop() if kinds else None
    choices = choices_of(options, {"classifier": True, "regressor": False}.get(kind or ""))
    with rereadable(options.data) as path:
        if vars(options).get("scheduler") and format_of(path, read_options(options)) == "parquet":
            data = read_on_cluster(path, choices)
        else:
            data = read_dataset(path, read_options(options), choices, kind != "outlier_detector")
    options.missing = data.missing
    return data


def _baseline(model: Tuned, y_train: Any, y_test: Any) -> float:
    guess = DummyClassifier() if is_classifier(model) else DummyRegressor()
    guess.fit(np.zeros(len(y_train)), y_train)
    with warnings.catch_warnings(action="ignore"):
        return float(model.scorer_(guess, np.zeros(len(y_test)), y_test))


def _summary(model: Any, data: Dataset, why: str) -> dict[str, Any]:
    result: dict[str, Any] = summary.describe(model) | {"why": why, "notes": data.notes}
    result["rows"] = {"read": data.n_rows, "used": data.n_used}
    uses = result["columns"] | {name: f"left out: {why}" for name, why in data.left_out.items()}
    uses |= dict.fromkeys(result["targets"], "the target")
    result["columns"] = {name: uses[name] for name in data.origin.columns} | uses
    if isinstance(model, Tuned):
        y = take(data.y, model.held_out_rows_)
        result["baseline_score"] = _baseline(model, y, y)
        if is_regressor(model):
            result |= summary.errors(y, model.out_of_fold_, y.mean(axis=0))
    return result


def fit(options: Namespace) -> None:
    """Tune a model, save it, and say what was done."""
    outputs = [path for path in (options.output, options.report) if path]
    for index, path in enumerate(outputs):
        check_destination(path, options.data, *outputs[:index])
    if Path(options.output or "").suffix.lower() in (".onnx", ".libsvm", ".liblinear"):
        raise UsageError("fit writes a .mercer file. Convert that with mercer export.")
    if options.scheduler and options.model == "one-class-svm":
        raise UsageError("one-class-svm has no n_centers, so it cannot be fitted on a cluster.")
    with cluster_of(options):
        _fit(options)


def _fit(options: Namespace) -> None:
    data = _read(options, [options.model] * bool(options.model))
    name = options.model or ("svc" if data.why_classes else "svr")
    estimator, fixed = _estimator(name, options.set)
    why = "" if options.model else data.why_classes or "the target is numeric"
    if not options.quiet:
        say(f"Fitting {MODELS[name]} to {data.n_used:,} rows{f', since {why}' * bool(why)}...")
    model: Any
    if name == "one-class-svm":  # Without a target there is no score to tune by.
        recipe = Recipe(not options.no_scale, tuple(options.missing), options.day_first)
        model = Prepared(estimator.set_params(n_jobs=options.jobs), recipe).fit(data.X, data.y)
    else:
        model = _tuned(estimator, fixed, options).fit(data.X, data.y).set_params(verbose=False)
    model.origin_ = data.origin
    if options.output:
        save(model, options.output)
    else:
        data.notes.append("The model was not saved. Add -o MODEL.mercer to keep it.")
    result = _summary(model, data, why)
    if options.report:
        from mercer.reports.page import write_page

        title = f"{result['model']} on {Path(options.data).name}"
        write_page(options.report, title, summary.sections(result), model, data.X, data.y)
    show(result, summary.sections(result), options.json)


def _contender(name: str, train: tuple[Any, Any], test: tuple[Any, Any], options: Namespace) -> Any:
    # Probabilities multiply the cost of a fit, and the default score does not read them.
    estimator, _ = _estimator(name, [])
    if "probability" in estimator.get_params():
        estimator.set_params(probability=bool(options.scoring))
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model = _tuned(estimator, [], options).fit(*train)
    tuning_seconds, timings = time.perf_counter() - started, []
    for _ in range(2):  # The first call may load compiled code.
        started = time.perf_counter()
        model.predict(test[0])
        timings.append(time.perf_counter() - started)
    return {
        "model": name,
        "score": model.score(*test),
        "baseline_score": _baseline(model, train[1], test[1]),
        "support_vectors": summary.describe(model).get("support_vectors"),
        "fit_seconds": parts_of(model)[0].report_.seconds,
        "predict_seconds": min(timings),
        "tuning_seconds": tuning_seconds,
        "converged": model.report_.converged,
        "parameters": model.best_params_,
    }


def compare(options: Namespace) -> None:
    """Tune each suitable model on four fifths of the rows, and rank them on the rest."""
    if "one-class-svm" in (options.model or []):
        raise UsageError("one-class-svm has no target to be scored on.")
    data = _read(options, options.model or [])
    if len(data.y) < _FEWEST_TO_COMPARE:
        raise ValueError(f"Comparing needs {_FEWEST_TO_COMPARE} rows, and there are {len(data.y)}.")
    regressors = ["ridge", "linear-svr", "svr", "kernel-ridge", "lssvr"]
    classifiers = ["logistic", "linear-svc", "ridge-classifier", "svc", "lssvc", "kernel-logistic"]
    strata = (
        np.unique(data.y, return_inverse=True)[1] if data.why_classes else np.zeros(len(data.y))
    )
    held_out = stratified_folds(strata, np.random.default_rng(options.seed).random(len(strata)))[-1]
    splits = np.delete(np.arange(len(strata)), held_out), np.sort(held_out)
    train, test = ((take_rows(data.X, rows), data.y[rows]) for rows in splits)
    results = []
    for name in options.model or (classifiers if data.why_classes else regressors):
        tuned = _tuned(_estimator(name, [])[0], [], options)
        try:
            method_read_by(tuned.resolve_scorer(), tuned.estimator)
        except ValueError:
            continue
        if not options.quiet:
            say(f"Tuning {name}...")
        results.append(_contender(name, train, test, options))
    if not results:
        raise UsageError(f"--scoring {options.scoring} needs a classifier with probabilities.")
    results.sort(key=lambda result: -result["score"])
    scoring = options.scoring or ("accuracy" if data.why_classes else "r2")
    rows = [["model", scoring, "support vectors", "fit s", "predict s", "tuning s"]]
    for each in results:
        seconds = (f"{each[f'{step}_seconds']:.3f}" for step in ("fit", "predict", "tuning"))
        name = each["model"] + " (stopped short)" * (not each["converged"])
        vectors = "-" if each["support_vectors"] is None else f"{each['support_vectors']:,}"
        rows.append([name, summary.number(each["score"]), vectors, *seconds])
    baseline = [each.pop("baseline_score") for each in results][0]  # noqa: RUF015
    rows.append(["(baseline)", summary.number(baseline), *[""] * 4])
    notes = data.notes + [f"{name} is left out: {why}." for name, why in data.left_out.items()]
    parts = [(f"Tuned on {len(train[1]):,} rows, scored on {len(test[1]):,} others", rows)]
    parts += [("Notes", [[note] for note in notes])] * bool(notes)
    result = {"scoring": scoring, "baseline_score": baseline, "models": results, "notes": notes}
    show(result, parts, options.json)
