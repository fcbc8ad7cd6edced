"""What the LIBSVM-style programs share: their way of reading flags, and their result lines."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mercer.cli.arguments import UsageError
from mercer.cli.printing import say
from mercer.runtime.arrays import Floats, Indices
from mercer.solvers.folds import stratified_folds

LAPLACE_LINES = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={}"
)


_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys("ce", (lambda value: value > 0, "positive")),
    **dict.fromkeys("gp", (lambda value: value >= 0, "0 or more")),
    "d": (lambda value: 0 <= value < 2**31, "0 or more"),
    "n": (lambda value: 0 < value <= 1, "over 0, and at most 1"),
    "b": (lambda value: value in (0, 1), "0 or 1"),
}


def require(is_true: bool, problem: str) -> None:
    """Refuse a command line."""
    if not is_true:
        raise UsageError(problem)


@dataclass
class Flags:
    """A parsed command line. ``values`` has each letter's, and ``weights`` those of -wLABEL."""

    values: dict[str, Any]
    files: list[str] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)
    given: set[str] = field(default_factory=set)

    def __getitem__(self, letter: str) -> Any:
        return self.values[letter]

    def check_ranges(self, letters: str) -> None:
        """Refuse values out of range. As in the originals, those of other letters are ignored."""
        for letter in letters:
            if letter == "w":
                problem = "-wLABEL must be positive. To drop a class, delete its lines."
                require(all(weight > 0 for weight in self.weights.values()), problem)
            else:
                accepts, wanted = _RANGES[letter]
                require(accepts(self[letter]), f"-{letter} must be {wanted}.")

    def tell(self, line: str) -> None:
        """Print a line, unless -q was given."""
        if not self.values.get("q"):
            print(line)

    def training_files(self) -> tuple[str, str]:
        """Return the data's file and the model's, which by default is named after it."""
        data = self.files[0]
        return data, self.files[1] if len(self.files) > 1 else f"{Path(data).name}.model"

    def check_classes(self, labels: Indices) -> None:
        """Refuse a lone class, and warn of weights for labels that the data lack."""
        if len(labels) < 2:
            raise ValueError(f"Every label is {labels[0]}. A classifier needs two classes.")
        for label in self.weights.keys() - labels.tolist():
            say(f"WARNING: class label {label} specified in weight is not found")


def warn_of(advice: list[str], report: Any) -> None:
    """Give the warnings that an estimator would."""
    for message in advice:
        warnings.warn(message, stacklevel=1)
    if not report.converged:
        warnings.warn(report.shortfall("The fit"), stacklevel=1)


def _take(words: list[str], flag: str, kind: type) -> Any:
    if not words:
        raise UsageError(f"{flag} needs a value.")
    word = words.pop(0)
    try:
        if kind is str:
            return word
        number = float(word)
        if math.isfinite(number) and kind(number) == number:
            return kind(number)
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{flag} needs {'a whole' if kind is int else 'a'} number, not {word!r}.")


def parse_flags(words: list[str], defaults: dict[str, Any], n_files: range, usage: str) -> Flags:
    """Read flags up to the first file.

    Each takes values of its default's type, or none if bool. An entry for "w" allows -wLABEL.
    """
    flags = Flags(dict(defaults))
    words = list(words)
    if not words or "--help" in words or words == ["-h"]:
        print(usage)
        raise SystemExit(0 if words else 2)
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        default = defaults.get(flag[1:])
        if "w" in defaults and re.fullmatch(r"-w[-+]?\d+(\.0*)?", flag):
            label = int(flag[2:].partition(".")[0])
            flags.weights[label] = flags.weights.get(label, 1.0) * _take(words, flag, float)
        elif default is None:
            raise UsageError(f"Unknown option: {flag}\n{usage}")
        elif isinstance(default, tuple):
            flags.values[flag[1]] = tuple(_take(words, flag, float) for _ in default)
        elif isinstance(default, bool):
            flags.values[flag[1]] = True
        else:
            flags.values[flag[1]] = _take(words, flag, type(default))
        flags.given.add(flag[1])
    require(len(words) in n_files, f"Options come first, and then the files.\n{usage}")
    flags.files = words
    return flags


def regression_figures(actual: Floats, predicted: Floats) -> tuple[float, float]:
    """Return the mean squared error and the squared correlation, which is not R squared."""
    a = actual - actual.mean()
    b = predicted - predicted.mean()
    with np.errstate(all="ignore"):
        mean_squared_error = np.mean((actual - predicted) ** 2)
        squared_correlation = (a @ b) ** 2 / (a @ a) / (b @ b)
    return float(mean_squared_error), float(squared_correlation)


def cross_validated(
    labels: Floats, n_folds: int, is_stratified: bool, predict_fold: Callable[[Any, Any], Floats]
) -> Floats:
    """Return each row's prediction from the other folds. The folds are the same in every run."""
    if n_folds < 2 or len(labels) < 2:
        raise UsageError("n-fold cross validation: n must be >= 2, with at least 2 rows")
    strata = labels if is_stratified else np.zeros(len(labels))
    ranks = np.random.default_rng(0).random(len(labels))
    predictions = np.empty(len(labels))
    for fold in stratified_folds(strata, ranks, n_folds):
        test = np.sort(fold)
        train = np.delete(np.arange(len(labels)), test)
        is_constant = is_stratified and not np.ptp(labels[train])
        predictions[test] = labels[train[0]] if is_constant else predict_fold(train, test)
    return predictions


def print_cross_validation(labels: Floats, predictions: Floats, is_regression: bool) -> None:
    """Print the lines that scripts such as grid.py look for."""
    if is_regression:
        error, correlation = regression_figures(labels, predictions)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {100 * np.mean(labels == predictions):g}%")
