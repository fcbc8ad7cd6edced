"""A short run of the benchmarks' random problems and damaged files."""

import functools

import numpy as np
import pytest

from benchmarks import primal_referee, random_problems
from benchmarks.checks import fuzz, problem_checks
from mercer import SVC, SVR, KernelRidge, LinearSVC, LinearSVR, LogisticRegression, Ridge, RidgeCV
from mercer.kernels import RBF, Matern, White
from tests.conftest import class_data

SEEDS = range(80)
outcome = functools.cache(random_problems.outcome)


@pytest.fixture(autouse=True)
def no_time_limit(monkeypatch):
    for name in ("SLOW_SECONDS", "SLOW_SECONDS_WITHOUT_MAX_TIME"):
        monkeypatch.setattr(random_problems, name, float("inf"))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_problem_is_solved_or_says_why_not(seed):
    assert outcome(seed).verdict.islower(), random_problems.problem(seed).description


def test_enough_random_problems_converge_and_the_hard_kinds_are_reached():
    outcomes = list(map(outcome, SEEDS))
    assert not list(random_problems.shortfalls(outcomes))
    assert sum(each.solver == "conjugate_gradients" for each in outcomes) >= 3
    assert (
        sum(each.has_outlier and each.verdict == random_problems.AGREED for each in outcomes) >= 5
    )


def test_a_run_in_which_no_fit_converges_fails():
    outcomes = [random_problems.Outcome("stopped short, with a warning", has_outlier=True)] * 10
    assert len(list(random_problems.shortfalls(outcomes))) == 3


@pytest.mark.parametrize(
    "model",
    [
        *(LinearSVC(), LinearSVR(), LogisticRegression(), Ridge(), Ridge(positive=True)),
        *(LogisticRegression(l1_ratio=1), LinearSVC(l1_ratio=0.5, penalty="elasticnet")),
        LinearSVC(multi_class="crammer_singer"),
    ],
    ids=repr,
)
def test_the_referee_notices_a_wrong_linear_model(model):
    X, y = class_data(200)
    model.fit(X, y)
    assert primal_referee.excess(model, X, y, 1.0 + 0 * y) < 1e-4
    model.model_.coef[:] *= 1.1
    assert primal_referee.excess(model, X, y, 1.0 + 0 * y) > 1e-3


@pytest.mark.parametrize(
    "model",
    [
        SVR(kernel=Matern([1, 2], columns=[0, 4]) * RBF() + White(0.1)),
        KernelRidge(kernel="learned"),
        SVC(C=np.inf),
        LinearSVC(C=np.inf),
    ],
    ids=repr,
)
def test_the_checks_notice_wrong_coefficients(model):
    X, _ = class_data(60)
    y, weights = 1.0 * (X[:, 0] > 1), np.ones(60)
    assert problem_checks.fault(model.fit(X, y), X, y, weights) is None
    model.model_.coef[:] *= 0.9
    assert problem_checks.fault(model, X, y, weights)


def test_the_checks_notice_a_wrong_choice_of_alpha():
    X, y = class_data(60)
    model = RidgeCV([1e4]).fit(X, y).set_params(alphas=[1, 1e4])
    assert problem_checks.fault(model, X, y, np.ones(60)) == "another alpha is better"


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_read_or_refused_with_a_message(mercer_command):
    fuzz.write_samples()
    verdicts = {fuzz.verdict(seed) for seed in range(300)}
    assert verdicts == {"read", "refused, with a message"}
