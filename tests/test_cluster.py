"""On a real cluster of two processes, on loopback."""

import json
import os
import signal
import threading

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream, wait
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_info

import mercer
from mercer import (
    LSSVC,
    LSSVR,
    SVC,
    SVR,
    KernelLogisticRegression,
    KernelRidge,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    NuSVR,
    Perceptron,
    Ridge,
    SlowFitWarning,
    Tuned,
)
from mercer.kernels import RBF, Matern
from mercer.search import parameter_search
from mercer.solvers.primal.cluster_blocks import ClusterBlocks
from mercer.tables import cluster_sample
from tests.conftest import class_data, houses, regression_data

UNEVEN = (0, 250, 1, 0, 349)


@pytest.fixture(scope="module")
def cluster():
    # The workers' BLAS may use every core, so that only Mercer holds it back.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "env": threads,
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connection:
        yield connection


def uneven(array):
    return da.from_array(array, (UNEVEN, *array.shape[1:]))


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        LinearSVR(epsilon=0.1, tol=1e-7),
        LinearSVC(tol=1e-8, class_weight="balanced", probability=True),
        LogisticRegression(tol=1e-8),
        KernelRidge(kernel="rbf", n_centers=40),
        LSSVR(n_centers=40),
        LSSVC(n_centers=40, probability=True),
        KernelLogisticRegression(n_centers=40, tol=1e-8),
        SVR(n_centers=15, tol=1e-6),
        SVC(n_centers=40, tol=1e-6),
        KernelRidge(kernel=2 * RBF([1, 2], columns=[0, 4]) * Matern(5) + 1, n_centers=40),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_equals_the_local_one(model, client):
    X, y = (
        class_data(600, 2 if isinstance(model, SVC | LinearSVC) else 3)
        if is_classifier(model)
        else regression_data(600)
    )
    y = np.array(["b", "c", "a"], object)[y] if is_classifier(model) else y
    y = np.column_stack([y, 100 - y]) if isinstance(model, LSSVR) else y
    weights = np.random.default_rng(0).integers(0, 3, 600)
    local = clone(model).fit(X + 20, y, weights)
    remote = clone(model).fit(uneven(X) + 20, da.from_array(y, 77), weights)
    assert remote.report_.converged
    for method in ("decision_function", "predict_proba") if is_classifier(model) else ("predict",):
        if hasattr(local, method):
            lazy = getattr(remote, method)(uneven(X + 20))
            assert_allclose(lazy.compute(), getattr(local, method)(X + 20), atol=3e-3, strict=True)
    assert remote.score(uneven(X + 20), uneven(y)) == pytest.approx(
        local.score(X + 20, y), abs=3e-3
    )


def test_frames_and_a_lazy_prediction(client):
    X, y = regression_data(600)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    parts = dd.from_pandas(frame, npartitions=12)
    parts, frame = parts.map_partitions(lambda part: part.loc[110:]), frame[110:]
    model = Ridge().fit(parts.drop(columns="y"), parts["y"])
    with get_task_stream() as stream:
        lazy = model.predict(parts.drop(columns="y"))
    assert not stream.data
    expected = Ridge().fit(frame.drop(columns="y"), frame["y"]).predict(frame.drop(columns="y"))
    model.fit(frame.drop(columns="y"), -frame["y"])
    assert_allclose(lazy.compute(), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(parts)


def test_durations_are_predicted_as_durations(client):
    x, z = np.random.default_rng(0).random((2, 50))
    local = pd.DataFrame({"x": x, "z": z, "took": pd.to_timedelta(x + z, "h")})
    frame = dd.from_pandas(local, npartitions=2)
    model = Tuned(Ridge(), {"alpha": [1e-9]}, cv=2).fit(frame[["x", "z"]], frame["took"])
    errors = model.predict(frame[["x", "z"]]).compute() - local["took"].to_numpy()
    assert abs(errors).max() < np.timedelta64(1, "s")


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    """Four files, in which y is three times x."""
    folder, random = tmp_path_factory.mktemp("parquet"), np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(800, 3)), columns=["x", "u", "v"])
    frame = frame.assign(y=3 * frame["x"], k=random.integers(0, 200, 800), w=1.0)
    # Rows without weight have a wrong target, so the weights must be paired too.
    frame = frame.assign(w=(frame["u"] > -1) * 1.0, noisy=frame["y"].where(frame["u"] > -1, 9))
    for part in range(4):
        frame[part::4].to_parquet(folder / f"{part}.parquet", index=False)
    return str(folder)


