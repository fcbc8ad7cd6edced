"""Data, splits, losses and the CatBoost baseline for the accuracy and uncertainty suites."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

REGRESSIONS = (
    *("airfoil", "insurance", "concrete", "abalone", "wine", "housing", "king_county"),
    *("seoul_bikes", "bike_hourly", "cpu_act", "kin8nm", "puma32h", "pol", "elevators"),
    *("power_plant", "protein"),
)
CLASSIFICATIONS = ("german_credit", "telco_churn", "census_income", "spambase", "magic", "letter")
OTHER_REGRESSIONS = (
    *("california_housing", "cpusmall", "kin40k", "ailerons", "naval", "flights", "tecator"),
    "permeability",
)
OTHER_CLASSIFICATIONS = ("adult", "ijcnn1", "shuttle", "mnist_5k")
SERIES = ("seoul_bikes", "bike_hourly", "air_quality", "temperatures")
SUITE_REGRESSIONS = (
    *("melting_point", "communities_crime", "mine_injuries", "injury_claim_size"),
    *("taxi_tips_nyc", "motor_claim_count_be"),
)
SUITE_BINARY = (
    *("bank_marketing", "amazon_access", "coil2000_caravan", "online_shoppers", "rain_australia"),
    *("policy_lapse", "pulsar_htru2", "vehicle_coupon", "grant_success", "framingham_chd"),
    *("bankruptcy_poland", "campaign_response", "cardio_disease"),
)
SUITE_MULTICLASS = (
    *("diabetes_readmission", "cardiotocography", "starcraft_league", "page_blocks"),
    *("otto_products", "thyroid_diagnosis"),
)
SUITE = SUITE_REGRESSIONS + SUITE_BINARY + SUITE_MULTICLASS
"""The tables of ``REFERENCE_FILE`` that have no text."""
TEXT_CLASSIFICATIONS = ("basket_fraud", "airline_tweets", "app_reviews")
TEXT_SUITE = (
    *("employee_salaries", "airbnb_nyc", "used_cars_india", "fuel_economy", "cancer_mortality"),
    *("ramen_ratings", "travel_question_views", *TEXT_CLASSIFICATIONS),
)
LARGE_SUITE = (
    *("airbnb_nyc", "mine_injuries", "injury_claim_size", "taxi_tips_nyc", "motor_claim_count_be"),
    *("bank_marketing", "amazon_access", "rain_australia", "policy_lapse", "cardio_disease"),
)
REFERENCE_FILE = "suite/reference.csv"
MAX_ROWS, MAX_LARGE_ROWS = 5000, 50_000


class Split(NamedTuple):
    """Training and test data, with a label that is its cache key."""

    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    has_classes: bool
    label: str
    min_probability: float = 1e-15
    """The log loss clips probabilities at this."""


def _air_quality(folder):
    frame = pd.read_csv(folder / "files/AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
    frame = frame[frame["CO(GT)"] >= 0]
    X = frame.filter(regex=r"^PT08|^T$|^RH$|^AH$").mask(lambda values: values == -200)
    timestamps = pd.to_datetime(frame["Date"] + frame["Time"], format="%d/%m/%Y%H.%M.%S")
    return X.assign(date=timestamps.dt.normalize(), hour=timestamps.dt.hour), frame[
        "CO(GT)"
    ].to_numpy()


def _temperatures(folder):
    frame = pd.read_csv(folder / "files/daily-min-temperatures.csv", parse_dates=["Date"])
    return frame[["Date"]], frame["Temp"].to_numpy(float)


@cache
def read_table(folder, name):
    """Return a data frame and its target. Of several targets, the first is kept."""
    if name in SERIES[2:]:
        return {"air_quality": _air_quality, "temperatures": _temperatures}[name](folder)
    for subfolder in ("tables", "suite"):
        if (path := folder / subfolder / f"{name}.parquet").exists():
            frame = pd.read_parquet(path)
            return frame.drop(columns="target"), frame["target"].to_numpy()
    with np.load(folder / f"{name}.npz") as arrays:
        y = arrays["y"]
        return pd.DataFrame(arrays["X"]).add_prefix("x"), y if y.ndim == 1 else y[:, 0]


def _split_at(folder, name, how, train, test):
    X, y = read_table(folder, name)
    of_suite = SUITE_BINARY + SUITE_MULTICLASS + TEXT_CLASSIFICATIONS
    has_classes = name in CLASSIFICATIONS + OTHER_CLASSIFICATIONS + of_suite
    return Split(
        X.iloc[train], y[train], X.iloc[test], y[test], has_classes, f"{name}, {how}, {len(train)}"
    )


def shuffled_split(folder, name, seed, n_rows=MAX_ROWS):
    """Return a random split: up to two thirds of the rows to train, and up to 5,000 to test.

    The test rows are the same for every ``n_rows`` up to ``MAX_ROWS``.
    """
    order = np.random.default_rng(seed).permutation(len(read_table(folder, name)[1]))
    end = min(max(n_rows, MAX_ROWS), 2 * len(order) // 3)
    train, test = order[: min(n_rows, end)], order[end : end + MAX_ROWS]
    return _split_at(folder, name, f"shuffle {seed}", train, test)


def chronological_split(folder, name):
    """Return a split that trains on the first 80% of the rows and tests on the rest."""
    rows = np.arange(len(read_table(folder, name)[1]))
    return _split_at(folder, name, "in order", *np.split(rows, [4 * len(rows) // 5]))


def reference_split(folder, name, n_rows):
    """Return the split of ``REFERENCE_FILE``: up to 10,000 rows test, and the next ones train."""
    order = np.random.default_rng(0).permutation(len(read_table(folder, name)[1]))
    test, rest = np.split(order, [min(10_000, len(order) // 3)])
    split = _split_at(folder, name, "reference", rest[:n_rows], test)
    if not split.has_classes:
        return split
    is_known = np.isin(split.y_test, np.unique(split.y))
    return split._replace(
        X_test=split.X_test[is_known], y_test=split.y_test[is_known], min_probability=1e-6
    )


def reference_losses(folder, name, n_rows):
    """Return the test losses that ``REFERENCE_FILE`` has for a split, as a series by model."""
    losses = pd.read_csv(folder / REFERENCE_FILE, index_col=["name", "training_rows"])
    return losses.loc[name, n_rows]


def for_trees(X):
    """Return a frame with categories marked, and dates as day, weekday and day of the year."""
    columns = {}
    for name, values in X.items():
        if values.dtype.kind == "M":
            columns[f"{name}_day"] = (values - pd.Timestamp(0)).dt.days
            columns[f"{name}_weekday"] = values.dt.weekday
            columns[f"{name}_of_year"] = values.dt.dayofyear
        elif values.dtype.kind in "biuf":
            columns[name] = values
        else:
            columns[name] = values.astype(object).fillna("missing").astype("category")
    return pd.DataFrame(columns)


def catboost_model(X, has_classes, **parameters):
    """Return CatBoost at its defaults, for a frame from ``for_trees``."""
    import catboost

    estimator_class = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    categories = list(X.select_dtypes("category"))
    return estimator_class(
        cat_features=categories, verbose=0, allow_writing_files=False, **parameters
    )


def loss_on_test_rows(model, split):
    """Return the RMSE, or the log loss."""
    X, y = split.X_test, split.y_test
    if not split.has_classes:
        return float(np.mean((model.predict(X) - y) ** 2) ** 0.5)
    is_true = y[:, None] == np.asarray(model.classes_)
    probabilities = (model.predict_proba(X) * is_true).sum(axis=1)
    return float(-np.log(probabilities.clip(split.min_probability)).mean())
