"""Compact models: what they keep, what they leave out, and what they say they lose."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

import mercer
from benchmarks.onnx_tables import feed
from mercer import MercerClassifier, MercerRegressor
from mercer.ensemble.centres_fit import CentresFit
from mercer.ensemble.distillation import _additive_part
from mercer.model.additive import AdditiveModel, Binning, LookupTable
from mercer.model.ensemble import AdditiveMember, Ensemble, InverseLink
from mercer.tables.schema.ngrams import tokenised
from mercer.tables.schema.text_column import fingerprints
from tests.conftest import class_data, policies, some_members, with_ensemble

pytestmark = pytest.mark.filterwarnings("ignore:Column .* absent or rare")


def plots(n_rows, seed=0):
    """Return a table whose target has an interaction, which the additive model cannot hold."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-1, 1, (n_rows, 4)), columns=list("abcd"))
    X["soil"] = random.choice(["clay", "loam", "sand"], n_rows)
    y = np.sin(2 * (X["a"] + X["b"] - X["c"])) + (X["soil"] == "sand") * X["a"]
    return X, (y + 0.2 * random.standard_normal(n_rows)).to_numpy()


def quick(model, n_members=1):
    return with_ensemble(model, some_members(stop=n_members, n_steps=30))


@pytest.fixture(scope="module")
def whole():
    return quick(MercerRegressor()).fit(*plots(300))


@pytest.fixture(scope="module")
def small(whole):
    return whole.compact(*plots(2000, seed=1))


def test_it_is_nearly_as_accurate_and_says_what_it_lost(whole, small):
    X, y = plots(2000, seed=1)
    increase = mean_squared_error(y, small.predict(X)) / mean_squared_error(y, whole.predict(X)) - 1
    assert increase < 0.05
    assert_allclose(small.compaction_.measured_increase, increase)
    assert 0 < small.compaction_.estimated_increase < 0.1
    assert f"squared error is {abs(increase):.1%}" in small.notes_[0]
    assert "made-up centres" in small.summary()
    assert not hasattr(whole, "compaction_")
    assert len(whole.out_of_fold_)


def test_it_keeps_intervals_novelty_flags_and_explanations(whole, small):
    X, y = plots(2000, seed=2)
    covered = [
        np.mean(np.ptp(np.sign(model.predict_interval(X) - y[:, None]), axis=1) == 2)
        for model in (whole, small)
    ]
    assert abs(covered[1] - covered[0]) < 0.03
    assert small.is_unfamiliar(X).mean() < 0.03
    assert small.is_unfamiliar(X.assign(a=5.0)).all()
    found = small.explain(X[:3])
    assert_allclose(found.base_values + found.values.sum(axis=1), small.predict(X[:3]))
    assert_allclose(found.values, whole.explain(X[:3]).values, atol=0.15)
    assert_allclose(small.feature_importances_, whole.feature_importances_, atol=0.1)


@pytest.mark.filterwarnings("ignore:This compact model")
def test_its_intervals_cover_where_it_errs_far_more_than_the_whole_model():
    X = np.random.default_rng(0).uniform(-2, 2, (2400, 2))
    y = np.sin(2 * X[:, 0]) * np.cos(X[:, 1])
    small = MercerRegressor().fit(X[:400], y[:400]).compact(X[400:], y[400:])
    assert small.compaction_.measured_increase > 100
    lower, upper = small.predict_interval(X[400:]).T
    assert 0.84 < np.mean((lower <= y[400:]) & (y[400:] <= upper)) < 0.96


def test_it_follows_the_whole_model_to_values_that_training_lacks(whole, small):
    X, _ = plots(500, seed=2)
    for new in (X.assign(soil="peat"), X.assign(a=1.3), X.assign(c=-50.0)):
        rows = whole._pipeline.preprocessor_.transform(new, checks=False)
        first, second = (model._pipeline.estimator_.predict(rows) for model in (whole, small))
        assert np.sqrt(np.mean((first - second) ** 2)) < 0.2  # The noise of the targets.


def test_neither_its_pickle_nor_its_file_holds_a_training_row(whole, small, tmp_path):
    X, _ = plots(300)
    rows = whole._pipeline.preprocessor_.transform(X)
    points = whole._pipeline.estimator_.model_.embedding(rows)
    secrets = [each[:2].tobytes() for each in (*rows, *points)]
    secrets += [each.tobytes() for each in whole.out_of_fold_]

    def n_held(data):
        return sum(secret in data for secret in secrets)

    with pytest.warns(mercer.TrainingRowsWarning, match="Save its compact"):
        mercer.save(whole, path := tmp_path / "m.mercer")
    assert min(n_held(path.read_bytes()), n_held(pickle.dumps(whole))) > 600
    mercer.save(small, path)
    assert n_held(path.read_bytes()) == n_held(pickle.dumps(small)) == 0
    member = small._pipeline.estimator_.model_.members[-1]
    images = member.maps(rows) @ member.mixing
    assert cdist(member.centres, images).min() > np.sort(cdist(images, images))[:, 1].min()