def merged(frame, n_partitions=3, broadcast=False):
    other = dd.from_pandas(pd.DataFrame({"k": range(200), "z": 1.0}), n_partitions)
    return frame.merge(other, on="k", broadcast=broadcast)


REORDERINGS = {
    "sort_values": lambda frame: frame.sort_values("k"),
    "set_index": lambda frame: frame.set_index("k"),
    "merge": merged,
    "broadcast": lambda frame: merged(frame, 2, broadcast=True),
    "lookup": lambda frame: merged(frame, 1, broadcast=None),
    "groupby": lambda frame: frame.groupby(["k", "w"]).mean(split_out=3).reset_index(),
    "shuffle": lambda frame: frame.shuffle("k"),
    "tasks": lambda frame: frame.shuffle("k", shuffle_method="tasks"),
    "disk": lambda frame: frame.shuffle("k", shuffle_method="disk"),
    "filtered": lambda frame: (rows := merged(frame))[rows["v"] > -1].repartition(npartitions=5),
    "optimized": lambda frame: merged(frame).assign(c=1).fillna(0).optimize(),
    "persisted": lambda frame: merged(frame).persist(),
}


@pytest.mark.parametrize("name", REORDERINGS)
def test_reordered_rows_keep_their_targets(name, parquet, client):
    frame = REORDERINGS[name](dd.read_parquet(parquet))
    X, y, weights = frame[["x"]], frame["noisy"] + 1, frame["w"]
    model = Ridge(alpha=1e-9).fit(X, y, weights)
    assert_allclose(model.coef_, [3])
    assert model.score(X, y, weights) == pytest.approx(1)


def test_reordered_rows_keep_their_targets_without_a_client(parquet):
    frame = dd.read_parquet(parquet).sort_values("k")
    model = KernelRidge(kernel="rbf", alpha=1e-3, n_centers=20).fit(frame[["x"]], frame["y"])
    assert model.score(frame[["x"]], frame["y"]) > 0.99


@pytest.mark.parametrize(
    "model", [Tuned(Ridge(), {"alpha": [1e-9]}), mercer.MercerRegressor()], ids=["tuned", "default"]
)
def test_table_models_pair_reordered_rows(model, parquet, client):
    frame = merged(dd.read_parquet(parquet))
    X, y = frame[["x"]], frame["y"].where(frame["k"] > 0)
    model = clone(model)
    model.fit_quietly(X, y, groups=frame["k"])
    new = pd.DataFrame({"x": [-1.0, 1.0]})
    assert_allclose(model.predict(new), [-3, 3], atol=0.05)
    assert model.score(X, frame["noisy"], frame["w"]) > 0.99
    model.calibrate(X, frame["noisy"], frame["w"])
    assert np.ptp(model.predict_interval(new), axis=1).max() < 0.5


def test_a_classifier_pairs_reordered_labels(parquet, client):
    frame = dd.read_parquet(parquet).set_index("k")
    X, y = frame[["x"]], (frame["y"] > 0).map({True: "up", False: "down"}, meta=("y", object))
    model = Tuned(mercer.RidgeClassifier(), {"alpha": [1]}).fit(X, y)
    assert model.calibrate(X, y).score(X, y) > 0.95


def test_arrays_from_one_computation_are_paired(parquet, client):
    frame = merged(dd.read_parquet(parquet))
    array, kept = frame[["x", "y"]].to_dask_array(), frame.persist()
    for X, y in ((array[:, :1], array[:, 1]), (kept[["x"]].values, kept["y"].values)):
        assert_allclose(Ridge(alpha=1e-9).fit(X, y).coef_, [3])


def test_rows_that_cannot_be_paired_are_refused(parquet, client):
    plain = dd.read_parquet(parquet)
    frame = plain.shuffle("k")
    X, y = frame[["x"]], frame["y"]
    for arguments in (
        (X, plain["y"]),
        (X, np.zeros(800)),
        (np.zeros((800, 1)), y),
        (X, merged(plain)["y"]),
        (X, y, np.ones(800)),
        (X.values, y.values),
        (X.persist(), y.persist()),
        (X.values.persist(), y.values.persist()),
    ):
        for model in (Ridge(), Tuned(Ridge())):
            with pytest.raises(ValueError, match=r"cannot be paired.*one Dask frame"):
                model.fit(*arguments)
    with pytest.raises(ValueError, match="A partition of X has"):
        Ridge().fit(X[X["x"] > 0], y)


def test_rows_in_a_fixed_order_pair_with_any_target(parquet, client):
    frame = dd.read_parquet(parquet)
    X, y = frame[["x"]], frame["y"].compute().to_numpy()
    for rows in (
        (X - X.mean()).repartition(npartitions=3),
        frame.persist()[["x"]],
        (X - X.mean()).values,
    ):
        assert_allclose(Ridge(alpha=1e-9).fit(rows, y).coef_, [3])


