"""Generated tables that several test files share."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from mercer import Ridge, Tuned


def series(n_rows=500, seed=0):
    """A level that wanders, which shuffled folds can read off each row's neighbours."""
    random = np.random.default_rng(seed)
    x = random.normal(size=n_rows)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=n_rows), "x": x})
    return frame, x + lfilter([1], [1, -0.95], random.normal(0, 0.3, n_rows))


def read(X, y, **more):
    return Tuned(Ridge()).read(X, y, **more)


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
