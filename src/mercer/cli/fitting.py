"""The command ``fit``, and the steps that ``compare`` shares with it."""

import ast
import sys
import warnings
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names
from sklearn.utils import get_tags

import mercer
from mercer.cli.arguments import ALL_MODELS, DEFAULT_MODELS, UsageError
from mercer.cli.printing import say, show
from mercer.cli.sources import choices_of, cluster_of, read_options, rereadable
from mercer.inspection import summary
from mercer.io.files import check_destination
from mercer.io.models import TRAINING_ROWS, TrainingRowsWarning, holds_training_rows, parts_of, save
from mercer.io.tables.cluster_datasets import read_on_cluster
from mercer.io.tables.datasets import FileData, read_file_data
from mercer.io.tables.names import find_column
from mercer.io.tables.reading import format_of
from mercer.table_models.novelty_detector import fit_novelty_detector
from mercer.table_models.table_model import TableModel, TableWarning
from mercer.table_models.tuned import Tuned
from mercer.tables.preprocessor import ReadingConfig

_NOVEL_SHARE = 0.05
_SEARCH_OPTIONS = ("set", "no_scale")
_REGRESSOR_OPTIONS = ("loss", "power", "exposure")
_DEFAULT_MODEL_OPTIONS = ("increasing", "decreasing", "compact")


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None, "inf": np.inf}
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return words.get(text.lower(), text)


def _class_named(name: str) -> Any:
    return getattr(mercer, ALL_MODELS[name])


def estimator_named(name: str, settings: list[str]) -> tuple[Any, list[str]]:
    """Return the estimator with the user's parameters, and their names."""
    estimator = _class_named(name)()
    known = {key.lower(): key for key in estimator.get_params()}
    given = {}
    for key, _, text in (setting.partition("=") for setting in settings):
        if (word := key.strip().lower().replace("-", "_")) not in known:
            raise UsageError(
                f"{name} has no parameter {key!r}. It has {', '.join(known.values())}."
            )
        given[known[word]] = _value(text.strip())
    defaults: dict[str, Any] = {"kernel": "rbf", "probability": True, "pocket": True}
    if name == "one-class-svm":
        defaults["nu"] = _NOVEL_SHARE
    estimator.set_params(**{key: defaults[key] for key in defaults if key in known} | given)
    try:
        estimator.check_parameters()
    except ValueError as error:
        raise UsageError(str(error)) from None
    return estimator, list(given)


def check_scoring(options: Namespace) -> None:
    """Refuse a scorer that scikit-learn does not have."""
    if options.scoring and options.scoring not in get_scorer_names():
        raise UsageError(f"--scoring must be one of {', '.join(get_scorer_names())}.")


def _table_parameters(options: Namespace) -> dict[str, Any]:
    return {
        "cv": options.cv,
        "scoring": options.scoring,
        "max_time": options.max_time,
        "clean": options.clean,
        "missing_values": options.missing,
        "day_first": options.day_first,
        "shuffle": options.shuffle,
        "n_jobs": options.jobs,
        "verbose": not options.quiet and sys.stderr.isatty(),
        "random_state": options.seed,
    }


def default_model(name: str, options: Namespace) -> TableModel:
    """Return a default model, with the options that it takes."""
    return _class_named(name)(**_table_parameters(options))


def tuned_by(estimator: Any, fixed: list[str], options: Namespace) -> Tuned:
    """Return the search that the options ask for."""
    return Tuned(
        estimator,
        scale=not options.no_scale,
        fixed=fixed,
        **_table_parameters(options),
    )


def read_for(options: Namespace, names: list[str]) -> FileData:
    """Read the data as the models so named need them."""
    kinds = {get_tags(_class_named(name)()).estimator_type for name in names}
    if len(kinds) > 1:
        raise UsageError("The models must be all regressors, or all classifiers.")
    kind = kinds.pop() if kinds else None
    choices = choices_of(options, {"classifier": True, "regressor": False}.get(kind or ""))
    with rereadable(options.data) as path:
        if vars(options).get("scheduler") and format_of(path, read_options(options)) == "parquet":
            return read_on_cluster(path, choices)
        return read_file_data(path, read_options(options), choices, kind != "outlier_detector")


def _given_flags(options: Namespace, names: tuple[str, ...]) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in names if getattr(options, name)]


def _choose_model(data: FileData, options: Namespace) -> tuple[str, str]:
    """Return a model's name, and the reason for it."""
    why = data.why_classes or "the target is numeric"
    if _given_flags(options, _SEARCH_OPTIONS):
        return "svc" if data.why_classes else "svr", why
    return "mercer-classifier" if data.why_classes else "mercer-regressor", why


def _check_default_model_options(options: Namespace) -> None:
    """Refuse the default model's options for another model. A loss chooses the regressor."""
    of_regressor = _given_flags(options, _REGRESSOR_OPTIONS)
    flags = of_regressor + _given_flags(options, _DEFAULT_MODEL_OPTIONS)
    models = ["mercer-regressor"] if of_regressor else DEFAULT_MODELS
    if flags and (options.model not in (None, *models) or _given_flags(options, _SEARCH_OPTIONS)):
        raise UsageError(f"{flags[0]} needs {' or '.join(models)}, without --set or --no-scale.")
    if options.power and options.loss != "tweedie":
        raise UsageError("--power needs --loss tweedie.")
    if options.exposure and options.loss in (None, "squared_error"):
        raise UsageError("--exposure needs --loss poisson, gamma or tweedie.")
    if of_regressor:
        options.model = "mercer-regressor"


