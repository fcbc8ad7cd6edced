import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import kernel_ridge, svm
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import mercer
from mercer import (
    LSSVC,
    LSSVR,
    SVC,
    SVR,
    KernelRidge,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    SlowFitWarning,
    Tuned,
)
from mercer.search import parameter_search, pattern_search
from tests.conftest import class_data, regression_data
from tests.tables.examples import rentals

SVM_GRID = {"C": [0.3, 3, 30], "gamma": [0.05, 0.5]}
RIDGE_GRID = {"alpha": [1e-7, 0.01, 1], "gamma": [0.05, 2]}


def assert_same_search(ours, theirs, atol=1e-3):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert ours.cv_results_.keys() >= theirs.cv_results_.keys()
    assert_allclose(
        ours.cv_results_["mean_test_score"],
        theirs.cv_results_["mean_test_score"],
        atol=atol,
        rtol=1e-3,
    )
    assert ours.best_params_ == theirs.best_params_
    assert ours.cv_results_["rank_test_score"][ours.best_index_] == 1


@pytest.mark.parametrize(
    ("model", "reference", "grid", "scoring"),
    [
        (SVR(), svm.SVR(), SVM_GRID, None),
        (SVR(), svm.SVR(), SVM_GRID, "neg_mean_absolute_error"),
        (SVC(), svm.SVC(), SVM_GRID, "roc_auc"),
        (KernelRidge(kernel="rbf"), kernel_ridge.KernelRidge(kernel="rbf"), RIDGE_GRID, None),
        (LSSVR(), LSSVR(), RIDGE_GRID, None),
        (LSSVC(), LSSVC(), RIDGE_GRID, "roc_auc"),
    ],
)
@pytest.mark.parametrize(
    "cv",
    [3, TimeSeriesSplit(3), GroupKFold(3), ShuffleSplit(2, test_size=0.3, random_state=0)],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*float64 rounding")
def test_a_grid_scores_as_in_grid_search(model, reference, grid, scoring, cv):
    X, y = class_data(500, 2) if is_classifier(model) else regression_data(500)
    groups = np.arange(500) % 7 if isinstance(cv, GroupKFold) else None
    ours = Tuned(model, grid, cv, scoring, scale=False).fit(X, y, groups=groups)
    assert_same_search(
        ours, GridSearchCV(reference, grid, cv=cv, scoring=scoring).fit(X, y, groups=groups)
    )
    assert type(ours.best_estimator_) is type(model)


def test_scaling_is_learnt_from_each_folds_training_rows():
    X, y = regression_data(200)
    X, y = X * [1, 10, 100, 1, 1e3], 50 * y + 7
    X[:40] *= 5
    scaled = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), svm.SVR(C=3, gamma=0.1)), transformer=StandardScaler()
    )
    ours = Tuned(SVR(), {"C": [3], "gamma": [0.1]}, KFold(5)).fit(X, y)
    assert_allclose(ours.out_of_fold_, cross_val_predict(scaled, X, y, cv=KFold(5)), atol=0.3)
    assert_allclose(ours.predict(X), scaled.fit(X, y).predict(X), atol=0.2)


def test_a_pipeline_is_searched_with_its_own_steps():
    X, y = regression_data(200)
    grid = {"pca__n_components": [2, 5], "svr__C": [1, 10]}
    ours = Tuned(make_pipeline(PCA(), SVR()), grid, 3, scale=False).fit(X, y)
    assert_same_search(ours, GridSearchCV(make_pipeline(PCA(), svm.SVR()), grid, cv=3).fit(X, y))
    assert Tuned(make_pipeline(PCA(), SVR())).fit(X, y).score(X, y) > 0.85


