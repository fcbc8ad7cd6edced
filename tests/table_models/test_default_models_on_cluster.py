"""The default models on more of Dask's rows than their sample holds."""

import os
import time
from signal import SIGKILL

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

import mercer
from benchmarks.onnx_tables import feed
from mercer import MercerClassifier, MercerRegressor
from mercer.ensemble.cluster import fitting, leaves
from mercer.ensemble.cluster.rows import RowScaling
from mercer.ensemble.likelihoods import Gaussian
from mercer.formulations.training import NO_CLASSES
from mercer.kernels import RBF
from mercer.model.additive import AdditiveModel
from mercer.model.ensemble import AdditiveMember, InverseLink
from mercer.runtime import passes
from mercer.runtime.monitor import Monitor
from mercer.table_models import default_models
from mercer.tables import cluster_sample
from tests.table_models.test_default_models import brief

pytestmark = pytest.mark.filterwarnings("ignore:Column .* absent or rare")
N_ROWS = 6000


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


@pytest.fixture(autouse=True)
def client(cluster, monkeypatch):
    monkeypatch.setattr(cluster_sample, "MAX_ROWS", 200)  # The sample has 1,333 of N_ROWS.
    with Client(cluster) as connection:
        yield connection


def shops(n_rows=N_ROWS, seed=0):
    """Return a frame, and a signal that needs many rows: of 500 shops, and of three numbers."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-1, 1, (n_rows, 3)), columns=["a", "b", "c"])
    shop = random.integers(500, size=n_rows)
    signal = np.sin(shop) + 4 * X.prod(axis=1)
    return X.assign(shop=[f"s{code}" for code in shop]), signal.to_numpy()


def fitted(model, X, y, **columns):
    """Return a brief model, fitted to three partitions."""
    frame = dd.from_pandas(X.assign(y=y, **columns), npartitions=3)
    model = brief(model, 20, 1, leaf_size=200)
    model.fit_quietly(frame[list(X)], frame["y"], **{name: frame[name] for name in columns})
    return model


def noisy(signal):
    return signal + 0.3 * np.random.default_rng(1).standard_normal(len(signal))


def test_the_model_is_as_good_as_a_local_one_and_as_ordinary(tmp_path):
    (X, signal), (new, truth) = shops(), shops(3000, seed=2)
    # Rows without weight have wrong targets.
    weights = np.arange(N_ROWS) % 10
    model = fitted(MercerRegressor(), X, noisy(signal) + 9 * (weights == 0), sample_weight=weights)
    local = brief(MercerRegressor(), 20, 1).fit(X, noisy(signal), weights)
    assert model.score(new, truth) > local.score(new, truth) - 0.005
    assert model.validation_score_ == pytest.approx(model.score(new, noisy(truth)), abs=0.04)
    low, high = model.predict_interval(new).T
    assert np.mean((low < noisy(truth)) & (noisy(truth) < high)) == pytest.approx(0.9, abs=0.05)
    assert not model.notes_
    assert len(model._pipeline.preprocessor_.schema.columns[3].categories) == 500

    predictions = model.predict(new)
    mercer.save(model, tmp_path / "m.mercer")
    assert_array_equal(mercer.load(tmp_path / "m.mercer").predict(new), predictions)
    explanation = model.explain(new[:3])
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, predictions[:3])
    onnxruntime = pytest.importorskip("onnxruntime")
    mercer.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(None, feed(session, new))[0], predictions, atol=1e-8)


@pytest.mark.parametrize("count", [12, 25, 60])
def test_a_rare_class_keeps_its_share(count):
    random = np.random.default_rng(count)
    X, new = (pd.DataFrame(random.normal(size=(N_ROWS, 3)), columns=list("abc")) for _ in range(2))
    y = (X["a"] + random.normal(size=N_ROWS)).rank(ascending=False) <= count
    model = fitted(MercerClassifier(), X, y)
    assert model.predict_proba(new)[:, 1].sum() == pytest.approx(count, rel=0.35)


@pytest.mark.parametrize("edges", [[0], [-0.6, 0.6]])
def test_classes_gain_from_the_rows_beyond_the_sample(edges):
    (X, signal), (new, truth) = shops(), shops(3000, seed=2)
    y, labels = (np.array(["c", "a", "b"])[np.digitize(noisy(s), edges)] for s in (signal, truth))
    model = fitted(MercerClassifier(), X, y)
    of_sample = brief(MercerClassifier(), 20, 1).fit(X[:2000], y[:2000])
    loss, sample_loss = (log_loss(labels, each.predict_proba(new)) for each in (model, of_sample))
    assert loss < 0.9 * sample_loss
    # Three standard errors, since the sample holds out few rows.
    error = 3 * 0.6 / np.sqrt(len(model.held_out_rows_))
    assert model.validation_scores_["log_loss"] == pytest.approx(loss, abs=error)


def test_a_kernel_that_adds_nothing_is_not_solved(monkeypatch):
    monkeypatch.setattr(fitting, "solve_on_cluster", None)
    X, signal = shops()
    model = fitted(MercerRegressor(), X, noisy(signal - 4 * X[["a", "b", "c"]].prod(axis=1)))
    assert model.validation_score_ > 0.75


def test_totals_exposure_and_monotone_columns_hold_on_all_rows():
    (X, signal), random = shops(), np.random.default_rng(1)
    X = X.assign(years=random.uniform(0.1, 2, N_ROWS), age=random.random(N_ROWS))
    y = random.poisson(X["years"] * np.exp(signal / 2 - X["age"] + np.sin(20 * X["age"]) / 4))
    model = MercerRegressor(loss="poisson", exposure="years", monotonic_cst={"age": -1})
    predictions = fitted(model, X, y).predict(X)
    assert predictions.sum() == pytest.approx(y.sum(), rel=1e-9)
    assert_allclose(model.predict(X.assign(years=2 * X["years"])), 2 * predictions)
    changes = model.predict(X.assign(age=X["age"] + 0.05)) - predictions
    assert changes.max() <= 1e-12
    assert changes.mean() < -0.01
    y[np.setdiff1d(np.arange(N_ROWS), model.held_out_rows_)[::2000]] = -1
    with pytest.raises(ValueError, match="needs targets of 0 or more"):
        fitted(model, X, y)


def test_outlying_targets_beyond_the_sample_are_left_out():
    (X, signal), (new, truth) = shops(), shops(3000, seed=2)
    y = noisy(signal)
    plain = fitted(MercerRegressor(), X, y)
    y[[10, 3000]] = 1e7, -1e9
    model = fitted(MercerRegressor(), X, y)
    assert "far beyond its other values in 2 row(s)" in model.notes_[0]
    assert model.score(new, truth) == pytest.approx(plain.score(new, truth), abs=0.005)


@pytest.mark.parametrize("relation", ["none", "groups", "time", "dates", "splitter", "duplicates"])
def test_rows_related_to_the_held_out_ones_are_withheld(relation, monkeypatch):
    def gather(dataset, preprocessor, estimator, fold, is_given):
        blocks = plain(dataset, preprocessor, estimator, fold, is_given).blocks
        is_withheld = np.concatenate([block.compute()[3] for block in blocks])
        raise LookupError(is_withheld, dataset.positions[fold.held_out])

    plain = default_models.partitions_of
    monkeypatch.setattr(default_models, "partitions_of", gather)
    (X, y), order, model = shops(), np.arange(N_ROWS), MercerRegressor()
    keys = np.random.default_rng(0).permutation(N_ROWS) // 6
    columns = {relation: keys} if relation in ("groups", "time") else {}
    if relation == "dates":
        X = X.assign(day=pd.Timestamp("2020") + pd.to_timedelta(order // 50, "D"))
    if relation == "duplicates":
        X, y = X.iloc[keys].reset_index(drop=True), y[keys]
    with pytest.raises(LookupError) as caught:
        fitted(
            model.set_params(cv=TimeSeriesSplit(2) if relation == "splitter" else None),
            X,
            y,
            **columns,
        )
    is_withheld, held_out = caught.value.args
    expected = {
        "none": np.isin(order, held_out),
        "time": keys >= keys[held_out].min(),
        "dates": order // 50 >= held_out.min() // 50,
        "splitter": order >= held_out.min(),
    }.get(relation, np.isin(keys, keys[held_out]))
    assert is_withheld[expected].all()
    # By position, the rows between two sampled ones may belong to either.
    assert np.sum(is_withheld & ~expected) <= (30 if relation in ("dates", "splitter") else 0)


def test_groups_are_validated_unseen_and_then_fitted():
    X, signal = shops()
    model = fitted(MercerRegressor(), X, noisy(signal), groups=X["shop"])
    assert model.validation_score_ < 0.6
    rows = model.held_out_rows_
    assert model.score(X.iloc[rows], noisy(signal)[rows]) > model.validation_score_ + 0.05


def test_a_leaf_in_chunks_is_least_squares_on_its_centres(monkeypatch):
    monkeypatch.setattr(leaves, "_CHUNK_ENTRIES", 2000)
    random, link = np.random.default_rng(0), InverseLink.identity(1)
    X, y, weights = random.random((500, 4)), random.random((500, 1)), random.random(500)
    scaling = RowScaling(Gaussian(), NO_CLASSES, None, np.ones(1), 1.0)
    offset = AdditiveMember(AdditiveModel((), (), np.array([0.5])), link)
    solver = leaves.CentresSolver(scaling, None, offset, RBF(gamma=3.0), 0.1, None, link, 20)
    centres, coef, report = solver.solve(X, y, weights)
    F, K = (np.exp(-3 * ((Z[:, None] - centres) ** 2).sum(axis=2)) + 1 for Z in (X, centres))
    expected = np.linalg.solve(F.T * weights @ F + 0.1 * K, F.T * weights @ (y - 0.5))
    assert_allclose(F @ coef.T, F @ expected, atol=1e-6)
    assert report.converged


def test_workers_killed_in_the_sums_and_the_shuffle_cost_only_time(client, monkeypatch):
    X, signal = shops()
    expected, counts = fitted(MercerRegressor(), X, noisy(signal)).predict(X), []
    plain = passes._results

    def after_a_kill(tasks, seconds):
        counts.append(len(tasks))
        with passes._started(tasks):
            if len(counts) == 4 or (len(tasks) > 1 and counts.count(len(tasks)) == 1):
                client.wait_for_workers(2)
                time.sleep(0.1)
                os.kill(min(client.run(os.getpid).values()), SIGKILL)
            return plain(tasks, seconds)

    monkeypatch.setattr(passes, "_results", after_a_kill)
    assert_allclose(fitted(MercerRegressor(), X, noisy(signal)).predict(X), expected, atol=1e-6)
    assert max(counts) > 1


@pytest.mark.parametrize("in_shuffle", [False, True])
def test_an_interrupt_leaves_no_task_to_run(in_shuffle, client, cluster, monkeypatch):
    def interrupted(tasks, seconds):
        if len(counts) > 3 and in_shuffle == (len(tasks) > 1):
            with passes._started(tasks):
                raise KeyboardInterrupt
        counts.append(len(tasks))
        return plain(tasks, seconds)

    (X, y), counts, plain = shops(), [], passes._results
    monkeypatch.setattr(passes, "_results", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        fitted(MercerRegressor(), X, y)
    client.submit(int).result()  # The scheduler has then read all earlier messages.
    assert {task.state for task in cluster.scheduler.tasks.values()} <= {"memory", "released"}
    assert caught.traceback  # As at a prompt, the fit's frames are still alive.


@pytest.mark.parametrize("ends_in_shuffle", [False, True])
def test_a_time_limit_that_ends_a_pass_leaves_a_model_and_a_note(monkeypatch, ends_in_shuffle):
    def until_the_limit(tasks, seconds):
        # Only the fit's own passes have a limit, and a sum is one task.
        is_late = len(tasks) > 1 if ends_in_shuffle else seconds < 1000
        if is_late:
            monkeypatch.setattr(Monitor, "seconds", 1e6)
        return plain(tasks, 0 if is_late else seconds)

    (X, y), plain = shops(), passes._results
    monkeypatch.setattr(passes, "_results", until_the_limit)
    model = fitted(MercerRegressor(max_time=1000), X, y)
    assert "max_time" in model.notes_[0]
    assert ("1,333 of the 6,000 rows" in model.notes_[0]) != ends_in_shuffle
    assert model.score(X, y) > (0.65 if ends_in_shuffle else 0.4)
