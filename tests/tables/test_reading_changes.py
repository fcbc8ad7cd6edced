"""Categories that come with time, limits among numbers, and totals in a frame."""

import numpy as np
import pandas as pd
import pytest

from mercer import Ridge, TableWarning, Tuned, load, save
from mercer.tables.schema.schema import Schema


def test_a_series_may_bring_a_new_season_but_not_a_new_spelling(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "date": pd.date_range("2020-01-01", periods=160),
            "season": np.repeat(["winter", "spring", "summer", "autumn"], 40),
            "shop": random.choice(["open", "shut"], 160),
            "x": random.normal(size=160),
        }
    )
    y = X.x + (X.shop == "open")
    with pytest.warns(TableWarning, match="time order"):
        model = Tuned(Ridge()).fit(X[:120], y[:120])
    save(model, tmp_path / "model.mercer")
    model = load(tmp_path / "model.mercer")
    with pytest.warns(UserWarning, match="'season'.*autumn"):
        assert model.score(X[120:], y[120:]) > 0.99
    with pytest.raises(ValueError, match="'shop'"):
        model.predict(X[:120].assign(shop="ouvert"))


@pytest.mark.parametrize(("cell", "number"), [("90+", 90), ("<0.1", 0.1), (">= 75", 75)])
def test_a_limit_among_many_numbers_is_its_number(cell, number):
    X = pd.DataFrame({"level": [cell, *map(str, range(20, 70))]})
    table = Schema.fit(X)
    assert table.encode(X)[:, 0].tolist() == [number, *range(20, 70)]
    assert cell in table.notes[0]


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


def test_an_open_vocabulary_may_be_mostly_new_while_some_of_it_still_matches():
    def arrivals(days):
        return [f"{hour}:10 {day} Mar" for hour in range(10, 20) for day in days]

    table = Schema.fit(pd.DataFrame({"arrives": 5 * arrivals([1, 2, 3]) + arrivals([4])}))
    with pytest.warns(UserWarning, match="'arrives'"):
        rows = table.encode(pd.DataFrame({"arrives": arrivals([3, 5, 6, 7, 8])}))
    assert rows.sum() == 10
    with pytest.raises(ValueError, match="'arrives'"):
        table.encode(pd.DataFrame({"arrives": arrivals([5, 6, 7, 8])}))
