"""Shapley values, against their definition."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures

import mercer
from benchmarks.speed.explanations import enumerated
from mercer import (
    LSSVC,
    SVC,
    SVR,
    KernelQuantileRegressor,
    KernelRidge,
    LinearSVC,
    LogisticRegression,
    MercerClassifier,
    MercerRegressor,
    Ridge,
    Tuned,
)
from tests.conftest import class_data, houses, policies, some_members, with_ensemble

MODELS = Path(__file__).parents[1] / "models"
HOUSES = houses(200)
COLUMNS = ["id", "area", "age", "zone", "sold"]


def quick(model, n_kernels=1):
    return with_ensemble(model, some_members(0, n_kernels, n_steps=15))


def fixed(estimator, **options):
    """A search of one candidate."""
    return Tuned(estimator, {}, cv=2, **options)


def totals(found):
    return found.base_values + found.values.sum(axis=1)


def by_enumeration(predict, X, background):
    return enumerated(predict, X, background, sources=np.arange(X.shape[1]))


def interacting(n_rows, seed=0):
    """Correlated columns, of which three interact, one acts alone and one does nothing."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5)) + random.normal(0, 0.7, (n_rows, 1))
    y = np.sin(X[:, 0] * X[:, 1]) + np.tanh(X[:, :3]).prod(axis=1) + np.abs(X[:, 3])
    return X, y + random.normal(0, 0.05, n_rows)


@pytest.fixture(scope="module")
def price_model():
    return quick(MercerRegressor()).fit(HOUSES[COLUMNS], HOUSES["price"])


pytestmark = pytest.mark.filterwarnings("ignore::mercer.TableWarning")


def test_sampled_values_are_close_to_enumeration_over_the_training_rows():
    X, y = interacting(400)
    model = fixed(KernelRidge(kernel="rbf", gamma=0.2, alpha=0.03)).fit(X, y)
    new = interacting(8, seed=1)[0]
    found, spread = model.explain(new), model.predict(X).std()
    errors = found.values - by_enumeration(model.predict, new, X)
    assert np.sqrt(np.mean(errors**2)) < 0.05 * spread
    assert abs(found.base_values[0] - model.predict(X).mean()) < 0.1 * spread
    assert_allclose(totals(found), model.predict(new))
    assert found.feature_names == ["x0", "x1", "x2", "x3", "x4"]


