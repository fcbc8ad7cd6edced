import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mercer import SVC, SVR, Ridge, Tuned, reports
from tests.conftest import class_data, regression_data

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
    chances, shares = reports.plot_reliability(model, X, y, n_bins=4).lines[-1].get_data()
    assert_allclose(chances, shares, atol=0.1)
