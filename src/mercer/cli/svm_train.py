"""``mercer svm-train``."""

import math
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer.cli.flags import (
    LAPLACE_LINES,
    Flags,
    cross_validated,
    parse_flags,
    print_cross_validation,
)
from mercer.cli.printing import say
from mercer.io.conversion import SVM_CLASSES, to_libsvm
from mercer.io.files import check_destination
from mercer.io.foreign import ForeignModel, order_of_appearance
from mercer.io.libsvm_model import KERNELS, SVM_TYPES, write_libsvm_model
from mercer.io.libsvm_text import Lines, quickest_form, read_libsvm
from mercer.runtime.arrays import Floats, Rows, dense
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
_DEFAULTS = {"s": 0, "t": 2, "d": 3, "g": 0.0, "r": 0.0, "c": 1.0, "n": 0.5, "p": 0.1, "e": 1e-3}
_DEFAULTS |= {"b": 0, "w": None, "v": 0, "q": False, "m": 100.0, "h": 1}  # type: ignore[dict-item]


def _estimator(flags: Flags, largest_index: int) -> Any:
    estimator = SVM_CLASSES[SVM_TYPES[flags["s"]]]()
    settings = {
        "kernel": list(KERNELS.values())[flags["t"]],
        "gamma": flags["g"] or 1 / max(1, largest_index),
        "probability": bool(flags["b"]),
        "break_ties": False,
    }
    letters = {"degree": "d", "coef0": "r", "C": "c", "nu": "n", "epsilon": "p", "tol": "e"}
    settings |= {name: flags[letter] for name, letter in letters.items()}
    return estimator.set_params(**{k: v for k, v in settings.items() if k in vars(estimator)})


def _precomputed(lines: Lines) -> tuple[Floats, Any]:
    """Return the kernel between the file's rows, and the column that each row stands for."""
    serials, width = dense(lines.rows[:, [0]]).ravel(), lines.rows.shape[1]
    if ((serials < 1) | (serials >= width) | (serials % 1 != 0)).any():
        raise ValueError("With -t 4, each line must start with 0:serial, from 1 to the last index.")
    check_room(8 * len(serials) * width, "The precomputed kernel")
    return dense(lines.rows)[:, serials.astype(int)], serials.astype(np.int64) - 1


def _result_lines(estimator: Any, order: tuple[int, ...], X: Rows, y: Floats) -> list[str]:
    """Return what LIBSVM prints about each of its problems."""
    model, name, lines = estimator.model_, type(estimator).__name__, []
    C, pairs = getattr(estimator, "C", 1.0), list(combinations(range(len(order)), 2))
    edges, counts = np.cumsum([0, *model.class_sizes]), np.unique(y, return_counts=True)[1]
    for pair in list(combinations(order, 2)) if order else [()]:
        rounds, objective, rho = (
            estimator.report_.n_iter,
            estimator.report_.objective,
            -model.intercept[0],
        )
        sizes, bounds, n_rows = np.abs(model.coef[0]), np.full(len(model.support), C), len(y)
        if pair:
            i, j = sorted(pair)
            index, n_rows = pairs.index((i, j)), counts[i] + counts[j]
            halves = (
                model.coef[j - 1, edges[i] : edges[i + 1]],
                model.coef[i, edges[j] : edges[j + 1]],
            )
            sizes = np.abs(np.concatenate(halves))
            bounds = np.repeat(C * estimator.class_weight_[[i, j]], list(map(len, halves)))
            rounds, objective = estimator.n_iter_[index], estimator._pair_objectives[index]
            rho = -model.intercept[index] * (1 if (pair[0] == i) == (len(order) > 2) else -1)
        lines.append(f"optimization finished, #iter = {rounds}")
        if name == "NuSVC":
            bounds[:] = cost = sizes.sum() / (estimator.nu * n_rows)
            objective *= cost**2
            lines.append(f"C = {cost:f}")
        elif name == "NuSVR":
            rows = model.support[sizes < C] if (sizes < C).any() else model.support
            errors = np.abs(y[rows] - estimator.predict(X[rows])) if len(rows) else np.zeros(1)
            lines.append(f"epsilon = {errors.mean() if (sizes < C).any() else errors.min():f}")
        elif name != "OneClassSVM" and len(set(bounds)) <= 1:
            lines.append(f"nu = {(sizes / bounds).sum() / n_rows:f}")
        lines.append(f"obj = {objective:f}, rho = {rho:f}")
        n_bound = np.count_nonzero((sizes >= bounds * (1 - 1e-12)) & (sizes > 0))
        lines.append(f"nSV = {np.count_nonzero(sizes)}, nBSV = {n_bound}")
    return lines + [f"Total nSV = {len(model.support)}"] * bool(order)


def _density_marks(scores: Floats) -> dict[str, Floats]:
    """Return the middles of ten bins that each hold a fifth of the rows outside, or inside."""
    scores, n_outside = np.sort(scores), int(np.count_nonzero(scores < 0))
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
    flags.require(0 <= flags["s"] <= 4 and 0 <= flags["t"] <= 4, "-s and -t must be from 0 to 4.")
    data, output = [*flags.files, f"{Path(flags.files[0]).name}.model"][:2]
    if "v" not in flags.given:
        check_destination(output, data)
    lines, is_matrix = read_libsvm(data), flags["t"] == 4
    estimator, y, kind = (
        _estimator(flags, lines.rows.shape[1] - 1),
        lines.labels,
        SVM_TYPES[flags["s"]],
    )
    X, serials = (
        _precomputed(lines)
        if is_matrix
        else (quickest_form(lines.features(lines.first_index)), None)
    )
    labels, order = order_of_appearance(y) if kind.endswith("svc") else (None, ())
    if labels is not None:
        y = y.astype(np.int64)
        if kind == "c_svc":
            estimator.class_weight = flags.class_weights(labels)

    def predict_fold(train: Any, test: Any) -> Floats:
        columns = train if is_matrix else slice(None)
        fold = clone(estimator).fit(X[train][:, columns], y[train])
        return fold.predict(X[test][:, columns])

    if "v" in flags.given:
        predictions = cross_validated(y, flags["v"], bool(order), predict_fold)
        print_cross_validation(y, predictions, kind.endswith("svr"))
        return
    foreign: ForeignModel = to_libsvm(estimator.fit(X, y), None)
    if not flags["q"]:
        print("\n".join(_result_lines(estimator, order, X, y)))
    if foreign.link is not None:
        foreign = replace(foreign, link=replace(foreign.link, file_order=order))
    elif flags["b"] and kind == "one_class":
        foreign.extras.update(_density_marks(estimator.decision_function(X)))
    elif flags["b"]:
        scale = _laplace_scale(y - cross_validated(y, 5, False, predict_fold))
        foreign.extras["probA"] = np.array([scale])
        flags.tell(LAPLACE_LINES.format(f" {scale:g}"))
    if serials is not None:
        foreign = replace(
            foreign, model=replace(foreign.model, support=serials[foreign.model.support])
        )
    write_libsvm_model(replace(foreign, first_index=lines.first_index), output)
