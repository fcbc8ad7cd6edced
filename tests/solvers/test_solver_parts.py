"""The parts that SMO's drivers, and the users of folds, share."""

import numpy as np
import pytest

from benchmarks import referee
from mercer import NuSVC
from mercer.solvers.box import smo_pairs
from mercer.solvers.box.feasibility import set_sum
from mercer.solvers.folds import stratified_folds
from tests.conftest import class_data


@pytest.mark.parametrize("seed", range(20))
def test_a_sum_is_reached_within_the_box_by_the_first_rows(seed):
    random = np.random.default_rng(seed)
    upper = 10 ** random.uniform(-3, 3, 500)
    beta, order = upper * random.random(500), random.permutation(500)
    state, total = np.column_stack([beta, 0 * upper, upper]), random.random() * upper.sum()
    set_sum(state, total, order)
    assert state[:, 0].sum() == pytest.approx(total, rel=1e-13)
    assert ((state[:, 0] >= 0) & (state[:, 0] <= upper)).all()
    has_moved = (state[:, 0] != beta)[order]
    assert has_moved[: has_moved.sum()].all()


@pytest.mark.parametrize("n_rows", [3, 17, 100])
def test_folds_share_out_every_class_evenly(n_rows):
    random = np.random.default_rng(n_rows)
    strata = random.integers(0, 3, n_rows)
    folds = stratified_folds(strata, random.random(n_rows))
    assert sorted(np.concatenate(folds)) == list(range(n_rows))
    counts = np.array([np.bincount(strata[fold], minlength=3) for fold in folds])
    assert counts.sum(axis=1).min() > 0
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("gamma", [1e-3, 1e-5, 1e-7, 1e-11])
def test_both_drivers_treat_a_narrow_margin_alike(gamma, monkeypatch):
    X, y = class_data(90)
    whole = NuSVC(nu=0.8, gamma=gamma, tol=1e-6).fit(X, y)
    monkeypatch.setattr(smo_pairs, "MAX_PAIR_NS", 0)
    blocks = NuSVC(nu=0.8, gamma=gamma, tol=1e-6).fit(X, y)
    assert whole.report_.converged == blocks.report_.converged == (gamma > 1e-9)
    np.testing.assert_allclose(whole.decision_function(X), blocks.decision_function(X), atol=1e-3)
    if whole.report_.converged:
        assert referee.gap(whole, X, y) <= 1e-6
