"""Scaling of long tails, binary columns and sparse rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mercer
from mercer import LSSVR, Tuned
from mercer.tables.scaling import Scaling


def long_tailed(n_rows):
    logs = np.random.default_rng(0).normal(size=(n_rows, 3))
    return np.exp(logs * [2.5, 2.5, 0.1]), np.tanh(logs[:, 0]) + np.tanh(logs[:, 1])


def test_a_long_tail_does_not_set_the_scale_unless_the_target_follows_it():
    (X, y), weights = long_tailed(1000), np.ones(1000)
    plain = Scaling.fit(X, weights)
    short = plain.with_short_tails(X, weights, y[:, None])
    assert (short.factor[:2] > 2 * plain.factor[:2]).all()
    assert np.abs(short.apply(X)).max() < 10
    assert_array_equal(short.apply(X)[:, 2], plain.apply(X)[:, 2])
    assert_array_equal(short.apply(X).argsort(axis=0), X.argsort(axis=0))
    assert plain.with_short_tails(X, weights, X[:, :1]).factor[0] == plain.factor[0]


def test_tails_and_the_lower_bound_are_saved_and_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, y = long_tailed(200)
    model = Tuned(LSSVR(), {"alpha": [0.1]}).fit(X, np.maximum(y, 0))
    assert model.best_estimator_.preprocessor_.features.knee is not None
    assert model.predict(X).min() == 0
    mercer.save(model, tmp_path / "m")
    mercer.export(mercer.load(tmp_path / "m"), tmp_path / "m.onnx")
    (exported,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})
    assert_allclose(exported, model.predict(X), atol=1e-9)


def test_columns_of_0_and_1_stay_so():
    random = np.random.default_rng(0)
    bits = (random.random((60, 30)) < np.linspace(0, 0.5, 30)).astype(float)
    y, mixed = bits @ random.normal(size=30), np.column_stack([bits[:, 10:], 9 * random.random(60)])
    for X, width in ((bits, 30), (mixed, 20)):
        preprocessor = Tuned(LSSVR(), {"alpha": [1]}).fit(X, y).best_estimator_.preprocessor_
        assert_array_equal(preprocessor.transform(X)[:, :width], X[:, :width])


def test_a_wide_table_of_categories_is_scaled_as_a_dense_one():
    X = sparse.csr_array(([1.0, 5, 1, 0, 1, np.nan], [0, 2, 1, 2, 0, 2], [0, 2, 4, 6]))
    scaled = Scaling.fit(X, np.ones(3), np.array([False, False, True])).apply(X)
    assert sparse.issparse(scaled)
    assert_allclose(scaled.toarray(), [[1, 0, 1], [0, 1, -1], [1, 0, 0]])
