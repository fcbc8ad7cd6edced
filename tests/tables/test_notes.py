"""Notes on target leakage, and on codes in arrays."""

import warnings

import numpy as np
import pytest

from mercer import LogisticRegression, Ridge, Tuned
from tests.conftest import houses
from tests.tables.examples import read


def test_a_column_that_gives_the_target_away_is_named():
    table = houses(80)
    X = table[["area", "zone"]]
    for estimator, leak, y in (
        (Ridge(), np.log(table["price"]).mask(table.index < 3), table["price"]),
        (LogisticRegression(), table["grade"].str[0], table["grade"]),
    ):
        (note,) = Tuned(estimator).read(X.assign(leak=leak), y).notes
        assert note.startswith("Column 'leak' alone gives the target away")


@pytest.mark.parametrize("name", ["concrete", "abalone", "california_housing", "spambase"])
def test_ordinary_tables_get_no_notes(name, data_file):
    data = np.load(data_file(f"{name}.npz"))
    with warnings.catch_warnings(action="error"):
        assert read(data["X"], data["y"]).notes == []


def test_a_code_in_an_array_gets_a_note():
    X = np.random.default_rng(0).normal(size=(40, 2))
    X[:8, 0] = -9999.0
    (note,) = Tuned(Ridge()).read(X, X[:, 1] ** 2).notes
    assert note.startswith("X has '-9999' far from its other values")


def test_many_words_for_each_class_give_it_away():
    frame = houses(150)
    X, y = frame[["area", "zone"]], frame["grade"]
    reasons = y + np.resize([" a", " b", " c", " d"], 150)
    reasons[:6] = list("uvwxyz")
    (note,) = Tuned(LogisticRegression()).read(X.assign(reason=reasons), y).notes
    assert note.startswith("Column 'reason' alone gives the target away")
    repeats = np.arange(150).repeat(6)
    assert not Tuned(LogisticRegression()).read(X.iloc[repeats], y.iloc[repeats]).notes
