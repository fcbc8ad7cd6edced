"""The cleaning policy is the same in Python and on the command line, and can be turned off."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mercer
from mercer import SVR, LogisticRegression, Ridge, TableWarning, Tuned
from mercer.kernels import RBF
from mercer.tables.outliers import outlier_bounds
from tests.conftest import houses, regression_data

N_ROWS = 80


def dirty_table(has_classes=False):
    """Has an id, a constant, codes, an outlier, rows 5 and 6 without a target, and a total."""
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 9, (2, N_ROWS)).round(2)
    y = (a + np.sin(b) + random.uniform(1, 2, N_ROWS)).round(2)
    table = pd.DataFrame(
        {
            "id": np.arange(N_ROWS) + 100,
            "zone": random.choice(["north", "south"], N_ROWS),
            "unit": "kg",
            "a": a,
            "b": b,
            "y": np.where(y > 6, "high", "low") if has_classes else y,
        }
    )
    table.loc[[2, 3], "a"] = -999
    table.loc[4, "b"] = 5e5
    table.loc[5, "y"] = None
    table.loc[6, "y"] = "?" if has_classes else -999
    sums = table[["a", "b"] if has_classes else ["a", "b", "y"]].sum()
    return pd.concat([table, pd.DataFrame([{"zone": "Total", **sums}])], ignore_index=True)


def features_and_target(table):
    return table.drop(columns="y"), table["y"]


def by_row(note):
    """Name a note's lines as the rows of a frame."""

    def rows(match):
        return "row " + ", ".join(str(int(line) - 2) for line in match[1].split(", "))

    return re.sub(r"line (\d+(?:, \d+)*)", rows, note)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("ridge", Tuned(Ridge())),
        ("logistic", Tuned(LogisticRegression())),
        ("mercer-regressor", mercer.MercerRegressor()),
        ("mercer-classifier", mercer.MercerClassifier()),
    ],
)
def test_python_and_the_command_line_make_the_same_model(name, model, mercer_command):
    has_classes = hasattr(model, "predict_proba")
    dirty_table(has_classes).to_csv("t.csv", index=False)
    mercer_command("fit", "t.csv", "-t", "y", "-m", name, "-o", "m")
    theirs, (X, y) = mercer.load("m"), features_and_target(pd.read_csv("t.csv"))
    with pytest.warns(TableWarning) as warnings:
        model.fit(X, y)
    assert [str(each.message) for each in warnings] == model.notes_
    assert model.notes_ == list(map(by_row, theirs.notes_))
    for words in ("(row 80)", "(row 5, 6)", "'id' is left", "'unit' is left", "of 'a'", "row 4,"):
        assert words in " ".join(model.notes_)
    method = "predict_proba" if has_classes else "predict_interval"
    assert_allclose(getattr(model, method)(X[:N_ROWS]), getattr(theirs, method)(X[:N_ROWS]))
    assert model.validation_score_ == pytest.approx(theirs.validation_score_)


