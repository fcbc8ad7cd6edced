"""Measures the default model on a Dask cluster, from Parquet files of generated rows."""

import tempfile
import time
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from benchmarks.measure import peak_bytes
from benchmarks.processes import isolated, logging_failure
from benchmarks.system.cluster import serve_cluster
from mercer import MercerRegressor
from mercer.ensemble.cluster.fitting import ClusterFit

PART_ROWS, WORKER_MB = 100_000, 2000
LEVELS = {"kind": 6, "region": 40, "product": 300, "town": 2000, "shop": 50_000}
LOCAL_PARTS, CLUSTER_PARTS = (5, 10), (10, 100)
_STEPS = {"additive": "_additive_members", "leaves": "_kernel_part"}


def generated(part):
    """Return rows of 25 numbers, 5 categories and y, whose noise has a standard deviation of 1."""
    random, effects = np.random.default_rng([1, part]), np.random.default_rng(0)
    X = random.uniform(-1, 1, (PART_ROWS, 25)).astype(np.float32)
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3:6].sum(axis=1))
    y = y + 0.2 * X[:, 6:12].sum(axis=1) + random.standard_normal(PART_ROWS)
    X[:, 10:15][random.random((PART_ROWS, 5)) < 0.05] = np.nan
    frame = pd.DataFrame(X).add_prefix("x")
    for name, count in LEVELS.items():
        codes = (count * random.random(PART_ROWS) ** 1.5).astype(int)
        y += effects.normal(0, 0.6 if name == "shop" else 0.2, count)[codes]
        frame[name] = np.char.add(name[0], np.arange(count).astype(str))[codes]
    return frame.assign(y=y)


def _timed_steps():
    """Patch ``ClusterFit``, and return a counter that gets the seconds of its steps."""
    seconds = Counter()

    def timed(step, method):
        def call(*arguments, **options):
            started = time.perf_counter()
            result = method(*arguments, **options)
            seconds[step] += time.perf_counter() - started
            return result

        return call

    for step, name in _STEPS.items():
        setattr(ClusterFit, name, timed(step, getattr(ClusterFit, name)))
    return seconds


def _measured_fit(frame):
    steps, started = _timed_steps(), time.perf_counter()
    model = MercerRegressor().fit(frame.drop(columns="y"), frame["y"])
    seconds, peak = time.perf_counter() - started, peak_bytes() / 2**20
    test = generated(10**6)
    errors = model.predict(test.drop(columns="y")) - test["y"]
    scores = f"{np.sqrt(np.mean(errors**2)):.4f}|{1 - np.mean(errors**2) / test['y'].var():.3f}"
    by_step = "|".join(f"{steps[step]:.0f}" if steps else "" for step in _STEPS)
    vectors = len(model._pipeline.estimator_.model_.vectors)
    return f"{scores}|{model.validation_score_:.3f}|{seconds:.0f}|{by_step}|{vectors:,}|{peak:,.0f}"


def _local_fit(files, pipe):
    pipe.send(_measured_fit(pd.read_parquet(files)) + "|")


def _cluster_fit(address, files, pipe):
    with Client(address) as client:
        workers = set(client.nthreads())
        cells, peaks = _measured_fit(dd.read_parquet(files)), client.run(peak_bytes)
        if set(peaks) != workers:
            raise RuntimeError("A worker was restarted.")
    pipe.send(f"{cells}|{max(peaks.values()) / 2**20:,.0f}")


def table(folder, only):
    yield f"`MercerRegressor` on 30 columns. Two workers have one thread and {WORKER_MB} MB each.\n"
    yield (
        "|rows|where|test RMSE|test R²|validation R²|fit s|additive s|leaves s|rows kept"
        "|client's peak MB|worker's peak MB|\n" + "|-" * 11 + "|"
    )
    cases = [(n, "local") for n in LOCAL_PARTS] + [(n, "cluster") for n in CLUSTER_PARTS]
    cases = [(n, where) for n, where in cases if only in f"{where} {n * PART_ROWS}"]
    with tempfile.TemporaryDirectory() as parts:
        files = [f"{parts}/{k}.parquet" for k in range(max((n for n, _ in cases), default=0))]
        for part, file in enumerate(files):
            generated(part).to_parquet(file)
        for n_parts, where in cases:
            with logging_failure(f"{where} {n_parts}"):
                if where == "local":
                    with isolated(_local_fit, files[:n_parts]) as pipe:
                        cells = pipe.recv()
                else:
                    with (
                        isolated(serve_cluster, WORKER_MB) as scheduler,
                        isolated(_cluster_fit, scheduler.recv(), files[:n_parts]) as pipe,
                    ):
                        cells = pipe.recv()
                yield f"|{n_parts * PART_ROWS:,}|{where}|{cells}|"
