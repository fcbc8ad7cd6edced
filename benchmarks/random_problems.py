"""Fits random, often ill-conditioned problems, and verifies each fit that reports convergence.

``python -m benchmarks.random_problems COUNT [FIRST_SEED]`` prints each fault with its seed, and
fails if there is one, or if too few fits converge.
"""

import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import mercer
from benchmarks import primal_referee
from benchmarks.checks.problem_checks import fault
from benchmarks.checks.problem_generators import has_outlier_target, problem
from benchmarks.measure import one_run
from benchmarks.processes import parallel_futures

SLOW_SECONDS, SLOW_SECONDS_WITHOUT_MAX_TIME = 10, 60
AGREED = "converged, and the referee agrees"
MIN_AGREED = 0.8
_EXPECTED_ERRORS = ("Scale", "infeasible", "semi-definite", "no plane separates", "No column")
_IGNORED_WARNINGS = {"UselessFitWarning", "TableWarning"}
# Enough for a process to compile all that a problem needs.
_MAX_SECONDS = 300


class Outcome(NamedTuple):
    """The result of one problem. A fault's verdict starts with a word in capitals."""

    verdict: str
    solver: str = ""
    has_outlier: bool = False


def _refusal(error, model, X, y):
    is_linear = isinstance(model, mercer.LinearSVC)
    if is_linear and np.inf == model.C and primal_referee.is_clearly_separable(model, X, y):
        return "WRONG: the classes can be separated"
    is_named = any(cause in str(error) for cause in _EXPECTED_ERRORS)
    return "refused, with the cause" if is_named else f"ERROR {error}"


def _verdict(model, X, y, weights):
    def fit():
        caught.clear()
        model.fit(X, y, *([] if weights is None else [weights]))

    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            seconds = one_run(fit)
            methods = "predict", "decision_function", "predict_proba"
            predictions = [getattr(model, name)(X) for name in methods if hasattr(model, name)]
    except ValueError as error:
        return _refusal(error, model, X, y)
    kinds = {warning.category.__name__ for warning in caught} - _IGNORED_WARNINGS
    if not all(np.isfinite(answer).all() for answer in predictions):
        return "NAN"
    if seconds > (SLOW_SECONDS if model.max_time else SLOW_SECONDS_WITHOUT_MAX_TIME):
        return "HANG"
    if kinds != (set() if model.report_.converged else {"ConvergenceWarning"}):
        return f"WARNINGS {kinds}"
    if not model.report_.converged:
        return "stopped short, with a warning"
    with warnings.catch_warnings(action="ignore"):
        found = fault(model, X, y, weights)
    return f"WRONG: {found}" if found else AGREED


def outcome(seed):
    """Return the ``Outcome`` of fitting and checking the problem with this seed."""
    model, X, y, weights, _ = problem(seed)
    try:
        found = _verdict(model, X, y, weights)
    except Exception as error:
        found = f"CRASH {error!r}"
    solver = model.report_.solver if found == AGREED else ""
    return Outcome(found, solver, has_outlier_target(seed, model))


def shortfalls(outcomes):
    """Yield a message for each kind of problem on which too few fits converged.

    Without this, a solver that always stopped early would pass.
    """
    agreed = [each for each in outcomes if each.verdict == AGREED]
    if len(agreed) < MIN_AGREED * len(outcomes):
        yield f"TOO FEW converged: {len(agreed):,} of {len(outcomes):,}"
    n_outlier, n_outlier_agreed = (
        sum(each.has_outlier for each in group) for group in (outcomes, agreed)
    )
    if n_outlier_agreed <= n_outlier / 2:
        yield f"TOO FEW converged with an outlier target: {n_outlier_agreed:,} of {n_outlier:,}"
    if not any(each.solver == "conjugate_gradients" for each in agreed):
        yield "NONE converged by conjugate gradients"


def is_fault(line):
    return line.startswith("- ")


def run(count, first=0):
    """Yield Markdown lines: a list of the faults, then counts of the verdicts and solvers."""
    outcomes = []
    for seed, future in parallel_futures(outcome, range(first, first + count), _MAX_SECONDS):
        error = future.exception()
        found = Outcome(f"CRASH {error!r}") if error else future.result()
        outcomes.append(found)
        if found.verdict[0].isupper():
            yield f"- {found.verdict[:150]}: {problem(seed).description:.400}"
    yield from (f"- {shortfall}" for shortfall in shortfalls(outcomes))
    verdicts = Counter(v.split()[0].rstrip(":") if v[0].isupper() else v for v, _, _ in outcomes)
    solvers = Counter(each.solver for each in outcomes if each.solver)
    for title, counts in (("verdict", verdicts), ("converged by", solvers)):
        yield f"\n|{title}|problems|\n|-|-|"
        yield from (f"|{name}|{number:,}|" for name, number in counts.most_common())


if __name__ == "__main__":
    has_failed = False
    for line in run(*map(int, sys.argv[1:])):
        print(line, flush=True)
        has_failed |= is_fault(line)
    sys.exit(int(has_failed))
