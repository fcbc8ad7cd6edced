"""The commands and their options. It imports nothing heavy, so that --help is immediate."""

import argparse
import codecs
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import mercer

MODELS = {
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "kernel-ridge": "KernelRidge",
    "lssvr": "LSSVR",
    "linear-svr": "LinearSVR",
    "ridge": "Ridge",
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "lssvc": "LSSVC",
    "kernel-logistic": "KernelLogisticRegression",
    "linear-svc": "LinearSVC",
    "logistic": "LogisticRegression",
    "ridge-classifier": "RidgeClassifier",
    "perceptron": "Perceptron",
    "one-class-svm": "OneClassSVM",
}
DEFAULT_MODELS = {"mercer-regressor": "MercerRegressor", "mercer-classifier": "MercerClassifier"}
ALL_MODELS = DEFAULT_MODELS | MODELS
THRESHOLD_SCORES = (
    *("f1", "f2", "f0.5", "f1_macro", "jaccard"),
    *("balanced_accuracy", "accuracy", "matthews_corrcoef"),
)


_NewCommand = Callable[..., argparse.ArgumentParser]


class Tool(NamedTuple):
    """A command that reads its own flags."""

    handler: str
    help: str


TOOLS = {
    "svm-train": Tool("libsvm.svm_train.svm_train", "train as LIBSVM's program does"),
    "svm-predict": Tool("libsvm.foreign_predict.svm_predict", "predict as LIBSVM's program does"),
    "svm-scale": Tool("libsvm.svm_scale.svm_scale", "scale as LIBSVM's program does"),
    "liblinear-train": Tool(
        "libsvm.liblinear_train.liblinear_train", "train as LIBLINEAR's program does"
    ),
    "liblinear-predict": Tool(
        "libsvm.foreign_predict.liblinear_predict", "predict as LIBLINEAR's program does"
    ),
}


class UsageError(ValueError):
    """The command line itself is wrong."""


def _checked(convert: Callable[[str], Any], accepts: Callable[[Any], Any], words: str) -> Any:
    def parse(text: str) -> Any:
        try:
            if accepts(value := convert(text)):
                return value
        except (ValueError, LookupError):
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {words}")

    return parse


_SHARE = _checked(float, lambda value: 0 < value < 1, "a share between 0 and 1, such as 0.9")


def _model_name(text: str) -> str:
    spellings = {
        word.lower().replace("-", ""): key
        for key, class_name in ALL_MODELS.items()
        for word in (key, class_name)
    }
    return spellings.get(text.lower().replace("-", "").replace("_", ""), text)


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}.get(text, text)


def _threshold(text: str) -> str | float:
    return text if text in THRESHOLD_SCORES else float(text)


def _at_least(least: int) -> Any:
    return _checked(int, lambda value: least <= value < 2**31, f"a whole number from {least}")


def _add_data(parser: argparse.ArgumentParser, is_training: bool) -> None:
    parser.add_argument(
        "data", help="a table, LIBSVM text or a folder of Parquet files; - for stdin"
    )
    columns = parser.add_argument_group("columns (by name, by position from 1, or first or last)")
    repeated = {
        ("-t", "--target"): "the column to predict; repeat it for many numeric targets",
        ("--ignore",): "leave this column out",
    }
    if is_training:
        repeated["--categorical",] = "read this column as categories"
        repeated["--keep",] = "use this column even if it looks like an identifier"
    for flags, words in repeated.items():
        columns.add_argument(*flags, action="append", default=[], metavar="COLUMN", help=words)
    add = parser.add_argument_group("reading (each is worked out unless it is given)").add_argument
    add(
        "--missing",
        action="append",
        default=[],
        metavar="CELL",
        help="a word or number for no value",
    )
    if is_training:
        words = "keep totals, identifiers, outliers and codes such as -999, and set no bounds"
        add("--no-clean", "--literal", action="store_false", dest="clean", help=words)
    add("--day-first", action="store_true", default=None, help="01/02/2024 is 1 February")
    add("--month-first", action="store_false", dest="day_first", help="01/02/2024 is 2 January")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    is_one = _checked(
        _separator, lambda text: len(text) == 1 and text not in '"\r\n', "one character"
    )
    add("--separator", type=is_one, metavar="MARK", help="one character, tab or space")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the columns have names")
    add("--pad-rows", action="store_true", help="a short row lacks only its last cells")
    add("--skip-rows", type=_at_least(0), metavar="N", help="the lines above the table")
    add("--last-line", type=_at_least(1), metavar="N", help="the line at which the table ends")
    add("--sheet", help="the sheet of a workbook")
    is_text = _checked(
        str, lambda name: codecs.lookup(name) and "".encode(name) is not None, "an encoding"
    )
    add("--encoding", type=is_text, help="of text that is not UTF-8, such as cp1252")
    add("--format", choices=["text", "libsvm", "excel", "parquet"])


