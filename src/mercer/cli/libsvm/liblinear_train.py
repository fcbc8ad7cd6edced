"""``mercer liblinear-train``."""

from collections.abc import Iterator

import numpy as np

from mercer.cli.libsvm.flags import parse_flags, print_cross_validation, require
from mercer.cli.libsvm.liblinear_fit import DEFAULT_TOL, Trainer
from mercer.cli.libsvm.liblinear_search import search_classification, search_regression
from mercer.io.files import check_destination
from mercer.io.libsvm.foreign import ForeignModel
from mercer.io.libsvm.liblinear_model import (
    CRAMMER_SINGER,
    ONE_CLASS,
    SOLVERS,
    write_liblinear_model,
)
from mercer.io.libsvm.text import quickest_form, read_libsvm
from mercer.runtime.memory import check_room
from mercer.solvers.report import Report

_USAGE = """Usage: mercer liblinear-train [options] training_file [model_file]
-s solver   0 or 7 logistic; 1 (default) or 2 squared hinge; 3 hinge;
            4 Crammer and Singer; with an L1 penalty, 5 squared hinge and 6 logistic;
            11 or 12 squared tube; 13 tube; 21 one-class
-c cost     (1)
-p epsilon  the tube's half-width (0.1)
-n nu       the share of rows outside, for one class (0.5)
-e tol      the relative duality gap, if under 0.0001
-B bias     add a column of this value, if it is not negative (-1)
-R          do not penalise the bias; needs -B 1
-wLABEL x   multiply the cost by x for this class
-v n        n-fold cross validation; writes no model
-C          search for the cost, and for -p in regression, from -c upward
-q          print no result lines"""
_DEFAULTS = {"s": 1, "c": 1.0, "p": 0.1, "e": DEFAULT_TOL, "B": -1.0, "n": 0.5, "v": 5, "w": None}
_DEFAULTS |= dict.fromkeys("RCq", False)


def _result_lines(foreign: ForeignModel, reports: list[Report]) -> Iterator[str]:
    """Yield what LIBLINEAR prints about each of its problems."""
    kind = foreign.kind
    model = foreign.model
    # The dual's minimum is the primal's, negated. LIBLINEAR's logistic dual adds a constant.
    is_dual = kind == SOLVERS[CRAMMER_SINGER] or ("DUAL" in kind and "_LR" not in kind)
    weights = model.coef
    if foreign.extras["bias"][0] >= 0:
        weights = np.column_stack([weights, model.intercept])
    for report, own in zip(reports, weights, strict=False):
        yield f"optimization finished, #iter = {report.n_iter}"
        yield f"Objective value = {-report.objective if is_dual else report.objective:f}"
        if kind.startswith("L1R"):
            yield f"#nonzeros/#features = {np.count_nonzero(own)}/{len(own)}"
    if foreign.is_one_class:
        yield f"rho = {-model.intercept[0]:f}"


def liblinear_train(words: list[str]) -> None:
    """Fit one of LIBLINEAR's problems, and write its model file."""
    flags = parse_flags(words, _DEFAULTS, range(1, 3), _USAGE)
    if flags["C"] and "s" not in flags.given:
        flags.values["s"] = 2
    solver = flags["s"]
    require(solver in SOLVERS, f"-s {solver} is not a solver of LIBLINEAR's.")
    if solver == ONE_CLASS:
        flags.check_ranges("en")
        require(flags["B"] < 0 and not flags["C"], "-s 21 takes neither -B nor -C.")
    else:
        flags.check_ranges("ecp" if "SVR" in SOLVERS[solver] else "ecw")
    require(not flags["R"] or flags["B"] == 1, "-R needs -B 1.")
    data, output = flags.training_files()
    if not flags.given & {"v", "C"}:
        check_destination(output, data)
    lines = read_libsvm(data)
    if not lines.first_index:
        raise ValueError(f"{data} has an index 0, but LIBLINEAR's indices start at 1.")
    X = quickest_form(lines.features(1))
    y = lines.labels
    trainer = Trainer(flags, y)
    check_room(X.shape[1] * (150 + 32 * len(trainer.order)), f"Fitting to {X.shape[1]:,} columns")
    is_regression = "SVR" in trainer.kind
    if flags["C"] and is_regression:
        search_regression(trainer, flags, X, y)
    elif flags["C"]:
        search_classification(trainer, flags, X, y)
    elif "v" in flags.given:
        predictions = trainer.cross_validate(X, y, flags["c"], flags["p"])
        print_cross_validation(y, predictions, is_regression)
    else:
        foreign = trainer.fit(X, y, flags["c"], flags["p"])
        write_liblinear_model(foreign, output)
        for line in _result_lines(foreign, trainer.reports):
            flags.tell(line)
