"""Rows of totals in a data frame."""

import numpy as np
import pandas as pd
import pytest

from mercer import Ridge, TableWarning, Tuned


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