@pytest.mark.parametrize("has_groups", [False, True])
def test_a_person_with_many_rows_is_in_neither_the_novelty_centres_nor_the_background(has_groups):
    random = np.random.default_rng(0)
    people, groups = random.normal(size=(30, 6)), np.arange(30).repeat(8)
    X = people[groups] + has_groups * random.normal(0, 0.01, (240, 6))
    y = X.sum(axis=1) + random.normal(0, 0.3, 240)
    model = quick(MercerRegressor()).fit(X, y, groups=groups if has_groups else None)
    small = model.compact()
    points = model._pipeline.estimator_.model_.embedding(people)
    for made_up, real in ((small._background, people), (small.neighbourhood_.centres, points)):
        to_next_person = np.median(np.sort(cdist(real, real))[:, 1])
        assert np.quantile(cdist(made_up, real).min(axis=1), 0.1) > 0.25 * to_next_person


def test_a_loaded_model_gives_the_same_compact_one_which_is_saved_whole(whole, small, tmp_path):
    X, _ = plots(50, seed=3)
    mercer.save(whole, path := tmp_path / "m.mercer")
    again = mercer.load(path).compact()
    with warnings.catch_warnings(action="error"):
        mercer.save(again, path)
    loaded = mercer.load(path)
    assert_array_equal(loaded.predict_interval(X), small.predict_interval(X))
    assert loaded.compaction_.estimated_increase == small.compaction_.estimated_increase
    assert "by an estimate" in loaded.notes_[0]
    with pytest.raises(ValueError, match="compact already"):
        loaded.compact()