def test_an_additive_model_with_pairs_is_exact():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 4))
    y = np.sign(X[:, 0]) * X[:, 1] + X[:, 2] ** 2 + random.normal(0, 0.3, len(X))
    model = quick(MercerRegressor(), n_kernels=0).fit(X, y)
    members = model._pipeline.estimator_.model_.members
    assert any(len(table.binnings) == 2 for each in members for table in each.model.tables)
    expected = by_enumeration(model.predict, X[:6], model._background)
    assert_allclose(model.explain(X[:6]).values, expected, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_linear_value_is_the_coefficient_times_the_distance_from_the_weighted_mean(form):
    X, y = interacting(150)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = fixed(Ridge()).fit(form(X), np.column_stack([y, X[:, 4] - y]), sample_weight=weights)
    found = model.explain(form(X[:5]))
    distances = X[:5] - np.average(X, axis=0, weights=weights)
    assert_allclose(found.values, distances[:, :, None] * model.coef_.T, atol=1e-6)
    assert_array_equal(found.data, X[:5])


@pytest.mark.parametrize("estimator", [Ridge(), KernelRidge(kernel="poly", degree=1)], ids=repr)
def test_values_add_up_to_a_prediction_that_is_held_at_zero(estimator):
    X = np.random.default_rng(0).uniform(0, 1, (100, 2))
    model = fixed(estimator).fit(X, X @ [2, 1])
    found = model.explain([[-3, 0.9], [0.2, 0.9]])
    assert model.predict([[-3, 0.9]]) == 0
    assert_allclose(totals(found), model.predict([[-3, 0.9], [0.2, 0.9]]), atol=1e-12)
    assert_array_equal(np.sign(found.values), [[-1, 1], [-1, 1]])


def test_a_raw_table_is_explained_by_its_own_columns(price_model):
    new = HOUSES[:20][["price", "sold", "zone", "age", "area"]]
    found = price_model.explain(new)
    assert found.feature_names == COLUMNS
    assert_array_equal(found.data[:, 3], new["zone"])
    assert_allclose(totals(found), price_model.predict(new))
    assert not found.values[:, 0].any()
    assert_allclose(found.values[:, 1], (new["area"] - HOUSES["area"].mean()) / 10, atol=8)
    zones = HOUSES["zone"].map({"north": 0, "south": 40, "old town": 80})
    assert_allclose(found.values[:, 3], zones[:20] - zones.mean(), atol=8)


def test_a_blank_cell_gets_what_the_rest_of_its_row_suggests():
    X = np.random.default_rng(0).normal(size=(300, 2)) @ [[1, 1], [0, 0.2]]
    new = [[1.5, np.nan], [1.5, 1.5]]
    model = fixed(Ridge(alpha=1e-6)).fit(X, X @ [1, 10])
    found = model.explain(new)
    assert_allclose(totals(found), model.predict(new))
    assert_allclose(found.values[0], found.values[1], rtol=0.1)
    model = fixed(SVC(probability=True)).fit(X, X[:, 1] > 1.4)
    assert_allclose(expit(totals(model.explain(new))), model.predict_proba(new)[:, 1])


def test_a_text_and_a_vector_are_one_column_each_and_a_dict_is_a_row():
    random = np.random.default_rng(0)
    words, vectors = ["good", *"abcdefghij"], random.normal(size=(200, 3))
    texts = [" ".join(random.choice(words, 4)) for _ in range(200)]
    X = HOUSES[["area"]].assign(text=texts, vector=list(vectors))
    is_good = X["text"].str.contains("good")
    model = fixed(Ridge()).fit(X, pd.to_timedelta(100 + 20 * is_good + 5 * vectors[:, 1], "s"))
    found = model.explain(X[:9].to_dict("records"))
    assert found.feature_names == ["area", "text", "vector"]
    assert_allclose(totals(found), model.predict(X[:9]) / np.timedelta64(1, "s"))
    assert_allclose(found.values[:, 1], 20 * (is_good[:9] - is_good.mean()), atol=4)
    assert_allclose(found.values[:, 2], 5 * (vectors[:9, 1] - vectors[:, 1].mean()), atol=1)
    assert_allclose(model.explain(X.iloc[4].to_dict()).values[0], found.values[4])


def test_values_do_not_depend_on_the_batch_or_on_saving(price_model, tmp_path):
    together = price_model.explain(HOUSES[:30]).values
    mercer.save(price_model, tmp_path / "model.mercer")
    for model in (mercer.load(tmp_path / "model.mercer"), pickle.loads(pickle.dumps(price_model))):
        assert_allclose(model.explain(HOUSES[17:18]).values[0], together[17], atol=1e-8)


def test_a_refit_is_explained_afresh():
    X, y = interacting(80)
    model = fixed(SVR())
    before = model.fit(X, y).explain(X[:3]).values
    assert_allclose(model.fit(X, -y).explain(X[:3]).values, -before, atol=0.02)


def test_the_background_has_the_columns_means_and_dependence_but_no_training_cell():
    X, y = interacting(1000)
    background = fixed(SVR(), scale=False).fit(X, y)._background
    assert not np.isin(background, X).any()
    assert_allclose(background.mean(axis=0), X.mean(axis=0), atol=1e-12)
    assert_allclose(background.std(axis=0), X.std(axis=0), rtol=0.01)
    assert np.corrcoef(background.T)[np.triu_indices(5, 1)].mean() == pytest.approx(0.33, abs=0.1)


@pytest.mark.parametrize("options", [{}, {"loss": "poisson", "exposure": "years"}], ids=str)
def test_counts_add_up_in_their_own_units(options):
    X, claims = policies(600)
    model = quick(MercerRegressor(**options)).fit(X, claims)
    found = model.explain(X[:40])
    assert_allclose(totals(found), model.predict(X[:40]), atol=1e-12)
    assert found.base_values[0] == pytest.approx(claims.mean(), rel=0.1)
    assert np.corrcoef(found.values[:, 0], X["age"][:40])[0, 1] < -0.8
    assert np.corrcoef(found.values[:, 1], X["years"][:40])[0, 1] > 0.8


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        quick(MercerClassifier()),
        fixed(LogisticRegression()),
        fixed(SVC(probability=True)),
        fixed(SVC(kernel="linear", probability=True)),
        fixed(LSSVC(probability=True)),
    ],
    ids=["default", "logistic", "svc", "linear svc", "lssvc"],
)
def test_a_classifiers_values_add_up_to_log_odds(model, n_classes):
    X, y = class_data(150, n_classes)
    found, probabilities = model.fit(X, y).explain(X[:20]), model.predict_proba(X[:20])
    if n_classes == 2:
        assert_allclose(expit(totals(found)), probabilities[:, 1])
    else:
        assert_allclose(softmax(totals(found), axis=1), probabilities)
        assert found.output_names == ["0", "1", "2"]
    sizes = np.abs(found.values).reshape(20, 5, -1).mean(axis=(0, 2))
    assert sizes.argmax() in (0, 4)


