"""A short run of the benchmarks' random problems and damaged files."""

import pytest

from benchmarks import fuzz, primal_referee, random_problems
from mercer import LinearSVC, LinearSVR, LogisticRegression, Ridge
from tests.conftest import class_data


@pytest.mark.parametrize("seed", range(80))
def test_a_random_problem_is_solved_or_says_why_not(seed, monkeypatch):
    monkeypatch.setattr(random_problems, "SLOW_SECONDS", float("inf"))
    assert random_problems.verdict(seed).islower(), random_problems.problem(seed)[-1]


@pytest.mark.parametrize("estimator", [LinearSVC, LinearSVR, LogisticRegression, Ridge])
def test_the_referee_notices_a_wrong_answer(estimator):
    X, y = class_data(200)
    model = estimator().fit(X, y)
    assert primal_referee.excess(model, X, y, 1.0 + 0 * y) < 1e-4
    model.model_.coef[:] *= 1.1
    assert primal_referee.excess(model, X, y, 1.0 + 0 * y) > 1e-3


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_read_or_refused_with_a_message(mercer_command):
    fuzz.write_samples()
    verdicts = {fuzz.verdict(seed) for seed in range(300)}
    assert verdicts == {"read", "refused, with a message"}