@pytest.mark.parametrize(
    "model",
    [
        KernelRidge(kernel="rbf", gamma=0.3),
        LSSVR(gamma=0.3),
        Ridge(),
        LSSVC(gamma=0.3),
        RidgeClassifier(),
    ],
    ids=repr,
)
def test_leave_one_out_equals_refits(model):
    X, y = class_data(40) if is_classifier(model) else regression_data(40)
    weights = np.random.default_rng(0).uniform(0.5, 2, 40)
    for alpha in (0.01, 3):
        ours = Tuned(model, {"alpha": [alpha]}, LeaveOneOut(), scale=False).fit(X, y, weights)
        refit = clone(model).set_params(alpha=alpha)
        expected = cross_val_predict(
            refit, X, y, cv=LeaveOneOut(), params={"sample_weight": weights}
        )
        assert_allclose(ours.out_of_fold_, expected, atol=1e-9)


SUPERVISED = [
    name
    for name in mercer.__all__
    if hasattr(getattr(mercer, name), "fit")
    and name not in ("Tuned", "OneClassSVM")
    and not name.startswith("Mercer")
]


@pytest.mark.filterwarnings("ignore:Perceptron stopped short")
@pytest.mark.parametrize("name", SUPERVISED)
def test_every_estimator_learns_from_a_raw_table(name):
    model, random = getattr(mercer, name)(), np.random.default_rng(0)
    size, colour, day = (
        random.normal(0, 1, 400),
        random.integers(0, 3, 400),
        random.integers(0, 300, 400),
    )
    y = 1e-4 * (size + (colour == 1) + day / 150 + random.normal(0, 0.05, 400))
    frame = pd.DataFrame(
        {
            "id": [f"row {k}" for k in range(400)],
            "size": np.where(random.random(400) < 0.01, np.nan, 5e6 + 1e4 * size),
            "colour": np.array(["red", "Blue ", "green"])[colour],
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")).astype(str),
            "constant": 3,
        }
    )
    y = np.where(y > np.median(y), "high", "low") if is_classifier(model) else y
    with (
        pytest.warns(mercer.TableWarning, match="'id' is left out"),
        pytest.warns(mercer.TableWarning, match="'constant' is left out"),
    ):
        fitted = pickle.loads(pickle.dumps(Tuned(model).fit(frame[:300], y[:300])))
    assert fitted.score(frame[300:], y[300:]) > 0.88
    assert_array_equal(fitted.best_estimator_.predict(frame[300:]), fitted.predict(frame[300:]))


def test_a_range_is_extended_past_its_edge():
    X = np.random.default_rng(0).uniform(0, 1, (500, 1))
    y = 0.002 * np.sin(60 * X[:, 0])
    for model in (SVR(), LSSVR()):
        fitted = Tuned(model, fixed=["kernel"]).fit(5000 * X[:400], y[:400])
        assert fitted.best_params_["gamma"] > 4
        assert fitted.score(5000 * X[400:], y[400:]) > 0.99


@pytest.mark.parametrize("model", [SVR(), LSSVR()], ids=repr)
def test_units_change_nothing(model):
    X, y = regression_data(300)
    first = Tuned(model).fit(X, y)
    other_X = X * [1e-6, 1, 1e5, 1.8, 1] + [0, 273.15, 0, 32, 0]
    other = Tuned(model).fit(other_X, 1e-4 * y + 3)
    assert other.best_params_ == first.best_params_
    assert_allclose(
        (other.predict_interval(other_X) - 3) * 1e4, first.predict_interval(X), atol=2e-3
    )


def test_intervals_cover_and_follow_the_noise():
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (8000, 2))
    y = np.sin(6 * X[:, 0]) + random.normal(0, 0.05 + 0.5 * X[:, 1])
    fitted = Tuned(LSSVR(), fixed=["kernel"]).fit(X[:2500], y[:2500])
    for coverage in (0.5, 0.9):
        lower, upper = fitted.predict_interval(X[2500:], coverage).T
        assert abs(np.mean((lower <= y[2500:]) & (y[2500:] <= upper)) - coverage) < 0.025
    widths, noisy = upper - lower, X[2500:, 1] > 0.5
    assert widths[noisy].mean() > 1.6 * widths[~noisy].mean()
    assert widths.mean() < 2 * np.quantile(np.abs(fitted.out_of_fold_ - y[:2500]), 0.9)
    for coverage, cause in ((90, "coverage"), (0.99999, "needs more than the 2500 rows")):
        with pytest.raises(ValueError, match=cause):
            fitted.predict_interval(X[:1], coverage)


