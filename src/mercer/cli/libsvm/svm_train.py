"""``mercer svm-train``. It starts without scikit-learn, which would double the wait."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mercer.cli.libsvm.flags import (
    LAPLACE_LINES,
    cross_validated,
    parse_flags,
    print_cross_validation,
    require,
)
from mercer.cli.libsvm.svm_fit import fit_svm
from mercer.cli.libsvm.svm_results import result_lines
from mercer.cli.printing import say
from mercer.io.files import check_destination
from mercer.io.libsvm.foreign import order_of_appearance
from mercer.io.libsvm.libsvm_model import KERNELS, SVM_TYPES, write_libsvm_model
from mercer.io.libsvm.text import Lines, quickest_form, read_libsvm
from mercer.kernels.names import kernel_named
from mercer.runtime.arrays import Floats, dense
from mercer.runtime.memory import check_room

_USAGE = """Usage: mercer svm-train [options] training_file [model_file]
-s type     0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t kernel   0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
-d degree   (3)
-g gamma    (1 / the largest index)
-r coef0    (0)
-c cost     (1)
-n nu       (0.5)
-p epsilon  the tube's half-width (0.1)
-e tol      (0.001)
-b 0|1      also fit probabilities (0)
-wLABEL x   multiply the cost by x for this class, in C-SVC
-v n        n-fold cross validation; writes no model
-q          print no result lines
-m, -h      accepted and ignored: Mercer manages its memory and its shrinking"""
_DEFAULTS = {
    **{"s": 0, "t": 2, "d": 3, "g": 0.0, "r": 0.0, "c": 1.0, "n": 0.5, "p": 0.1, "e": 1e-3},
    **{"b": 0, "w": None, "v": 0, "q": False, "m": 100.0, "h": 1},
}
_FLAGS_OF_TYPES = ("cw", "n", "n", "cp", "cn")
_FLAGS_OF_KERNELS = ("", "gd", "g", "g", "")
"""The flags that each -s and each -t reads, and whose ranges therefore matter."""


def _precomputed(lines: Lines) -> tuple[Floats, Any]:
    """Return the kernel between the file's rows, and the column that each row stands for."""
    serials = dense(lines.rows[:, [0]]).ravel()
    width = lines.rows.shape[1]
    if ((serials < 1) | (serials >= width) | (serials % 1 != 0)).any():
        raise ValueError("With -t 4, each line must start with 0:serial, from 1 to the last index.")
    check_room(8 * len(serials) * width, "The precomputed kernel")
    return dense(lines.rows)[:, serials.astype(int)], serials.astype(np.int64) - 1


def _density_marks(scores: Floats) -> dict[str, Floats]:
    """Return the middles of ten bins that each hold a fifth of the rows outside, or inside."""
    scores = np.sort(scores)
    n_outside = int(np.count_nonzero(scores < 0))
    if min(n_outside, len(scores) - n_outside) < 5:
        say(
            "WARNING: fewer than 5 rows lie on one side of the boundary, so it has no probabilities"
        )
        return {}
    outside = scores[np.arange(5) * n_outside // 5]
    inside = scores[n_outside - 1 + np.arange(1, 6) * (len(scores) - n_outside) // 5]
    edges = np.concatenate([outside, [0], inside])
    return {"prob_density_marks": (edges[:-1] + edges[1:]) / 2}


def _laplace_scale(errors: Floats) -> float:
    """Return the mean size of the errors within five standard deviations."""
    sizes = np.abs(errors)
    return float(sizes[sizes <= 5 * math.sqrt(2) * sizes.mean()].mean())


def svm_train(words: list[str]) -> None:
    """Fit one of LIBSVM's five problems, and write its model file."""
    flags = parse_flags(words, _DEFAULTS, range(1, 3), _USAGE)
    require(0 <= flags["s"] <= 4 and 0 <= flags["t"] <= 4, "-s and -t must be from 0 to 4.")
    flags.check_ranges("eb" + _FLAGS_OF_TYPES[flags["s"]] + _FLAGS_OF_KERNELS[flags["t"]])
    data, output = flags.training_files()
    if "v" not in flags.given:
        check_destination(output, data)
    lines = read_libsvm(data)
    y = lines.labels
    kind = SVM_TYPES[flags["s"]]
    gamma = flags["g"] or 1 / max(1, lines.rows.shape[1] - 1)
    name = list(KERNELS.values())[flags["t"]].name
    kernel = kernel_named(name, gamma=gamma, degree=float(flags["d"]), coef0=flags["r"])
    if kernel.is_precomputed:
        X, serials = _precomputed(lines)
    else:
        X = quickest_form(lines.features(lines.first_index))
    if kind.endswith("svc"):
        flags.check_classes(order_of_appearance(y)[0])

    def predict_fold(train: Any, test: Any) -> Floats:
        columns = train if kernel.is_precomputed else slice(None)
        return fit_svm(flags, kernel, X[train][:, columns], y[train]).predict(X[test][:, columns])

    if "v" in flags.given:
        predictions = cross_validated(y, flags["v"], kind.endswith("svc"), predict_fold)
        print_cross_validation(y, predictions, kind.endswith("svr"))
        return
    fit = fit_svm(flags, kernel, X, y)
    foreign = fit.foreign
    if not flags["q"]:
        print("\n".join(result_lines(fit, flags["n"], X, y)))
    if flags["b"] and kind == "one_class":
        foreign.extras.update(_density_marks(fit.scores(X)[:, 0]))
    elif flags["b"] and kind.endswith("svr"):
        scale = _laplace_scale(y - cross_validated(y, 5, False, predict_fold))
        foreign.extras["probA"] = np.array([scale])
        flags.tell(LAPLACE_LINES.format(f" {scale:g}"))
    if kernel.is_precomputed:
        model = replace(foreign.model, support=serials[foreign.model.support])
        foreign = replace(foreign, model=model)
    write_libsvm_model(replace(foreign, first_index=lines.first_index), output)