@pytest.mark.filterwarnings("ignore::mercer.TableWarning")
def test_what_is_left_out_keeps_its_place(tmp_path):
    X, y = features_and_target(dirty_table())
    weights, rows = np.arange(len(y)) % 8.0, np.setdiff1d(range(N_ROWS), [5, 6])
    model = Tuned(Ridge(), {"alpha": [1]}).fit(X, y, weights, groups=np.arange(len(y)) // 4)
    used = X.iloc[rows, [1, 3, 4]]
    by_hand = Tuned(Ridge(), {"alpha": [1]}).fit(used, y[rows], weights[rows], groups=rows // 4)
    assert_array_equal(model.held_out_rows_, rows[weights[rows] > 0])
    assert_allclose(model.out_of_fold_, by_hand.out_of_fold_)
    assert model.n_features_in_ == len(model.feature_importances_) == 5
    assert not model.feature_importances_[[0, 2]].any()
    mercer.save(model, tmp_path / "m")
    for new in (used, X.iloc[rows], X.iloc[rows].to_numpy()):
        assert_allclose(mercer.load(tmp_path / "m").predict(new), by_hand.predict(used))


@pytest.mark.filterwarnings("ignore::mercer.TableWarning")
def test_given_splits_are_of_the_users_rows():
    X, y = regression_data(40)
    y[[0, 25]] = np.nan
    for cv in ([(np.arange(20), np.arange(20, 40))], PredefinedSplit(np.repeat([-1, 0], 20))):
        model = Tuned(Ridge(), {"alpha": [1]}, cv).fit(X, y)
        assert model.held_out_rows_.tolist() == [k for k in range(20, 40) if k != 25]


@pytest.mark.parametrize("labels", [[True, False], [3, 7], ["a", "b"]])
@pytest.mark.filterwarnings("ignore::mercer.TableWarning")
def test_a_missing_label_leaves_the_others_as_they_are(labels):
    X, _ = regression_data(40)
    y = pd.Series([None, *labels * 20][:40], dtype=object)
    model = Tuned(LogisticRegression(), {"C": [1]}).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert model.notes_ == ["1 row(s) have no target and are left out (row 0)."]


@pytest.mark.parametrize("y", [np.full(40, np.nan), np.append(np.inf, np.arange(39.0))])
def test_targets_that_are_all_missing_or_infinite_are_refused(y):
    with pytest.raises(ValueError, match="y cannot be used"):
        Tuned(Ridge()).fit(regression_data(40)[0], y)


def test_without_cleaning_every_row_and_cell_counts(mercer_command):
    table = dirty_table()
    table.to_csv("t.csv", index=False)
    fit = "fit", "t.csv", "-t", "y", "-m", "ridge", "-o", "m"
    assert "no target (line 7)" in mercer_command(*fit, "--no-clean", code=1).err
    with pytest.raises(ValueError, match="contains NaN"):
        Tuned(Ridge(), clean=False).fit(*features_and_target(table))
    # pandas 2 would misread the totals' 17th digit, and so change their ranks.
    table.drop(5).round(2).to_csv("t.csv", index=False)
    X, y = features_and_target(pd.read_csv("t.csv"))
    model = Tuned(Ridge(), clean=False).fit(X, y)
    assert (model.notes_, len(model.held_out_rows_)) == ([], N_ROWS)
    assert {-999, 5e5, 100} <= set(model.read(X, y).encoded.ravel())
    for option in ("--no-clean", "--literal"):
        assert json.loads(mercer_command(*fit, option, "--json").out)["notes"] == []
        assert_allclose(mercer.load("m").predict(X), model.predict(X))
    mercer.save(model, "python")
    for name in ("m", "python"):
        assert "Totals" not in mercer_command("predict", name, "t.csv").err


@pytest.mark.parametrize("scale", [True, False])
def test_only_the_cleaning_keeps_predictions_above_zero(scale, tmp_path):
    X, y = regression_data(60)
    y = np.maximum(X[:, 0] + X[:, 1] - 1.5, 0)
    for clean in (True, False):
        mercer.save(Tuned(Ridge(), scale=scale, clean=clean).fit(X, y), tmp_path / "m")
        model = mercer.load(tmp_path / "m")
        for values in (model.best_estimator_.predict(X), model.predict_interval(X)):
            assert (values.min() >= 0) == clean


def test_an_unscaled_model_can_be_exported_to_libsvm(tmp_path):
    X, y = regression_data(60)
    model = Tuned(SVR(), {"C": [1]}, scale=False).fit(X, y + 100)
    mercer.export(model, tmp_path / "m.libsvm")
    assert_allclose(mercer.load(tmp_path / "m.libsvm").predict(X), model.predict(X))


def test_a_column_stays_if_it_is_declared_kept_or_picked(mercer_command):
    table = dirty_table()[7:N_ROWS]
    X, y = table[["id", "a"]], table["y"]
    for estimator, rows in (
        (Ridge(), X.astype({"id": "category"})),
        (SVR(kernel=RBF(columns=[1])), X),
        (make_pipeline(FunctionTransformer(), Ridge()), X),
    ):
        assert not Tuned(estimator).read(rows, y).notes
    table.to_csv("t.csv", index=False)
    result = mercer_command("fit", "t.csv", "-t", "y", "-m", "ridge", "--keep", "id", "--json")
    assert json.loads(result.out)["columns"]["id"] == "number"


def test_an_old_model_was_cleaned_if_it_was_scaled():
    for path in Path(__file__).parents[1].glob("models/format[12]*/*.mercer"):
        if isinstance(model := mercer.load(path), Tuned):
            assert model.clean == model._pipeline.config.clean == model.scale


@pytest.mark.parametrize("estimator", [SVR(), Ridge()], ids=repr)
@pytest.mark.parametrize(("column", "words"), [("area", "Column 'area'"), ("price", "The target")])
def test_an_outlier_leaves_what_the_clean_table_gives(estimator, column, words):
    table = houses(400)[["area", "zone", "price"]]
    train, test = table[:100].copy(), table[100:]
    model = Tuned(estimator, cv=3, fixed=["epsilon"] if isinstance(estimator, SVR) else [])
    clean = model.fit(train[["area", "zone"]], train["price"]).score(test, test["price"])
    train.loc[7, column] = 3e6
    with pytest.warns(TableWarning, match=f"{words} is far beyond .* row 7"):
        model.fit(train[["area", "zone"]], train["price"])
    assert model.score(test, test["price"]) == pytest.approx(clean, abs=0.005)
    assert model.best_score_ > 0.95


def test_long_tails_are_not_outliers():
    random = np.random.default_rng(0)
    tails = random.lognormal(0, 2, (300, 100)), random.standard_cauchy((300, 100))
    mostly_zero = random.exponential(size=(300, 100)) * (random.random((300, 100)) < 0.03)
    assert np.isfinite(outlier_bounds(np.hstack([*tails, mostly_zero]))[0]).sum() <= 1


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


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "No"])
def test_a_numeric_identifier_is_left_out(name):
    frame = houses(60)
    X = frame[["area", "zone"]].assign(**{name: range(60), "heat index": frame["age"]})
    for rows in (X.sample(20, random_state=0), X.set_axis(frame["sold"].astype(str))):
        (note,) = Tuned(Ridge()).read(rows, rows["area"] % 7).notes
        assert note.startswith(f"Column {name!r} is left out: an identifier")


def test_a_frames_totals_are_not_learnt_from():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"zone": np.repeat(["north", "south"], 20), "a": random.uniform(1, 9, 40)})
    rows["y"] = rows.a + random.normal(size=40) + 5
    parts = []
    for zone, part in rows.groupby("zone"):
        total = {"zone": [f"{zone} total"], "a": part.a.sum(), "y": part.y.sum()}
        parts += [part, pd.DataFrame(total)]
    X = pd.concat(parts, ignore_index=True)
    y = X.pop("y")
    with pytest.warns(TableWarning, match=r"Totals are left out \(row 20, 41\)"):
        model = Tuned(Ridge(), {"alpha": [1.0]}).fit(X, y)
    clean = Tuned(Ridge(), {"alpha": [1.0]}).fit(rows[["zone", "a"]], rows.y)
    np.testing.assert_allclose(model.predict(rows), clean.predict(rows), rtol=1e-4)