def _add_search(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the search")
    add = group.add_argument
    add("--cv", type=_at_least(2), metavar="FOLDS", help="the number of folds")
    add("--groups", metavar="COLUMN", help="keep rows that share this column's value in one fold")
    order = group.add_mutually_exclusive_group().add_argument
    order("--time", metavar="COLUMN", help="validate on later periods of these dates or numbers")
    order("--shuffle", action="store_true", help="shuffle the folds even if rows are in time order")
    add("--scoring", metavar="NAME", help="a scikit-learn scorer; by default r2 or accuracy")
    seconds = _checked(float, lambda value: 0 < value < math.inf, "a number of seconds")
    add("--max-time", type=seconds, metavar="SECONDS", help="end each search after this long")
    add("--no-scale", action="store_true", help="do not standardise")
    add("--seed", type=_at_least(0), default=0, help="of the folds and samples")


def _add_default_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the default model").add_argument
    words = "poisson for counts, gamma for positive amounts, tweedie for amounts with zeros"
    add("--loss", choices=["squared_error", "poisson", "gamma", "tweedie"], help=words)
    power = _checked(float, lambda value: 1 <= value <= 2, "a number from 1 to 2")
    add("--power", type=power, help="of the tweedie loss; by default 1.5")
    words = "predict in proportion to this column, with one of those three losses"
    add("--exposure", metavar="COLUMN", help=words)
    for flag, verb in (("--increasing", "fall"), ("--decreasing", "rise")):
        words = f"the prediction may never {verb} as this column rises; repeat it for others"
        add(flag, action="append", default=[], metavar="COLUMN", help=words)
    words = "keep a smaller and quicker model, which holds no training rows"
    add("--compact", action="store_true", help=words)


def _add_model(parser: argparse.ArgumentParser, words: str, action: str = "store") -> None:
    parser.add_argument(
        "-m",
        "--model",
        action=action,
        type=_model_name,
        choices=ALL_MODELS,
        metavar="NAME",
        help=words,
    )


def _add_scheduler(parser: argparse.ArgumentParser) -> None:
    words = "of a Dask cluster, whose workers then read Parquet data themselves"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=words)


def _add_coverage(parser: argparse.ArgumentParser, of_interval: str, of_set: str) -> None:
    parser.add_argument("--interval", type=_SHARE, metavar="COVERAGE", help=of_interval)
    parser.add_argument("--set", type=_SHARE, metavar="COVERAGE", help=of_set)
    parser.add_argument("--by-class", action="store_true", help="sets cover each class")
    words = "set the intervals, quantiles or sets by this file's rows and targets"
    parser.add_argument("--calibrate", metavar="DATA", help=words)


