"""Answers for rows with a blank in a column that had few or none in training."""

import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit

import mercer
from mercer import LSSVC, LogisticRegression, MercerRegressor, Ridge, Tuned
from tests.conftest import some_members, with_ensemble

pytestmark = pytest.mark.filterwarnings("ignore:The columns .* are empty", "ignore:Column .* rare")
EFFECTS = {"north": -6.0, "south": 0.0, "west": 9.0}


def table(n_rows, seed):
    """Given a, b is normal with mean 0.8 a and deviation 0.6. The other columns are independent."""
    random = np.random.default_rng(seed)
    a, rest, c = random.normal(size=(3, n_rows))
    X = pd.DataFrame({"a": a, "b": 0.8 * a + 0.6 * rest, "c": c})
    X["zone"] = random.choice(list(EFFECTS), n_rows, p=[0.5, 0.3, 0.2])
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 1000, n_rows), "D")
    days = (X["day"] - pd.Timestamp("2020")).dt.days
    y = a + 5 * X["b"] + 2 * c + X["zone"].map(EFFECTS) + days / 100
    return X, y.to_numpy() + random.normal(0, 0.2, n_rows)


def blanked(X, *names):
    return X.assign(**{name: X[name].mask(np.ones(len(X), bool)) for name in names})


def defaults(n_rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2))
    return X, random.random(n_rows) < expit(3 * X[:, 0] - 4)


@pytest.fixture(scope="module")
def ridge():
    return Tuned(Ridge(), {"alpha": [0.01]}).fit(*table(2000, 0))


@pytest.fixture(scope="module")
def ensemble():
    model = MercerRegressor(monotonic_cst={"a": 1})
    X, y = table(800, 0)
    # A rise in a makes b likelier to be high, which lowers this target.
    y = y - 10 * X["b"].to_numpy()
    with_ensemble(model, some_members(0, n_steps=5), n_folds=1)
    model.fit(X, y)
    del model._ensemble
    return model


@pytest.fixture(scope="module")
def logistic():
    return Tuned(LogisticRegression(), {"C": [100.0]}).fit(*defaults(4000, 0))


def test_the_prediction_is_the_conditional_mean(ridge):
    X, _ = table(300, 1)
    errors = ridge.predict(blanked(X, "b")) - ridge.predict(X.assign(b=0.8 * X["a"]))
    assert np.abs(errors).mean() < 0.15
    each = [ridge.predict(X.assign(zone=zone)) for zone in EFFECTS]
    errors = ridge.predict(blanked(X, "zone")) - np.average(each, 0, [0.5, 0.3, 0.2])
    assert np.abs(errors).mean() < 0.4


@pytest.mark.parametrize("names", ["b", "zone", "day", "a b", "b c zone day"])
def test_the_interval_covers_and_the_row_is_flagged(ridge, names):
    X, y = table(1000, 1)
    X = blanked(X, *names.split())
    lower, upper = ridge.predict_interval(X).T
    assert 0.87 < np.mean((lower <= y) & (y <= upper)) < 0.94
    assert ridge.is_unfamiliar(X).all()


def test_the_interval_has_the_true_width_far_into_the_tails(ridge):
    X = blanked(table(200, 1)[0], "b")
    for coverage, deviations in ((0.9, 1.645), (0.99, 2.576)):
        widths = np.diff(ridge.predict_interval(X, coverage))
        assert widths.mean() == pytest.approx(2 * deviations * np.hypot(3, 0.2), rel=0.1)


def test_the_risk_is_the_mean_risk(logistic):
    X, y = defaults(3000, 1)
    risk = logistic.predict_proba(X)[:, 1].mean()
    X[:, 0] = np.nan
    probabilities = logistic.predict_proba(X)
    assert probabilities[:, 1].mean() == pytest.approx(risk, abs=0.01)
    assert_allclose(logistic.decision_function(X), logit(probabilities[:, 1]))
    assert logistic.predict_set(X, 0.95)[np.arange(len(y)), y.astype(int)].mean() >= 0.95


@pytest.mark.parametrize(
    "model",
    [Tuned(LogisticRegression(), {"C": [100.0]}, threshold=0.05), Tuned(LSSVC(), {"alpha": [1.0]})],
    ids=["threshold", "scores"],
)
def test_labels_follow_the_averaged_answer(model):
    model.fit(*defaults(300, 0))
    X = np.column_stack([np.full(20, np.nan), np.linspace(-2, 2, 20)])
    # About one row in eight defaults, but hardly any at the column's mean.
    assert_array_equal(model.predict(X), model.threshold is not None)


def test_a_row_does_not_depend_on_its_batch(ridge, ensemble):
    whole, _ = table(12, 1)
    X = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
    is_whole = X.notna().all(axis=1).to_numpy()
    assert 0 < is_whole.sum() < len(X)
    for model in (ridge, ensemble):
        for method in (model.predict, model.predict_interval):
            assert_allclose(np.concatenate([method(X[k : k + 1]) for k in range(12)]), method(X))
            assert_array_equal(method(X)[is_whole], method(whole)[is_whole])
        assert_allclose(model.predict(X.to_dict("records")), model.predict(X))
        assert_allclose(model.predict_with_interval(X, 0.9)[0], model.predict(X))


def test_an_unseen_category_is_no_blank(ridge):
    X = table(3, 1)[0].assign(zone=["east", "n/a", None])
    assert_array_equal(ridge.best_estimator_.preprocessor_.has_blanks(X), [False, True, True])


