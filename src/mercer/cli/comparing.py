"""The command ``compare``."""

import time
from argparse import Namespace
from contextlib import suppress
from typing import Any

from mercer.cli.arguments import DEFAULT_MODELS, UsageError
from mercer.cli.fitting import (
    check_scoring,
    default_model,
    estimator_named,
    read_for,
    tuned_by,
)
from mercer.cli.printing import say, show
from mercer.inspection import summary
from mercer.inspection.scores import baseline_score
from mercer.inspection.sections import Section, number
from mercer.io.models import parts_of
from mercer.io.tables.datasets import FileData
from mercer.runtime.arrays import Indices
from mercer.search.scoring import method_read_by, scorer_for
from mercer.table_models.table_model import TableModel
from mercer.tables.folds import last_fifth
from mercer.tables.wrapped import take_rows

_MIN_ROWS = 20
_REGRESSORS = ["mercer-regressor", "ridge", "linear-svr", "svr", "kernel-ridge", "lssvr"]
_CLASSIFIERS = [
    "mercer-classifier",
    "logistic",
    "linear-svc",
    "ridge-classifier",
    "svc",
    "lssvc",
    "kernel-logistic",
]


def _candidate(name: str, options: Namespace) -> TableModel:
    if name in DEFAULT_MODELS:
        return default_model(name, options)
    estimator, _ = estimator_named(name, [])
    # Probabilities multiply the cost of a fit, and the default score does not read them.
    if "probability" in estimator.get_params():
        estimator.set_params(probability=bool(options.scoring))
    return tuned_by(estimator, [], options)


def _candidates(names: list[str], options: Namespace) -> dict[str, TableModel]:
    """Return those of the models that the scorer can score."""
    models: dict[str, TableModel] = {}
    for name in names:
        model = _candidate(name, options)
        with suppress(ValueError):
            method_read_by(scorer_for(options.scoring, model), model)
            models[name] = model
    if not models:
        raise UsageError(f"--scoring {options.scoring} needs a classifier with probabilities.")
    return models


def _result(model: TableModel, data: FileData, train: Indices, test: Indices) -> dict[str, Any]:
    """Fit to the ``train`` rows of the dataset, and score on the ``test`` rows of the data."""
    started = time.perf_counter()
    model.fit_quietly(**data.fit_arguments, rows=train)
    tuning_seconds = time.perf_counter() - started
    X_test = take_rows(data.X, test)
    timings = []
    for _ in range(2):  # The first call may load compiled code.
        started = time.perf_counter()
        model.predict(X_test)
        timings.append(time.perf_counter() - started)
    support = getattr(parts_of(model)[0].model_, "support", None)
    return {
        "score": model.resolve_scorer()(model, X_test, data.y[test]),
        "support_vectors": None if support is None else len(support),
        "fit_seconds": model.report_.seconds,
        "predict_seconds": min(timings),
        "tuning_seconds": tuning_seconds,
        "converged": model.report_.converged,
        "parameters": getattr(model, "best_params_", {}),
    }


def _row(result: dict[str, Any]) -> list[str]:
    name = result["model"] if result["converged"] else f"{result['model']} (stopped short)"
    vectors = "-" if result["support_vectors"] is None else f"{result['support_vectors']:,}"
    seconds = (f"{result[f'{step}_seconds']:.3f}" for step in ("fit", "predict", "tuning"))
    return [name, number(result["score"]), vectors, *seconds]


def compare(options: Namespace) -> None:
    """Tune each suitable model on four fifths of the rows, and rank them on the rest."""
    check_scoring(options)
    if "one-class-svm" in (options.model or []):
        raise UsageError("one-class-svm has no target to be scored on.")
    data = read_for(options, options.model or [])
    if data.n_used < _MIN_ROWS:
        raise ValueError(f"Comparing needs {_MIN_ROWS} rows, and there are {data.n_used}.")
    models = _candidates(
        options.model or (_CLASSIFIERS if data.why_classes else _REGRESSORS), options
    )
    first = next(iter(models.values()))
    dataset = first.read(**data.fit_arguments)
    train, held_out = last_fifth(dataset)
    test = dataset.positions[held_out]
    notes = data.notes + dataset.notes
    results: list[dict[str, Any]] = []
    for name, model in models.items():
        if not options.quiet:
            say(f"Fitting {name}...")
        results.append({"model": name} | _result(model, data, train, test))
        notes += [f"{name}: {note}" for note in model.notes_ if note not in dataset.notes]
    results.sort(key=lambda result: -result["score"])
    scoring = options.scoring or ("accuracy" if data.why_classes else "r2")
    baseline = baseline_score(first, first.resolve_scorer(), dataset.y[train], data.y[test])
    rows = [
        ["model", scoring, "support vectors", "fit s", "predict s", "tuning s"],
        *map(_row, results),
        ["(baseline)", number(baseline), "", "", "", ""],
    ]
    validation = dataset.dependence.validation_scheme.describe()
    heading = f"Tuned on {len(train):,} rows, scored on {len(test):,} others ({validation})"
    parts: list[Section] = [(heading, rows), *summary.note_sections(notes)]
    result = {"scoring": scoring, "validation": validation, "baseline_score": baseline}
    show(result | {"models": results, "notes": notes}, parts, options.json)