def test_many_targets_weights_sparse_rows_and_precomputed_kernels():
    X, y = regression_data(300)
    Y, weights = np.column_stack([y, 1e3 * X[:, 1]]), np.arange(300) % 3
    spoilt = np.where(weights[:, None] == 0, 1e6, Y)
    for model, rows in (
        (SVR(), sparse.csc_matrix(X)),
        (LSSVR(kernel="precomputed"), rbf_kernel(X)),
    ):
        fitted = Tuned(model).fit(rows, spoilt, weights)
        assert fitted.score(rows, Y) > 0.9
        assert fitted.predict_interval(rows).shape == (300, 2, 2)


@pytest.mark.parametrize("model", [SVR(), LSSVR()], ids=repr)
def test_a_users_scorer_gets_raw_rows_and_a_real_model(model):
    X, y = regression_data(150)
    frame, y, grid = (
        pd.DataFrame(X * 100, columns=list("abcde")),
        10 * y + 50,
        {"gamma": [0.1, 0.3]},
    )

    def scorer(fitted, rows, targets):
        assert fitted.predict(rows[rows.a > 0]).shape == ((rows.a > 0).sum(),)
        return fitted.score(rows, targets)

    own, named = (Tuned(model, grid, 3, scoring).fit(frame, y) for scoring in (scorer, "r2"))
    assert_allclose(own.best_score_, named.best_score_, atol=1e-3)


def test_groups_are_kept_apart_with_a_number_of_folds():
    X, y = regression_data(60)
    X, y, groups = np.tile(X, (3, 1)), np.tile(y, 3), np.tile(np.arange(60), 3)
    scores = [
        Tuned(SVR(), SVM_GRID, cv).fit(X, y, groups=groups).best_score_ for cv in (3, GroupKFold(3))
    ]
    assert scores[0] == scores[1] < 0.9


def test_probabilities_and_their_scorer():
    X, y = class_data(200)
    fitted = Tuned(SVC(probability=True), scoring="neg_log_loss").fit(X, y)
    assert -0.7 < fitted.best_score_ < 0
    assert_array_equal(fitted.predict_proba(X).argmax(axis=1), fitted.predict(X))
    assert not hasattr(fitted, "predict_interval")
    with pytest.raises(ValueError, match="probability=True"):
        Tuned(SVC(), scoring="neg_log_loss").fit(X, y)


@pytest.mark.parametrize("grid", [None, SVM_GRID])
def test_a_search_that_runs_out_of_time_still_gives_a_model(grid, capfd):
    X, y = regression_data(300)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert Tuned(SVR(), grid, max_time=1e-6, verbose=True).fit(X, y).score(X, y) > 0.2
    assert "fits" in capfd.readouterr().err


def test_centres_are_chosen_for_slow_fits_and_it_says_so(monkeypatch):
    monkeypatch.setattr(pattern_search, "_MAX_EXACT_WORK", 1e6)
    monkeypatch.setattr(parameter_search, "_N_CENTRES", 100)
    X, y = regression_data(900)
    with pytest.warns(SlowFitWarning, match="n_centers=(25|50|100)"):
        fitted = Tuned(LSSVR(), fixed=["kernel"]).fit(X, y)
    assert len(fitted.best_estimator_.estimator_.X_fit_) == fitted.best_params_["n_centers"] <= 100


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Tuned(svm.SVR()), "Mercer classifier or regressor"),
        (Tuned(SVR(), {"C": [-1]}), "'C' parameter"),
        (Tuned(SVR(), {"c": [1]}), "Invalid parameter 'c'"),
        (Tuned(SVR(), scoring=["r2"]), "one scorer"),
        (Tuned(SVR(), scale="yes"), "'scale' parameter"),
    ],
)
def test_mistakes_are_named_and_leave_no_model(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*regression_data(30))
    assert not hasattr(model, "scorer_")