def test_its_graph_predicts_as_it_does(small, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    mercer.export(small, path := tmp_path / "m.onnx", coverage=0.8)
    session, (X, _) = onnxruntime.InferenceSession(path), plots(200, seed=3)
    predictions, *ends = session.run(None, feed(session, X))
    assert_allclose(predictions, small.predict(X), rtol=0, atol=1e-9)
    assert_allclose(np.transpose(ends), small.predict_interval(X, 0.8), rtol=0, atol=1e-6)


def test_monotone_columns_exposure_and_totals_hold_exactly():
    X, y = policies(200)
    model = MercerRegressor(loss="poisson", exposure="years", monotonic_cst={"age": -1})
    model, new = quick(model).fit(X, y), policies(300, seed=1)
    small = model.compact(*new)
    by_age = [small.predict(X.assign(age=age)) for age in np.linspace(10, 90, 30)]
    assert (np.diff(by_age, axis=0) <= 0).all()
    assert (by_age[-1] < by_age[0]).all()
    assert_allclose(small.predict(X.assign(years=3 * X["years"])), 3 * small.predict(X))
    assert_allclose(small.predict(X).sum(), y.sum())
    first, second = (mean_poisson_deviance(new[1], each.predict(new[0])) for each in (model, small))
    assert_allclose(small.compaction_.measured_increase, second / first - 1, atol=1e-12)


@pytest.mark.parametrize(("n_classes", "threshold"), [(2, 0.2), (3, None)])
def test_a_classifier_keeps_its_sets_and_threshold(n_classes, threshold):
    (X, new), (y, new_y) = (np.split(each, [150]) for each in class_data(1500, n_classes))
    model = quick(MercerClassifier(threshold=threshold)).fit(X, y)
    small = model.compact(new, new_y)
    first, second = (log_loss(new_y, each.predict_proba(new)) for each in (model, small))
    assert second < 1.1 * first
    assert_allclose(small.compaction_.measured_increase, second / first - 1)
    assert np.mean(small.predict_set(new) == model.predict_set(new)) > 0.95
    if threshold:
        assert_array_equal(small.predict(new), small.predict_proba(new)[:, 1] > threshold)
    assert not hasattr(small.fit(X[:40], y[:40]), "compaction_")


def test_each_target_is_followed_whatever_its_size():
    (X, y), (new, _) = plots(100), plots(300, seed=1)
    model = quick(MercerRegressor()).fit(X, np.column_stack([1e100 * y, 1e-100 * y, 0 * y]))
    expected = model.predict(new)
    errors = (model.compact().predict(new) - expected).std(axis=0)
    assert (errors <= 0.2 * expected.std(axis=0)).all()


def test_a_trend_is_carried_on_past_the_training_period():
    days = np.arange(160.0)
    X = pd.DataFrame({"day": days, "dose": np.random.default_rng(0).random(160)})
    y = 0.1 * days + X["dose"] + np.random.default_rng(1).normal(0, 0.2, 160)
    model = with_ensemble(MercerRegressor(), some_members(stop=3, n_steps=40))
    model, later = model.fit(X, y, time="day"), X[:20].assign(day=220.0)
    assert model.predict(later).mean() > 19
    assert_allclose(model.compact().predict(later), model.predict(later), atol=0.5)


def test_only_texts_that_are_categories_keep_their_fingerprints():
    random = np.random.default_rng(0)
    words = random.choice(["good", "bad", "late", "box", "blue", "thin", "odd", "new"], (120, 5))
    texts = ["Good, good box"] * 20 + [f"{' '.join(each)} {k}" for k, each in enumerate(words)]
    y = [text.lower().count("good") for text in texts] + random.normal(0, 0.3, 140)
    model = quick(MercerRegressor()).fit(pd.DataFrame({"review": texts, "x": y[::-1]}), y)
    hashes = [each.tobytes() for each in fingerprints(list(map(tokenised, texts[19:])))]
    before, after = pickle.dumps(model), pickle.dumps(model.compact())
    assert all(each in before for each in hashes)
    assert [each in after for each in hashes] == [True] + [False] * 120


def test_cells_that_the_notes_quote_are_left_out(tmp_path):
    X, y = plots(100)
    X["depth"] = ["ask Quincy", "see Quincy", *(f"{k / 7:.2f}" for k in range(98))]
    with pytest.warns(mercer.TableWarning, match="quincy"):
        model = quick(MercerRegressor()).fit(X, y)
    mercer.save(small := model.compact(), path := tmp_path / "m.mercer")
    assert b"quincy" not in (path.read_bytes() + pickle.dumps(small)).lower()


def test_a_category_keeps_its_effects_however_many_levels_it_has():
    random = np.random.default_rng(0)
    shops, effects = random.permutation(np.arange(60_000) % 15_000), random.normal(size=15_000)
    X = pd.DataFrame({"shop": [f"s{each}" for each in shops]})
    model = quick(MercerRegressor(), 0).fit(X, effects[shops] + random.normal(0, 0.5, len(X)))
    assert mean_squared_error(effects[shops], model.predict(X)) < 0.1
    assert mean_squared_error(effects[shops], model.compact().predict(X)) < 0.1


def test_combinations_of_levels_that_few_rows_have_are_dropped(whole):
    rows = np.array([[0.0, 0]] * 3 + [[1, 0]] * 2 + [[1, 1]])
    binnings = Binning(0, np.array([0.5])), Binning(1, np.array([0.5]))
    table = LookupTable((0, 1), np.array([[1.0, 2, 3]]), keys=np.array([0, 2, 3]))
    member = AdditiveMember(AdditiveModel(binnings, (table,), np.zeros(1)), InverseLink.identity(1))
    teacher = Ensemble(np.ones((1, 1)), np.zeros(1), (member,), rows, space=None)
    (kept,) = _additive_part(teacher, rows).members[0].model.tables
    assert kept.keys.tolist() == [0]


def test_the_network_has_the_gradients_of_its_scores(whole):
    ensemble, random = whole._pipeline.estimator_.model_, np.random.default_rng(0)
    X, G = ensemble.vectors[:40], random.normal(size=(2, 40))
    fit = CentresFit(ensemble.space, X, 8, np.array([1.0, 3.0]), random)
    fit.learn(X, np.tile(np.arange(40), (20, 1)), lambda rows, scores: scores - G)
    gradients = fit._gradients(X, lambda scores: G)
    for name in ("mixing", "centres", "coef", "slopes", "intercept"):
        start, step = fit._parameters[name], 1e-5 * random.normal(size=gradients[name].shape)
        losses = []
        for value in (start + step, start - step, start):
            fit._parameters[name] = value
            losses.append(np.vdot(G, fit.member().scores(X, X, None)))
        assert_allclose(np.vdot(gradients[name], step), (losses[0] - losses[1]) / 2, rtol=1e-3)


def test_what_cannot_be_compacted_is_refused(whole):
    with pytest.raises(NotFittedError):
        MercerRegressor().compact()
    with pytest.raises(ValueError, match="both X and y"):
        whole.compact(plots(10)[0])
    X = sparse.random(30, 2500, 0.02, format="csr", random_state=0)
    with pytest.raises(ValueError, match="wide, sparse rows"):
        MercerRegressor(cv=2).fit(X, X @ np.ones(2500)).compact()


def test_the_command_line_saves_the_same_compact_model(mercer_command):
    X, y = plots(40)
    X.assign(crop=y).to_csv("plots.csv", index=False)
    fit = "fit", "plots.csv", "-t", "crop", "--cv", "2", "--json", "-o"
    assert "whole.mercer holds training rows" in mercer_command(*fit, "whole.mercer").err
    said = mercer_command(*fit, "small.mercer", "--compact")
    assert "training rows" not in said.err
    summary = json.loads(said.out)
    assert "holds no training rows" in summary["notes"][-1]
    expected = mercer.load("whole.mercer").compact()
    assert summary["compaction"]["estimated_increase"] == expected.compaction_.estimated_increase
    assert_array_equal(mercer.load("small.mercer").predict(X), expected.predict(X))
