"""Fits random, often hostile problems, and has the referees judge every claim of convergence.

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
from benchmarks.checks.problem_generators import has_wild_target, problem
from benchmarks.measure import one_run
from benchmarks.processes import shared_out

SLOW_SECONDS, SLOW_SECONDS_WITHOUT_MAX_TIME = 10, 60
AGREED = "converged, and the referee agrees"
MIN_AGREED = 0.8
_CAUSES = ("Scale", "infeasible", "semi-definite", "no plane separates", "No column")
_REMARKS = {"UselessFitWarning", "TableWarning"}
# Enough for a process to compile all that a problem needs.
_MAX_SECONDS = 300


class Outcome(NamedTuple):
    """Faults have their verdict in capitals."""

    verdict: str
    solver: str = ""
    is_wild: bool = False


def _refusal(error, model, X, y):
    is_linear = isinstance(model, mercer.LinearSVC)
    if is_linear and np.inf == model.C and primal_referee.is_clearly_separable(model, X, y):
        return "WRONG: the classes can be separated"
    is_named = any(cause in str(error) for cause in _CAUSES)
    return "refused, with the cause" if is_named else f"ERROR {error}"


def _verdict(model, X, y, weights):
    def fit():
        notes.clear()
        model.fit(X, y, *([] if weights is None else [weights]))

    try:
        with warnings.catch_warnings(record=True, action="always") as notes:
            seconds = one_run(fit)
            methods = "predict", "decision_function", "predict_proba"
            answers = [getattr(model, name)(X) for name in methods if hasattr(model, name)]
    except ValueError as error:
        return _refusal(error, model, X, y)
    kinds = {note.category.__name__ for note in notes} - _REMARKS
    if not all(np.isfinite(answer).all() for answer in answers):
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
    """Return what came of a problem."""
    model, X, y, weights, _ = problem(seed)
    try:
        found = _verdict(model, X, y, weights)
    except Exception as error:
        found = f"CRASH {error!r}"
    solver = model.report_.solver if found == AGREED else ""
    return Outcome(found, solver, has_wild_target(seed, model))


def shortfalls(outcomes):
    """Yield what a run lacks: a solver that always gave up would commit no other fault."""
    agreed = [each for each in outcomes if each.verdict == AGREED]
    if len(agreed) < MIN_AGREED * len(outcomes):
        yield f"TOO FEW converged: {len(agreed):,} of {len(outcomes):,}"
    n_wild, n_wild_agreed = (sum(each.is_wild for each in group) for group in (outcomes, agreed))
    if n_wild_agreed <= n_wild / 2:
        yield f"TOO FEW converged with a wild target: {n_wild_agreed:,} of {n_wild:,}"
    if not any(each.solver == "conjugate_gradients" for each in agreed):
        yield "NONE converged by conjugate gradients"


def is_fault(line):
    return line.startswith("- ")


def run(count, first=0):
    """Yield each fault as an item of a list, and then tables of the verdicts and the solvers."""
    outcomes = []
    for seed, future in shared_out(outcome, range(first, first + count), _MAX_SECONDS):
        error = future.exception()
        found = Outcome(f"CRASH {error!r}") if error else future.result()
        outcomes.append(found)
        if found.verdict[0].isupper():
            yield f"- {found.verdict[:150]}: {problem(seed).words:.400}"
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
