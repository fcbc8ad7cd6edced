"""Copies, time, rare classes, wild values and leaks do not flatter or ruin a score."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

import mercer
from mercer import LSSVR, SVC, SVR, LogisticRegression, Ridge, TableWarning, Tuned
from mercer.tables.folds import default_folds
from mercer.tables.outliers import fences_of
from mercer.tables.scaling import Scaling
from tests.conftest import class_data, houses, regression_data


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


def series(n_rows=500, seed=0):
    """A level that wanders, which shuffled folds can read off each row's neighbours."""
    random = np.random.default_rng(seed)
    x = random.normal(size=n_rows)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=n_rows), "x": x})
    return frame, x + lfilter([1], [1, -0.95], random.normal(0, 0.3, n_rows))


def read(X, y, **more):
    return Tuned(Ridge()).read(X, y, **more)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_copies_give_the_score_and_coverage_of_the_rows_taken_once(container):
    X, y = regression_data(1100, noise=0.5)
    order = np.random.default_rng(0).permutation(300) % 100
    once = Tuned(LSSVR(), cv=5).fit(container(X[:100]), y[:100])
    thrice = Tuned(LSSVR(), cv=5).fit(container(X[order]), y[order])
    assert thrice.best_score_ == pytest.approx(once.best_score_, abs=0.08)
    assert coverage(thrice, container(X[100:]), y[100:]) > 0.84
    assert "200 copies" in thrice.validation_


def test_rows_that_are_equal_by_chance_are_not_copies():
    X = np.random.default_rng(0).integers(2, size=(400, 4))
    assert read(X, X[:, 0] ^ X[:, 1]).dependence.is_independent


def test_a_series_is_validated_on_later_periods():
    X, y = series()
    with pytest.warns(TableWarning, match="time order, by 'date'"):
        model = Tuned(LSSVR()).fit(X[:400], y[:400])
    shuffled = Tuned(LSSVR(), shuffle=True).fit(X[:400], y[:400])
    assert (model.validation_, model.held_out_rows_.min()) == ("later periods", 200)
    assert model.best_score_ < shuffled.best_score_ - 0.2
    assert coverage(model, X[400:], y[400:]) >= 0.8


def test_time_order_is_found_however_it_is_written():
    X, y = series(200)
    stores = pd.concat([X, X.assign(x=X.x + 1)])
    for frame, target in (
        (X[::-1], y[::-1]),
        (X.astype({"date": str}), y),
        (X.set_index("date"), y),
        (X.assign(date=np.arange(200) // 50 + 2000).rename(columns={"date": "Year"}), y),
        (stores, np.tile(y, 2)),
    ):
        assert read(frame, target).dependence.times is not None
    assert read(X[::-1], y[::-1]).dependence.times[0] == 199


def test_a_sorted_table_is_no_series():
    frame = houses(200).drop(columns="grade").assign(day=np.arange(200))
    born = frame.rename(columns={"sold": "birthDate"}).sort_values("birthDate")
    for table in (frame, frame.sort_values("price"), frame.sort_values("area"), born):
        dataset = read(table.drop(columns="price"), table["price"])
        assert dataset.dependence.is_independent
        assert not dataset.notes


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_splits_a_group_or_looks_ahead(seed):
    random = np.random.default_rng(seed)
    X, y = regression_data(90, seed=seed)
    groups, time = random.integers(4 + 9 * seed, size=90), random.integers(20, size=90)
    for more in ({"groups": groups}, {"time": time}, {"groups": groups, "time": time}):
        folds = default_folds(read(X, y, **more))
        assert len(folds) >= 4
        for train, test in folds:
            assert "groups" not in more or not set(groups[train]) & set(groups[test])
            assert "time" not in more or time[train].max() < time[test].min()


@pytest.mark.parametrize(
    ("model", "more", "cause"),
    [
        (Tuned(Ridge(), shuffle=True), {"time": range(30)}, "either it, or time"),
        (Tuned(Ridge(), cv=KFold()), {"time": range(30)}, "cv must be a number"),
        (Tuned(Ridge()), {"time": ["a", "b"] * 15}, "dates or numbers"),
        (Tuned(Ridge()), {"time": [1] * 30}, "same in every row"),
        (Tuned(Ridge()), {"groups": [1] * 30}, "one group"),
        (Tuned(Ridge()), {"groups": "shop"}, "must name a column"),
    ],
)
def test_folds_that_cannot_be_made_are_named(model, more, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*regression_data(30), **more)


def test_a_rare_class_is_ranked_and_its_probabilities_are_true():
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 3))
    y = random.random(5000) < expit(1.1 * X[:, 0] - 3.2)
    reference = LogisticRegression().fit(X[:700], y[:700]).decision_function(X[700:])
    model = Tuned(SVC(probability=True), cv=3).fit(X[:700], y[:700])
    chances = model.predict_proba(X[700:])[:, 1]
    assert roc_auc_score(y[700:], chances) > roc_auc_score(y[700:], reference) - 0.02
    assert chances.mean() == pytest.approx(y[:700].mean(), abs=0.015)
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


