"""Kernel functions on strings and other objects that are not rows of numbers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as theirs
from sklearn.model_selection import cross_val_score

from mercer import (
    LSSVR,
    SVC,
    SVR,
    GaussianProcessRegressor,
    KernelRidge,
    OneClassSVM,
)
from mercer.kernels import RBF


def shared_items(first, second):
    return float(len(set(first) & set(second)))


def all_shared_items(firsts, seconds):
    return np.array([[shared_items(one, other) for other in seconds] for one in firsts])


@pytest.mark.parametrize("form", [list, np.array, lambda words: [set(word) for word in words]])
@pytest.mark.parametrize("kind", [SVC, SVR, OneClassSVM, KernelRidge])
def test_a_kernel_function_takes_any_objects(kind, form):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefgh"), random.integers(1, 7))) for _ in range(40)]
    y = np.array([int("a" in word) for word in words])
    K = all_shared_items(words, words[:30])
    expected = kind(kernel="precomputed", tol=1e-8).fit(K[:30], y[:30])
    model = kind(kernel=shared_items if kind is KernelRidge else all_shared_items, tol=1e-8)
    model = pickle.loads(pickle.dumps(model.fit(form(words[:30]), y[:30])))
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    ours = getattr(model, method)(form(words[30:]))
    assert_allclose(ours, getattr(expected, method)(K[30:]), atol=1e-5)
    if kind is SVC:
        assert list(model.support_vectors_) == [form(words)[row] for row in model.support_]
        assert cross_val_score(model, form(words), y, cv=2).min() > 0.8


def test_deviations_of_strings_are_those_of_their_features():
    def counts(words):
        return np.array([[word.count(letter) for letter in "abc"] for word in words], float)

    words, new, y = ["ab", "abb", "cc", "ca", "bcb"], ["aaa", "bc"], [1.0, 2, 0, 1, 3]
    on_words = LSSVR(kernel=lambda first, second: RBF()(counts(first), counts(second)))
    expected = LSSVR(kernel=RBF()).fit(counts(words), y).predict(counts(new), return_std=True)
    assert_allclose(on_words.fit(words, y).predict(new, return_std=True), expected)


class DigitsRBF(theirs.GenericKernelMixin, theirs.RBF):
    """A kernel on strings such as "0412", which could also be misread as numbers."""

    def __call__(self, X, Y=None, eval_gradient=False):
        X, Y = (None if side is None else [list(map(int, s)) for s in side] for side in (X, Y))
        return super().__call__(X, Y, eval_gradient)

    def diag(self, X):
        return np.ones(len(X))


def test_a_process_on_strings_is_scikit_learns():
    random = np.random.default_rng(0)
    digits = random.integers(0, 10, (145, 3))
    words = np.array(["".join(map(str, row)) for row in digits])
    words, new = words[:140], words[140:]
    y = np.sin(digits[:140, 0] / 2) + random.normal(0, 0.1, 140)
    kernel = DigitsRBF(3.0) + theirs.WhiteKernel(0.1)
    ours = GaussianProcessRegressor(kernel).fit(words, y)
    peer = gaussian_process.GaussianProcessRegressor(ours.kernel_, optimizer=None).fit(words, y)
    assert_array_equal(ours.X_train_, words)
    for asked in ({"return_std": True}, {"return_cov": True}):
        for got, expected in zip(*(m.predict(new, **asked) for m in (ours, peer)), strict=True):
            assert_allclose(got, expected, atol=1e-8)
    got, expected = (m.log_marginal_likelihood(kernel.theta, True) for m in (ours, peer))
    assert_allclose(np.hstack(got), np.hstack(expected))
    assert ours.log_marginal_likelihood_value_ > got[0] + 10
    on_centres = GaussianProcessRegressor(ours.kernel_, optimizer=None, n_centers=100).fit(words, y)
    expected = peer.predict(new, return_std=True)
    assert_allclose(on_centres.predict(new, return_std=True), expected, atol=0.02)
    plain = GaussianProcessRegressor(lambda A, B: kernel(A, B), alpha=0.1).fit(words, y)
    peer = gaussian_process.GaussianProcessRegressor(kernel, optimizer=None).fit(words, y)
    assert_allclose(plain.predict(new), peer.predict(new), atol=1e-8)