def _add_fit(command: _NewCommand) -> None:
    fit = command("fit", "fitting.fit", "fit a model to a table, and save it", "json", "jobs")
    _add_data(fit, is_training=True)
    fit.add_argument("-o", "--output", metavar="MODEL", help="the .mercer file to write")
    words = (
        f"{', '.join(ALL_MODELS)}. By default mercer-classifier for a text or two-valued target, "
        "else mercer-regressor; with --set or --no-scale, svc or svr"
    )
    _add_model(fit, words)
    setting = _checked(str, lambda text: "=" in text, "NAME=VALUE")
    words = "fix a parameter, such as C=10 or kernel=poly"
    fit.add_argument(
        "--set", action="append", default=[], type=setting, metavar="NAME=VALUE", help=words
    )
    words = f"a probability, or one of {', '.join(THRESHOLD_SCORES)}"
    fit.add_argument(
        "--threshold",
        type=_checked(_threshold, lambda value: value in THRESHOLD_SCORES or 0 < value < 1, words),
        metavar="SCORE",
        help=f"with two classes, predict the rare one from the best probability for this: {words}",
    )
    fit.add_argument("--report", metavar="PAGE", help="write an HTML page with plots")
    _add_default_model(fit)
    _add_search(fit)
    _add_scheduler(fit)


def _add_predict(command: _NewCommand) -> None:
    predict = command("predict", "predicting.predict", "write predictions as CSV", "model", "jobs")
    _add_data(predict, is_training=False)
    predict.add_argument("-o", "--output", metavar="CSV", help="by default, standard output")
    words = "copy this column to the output"
    predict.add_argument("--copy", action="append", default=[], metavar="COLUMN", help=words)
    _add_scheduler(predict)
    _add_coverage(predict, "add lower and upper", "add a set of likely classes")
    words = "add these quantiles of the target"
    predict.add_argument("--quantiles", type=_SHARE, nargs="+", default=[], metavar="Q", help=words)
    words = "add a column that marks rows unlike the training data"
    predict.add_argument("--unfamiliar", action="store_true", help=words)
    words = "add the N columns that move each row's prediction most, and how far"
    predict.add_argument("--explain", type=_at_least(1), metavar="N", help=words)


def _add_evaluate(command: _NewCommand) -> None:
    words = "score a model on a file"
    evaluate = command("evaluate", "evaluating.evaluate", words, "model", "json", "jobs")
    _add_data(evaluate, is_training=False)
    _add_coverage(evaluate, "check the intervals", "check the sets")


def _add_inspect_and_export(command: _NewCommand) -> None:
    command("inspect", "model_commands.inspect", "describe a saved model", "model", "json")

    export = command("export", "model_commands.export", "write ONNX, LIBSVM or LIBLINEAR", "model")
    export.add_argument("-o", "--output", required=True, metavar="FILE")
    formats = ["onnx", "libsvm", "liblinear"]
    export.add_argument("--format", choices=formats, help="by default, the ending of FILE")
    export.add_argument("--interval", type=_SHARE, metavar="COVERAGE", help="add lower and upper")


def _add_compare(command: _NewCommand) -> None:
    compare = command(
        "compare", "comparing.compare", "rank the models that suit a table", "json", "jobs"
    )
    _add_data(compare, is_training=True)
    _add_model(compare, "compare only the models so named", action="append")
    _add_search(compare)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    root = argparse.ArgumentParser("mercer", description="Fast, certified kernel machines.")
    root.add_argument("--version", action="version", version=f"mercer {mercer.__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: str, words: str, *shared: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(
            name, help=words, description=f"{words[0].upper()}{words[1:]}."
        )
        parser.set_defaults(handler=handler)
        if "model" in shared:
            parser.add_argument("model", help="a .mercer, LIBSVM or LIBLINEAR model")
        if "json" in shared:
            parser.add_argument("--json", action="store_true", help="print JSON")
        if "jobs" in shared:
            parser.add_argument("--jobs", type=_at_least(1), metavar="N", help="threads")
            parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        return parser

    for add in (_add_fit, _add_predict, _add_evaluate, _add_inspect_and_export, _add_compare):
        add(command)
    warm = command("warm", "warming.warm", "compile ahead of time, as for a container image")
    warm.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    for name, tool in TOOLS.items():
        commands.add_parser(name, help=tool.help)
    return root