@pytest.mark.parametrize("estimator", [SVR(), Ridge()], ids=repr)
@pytest.mark.parametrize(("column", "words"), [("area", "Column 'area'"), ("price", "The target")])
def test_a_wild_value_leaves_what_the_clean_table_gives(estimator, column, words):
    table = houses(400)[["area", "zone", "price"]]
    train, test = table[:100].copy(), table[100:]
    model = Tuned(estimator, cv=3, fixed=["epsilon"] if isinstance(estimator, SVR) else [])
    clean = model.fit(train[["area", "zone"]], train["price"]).score(test, test["price"])
    train.loc[7, column] = 3e6
    with pytest.warns(TableWarning, match=f"{words} is far beyond .* row 7"):
        model.fit(train[["area", "zone"]], train["price"])
    assert model.score(test, test["price"]) == pytest.approx(clean, abs=0.005)
    assert model.best_score_ > 0.95


def test_long_tails_are_not_wild():
    random = np.random.default_rng(0)
    tails = random.lognormal(0, 2, (300, 100)), random.standard_cauchy((300, 100))
    mostly_zero = random.exponential(size=(300, 100)) * (random.random((300, 100)) < 0.03)
    assert np.isfinite(fences_of(np.hstack([*tails, mostly_zero]))[0]).sum() <= 1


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


def test_tails_and_the_floor_are_saved_and_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, y = long_tailed(200)
    model = Tuned(LSSVR(), {"alpha": [0.1]}).fit(X, np.maximum(y, 0))
    assert model.best_estimator_.preprocessor_.features.knee is not None
    assert model.predict(X).min() == 0
    mercer.save(model, tmp_path / "m")
    mercer.export(mercer.load(tmp_path / "m"), tmp_path / "m.onnx")
    (exported,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})
    assert_allclose(exported, model.predict(X), atol=1e-9)


def test_counts_get_no_negative_prediction_or_bound(tmp_path):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (150, 2))
    y = random.poisson(np.exp(1.5 * X[:, 0]))
    model = Tuned(Ridge()).fit(X, np.column_stack([y, y - 5]))
    mercer.save(model, tmp_path / "m")
    for each in (model, model.best_estimator_, mercer.load(tmp_path / "m")):
        assert each.predict(X)[:, 0].min() == 0
        assert each.predict(X)[:, 1].min() < -5
    assert model.predict_interval(X)[:, 0].min() == model.out_of_fold_[:, 0].min() == 0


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


def test_a_column_that_gives_the_target_away_is_named():
    table = houses(80)
    X = table[["area", "zone"]]
    for estimator, leak, y in (
        (Ridge(), np.log(table["price"]).mask(table.index < 3), table["price"]),
        (LogisticRegression(), table["grade"].str[0], table["grade"]),
    ):
        (note,) = Tuned(estimator).read(X.assign(leak=leak), y).notes
        assert note.startswith("Column 'leak' alone gives the target away")


def test_notes_are_saved_and_shown_everywhere(mercer_command, tmp_path):
    X, y = series(80)
    X.assign(text=[f"day {k} of it" for k in range(80)], y=np.append(np.nan, y[1:])).to_csv("t.csv")
    fit = "fit t.csv -t y -m ridge -o m --json --report r.html --max-time 1e-9"
    notes = json.loads(mercer_command(*fit.split()).out)["notes"]
    assert notes == mercer.load("m").notes_
    assert notes == json.loads(mercer_command("inspect", "m", "--json").out)["notes"]
    page, text = (tmp_path / "r.html").read_text(), mercer_command("inspect", "m").out
    for words in ("have no target", "in time order", "cut short"):
        assert words in " ".join(notes)
        assert words in page
        assert words in text


@pytest.mark.parametrize("command", ["fit --cv 3", "compare"])
@pytest.mark.parametrize(
    ("options", "validation"),
    [
        ("", "later periods"),
        ("--shuffle", "shuffled rows"),
        ("--groups shop", "shuffled rows, keeping each of 10 groups on one side"),
        ("--time x --ignore x", "later periods"),
    ],
)
def test_options_shape_the_folds(command, options, validation, mercer_command):
    X, y = series(80)
    X.assign(shop=np.arange(80) % 10, y=y).to_csv("t.csv", index=False)
    words = f"{command} t.csv -t y -m ridge --json {options}".split()
    result = json.loads(mercer_command(*words).out)
    assert result["validation"] == validation
    assert any("time order" in note for note in result["notes"]) == (not options)


def test_a_novelty_detector_flags_a_small_stated_share(mercer_command):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 8)), columns=list("abcdefgh"))
    rows[:200].to_csv("t.csv", index=False)
    mercer_command("fit", "t.csv", "-m", "one-class-svm", "-o", "m")
    assert "About 5% of the training rows are flagged" in mercer_command("inspect", "m").out
    model = mercer.load("m")
    assert np.mean(model.predict(rows[200:]) == -1) < 0.13
    assert (model.predict(rows[200:] + 4) == -1).all()


@pytest.mark.parametrize("name", ["concrete", "abalone", "california_housing", "spambase"])
def test_ordinary_tables_get_no_notes(name, data_file):
    data = np.load(data_file(f"{name}.npz"))
    with warnings.catch_warnings(action="error"):
        assert read(data["X"], data["y"]).notes == []
