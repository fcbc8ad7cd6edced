"""Categories that come with time, limits among numbers, and totals in a frame."""

import numpy as np
import pandas as pd
import pytest

from mercer import Ridge, TableWarning, Tuned, load, save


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
    table = Table.of(X)
    assert table.encode(X)[:, 0].tolist() == [number, *range(20, 70)]
    assert cell in table.notes[0]