def test_fixed_parameters_are_not_searched():
    model = Tuned(SVR(C=7, epsilon=0.3), fixed=["C", "epsilon", "kernel"]).fit(
        *regression_data(100)
    )
    assert list(model.best_params_) == ["gamma"]
    assert model.best_estimator_.estimator_.C == 7


def test_a_step_that_cross_fits_sees_its_training_rows_as_in_a_pipeline():
    X, y = regression_data(300)
    X = np.column_stack([X, np.arange(300) // 2])
    encoder = make_column_transformer((TargetEncoder(), [5]), remainder="passthrough")
    pipeline = make_pipeline(encoder.set_params(targetencoder__smooth=1.0), Ridge())
    assert (
        Tuned(pipeline, {"ridge__alpha": [1]}).fit(X, y).best_estimator_.estimator_.coef_[0] < 0.2
    )


def test_a_sample_that_loses_every_fold_is_not_scored_on_its_training_rows():
    X, y = regression_data(2200)
    model = Tuned(Ridge(), cv=[(np.arange(2, 2200), np.arange(2))], scoring="neg_max_error")
    assert set(model.fit(X, y).cv_results_["n_rows"]) == {2200}


def test_a_rare_class_is_ranked_and_its_probabilities_are_true():
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 3))
    y = random.random(5000) < expit(1.1 * X[:, 0] - 3.2)
    reference = LogisticRegression().fit(X[:700], y[:700]).decision_function(X[700:])
    model = Tuned(SVC(probability=True), cv=3).fit(X[:700], y[:700])
    probabilities = model.predict_proba(X[700:])[:, 1]
    assert roc_auc_score(y[700:], probabilities) > roc_auc_score(y[700:], reference) - 0.02
    assert probabilities.mean() == pytest.approx(y[:700].mean(), abs=0.015)
    assert model.best_score_ > 0.92


def test_calibrated_class_weights_keep_each_class_at_its_share():
    X, y = class_data(900, 10)
    y = np.digitize(y, [7, 9])
    model = SVC(class_weight="calibrated", probability=True).fit(X, y)
    assert_allclose(model.predict_proba(X).mean(axis=0), [0.7, 0.2, 0.1], atol=0.02)
    balanced = SVC(class_weight="balanced").fit(X, y)
    assert_allclose(model.decision_function(X), balanced.decision_function(X))


def test_a_class_of_one_row_can_be_scored_by_log_loss():
    X, y = class_data(80, 2)
    model = Tuned(LogisticRegression(), {"C": [0.1, 1]}, scoring="neg_log_loss")
    clean = model.fit(X, y).best_score_
    y[5] = 2
    assert model.fit(X, y).best_score_ == pytest.approx(clean, abs=0.1)


@pytest.mark.filterwarnings("ignore:Column .* absent or rare")
@pytest.mark.parametrize(
    "estimator", [Ridge(fit_intercept=False), LSSVR(), LSSVR(kernel="learned")]
)
def test_new_categories_and_fractions_are_unfamiliar(estimator, tmp_path):
    mercer.save(Tuned(estimator, {"alpha": [0.3]}, cv=2).fit(*rentals(200, 0)), tmp_path / "m")
    model, (X, y) = mercer.load(tmp_path / "m"), rentals(500, 1)
    assert model.is_unfamiliar(X).mean() <= 0.02
    assert model.is_unfamiliar(X.assign(hour=X["hour"] / 1000))[X["hour"] > 0].all()
    X.loc[::3, "season"] = "autumn"
    assert model.is_unfamiliar(X)[::3].all()
    lower, upper = model.predict_interval(X).T
    assert ((lower <= y) & (y <= upper))[::3].mean() > 0.8