def test_without_a_client_one_is_provided_and_closed():
    X, y = regression_data(600)
    assert_allclose(Ridge().fit(uneven(X), y).coef_, Ridge().fit(X, y).coef_)
    with pytest.raises(ValueError, match="No clients"):
        Client.current()


@pytest.mark.parametrize(
    ("model", "change", "cause"),
    [
        (SVR(), {}, "gather all rows.*Set n_centers"),
        (Tuned(NuSVR()), {}, "gather all rows.*n_centers"),
        (Perceptron(), {}, "gather all rows.*n_centers"),
        (Ridge(), {"y": np.zeros(7)}, "600 rows, but y"),
        (Ridge(), {"X": np.nan}, "NaN"),
        (Ridge(), {"y": np.full(600, np.inf)}, "infinity"),
        (Ridge(), {"sample_weight": -np.ones(600)}, "negative"),
        (LinearSVC(), {}, "continuous"),
    ],
)
def test_mistakes_are_named(model, change, cause, client):
    X, y = regression_data(600)
    with pytest.raises(ValueError, match=cause):
        model.fit(**{"y": y} | change | {"X": uneven(X * change.get("X", 1))})


def test_only_sums_travel_and_each_task_has_one_thread(client, monkeypatch):
    def kernel(A, B):
        if "Dask" in threading.current_thread().name:
            assert {
                pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
            } == {1}
        assert not threading.current_thread().name.startswith("mercer")
        return (A @ B.T + 1) ** 2

    sizes, gather = [], client.gather
    monkeypatch.setattr(
        client, "gather", lambda *a, **k: sizes.append(len(repr(r := gather(*a, **k)))) or r
    )
    X = da.random.default_rng(0).random((40_000, 2), chunks=(10_000, 2))
    with np.printoptions(threshold=10**9):
        KernelRidge(kernel="rbf", n_centers=5).fit(X, X[:, 0])
    assert max(sizes) < 200_000  # The sample for the centres; the rows would be ten times that.
    assert LSSVR(kernel=kernel, n_centers=6).fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.99
    names = client.run(lambda: [thread.name for thread in threading.enumerate()])
    assert not [name for each in names.values() for name in each if name.startswith("mercer_")]


@pytest.mark.parametrize("model", [SVR(), LSSVR()], ids=repr)
def test_a_search_is_spread_over_the_workers(model, cluster):
    X, y = regression_data(150)
    local = Tuned(model, cv=3, fixed=["kernel"]).fit(X, y)
    with Client(cluster), get_task_stream() as stream:
        remote = Tuned(model, cv=3, fixed=["kernel"]).fit(X, y)
    assert len({task["worker"] for task in stream.data}) == 2
    assert sum(str(task["key"]).startswith("_unboxed") for task in stream.data) == 1
    assert remote.best_params_ == local.best_params_
    assert_allclose(remote.predict_interval(X), local.predict_interval(X))


def test_rows_without_a_target_and_identifiers_are_left_out(client):
    frame = houses(150)[["id", "area", "price", "grade"]]
    frame.loc[[0, 70], ["price", "grade"]] = None
    parts = dd.from_pandas(frame, npartitions=3)
    for estimator, target in ((Ridge(), "price"), (mercer.RidgeClassifier(), "grade")):
        local, remote = (Tuned(estimator, {"alpha": [1]}) for _ in range(2))
        local.fit_quietly(frame[["id", "area"]], frame[target])
        remote.fit_quietly(parts[["id", "area"]], parts[target])
        assert remote.notes_ == ["2 row(s) have no target and are left out.", local.notes_[1]]
        assert remote.held_out_rows_.tolist() == local.held_out_rows_.tolist()
        assert remote.score(frame[1:70], frame[target][1:70]) == pytest.approx(
            local.score(frame[1:70], frame[target][1:70])
        )


def test_tuned_on_a_raw_frame(client, monkeypatch):
    frame = houses(600).drop(columns="id")
    X, y = frame.drop(columns="price"), frame["price"]
    parts, model = (
        dd.from_pandas(frame, npartitions=3),
        Tuned(LSSVR(n_centers=50), {"alpha": [0.1, 1]}),
    )
    local, remote = clone(model).fit(X, y), model.fit(parts.drop(columns="price"), parts["price"])
    assert_allclose(remote.predict_interval(parts).compute(), local.predict_interval(X), rtol=1e-5)
    monkeypatch.setattr(cluster_sample, "MAX_ROWS", 100)
    monkeypatch.setattr(parameter_search, "_N_CENTRES", 30)
    labels = frame["grade"].mask(frame.index == 321, "rare")
    with pytest.warns(SlowFitWarning, match="gather all rows.*n_centers=30"):
        model = Tuned(LSSVC(), {"alpha": [1]}).fit(parts[["area", "zone"]], labels)
    assert 321 in model.held_out_rows_
    assert (len(model.out_of_fold_), model.score(parts, labels) > 0.8) == (101, True)