def _default_model_parameters(options: Namespace, data: FileData) -> dict[str, Any]:
    """Return the parameters that were given, with each column under the file's name for it."""

    def named(column: str) -> str:
        name = find_column(column, list(data.origin.columns))
        if name not in data.X.columns:
            raise UsageError(f"Column {name!r} is not among those that the model is fitted to.")
        return name

    increasing, decreasing = (
        {*map(named, each)} for each in (options.increasing, options.decreasing)
    )
    if both := increasing & decreasing:
        raise UsageError(f"Column {min(both)!r} cannot be both --increasing and --decreasing.")
    directions = {name: 1 if name in increasing else -1 for name in sorted(increasing | decreasing)}
    given = {
        "loss": options.loss,
        "power": options.power,
        "exposure": options.exposure and named(options.exposure),
        "monotonic_cst": directions,
    }
    return {name: value for name, value in given.items() if value}


def fit(options: Namespace) -> None:
    """Fit a model, save it, and say what was done."""
    check_scoring(options)
    if options.model in DEFAULT_MODELS and (flags := _given_flags(options, _SEARCH_OPTIONS)):
        raise UsageError(
            f"{options.model} has nothing to tune, so it takes no {' or '.join(flags)}."
        )
    _check_default_model_options(options)
    outputs = [path for path in (options.output, options.report) if path]
    for index, path in enumerate(outputs):
        check_destination(path, options.data, *outputs[:index])
    if Path(options.output or "").suffix.lower() in (".onnx", ".libsvm", ".liblinear"):
        raise UsageError("fit writes a .mercer file. Convert that with mercer export.")
    if options.scheduler and options.model == "one-class-svm":
        raise UsageError("one-class-svm has no n_centers, so it cannot be fitted on a cluster.")
    if options.threshold is not None and options.model == "one-class-svm":
        raise UsageError("one-class-svm has no threshold. Choose its share with --set nu=SHARE.")
    with cluster_of(options):
        _fit(options)


def _novelty_detector(estimator: Any, fixed: list[str], data: FileData, options: Namespace) -> Any:
    missing = tuple(options.missing)
    config = ReadingConfig(not options.no_scale, missing, options.day_first, clean=options.clean)
    estimator.set_params(n_jobs=options.jobs)
    return fit_novelty_detector(estimator, data.X, config, tunes_gamma="gamma" not in fixed)


def _table_model(name: str, data: FileData, options: Namespace) -> TableModel:
    if name in DEFAULT_MODELS:
        model = default_model(name, options).set_params(**_default_model_parameters(options, data))
    else:
        model = tuned_by(*estimator_named(name, options.set), options)
    if options.threshold is not None:
        if not hasattr(model, "predict_proba"):
            raise UsageError(f"--threshold needs a classifier with probabilities, unlike {name}.")
        model.set_params(threshold=options.threshold)
    for warning in model.fit_quietly(**data.fit_arguments):
        if not isinstance(warning, TableWarning):  # The summary is the place for those.
            warnings.warn(warning, stacklevel=1)
    return model.set_params(verbose=False)


def _fit(options: Namespace) -> None:
    data = read_for(options, [options.model] if options.model else [])
    name, why = (options.model, "") if options.model else _choose_model(data, options)
    if not options.model and (flags := _given_flags(options, _SEARCH_OPTIONS)):
        data.notes.append(
            f"{ALL_MODELS[name]} was tuned because of {' and '.join(flags)}. The default model "
            "has nothing to tune, and is often more accurate."
        )
    if not options.quiet:
        since = f", since {why}" if why else ""
        say(f"Fitting {ALL_MODELS[name]} to {data.n_used:,} rows{since}...")
    if name == "one-class-svm":
        model = _novelty_detector(*estimator_named(name, options.set), data, options)
    else:
        model = _table_model(name, data, options)
        model.target_columns_ = data.origin.targets
    model.notes_ = list(dict.fromkeys(data.notes + model.notes_))
    model.origin_ = data.origin
    rows = {"read": data.n_rows, "used": data.n_used}
    of_file = {"why": why, "rows": rows, "left_out": data.left_out}
    model._fit_summary = getattr(model, "_fit_summary", {}) | of_file
    final = model
    if options.compact:
        with warnings.catch_warnings(action="ignore", category=TableWarning):  # It is a note too.
            final = model.compact()
    result = summary.describe(final, *parts_of(final))
    result["notes"] = list(dict.fromkeys(model.notes_ + final.notes_))
    if options.output:
        with warnings.catch_warnings(action="ignore", category=TrainingRowsWarning):
            save(final, options.output)
    sections = summary.sections(result)
    if options.report:
        from mercer.reports.page import write_page

        source = "standard input" if options.data == "-" else Path(options.data).name
        write_page(options.report, model, data, source, result["notes"], sections)
    if not options.output:
        result["notes"].append("The model was not saved. Add -o MODEL.mercer to keep it.")
    show(result, sections + summary.note_sections(result["notes"]), options.json)
    if options.output and holds_training_rows(final) and not options.quiet:
        remedy = " Add --compact to leave them out." if name in DEFAULT_MODELS else ""
        say(TRAINING_ROWS.format(options.output) + remedy)
