import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mercer import SVC, SVR, Ridge, Tuned, reports
from tests.conftest import class_data, houses, regression_data

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    matplotlib.pyplot.gcf().canvas.draw()
    matplotlib.pyplot.close("all")


def test_the_fit_shows_the_tube_in_the_users_units():
    X, y = regression_data(200, 1)
    frame, y = pd.DataFrame({r"$\oops$": X[:, 0]}), 100 * y
    model = Tuned(SVR(epsilon=0.2), {"C": [1, 10]}).fit(frame, y)
    ax = reports.plot_fit(model, frame, y)
    curve, _, upper = (line.get_ydata() for line in ax.lines)
    assert_allclose(upper - curve, 0.2 * y.std())
    labels = {text.get_text() for text in ax.get_legend().get_texts()}
    assert labels == {"90% interval", "support vectors", "prediction", "tube"}
    with pytest.raises(ValueError, match="1 numeric column"):
        reports.plot_fit(model, np.ones((3, 2)), y)


def test_predictions_residuals_and_importance():
    X, y = regression_data(150)
    model = SVR().fit(X, y)
    for plot, heights in (
        (reports.plot_predictions, y),
        (reports.plot_residuals, y - model.predict(X)),
    ):
        assert_allclose(plot(model, X, y).collections[0].get_offsets()[:, 1], heights)
    names = [label.get_text() for label in reports.plot_importance(model, X, y).get_yticklabels()]
    assert set(names[-2:]) == {"x0", "x4"}


@pytest.mark.parametrize(
    "model", [Tuned(SVR()), Tuned(Ridge()), Tuned(SVR(), {"kernel": ["rbf", "poly"], "C": [1, 2]})]
)
def test_the_heat_map_holds_the_best_score(model):
    model.fit(*regression_data(100))
    scores = reports.plot_search(model).images[0].get_array()
    assert_allclose(scores.max(), np.nanmax(model.cv_results_["mean_test_score"]))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boundaries_and_reliability(n_classes):
    X, y = class_data(600, n_classes, 2)
    model = SVC(probability=True).fit(X, y)
    rings = reports.plot_decision_boundary(model, X, y).collections[-1].get_offsets()
    assert_allclose(rings, model.support_vectors_)
    probabilities, shares = reports.plot_reliability(model, X, y, n_bins=4).lines[-1].get_data()
    assert_allclose(probabilities, shares, atol=0.1)


def test_the_star_sits_on_a_score_when_the_winner_was_found_on_more_rows():
    model = Tuned(SVR(), {"C": [1, 10], "gamma": [0.01, 0.1]}).fit(*regression_data(60))
    results = model.cv_results_
    results["n_rows"] = np.where(np.arange(4) == model.best_index_, 5000, 60)
    ax = reports.plot_search(model)
    (across, down), scores = ax.collections[0].get_offsets()[0], ax.images[0].get_array()
    assert scores.count() == 4
    assert scores[int(down), int(across)] == model.best_score_


def test_an_effect_is_the_partial_dependence():
    X, y = regression_data(45, 3)
    model = SVR(C=10).fit(X, y)
    (effect,) = reports.effect_curves(model, X, [1])
    changed = [np.where(np.arange(3) == 1, value, X) for value in effect.values]
    assert_allclose(effect.predictions[:, 0], [model.predict(rows).mean() for rows in changed])
    assert np.isin(effect.values.round(9), X[:, 1].round(9)).all()


def test_effects_are_in_the_users_units_and_names():
    table = houses().drop(columns=["id", "grade"]).rename(columns={"zone": "$zone$"})
    y = table.pop("price")
    model = Tuned(Ridge()).fit(table, y)
    area, zone = reports.effect_curves(model, table.iloc[:, ::-1])[:2]
    assert (area.name, zone.name) == ("area", "$zone$")
    assert_allclose(np.diff(area.predictions[:, 0]) / np.diff(area.values), 0.1, rtol=0.02)
    heights = dict(zip(zone.values, zone.predictions[:, 0], strict=True))
    assert_allclose(heights["old town"] - heights["north"], 80, rtol=0.05)
    assert_allclose(zone.spread, table["$zone$"].value_counts(normalize=True))
    axes = reports.plot_effects(model, table, table.columns)
    assert [text.get_text() for text in axes[1].texts] == ["when missing"]
    assert axes[2].get_ylabel() == r"\$zone\$"
    assert axes[0].get_ylim() == axes[3].get_ylim() == axes[2].get_xlim()
    with pytest.raises(ValueError, match="no column 'size'"):
        reports.plot_effect(model, table, "size")


def test_the_weekdays_do_not_hide_a_dates_trend():
    days = np.arange(700)
    table = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    model = Tuned(Ridge(), {"alpha": [1e-6]}, shuffle=True)
    model.fit(table, 1000 + days + 300 * np.sin(2 * np.pi * days / 7))
    (effect,) = reports.effect_curves(model, table)
    assert_allclose(np.diff(effect.predictions[:, 0]), np.diff(effect.values), atol=1)


@pytest.mark.parametrize("probability", [False, True])
def test_the_effects_on_classes_are_shares(probability):
    X, y = class_data(90, 3, 2)
    ax = reports.plot_effect(SVC(probability=probability).fit(X, y), X, 0)
    assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)


def test_the_plot_of_importances_is_of_the_attribute():
    X, y = regression_data(80)
    model = Tuned(SVR(), {"C": [10]}).fit(X, y)
    bars = reports.plot_importance(model, X).patches
    assert_allclose([bar.get_width() for bar in bars], np.sort(model.feature_importances_))