def test_outliers_and_time_reach_the_fit_to_all_rows(client):
    frame = houses(150)
    frame.loc[3, "area"] = frame.loc[9, "price"] = 1e8
    X, model = frame[["area", "sold"]], Tuned(Ridge(), {"alpha": [1]})
    parts = dd.from_pandas(frame, npartitions=3)
    local = clone(model)
    local.fit_quietly(X, frame["price"], time="sold")
    model.fit_quietly(parts[["area", "sold"]], parts["price"], time="sold")
    assert (model.validation_, len(model.notes_)) == ("later periods", 2)
    assert_allclose(model.predict(X[10:]), local.predict(X[10:]), rtol=1e-5)


def test_the_command_line_on_a_folder_of_parquet_files(cluster, mercer_command):
    os.mkdir("data")
    frame = houses(300).assign(price=lambda f: f["price"].mask(f.index % 50 == 0))
    for part, (start, stop) in enumerate([(0, 200), (200, 200), (200, 300)]):
        frame[start:stop].to_parquet(f"data/{part}.parquet", index=False)
    remote, fit = (
        ("--scheduler", cluster.scheduler_address),
        ("fit", "data", "-t", "price", "-m", "ridge"),
    )
    summary = json.loads(
        mercer_command(*fit, "-o", "remote", "--json", "--report", "r.html", *remote).out
    )
    assert summary["rows"] == {"read": 300, "used": 294}
    mercer_command(*fit, "-o", "local")
    assert_allclose(mercer.load("remote").predict(frame), mercer.load("local").predict(frame))
    predict = "predict", "remote", "data", "--interval", 0.9, "--copy", "id"
    assert mercer_command(*predict, *remote).out == mercer_command(*predict).out


def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch):
    X, y = regression_data(600)
    model, calls, plain_sum = SVR(n_centers=30), [], ClusterBlocks.sum
    expected = model.fit(uneven(X), uneven(y)).predict(X)

    def sum_after_a_kill(blocks, *arguments, **options):
        calls.append(None)
        if len(calls) == 25:
            (holder, *_), *_ = client.who_has(blocks._partitions[:1]).values()
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return plain_sum(blocks, *arguments, **options)

    monkeypatch.setattr(ClusterBlocks, "sum", sum_after_a_kill)
    assert_array_equal(model.fit(uneven(X), uneven(y)).predict(X), expected)
    assert len(calls) > 25


@pytest.mark.parametrize(("is_tuned", "n_killed"), [(False, 1), (True, 1), (True, 2)])
def test_shuffled_rows_stay_paired_if_workers_die(is_tuned, n_killed, parquet, client, monkeypatch):
    client.wait_for_workers(2)
    # As a shuffle may, but every time: each computation gives another order.
    frame = dd.read_parquet(parquet).map_partitions(lambda part: part.sample(frac=1)).shuffle("k")
    starts, plain_init = [], ClusterBlocks.__init__

    def start_and_kill(blocks, *arguments):
        plain_init(blocks, *arguments)
        starts.append(None)
        if len(starts) == 1:
            wait(blocks._X)
            (holder, *_), *_ = client.who_has(blocks._X[:1]).values()
            pids = client.run(os.getpid)
            for pid in [pids.pop(holder), *pids.values()][:n_killed]:
                os.kill(pid, signal.SIGKILL)

    monkeypatch.setattr(ClusterBlocks, "__init__", start_and_kill)
    model = Tuned(Ridge(), {"alpha": [1e-9]}) if is_tuned else Ridge(alpha=1e-9)
    model.fit_quietly(frame[["x"]], frame["y"].where((frame["k"] > 0) | (not is_tuned)))
    assert_allclose(model.coef_, [3])
    assert len(starts) >= n_killed  # If no rows are left, the fit must start again.


def test_the_interior_point_on_centres_equals_the_local_one(client):
    X, y = regression_data(600)
    model = SVR(n_centers=40, C=1e4)
    local = clone(model).fit(X, y).report_
    spread = model.fit(uneven(X), uneven(y)).report_
    assert local.solver == spread.solver == "interior_point"
    assert_allclose(spread.objective, local.objective, rtol=model.tol)
