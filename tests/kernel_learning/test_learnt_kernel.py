"""``kernel="learned"`` in the estimators, and beside RBF in ``Tuned``."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR as ReferenceSVR

import mercer
from mercer import (
    LSSVC,
    LSSVR,
    SVC,
    SVR,
    KernelLogisticRegression,
    KernelQuantileRegressor,
    KernelRidge,
    KernelRidgeCV,
    NuSVC,
    NuSVR,
    OneClassSVM,
    Tuned,
)
from mercer.kernel_learning.training_set import distinct_rows
from mercer.search import fold_kernels


def stepped(n_rows, seed=0):
    """A step in one column and a wave in another, among four that say nothing."""
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (n_rows, 6))
    return X, np.sign(X[:, 0]) + np.sin(4 * X[:, 1]) + 0.1 * random.normal(size=n_rows)


X, y = stepped(120)
X_NEW, Y_NEW = stepped(1000, seed=1)


@pytest.fixture
def training_sets(monkeypatch):
    """The training sets from which ``Tuned`` learns kernels."""
    seen, learn = [], fold_kernels.learn_kernel

    def recorded(training, *others):
        seen.append(distinct_rows(training)[0])
        return learn(training, *others)

    monkeypatch.setattr(fold_kernels, "learn_kernel", recorded)
    return seen


@pytest.fixture(scope="module")
def svr():
    return SVR(kernel="learned").fit(X, y)


@pytest.fixture(scope="module")
def tuned():
    return Tuned(SVR()).fit(X, y)


@pytest.mark.parametrize(
    "kind", [NuSVR, KernelRidge, LSSVR, KernelRidgeCV, KernelQuantileRegressor]
)
def test_regressors_beat_rbf(kind):
    model = kind(kernel="learned").fit(X, y + 5)
    assert model.report_.converged
    errors = [
        np.mean((each.predict(X_NEW) - Y_NEW - 5) ** 2)
        for each in (model, kind(kernel="rbf").fit(X, y + 5))
    ]
    assert errors[0] < 0.3 * errors[1]


@pytest.mark.parametrize("kind", [SVC, NuSVC, LSSVC, KernelLogisticRegression])
def test_classifiers_beat_rbf(kind):
    labels, new_labels = (np.digitize(each, [-0.7, 0.7]) for each in (y, Y_NEW))
    scores = [kind(kernel=k).fit(X, labels).score(X_NEW, new_labels) for k in ("learned", "rbf")]
    assert scores[0] > scores[1] + 0.1


def test_the_model_is_libsvms_with_that_kernel_and_is_sparse(svr):
    reference = ReferenceSVR(kernel="precomputed", tol=1e-5).fit(svr.kernel_(X), y)
    assert_allclose(svr.predict(X_NEW), reference.predict(svr.kernel_(X_NEW, X)), atol=0.01)
    assert len(svr.support_) < 0.8 * len(X)
    assert_allclose(SVR(kernel=svr.kernel_).fit(X, y).predict(X_NEW), svr.predict(X_NEW))


def test_a_fit_repeats_on_sparse_rows_and_ignores_rows_without_weight(svr):
    rows, weights = np.vstack([X, X_NEW[:9]]), np.repeat([1.0, 0.0], [len(X), 9])
    again = clone(svr).fit(sparse.csr_array(rows), np.append(y, np.full(9, 50)), weights)
    assert again.kernel_ == svr.kernel_
    assert_allclose(again.predict(X_NEW), svr.predict(X_NEW), atol=0.01)


def test_units_do_not_matter(svr):
    units = np.logspace(-6, 6, 6)
    model = SVR(kernel="learned", epsilon=100).fit((X + 3) * units, 1000 * y + 1e5)
    assert_allclose(
        (model.predict((X_NEW + 3) * units) - 1e5) / 1000, svr.predict(X_NEW), atol=0.03
    )


def test_a_weight_counts_as_copies_with_many_targets():
    targets, counts = np.column_stack([y, 100 * X[:, 2] ** 2]), 1 + np.arange(len(X)) % 3
    weighted = LSSVR(kernel="learned").fit(X, targets, counts)
    copied = clone(weighted).fit(X.repeat(counts, axis=0), targets.repeat(counts, axis=0))
    assert_allclose(weighted.predict(X_NEW), copied.predict(X_NEW), atol=0.05)
    assert weighted.score(X_NEW, np.column_stack([Y_NEW, 100 * X_NEW[:, 2] ** 2])) > 0.85


def test_centres_on_dask_give_the_local_model():
    da = pytest.importorskip("dask.array")
    local = LSSVR(kernel="learned", n_centers=60).fit(X, y)
    spread = clone(local).fit(da.from_array(X, (50, 6)), da.from_array(y, 50))
    assert spread.kernel_ == local.kernel_
    assert spread.score(X_NEW, Y_NEW) == pytest.approx(local.score(X_NEW, Y_NEW), abs=0.01)


def test_models_are_pickled_and_saved(svr, tuned, tmp_path):
    for model in (svr, tuned):
        mercer.save(model, tmp_path / "model.mercer")
        for copy in (mercer.load(tmp_path / "model.mercer"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(copy.predict(X_NEW), model.predict(X_NEW))
    assert mercer.load(tmp_path / "model.mercer").best_params_ == tuned.best_params_


def test_what_cannot_be_learnt_is_refused():
    with pytest.raises(ValueError, match="needs targets"):
        OneClassSVM(kernel="learned").fit(X)
    with pytest.raises(ValueError, match="up to 5,000 columns"):
        SVR(kernel="learned").fit(sparse.eye(10, 6000, format="csr"), y[:10])


@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="learned", probability=True),
        KernelLogisticRegression(kernel="learned"),
        Tuned(LSSVC(kernel="learned", probability=True)),
    ],
)
def test_probabilities_do_not_trust_a_kernel_that_has_learnt_noise(model):
    random = np.random.default_rng(0)
    noise, labels = random.normal(size=(600, 25)), random.integers(2, size=600)
    model.fit_quietly(noise[:100], labels[:100])
    assert log_loss(labels[100:], model.predict_proba(noise[100:])) < np.log(2) + 0.05


def test_the_score_of_the_chosen_alpha_is_that_of_cross_validating_the_learning():
    X, y = np.random.default_rng(0).normal(size=(60, 8)), np.random.default_rng(1).normal(size=60)
    model = KernelRidgeCV([1.0], kernel="learned", cv=KFold(2).split(X)).fit(X, y)
    expected = cross_val_score(KernelRidge(1.0, kernel="learned"), X, y, cv=KFold(2)).mean()
    assert model.best_score_ == pytest.approx(expected, abs=0.02)
    assert -KernelRidgeCV(kernel="learned").fit(X, y).best_score_ > 0.95 * y.var()


def test_tuned_chooses_the_learnt_kernel_and_scores_it_honestly(tuned):
    assert tuned.best_params_.keys() == {"kernel", "C", "epsilon", "gamma"}
    assert tuned.best_params_["kernel"] == "learned"
    assert tuned.cv_results_["params"][tuned.best_index_] == tuned.best_params_
    assert set(tuned.cv_results_["param_kernel"]) == {"rbf", "learned"}
    assert tuned.best_score_ == pytest.approx(tuned.score(X_NEW, Y_NEW), abs=0.05)
    assert tuned.score(X_NEW, Y_NEW) > 0.9
    low, high = tuned.predict_interval(X_NEW, 0.9).T
    assert np.mean((low <= Y_NEW) & (high >= Y_NEW)) > 0.85
    assert SVR().set_params(**tuned.best_params_).kernel == tuned.best_estimator_.estimator_.kernel


def test_each_fold_learns_one_kernel_for_the_whole_grid(training_sets):
    folds = list(KFold(2).split(X))
    grid = {"svr__kernel": ["learned", "rbf"], "svr__C": [0.5, 2]}
    model = Tuned(make_pipeline(StandardScaler(), SVR()), grid, folds, scale=False).fit(X, y)
    learnt_from = sorted(training.targets[:, 0].tolist() for training in training_sets)
    assert learnt_from == sorted([y.tolist(), *(y[train].tolist() for train, _ in folds)])
    scores = model.cv_results_["mean_test_score"]
    assert list(model.cv_results_["param_svr__kernel"]) == ["learned", "rbf"] * 2
    assert min(scores[::2]) > max(scores[1::2])


def test_groups_and_categories_reach_the_training_set(training_sets):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": list("pqr") * 40})
    model = Tuned(LSSVR(), cv=2).fit(frame, y, groups=np.arange(len(y)) // 10)
    assert sorted(len(np.unique(training.structure.blocks)) for training in training_sets) == [
        6,
        6,
        12,
    ]
    assert (model.n_splits_, len(model.held_out_rows_)) == (2, len(y))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (Tuned(LSSVR(), fixed=["kernel"]), X),
        (Tuned(LSSVR(gamma=0.1), fixed=["gamma"]), X),
        (Tuned(LSSVR(kernel="laplacian")), X),
        (Tuned(LSSVR(), scale=False), X),
        (Tuned(LSSVR(), {"alpha": [1]}), X),
        (Tuned(LSSVR()), sparse.csr_array(X)),
        (Tuned(LSSVR()), np.tile(X, 84)),
    ],
)
def test_tuned_learns_nothing_where_that_is_not_open(model, rows, training_sets):
    assert "kernel" not in model.fit(rows, y).best_params_
    assert not training_sets


def test_max_time_still_gives_a_model():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = Tuned(SVR(kernel="learned"), max_time=1e-9).fit(X, y)
    assert model.score(X_NEW, Y_NEW) > 0.5
