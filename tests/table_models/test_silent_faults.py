"""Tables that could mislead without a word."""

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer import LSSVR, LogisticRegression, Ridge, Tuned
from mercer.io.tables.layout import ReadOptions
from mercer.io.tables.reading import read_table
from mercer.tables.dependence import Dependence
from mercer.tables.schema.schema import Schema
from tests.conftest import houses


@pytest.mark.parametrize("mark", ".,")
def test_what_may_be_thousands_gets_a_note_beside_true_decimals(mark, tmp_path):
    rents = ["950", "1.234", "870", "2.100", "1.050", "640"]
    lines = [f"{rent};{k}.5;{k}.25{k}\n".replace(".", mark) for k, rent in enumerate(rents)]
    (path := tmp_path / "t.csv").write_text("rent;rooms;rate\n" + "".join(lines))
    notes = []
    read_table(path, ReadOptions(decimal=mark), [], note=notes.append)
    assert not notes
    assert read_table(path, ReadOptions(), [], note=notes.append)["rent"].iloc[1] == 1.234
    (note,) = notes
    assert note.startswith(f"Column 'rent' has 1{mark}234 beside whole numbers")


@pytest.mark.parametrize("dtype", [float, np.float32, str])
@pytest.mark.parametrize("codes", [[-999.9], [-9999.0], [-99.99], [-9999.0, -999.9]])
def test_nines_are_missing_whatever_their_decimals(codes, dtype):
    values = np.linspace(-5, 25, 40).round(1)
    values[:8] = np.resize(codes, 8)
    frame = pd.DataFrame({"air": values}).astype(dtype)
    table = Schema.fit(frame)
    assert np.isnan(table.encode(frame)[:, 0]).tolist() == [True] * 8 + [False] * 32
    assert len(table.notes) == len(codes)


def test_a_code_in_an_array_gets_a_note():
    X = np.random.default_rng(0).normal(size=(40, 2))
    X[:8, 0] = -9999.0
    (note,) = Tuned(Ridge()).read(X, X[:, 1] ** 2).notes
    assert note.startswith("X has '-9999' far from its other values")


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "No"])
def test_a_numeric_identifier_gets_a_note(name):
    frame = houses(60)
    X = frame[["area", "zone"]].assign(**{name: range(60), "heat index": frame["age"]})
    for rows in (X.sample(20, random_state=0), X.set_axis(frame["sold"].astype(str))):
        (note,) = Tuned(Ridge()).read(rows, rows["area"] % 7).notes
        assert note.startswith(f"Column {name!r} is used as a number")


def test_many_words_for_each_class_give_it_away():
    frame = houses(150)
    X, y = frame[["area", "zone"]], frame["grade"]
    reasons = y + np.resize([" a", " b", " c", " d"], 150)
    reasons[:6] = list("uvwxyz")
    (note,) = Tuned(LogisticRegression()).read(X.assign(reason=reasons), y).notes
    assert note.startswith("Column 'reason' alone gives the target away")
    copies = np.arange(150).repeat(6)
    assert not Tuned(LogisticRegression()).read(X.iloc[copies], y.iloc[copies]).notes


def test_one_copy_is_singular():
    assert (
        Dependence(np.array([0, 0, 1]))
        .validation_scheme.describe()
        .endswith("1 copy with its original")
    )


def rentals(n_rows, seed):
    random = np.random.default_rng(seed)
    season, hour = random.integers(0, 3, n_rows), random.integers(0, 24, n_rows)
    X = pd.DataFrame(
        {
            "hour": np.where(random.random(n_rows) < 0.05, np.nan, hour),
            "queue": random.permutation(1 / np.linspace(0.005, 1, n_rows)).round(),
            "season": np.array(["winter", "spring", "summer"])[season],
            "clerk": random.choice(["Ann", "Bo"], n_rows),
        }
    )
    return X, 10 * season + hour / 2 + 3 * np.log1p(X["queue"]) + random.normal(0, 1, n_rows)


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
