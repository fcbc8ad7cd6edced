"""The search of ``liblinear-train -C``."""

import math
from collections.abc import Iterator

import numpy as np

from mercer.cli.libsvm.flags import Flags
from mercer.cli.libsvm.liblinear_fit import Trainer
from mercer.kernels.points import squared_norms
from mercer.runtime.arrays import Floats, Rows


def _values_of_c(flags: Flags, X: Rows, largest: float) -> Floats:
    """Return doubling values of C, from -c or from one so small that the weights are nearly 0."""
    if "c" in flags.given:
        first = flags["c"]
    else:
        smallest = 1 / (2 * X.shape[0] * (squared_norms(X).max() or 1))
        first = 2.0 ** math.floor(math.log2(smallest))
    n_doublings = math.floor(max(0, math.log2(largest / first)) + 1e-9)
    return first * 2.0 ** np.arange(n_doublings + 1)


def _c_path(
    trainer: Trainer, X: Rows, y: Floats, values_of_c: Floats, epsilon: float
) -> Iterator[tuple[float, Floats]]:
    """Yield each C and its out-of-fold predictions, until those stop changing."""
    history: list[Floats] = []
    for C in values_of_c:
        history.append(trainer.cross_validate(X, y, C, epsilon))
        yield C, history[-1]
        changes = np.abs(np.diff(history[-6:], axis=0))
        if C >= 1 and len(changes) == 5 and changes.max() <= 1e-3 * y.std():
            return


def search_classification(trainer: Trainer, flags: Flags, X: Rows, y: Floats) -> None:
    """Print the accuracy at each C, and the best."""
    rates = {}
    for C, predictions in _c_path(trainer, X, y, _values_of_c(flags, X, 2**10), epsilon=0.0):
        rates[C] = 100 * np.mean(y == predictions)
        flags.tell(f"log2c={math.log2(C):7.2f}\trate={rates[C]:g}")
    C, rate = max(rates.items(), key=lambda item: item[1])
    print(f"Best C = {C:g}  CV accuracy = {rate:g}%")


def search_regression(trainer: Trainer, flags: Flags, X: Rows, y: Floats) -> None:
    """Print the error at each C and width of the tube, and the best."""
    values_of_c = _values_of_c(flags, X, 2**20)
    widest = flags["p"] if "p" in flags.given else np.abs(y).max()
    errors = {}
    for p in widest * np.arange(19, -1, -1) / 20:
        for C, predictions in _c_path(trainer, X, y, values_of_c, epsilon=p):
            error = np.mean((y - predictions) ** 2)
            errors[C, p] = error
            flags.tell(f"log2c={math.log2(C):7.2f}\tp={p:7.2f}\tMean squared error={error:g}")
    (C, p), error = min(errors.items(), key=lambda item: item[1])
    print(f"Best C = {C:g} Best p = {p:g}  CV MSE = {error:g}")
