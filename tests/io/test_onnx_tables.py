"""Graphs with an input for each column, and those of ensembles."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mercer
from benchmarks.onnx_tables import damaged, feed
from mercer import LSSVR, SVC, MercerClassifier, MercerRegressor, Ridge, Tuned
from mercer.io.models import parts_of
from tests.conftest import houses, policies, regression_data, some_members, with_ensemble
from tests.tables.examples import rentals

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings(
    "ignore:Column .* absent or rare", "ignore::mercer.TableWarning"
)


@pytest.fixture
def exported(tmp_path):
    def session_of(model, **options):
        mercer.export(model, path := tmp_path / "m.onnx", **options)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)

    return session_of


def check(session, model, X):
    _, preprocessor = parts_of(model)
    if preprocessor is not None and (has_blanks := preprocessor.has_blanks(X)).any():
        answers = session.run(None, feed(session, X[has_blanks]))
        assert all(np.isnan(each).all() for each in answers[hasattr(model, "classes_") :])
        if has_blanks.all():
            return
        X = X[~has_blanks]
    inputs = feed(session, X)
    (predictions,) = session.run(["prediction"], inputs)
    if hasattr(model, "classes_"):
        assert_array_equal(predictions, model.predict(X))
        (probabilities,) = session.run(["probabilities"], inputs)
        assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=1e-8)
    else:
        assert_allclose(predictions, model.predict(X), rtol=0, atol=1e-7, strict=True)
    if "lower" in [output.name for output in session.get_outputs()]:
        ends = np.stack(session.run(["lower", "upper"], inputs), axis=-1)
        assert_allclose(ends, model.predict_interval(X, 0.8), rtol=0, atol=1e-6, strict=True)


def ridge(X, y, **options):
    return Tuned(Ridge(), {"alpha": [0.1]}, shuffle=True, **options).fit(X, y)


def every_kind(n_rows, seed):
    """Dates lie on both sides of 1970, and some stand for "never"."""
    frame, random = houses(n_rows, seed), np.random.default_rng(seed)
    seconds = pd.to_timedelta(random.integers(-(10**8), 10**8, n_rows), "s")
    frame["born"] = (pd.Timestamp("1970-01-01") + seconds).astype("M8[s]")
    frame.loc[::23, "born"] = pd.Timestamp("9999-12-31")
    frame["wait"] = pd.to_timedelta(random.integers(0, 10**6, n_rows), "s")
    frame["opens"] = [f"{hour:02}:30:15" for hour in random.integers(0, 24, n_rows)]
    frame["note"] = [f"remark {chr(0x4E00 + row)}" for row in range(n_rows)]
    frame["street"] = [f"Street {letter}" for letter in random.choice(list("ABCDEFGH"), n_rows)]
    frame.loc[::11, "area"] = -999
    return frame.drop(columns=["id", "grade", "price"]), frame


def new_rows():
    X, _ = every_kind(150, seed=1)
    return damaged(X.drop(columns="opens"), np.random.default_rng(0)).assign(opens=X["opens"])


@pytest.mark.parametrize("estimator", [LSSVR(), SVC(probability=True)])
def test_every_kind_of_column(estimator, exported):
    X, frame = every_kind(90, seed=0)
    y = frame["grade" if isinstance(estimator, SVC) else "price"]
    model = Tuned(estimator, {"gamma": [0.02]}, shuffle=True).fit(X, y)
    session = exported(model)
    assert [each.name for each in session.get_inputs()] == [name for name in X if name != "note"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["kinds"]) == [
        *("number", "number", "category", "date", "date", "duration", "time", "category")
    ]
    check(session, model, new_rows())
    check(exported(model.best_estimator_), model, new_rows()[:1])


@pytest.mark.parametrize(
    ("labels", "no_label"), [(["no", "yes"], ""), ([0, 1], -(2**63)), ([0.0, 1.0], np.nan)]
)
def test_a_blank_where_training_had_none_gets_no_label(labels, no_label, exported):
    frame = houses()
    X, y = frame[["area", "zone"]].ffill(), np.array(labels)[(frame["price"] > 200).astype(int)]
    model = Tuned(SVC(probability=True), {"C": [1]}).fit(X, y)
    new = X[:4].assign(area=[np.nan, 90, 90, 90], zone=[X["zone"][0], None, " N/A", "unseen"])
    session = exported(model)
    found, probabilities = session.run(["prediction", "probabilities"], feed(session, new))
    assert_array_equal(found, [no_label] * 3 + [model.predict(new)[3]])
    assert_array_equal(np.isnan(probabilities).all(axis=1), [True, True, True, False])


def with_streets(X):
    """Add a category with enough levels for a target encoding."""
    return X.assign(street=[f"street {row % 36}" for row in range(len(X))])


@pytest.mark.parametrize(
    ("target", "has_leaves"), [("price", False), ("two", True), ("grade", True), ("dear", False)]
)
def test_ensembles(target, has_leaves, exported, tmp_path):
    X, frame = every_kind(110, seed=0)
    X = with_streets(X)
    skewed = np.exp(frame["price"] / 100)
    targets = {"price": skewed, "two": np.c_[skewed, -frame["price"]], "dear": frame["price"] > 200}
    cls = MercerRegressor if target in ("price", "two") else MercerClassifier
    members = some_members(n_steps=2)
    leaf_size = 40 if has_leaves else None
    model = with_ensemble(cls(shuffle=True), members, min_weight=0, leaf_size=leaf_size)
    model.fit(X, targets[target] if target in targets else frame[target])
    ensemble = parts_of(model)[0].model_
    first, new = ensemble.kernel_members[0], with_streets(new_rows())
    assert ensemble.encodings
    assert (len(first.leaves) > 2) == has_leaves
    assert ensemble.has_additive_terms
    session = exported(model, coverage=0.8 if cls is MercerRegressor else None)
    check(session, model, new)
    check(session, model, new[:1])
    assert not len(session.run(None, feed(session, new[:0]))[0])
    for form in ("libsvm", "liblinear"):
        with pytest.raises(ValueError, match=r"an ensemble\. Export it to ONNX"):
            mercer.export(model, tmp_path / "m", form)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_additive_members_with_a_log_link_an_exposure_and_matching_levels(loss, exported):
    X, y = policies(700)
    exposure = "years" if loss == "poisson" else None
    model = MercerRegressor(loss=loss, exposure=exposure, monotonic_cst={"age": -1})
    with_ensemble(model, some_members(0, 1, n_steps=2), min_weight=0).fit(X[:600], y[:600])
    tables = [table for fit in parts_of(model)[0].model_.members[:3] for table in fit.model.tables]
    assert loss != "poisson" or any(table.keys is not None for table in tables)
    check(session := exported(model, coverage=0.8), model, X[600:].replace("town 1", "elsewhere"))
    if exposure:
        assert np.isnan(session.run(None, feed(session, X[:2].assign(years=[-1, np.nan])))).all()


def test_a_learnt_kernel_keeps_the_input_x(exported):
    X, y = regression_data(50)
    model = LSSVR(kernel="learned").fit(X[:30], y[:30])
    assert_allclose(exported(model).run(None, {"X": X})[0], model.predict(X), rtol=0, atol=1e-9)


def test_the_floor_of_a_target_that_is_never_negative(exported):
    frame = houses()
    model = ridge(frame[["area", "zone"]], frame["price"])
    new = frame.assign(area=frame["area"] - 2000)
    assert model.predict(new).min() == 0
    check(exported(model), model, new)


WORDS = ["McDonald", "Straße", "İzmir", "Café au lait", "m\N{SUPERSCRIPT TWO}", "a|b (c)*", "Inc."]
SPELLINGS = {
    "folded": [*WORDS, "\N{FULLWIDTH LATIN CAPITAL LETTER A}bc", "007", "12", "1000+", "None"],
    "cased": ["AA", "Aa", "aA", "aa", "b b", "7", "007", "8", "True", "é", "\\d", "x\0y"],
}


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("levels", SPELLINGS.values(), ids=SPELLINGS)
def test_categories_match_as_in_mercer(levels, is_declared, exported):
    X = pd.DataFrame({"word": pd.Series(levels * 5, dtype="category" if is_declared else object)})
    model = ridge(X, np.tile(np.arange(len(levels)) + 1.0, 5))
    session = exported(model)
    texts = [*levels, "", "NA", "new", "1,000+", "Inc", "0"]
    plain = [text for text in levels if text.isascii() or "é" in text]
    for respell in (
        str.upper,
        str.swapcase,
        lambda text: f" {text.replace(' ', '  ')}\N{NO-BREAK SPACE}\n",
        lambda text: unicodedata.normalize("NFD", text),
        *(form.format for form in ("0{}", "{}.0", "{}.", "{}x")),
    ):
        texts += map(respell, plain)
    for text in texts:
        check(session, model, pd.DataFrame({"word": [text]}))


def test_many_categories(exported):
    levels = [f"Shop number {k}" for k in range(600)]
    X = pd.DataFrame({"shop": pd.Categorical(levels * 2)})
    model = ridge(X, np.tile(np.arange(600.0), 2))
    check(exported(model), model, pd.DataFrame({"shop": [f" {level}" for level in levels]}))


def test_names_that_clash_gain_an_underscore(exported):
    frame = houses()
    X = frame[["zone", "area", "age", "id", "grade"]]
    X = X.set_axis(["prediction", "prediction_", "v1", "", "X"], axis=1)
    model = ridge(X, frame["price"])
    session = exported(model)
    names = [each.name for each in session.get_inputs()]
    assert names == ["prediction__", "prediction_", "v1", "_", "X"]
    check(session, model, X)


@pytest.mark.parametrize("name", ["format1/tuned_price", "format1/tuned_grade"])
def test_models_in_format_1(name, exported):
    model = mercer.load(Path(__file__).parents[1] / "models" / f"{name}.mercer")
    with pytest.warns(UserWarning, match="format 1 does not list .*'zone'"):
        session = exported(model, coverage=0.8 if "price" in name else None)
    check(session, model, damaged(houses(100), np.random.default_rng(0)))


def test_intervals_follow_the_noise_and_widen_far_away(exported):
    frame = houses(400)
    X = frame[["area", "age", "zone"]]
    y = frame["area"] * np.random.default_rng(0).exponential(size=400)
    model = ridge(X, np.c_[y, frame["price"]])
    assert model.intervals_[0].noise is not None
    new = pd.concat([X, X.assign(area=3 * X["area"] - 4000)])
    assert model.is_unfamiliar(new).any()
    check(exported(model, coverage=0.8), model, new)


def test_the_command_exports_intervals(mercer_command):
    frame = houses()
    mercer.save(model := ridge(frame[["area", "zone"]], frame["price"]), "m")
    mercer_command("export", "m", "-o", "m.onnx", "--interval", 0.8)
    session = onnxruntime.InferenceSession("m.onnx")
    assert [output.name for output in session.get_outputs()] == ["prediction", "lower", "upper"]
    check(session, model, frame)
    error = mercer_command("export", "m", "-o", "m.onnx", "--interval", 0.9999, code=1).err
    assert "needs more than the 120 rows" in error
    error = mercer_command("export", "m", "-o", "m.liblinear", "--interval", 0.8, code=1).err
    assert "cannot hold intervals" in error
    mercer.save(model.best_estimator_, "m")
    error = mercer_command("export", "m", "-o", "m.onnx", "--interval", 0.8, code=1).err
    assert "has intervals" in error


def test_intervals_widen_for_improbable_bits(exported):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((100, 40)) < 0.1).astype(float)
    model = ridge(X, X[0] + random.normal(size=100))
    assert model.neighbourhood_.bits.excess(1 - X.to_numpy()).all()
    check(exported(model, coverage=0.8), model, pd.concat([X, 1 - X]))


def test_intervals_pass_a_bound_only_with_their_prediction(exported):
    frame = houses()
    X = frame[["area", "zone"]]
    model = ridge(X, frame["price"].clip(120, 260))
    assert model.predict(X).max() > model.intervals_[0].bounds[1] == 260
    check(exported(model, coverage=0.8), model, X)


def test_intervals_follow_new_categories_and_fractions(exported):
    X, y = rentals(200, seed=0)
    model = Tuned(LSSVR(), {"alpha": [0.3]}).fit(X, y)
    assert np.isfinite(model.neighbourhood_.wholes.knees).any()
    X.loc[::3, "season"] = "autumn"
    X.loc[::2, ["hour", "queue"]] += 0.3
    check(exported(model, coverage=0.8), model, X)
