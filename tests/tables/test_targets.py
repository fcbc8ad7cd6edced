"""A target is read as any column is, and predictions come back in its kind."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from mercer import LogisticRegression, Ridge, TableWarning, Tuned, load, save

N_ROWS = 60
X = pd.DataFrame({"x": np.random.default_rng(0).permutation(N_ROWS) + 1.0})
SPANS = pd.to_timedelta(X["x"] * 97 + 4000, "s").rename("y")
DATES = (pd.Timestamp("2021-03-01") + pd.to_timedelta(X["x"] * 3, "D")).rename("y")
CLOCKS = SPANS.astype(str).str.removeprefix("0 days 0")


def ridge(**options):
    return Tuned(Ridge(), {"alpha": [1e-9]}, cv=2, **options)


def classifier(**options):
    return Tuned(LogisticRegression(), {"C": [100]}, cv=2, **options)


def seconds_apart(predictions, expected):
    return np.abs((predictions.T - expected.to_numpy()) / np.timedelta64(1, "s")).max()


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (SPANS, SPANS),
        (CLOCKS, SPANS),
        (DATES, DATES),
        (DATES.dt.strftime("%d %b %Y"), DATES),
        (DATES.dt.strftime("%Y%m%d").astype(int), DATES),
        (DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), DATES),
    ],
)
def test_durations_and_dates_come_back_as_such(y, expected, tmp_path):
    with pytest.warns(TableWarning, match=r"1 row\(s\) have no target"):
        save(ridge().fit(X, y.mask(y.index == 7)), tmp_path / "model.mercer")
    model = load(tmp_path / "model.mercer")
    assert seconds_apart(model.predict(X), expected) < 1
    assert seconds_apart(model.calibrate(X, y).predict_interval(X), expected) < 1
    assert model.score(X, y) > 0.999


def test_a_polars_target_and_several_durations():
    assert seconds_apart(ridge().fit(X, pl.from_pandas(SPANS)).predict(X), SPANS) < 1
    both = ridge().fit(X, pd.DataFrame({"a": SPANS, "b": CLOCKS})).predict(X)
    assert both.shape == (N_ROWS, 2)
    assert seconds_apart(both, SPANS) < 1


def test_a_target_of_money_flags_and_words():
    assert_allclose(
        ridge().fit(X, X["x"].map("${:,.0f}00.50".format)).predict(X), X["x"] * 100 + 0.5
    )
    y = X["x"].astype(str).to_numpy(object)
    y[:3] = y[0] + " p", "withheld", "n/a"
    with pytest.warns(TableWarning) as caught:
        assert_allclose(ridge().fit(X, y).predict(X), X["x"])
    assert "2 row(s) have no target" in str(caught[0].message)
    assert "'p', 'withheld' among its numbers" in str(caught[1].message)


def test_a_target_in_two_units_or_of_text_is_refused():
    with pytest.raises(ValueError, match="several units: row 0 has '0 lb'"):
        ridge().fit(X, [f"{k} {'kg' if k % 9 else 'lb'}" for k in range(N_ROWS)])
    with pytest.raises(ValueError, match="'y' holds numbers, but row 0 has 'cat'"):
        ridge().fit(X, ["cat", "dog"] * 30)


@pytest.mark.parametrize("cell", ["57.7%", "57700 g", "0.02 thousand"])
def test_a_unit_among_a_targets_bare_numbers_is_no_flag(cell):
    with pytest.raises(ValueError, match=f"several units: row 0 has '{cell}'"):
        ridge().fit(X, [cell, *X["x"][1:].astype(str)])


def test_the_reading_of_a_clock_with_two_parts_is_noted():
    notes = ridge().read(X, [f"{3 + k % 17}:{k:02}" for k in range(N_ROWS)]).notes
    assert "3:00 is read as hours and minutes" in notes[0]


def test_rows_without_a_target_are_not_scored():
    y = X["x"].map("${}".format).mask(X.index < 3)
    with pytest.warns(UserWarning, match=r"3 row\(s\) have no target") as caught:
        assert ridge().fit(X, y).calibrate(X, y).score(X, y, sample_weight=X["x"]) > 0.999
    assert len(caught) == 3


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("labels", [("low", "high"), (True, False)])
def test_a_missing_label_is_left_out_or_named(labels, dtype):
    y = pd.Series([pd.NA, *np.where(X["x"][1:] > 30, *labels).tolist()], dtype=dtype)
    with pytest.warns(UserWarning, match="no target"):
        assert classifier().fit(X, y).score(X, y) > 0.95
    with pytest.raises(ValueError, match=r"missing values|NaN"):
        classifier(clean=False).fit(X, y)


def test_spellings_of_a_label_are_one_class_as_in_a_file():
    y = np.where(X["x"] > 30, "Yes", np.where(X["x"] > 5, "No", "no "))
    with pytest.warns(TableWarning, match="read as one"):
        model = classifier().fit(X, y)
    assert model.classes_.tolist() == ["No", "Yes"]
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("cells", "expected", "parse"),
    [(CLOCKS, SPANS, pd.to_timedelta), (DATES.dt.strftime("%d.%m.%Y"), DATES, pd.to_datetime)],
)
def test_the_command_line_predicts_in_the_targets_kind(cells, expected, parse, mercer_command):
    X.assign(y=cells).to_csv("d.csv", index=False)
    mercer_command("fit", "d.csv", "-t", "y", "-m", "ridge", "--set", "alpha=1e-9", "-o", "m")
    output = pd.read_csv(
        io.StringIO(mercer_command("predict", "m", "d.csv", "--interval", 0.8).out)
    )
    for name in ("prediction", "lower", "upper"):
        assert seconds_apart(parse(output[name]).to_numpy(), expected) < 2
    assert seconds_apart(load("m").predict(X), expected) < 1
    scores = json.loads(mercer_command("evaluate", "m", "d.csv", "--interval", 0.8, "--json").out)
    assert scores["r2"] > 0.999


def test_a_declared_class_may_be_named_na(mercer_command):
    X.assign(y=np.where(X["x"] > 30, "NA", "EU")).to_csv("d.csv", index=False)
    mercer_command("fit", "d.csv", "-t", "y", "-m", "logistic", "--categorical", "y", "-o", "m")
    assert load("m").classes_.tolist() == ["EU", "NA"]
    assert json.loads(mercer_command("evaluate", "m", "d.csv", "--json").out)["rows"] == N_ROWS