def test_a_column_with_gaps_in_training_is_left_to_the_model():
    X, y = table(300, 0)
    X.loc[::5, "c"] = np.nan
    model = Tuned(Ridge(), {"alpha": [0.01]}).fit(X, y)
    assert model.is_unfamiliar(X[::5]).mean() < 0.1


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("b", [1e6]),
        ("b", [np.nan]),
        ("b", [np.nan] * 5),
        ("day", [pd.NaT]),
        ("zone", [None]),
        ("zone", [f"once{k}" for k in range(25)]),
    ],
    ids=["outlier", "blank", "five", "date", "category", "rare levels"],
)
@pytest.mark.filterwarnings("ignore::mercer.TableWarning")
def test_a_few_blanks_in_training_do_not_decide_the_answer(name, cells):
    X, y = table(600, 0)
    X.loc[: len(cells) - 1, name] = cells
    model = Tuned(Ridge(), {"alpha": [0.01]}).fit(X, y)
    X, y = table(600, 1)
    X = blanked(X, name)
    lower, upper = model.predict_interval(X).T
    assert 0.86 < np.mean((lower <= y) & (y <= upper)) < 0.96
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.5)
    assert model.is_unfamiliar(X).all()


def test_a_few_blanks_that_tell_of_the_target_are_learnt_from():
    X, y = table(600, 0)
    X.loc[:5, "c"], y[:6] = np.nan, y[:6] + 30
    model = Tuned(Ridge(), {"alpha": [0.01]}).fit(X, y)
    X, y = table(300, 1)
    assert np.mean(model.predict(blanked(X, "c")) - y) == pytest.approx(30, abs=2)


def test_blanks_that_are_few_in_each_column_but_in_many_rows_are_ordinary():
    X = np.random.default_rng(0).normal(size=(200, 10))
    y = X.sum(axis=1)
    X[range(90), np.arange(90) % 9] = X[90, 9] = np.nan
    pipeline = Tuned(Ridge(), {"alpha": [0.01]}).fit(X, y).best_estimator_
    assert np.flatnonzero(pipeline.preprocessor_.has_blanks(X)).tolist() == [90]


def test_a_blank_vector_is_averaged_over_despite_one_in_training():
    vectors = np.random.default_rng(0).normal(size=(400, 3))
    y = vectors.sum(axis=1)
    X = pd.DataFrame({"v": list(vectors)})
    X.loc[y.argmax(), "v"] = None
    model = Tuned(Ridge(), {"alpha": [0.01]}).fit(X, y)
    assert model.predict({"v": None}) == pytest.approx(y.mean(), abs=0.2)
    lower, upper = model.predict_interval({"v": None})[0]
    assert 0.86 < np.mean((lower <= y) & (y <= upper)) < 0.98


@pytest.mark.parametrize("model", [Tuned(Ridge()), Tuned(LogisticRegression())], ids=repr)
def test_a_blank_text_gets_the_answer_of_an_average_one(model):
    random = np.random.default_rng(0)
    is_good = random.random(400) < 0.7
    words = random.choice(["item", "parcel", "came", "today", "the", "shop", "box"], (400, 5))
    texts = [
        f"{'great' if k else 'awful'} {' '.join(w)}" for k, w in zip(is_good, words, strict=True)
    ]
    X, blanks = pd.DataFrame({"note": texts}), pd.DataFrame({"note": [None, "", "n/a"]})
    if hasattr(model, "predict_proba"):
        answers = model.fit(X, is_good).predict_proba(blanks)[:, 1]
        assert model.predict_set(blanks).all()
    else:
        answers = model.fit(X, is_good + random.normal(0, 0.05, 400)).predict(blanks)
        assert_allclose(model.predict_interval(blanks), [[0, 1]] * 3, atol=0.3)
    assert_allclose(answers, is_good.mean(), atol=0.07)
    assert model.is_unfamiliar(blanks).all()


def test_monotone_columns_stay_so(ensemble):
    X = blanked(table(1, 1)[0].iloc[[0] * 40], "b").assign(a=np.linspace(-3, 3, 40))
    assert (np.diff(ensemble.predict(X)) >= -1e-9).all()


def test_explanations_add_up(ridge, logistic):
    X = blanked(table(5, 1)[0], "b")
    for model, rows, method in (
        (ridge, X, "predict"),
        (logistic, [[np.nan, 1]], "decision_function"),
    ):
        found = model.explain(rows)
        assert_allclose(found.values.sum(axis=1) + found.base_values, getattr(model, method)(rows))
    assert_allclose(ridge.explain(X).values[:, 0], ridge.explain(table(5, 1)[0]).values[:, 0])


def test_dask_and_a_refitted_pipeline_average_too(logistic):
    X, y = defaults(4000, 0)
    refitted = mercer.Tuned(LogisticRegression(), {"C": [100.0]}).fit(X[:50], y[:50])
    refitted = refitted.best_estimator_.fit(X, y)
    X = np.where(np.eye(6, 2), np.nan, X[:6])
    assert_allclose(refitted.predict_proba(X), logistic.predict_proba(X), atol=1e-4)
    for method in (logistic.predict, logistic.predict_proba):
        assert_allclose(method(da.from_array(X, 3)).compute(), method(X))


def test_the_command_averages_and_flags(ridge, mercer_command):
    X, _ = table(4, 1)
    X.loc[1, "b"] = X.loc[2, "zone"] = np.nan
    mercer.save(ridge, "m")
    X.to_csv("new.csv", index=False)
    output = mercer_command("predict", "m", "new.csv", "--interval", 0.9, "--unfamiliar").out
    output = pd.read_csv(io.StringIO(output))
    assert_allclose(output.iloc[:, :3].T, ridge.predict_with_interval(X, 0.9))
    assert output["unfamiliar"].tolist() == [0, 1, 1, 0]
    assert "2 of 4 rows" in mercer_command("predict", "m", "new.csv").err