@pytest.mark.parametrize("estimator", [SVC(), LinearSVC()], ids=repr)
def test_without_probabilities_they_add_up_to_the_scores(estimator):
    X, y = class_data(100)
    model = fixed(estimator).fit(X, y)
    assert_allclose(totals(model.explain(X[:5])), model.decision_function(X[:5]))


def test_each_quantile_is_an_output():
    X, y = interacting(100)
    model = fixed(KernelQuantileRegressor(quantile=[0.2, 0.8])).fit(X, y)
    assert_allclose(totals(model.explain(X[:5])), model.predict(X[:5]))


@pytest.mark.parametrize("steps", [[], [TfidfTransformer()]], ids=len)
def test_a_document_is_explained_by_the_words_that_it_has(steps):
    X = sparse.random(120, 2500, density=0.003, format="csr", random_state=0)
    estimator = KernelRidge(kernel="rbf", gamma=0.2)
    model = fixed(make_pipeline(*steps, estimator), scale=False).fit(X, X[:, :900].sum(axis=1).A1)
    row = X[[np.diff(X.indptr).tolist().index(4)]]

    def predict(words):
        rows = np.zeros((len(words), 2500))
        rows[:, row.indices] = words
        return model.predict(sparse.csr_matrix(rows))

    found = model.explain(row)
    assert_array_equal(found.values.nonzero()[1], np.sort(row.indices))
    expected = by_enumeration(predict, row.data[None], np.zeros((1, 4)))
    assert_allclose(found.values[:, row.indices], expected, atol=0.2 * np.abs(expected).max())
    assert_allclose(found.base_values, predict(np.zeros((1, 4))), atol=1e-6)


def test_a_pipeline_is_explained_by_the_columns_that_it_takes():
    steps = make_column_transformer((OneHotEncoder(), ["zone"]), (PolynomialFeatures(), ["area"]))
    model = fixed(make_pipeline(steps, Ridge(alpha=0.01))).fit(HOUSES[COLUMNS], HOUSES["price"])
    found = model.explain(HOUSES[:10])
    assert found.feature_names == COLUMNS
    assert_allclose(totals(found), model.predict(HOUSES[:10]))
    assert_allclose(found.values[:, [0, 2, 4]], 0, atol=1e-9)
    assert_allclose(found.values[:, 1], (HOUSES["area"][:10] - HOUSES["area"].mean()) / 10, atol=4)
    assert_allclose(model.explain(HOUSES[3:4]).values[0], found.values[3], atol=1e-9)


TEXTS = [f"{'good' if k % 2 else 'very bad'} film {k % 7}" for k in range(40)]


@pytest.mark.parametrize(
    ("step", "X"),
    [
        (TfidfVectorizer(), TEXTS),
        (TfidfVectorizer(), pd.Series(TEXTS)),
        (DictVectorizer(), [dict.fromkeys(text.split(), 1) for text in TEXTS]),
        (FunctionTransformer(lambda X: X.mean(axis=1)), np.indices((40, 3, 2))[0] % 2),
    ],
    ids=["texts", "series", "dicts", "images"],
)
def test_a_pipelines_rows_that_are_objects_are_one_column(step, X):
    model = fixed(make_pipeline(step, LogisticRegression())).fit(X, [0, 1] * 20)
    found, scores = model.explain(X[:1]), model.decision_function(X)
    assert_allclose(found.values, [[scores[0] - scores.mean()]], rtol=0.05)
    assert_allclose(totals(found), scores[0])


@pytest.mark.parametrize(
    "name", ["format1/tuned_price", "format2/tuned_price", "format2/blended_price"]
)
def test_a_model_of_an_older_format_is_explained_by_the_rows_that_it_holds(name):
    model = mercer.load(MODELS / f"{name}.mercer")
    found = model.explain(HOUSES[:20])
    assert_allclose(totals(found), model.predict(HOUSES[:20]))
    area = found.values[:, found.feature_names.index("area")]
    assert np.corrcoef(area, HOUSES["area"][:20])[0, 1] > 0.8


def test_a_precomputed_kernel_is_refused():
    X, y = interacting(40)
    with pytest.raises(ValueError, match="not a precomputed kernel"):
        fixed(SVR(kernel="precomputed")).fit(X @ X.T, y).explain(X @ X.T)


@pytest.mark.filterwarnings("ignore")
def test_shap_plots_the_result(price_model):
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot

    found = shap.Explanation(**vars(price_model.explain(HOUSES[:30])))
    waterfall = shap.plots.waterfall(found[0], show=False)
    assert f"{HOUSES['zone'][0]} = zone" in [
        each.get_text() for each in waterfall.get_yticklabels()
    ]
    pyplot.close("all")
    beeswarm = shap.plots.beeswarm(found, show=False)
    assert beeswarm.get_yticklabels()[-1].get_text() == "area"
    pyplot.close("all")
