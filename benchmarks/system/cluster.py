"""Measures fits on a Dask cluster of one-thread workers, on loopback."""

import tempfile
import threading

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster, wait
from sklearn.base import clone

from benchmarks import datasets
from benchmarks.processes import isolated, logging_failure
from mercer import SVR, KernelRidge, Ridge
from mercer.solvers.primal.cluster_blocks import ClusterBlocks

ROWS, PARTITION_ROWS, WIDE_COLUMNS, WORKER_MB = 2_000_000, 250_000, 40, 700
MODELS = {
    "KernelRidge": KernelRidge(kernel="rbf", gamma=0.1, n_centers=1000),
    "SVR": SVR(gamma=0.1, n_centers=1000),
}


def _cluster(n_workers, **options):
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **here, **options)


def _counted_sums():
    """Patch ``ClusterBlocks.sum``, and return a list that gets the size in bytes of each result."""
    sizes, plain = [], ClusterBlocks.sum

    def counting(*arguments, **options):
        total = plain(*arguments, **options)
        sizes.append(np.asarray(total).nbytes)
        return total

    ClusterBlocks.sum = counting
    return sizes


def _timed_fit(name, n_workers, pipe):
    (X, y), model = datasets.tall(ROWS), clone(MODELS[name])
    if not n_workers:
        clone(model).fit(X[:4000], y[:4000])
        pipe.send((model.fit(X, y).report_, model.predict(X[:1000]), []))
        return
    with _cluster(n_workers) as cluster, Client(cluster) as client:
        rows = [client.scatter(np.split(each, ROWS // PARTITION_ROWS)) for each in (X, y)]
        X_all, y_all = (
            da.concatenate(
                [da.from_delayed(part, (PARTITION_ROWS, *tail), float) for part in parts]
            ).persist()
            for parts, tail in zip(rows, (X.shape[1:], ()), strict=True)
        )
        wait([X_all, y_all])
        clone(model).set_params(n_centers=50, tol=0.1).fit(X_all[::100], y_all[::100])
        sizes = _counted_sums()
        pipe.send((model.fit(X_all, y_all).report_, model.predict(X[:1000]), sizes))


def _write_part(folder, part):
    X = np.random.default_rng(part).standard_normal((100_000, WIDE_COLUMNS))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=np.sin(X[:, 0]) + X[:, 1])
    frame.to_parquet(f"{folder}/{part}.parquet", compression=None, use_dictionary=False)


def serve_cluster(worker_mb, pipe):
    """Send the address of a cluster of two workers, and keep it until the pipe closes."""
    with _cluster(2, memory_limit=f"{worker_mb}MB") as cluster:
        pipe.send(cluster.scheduler_address)
        pipe.recv()


def _spilling_fit(address, folder, model, pipe):
    process, peaks, is_done = psutil.Process(), [], threading.Event()

    def watch():
        while not is_done.wait(0.05):
            peaks.append(process.memory_info().rss)

    with Client(address):
        frame = dd.read_parquet(folder)
        threading.Thread(target=watch).start()
        model.fit(frame.drop(columns="y"), frame["y"])
        is_done.set()
        pipe.send((model.report_, max(peaks) / 2**20))


def _larger_than_memory():
    yield f"\nTwo workers with {WORKER_MB} MB each, on Parquet files:\n"
    yield "|model|rows|data MB|seconds|converged|client's peak MB|\n|-|-|-|-|-|-|"
    with tempfile.TemporaryDirectory() as folder, isolated(serve_cluster, WORKER_MB) as scheduler:
        address, written = scheduler.recv(), 0
        for n_parts in (10, 50):
            for part in range(written, n_parts):
                _write_part(folder, part)
            written, megabytes = n_parts, n_parts * 100_000 * 8 * (WIDE_COLUMNS + 1) / 1e6
            for model in (Ridge(), KernelRidge(kernel="rbf", n_centers=200)):
                with isolated(_spilling_fit, address, folder, model) as pipe:
                    report, peak = pipe.recv()
                cells = f"{n_parts * 100_000:,}|{megabytes:,.0f}|{report.seconds:.1f}"
                yield f"|{model}|{cells}|{report.converged}|{peak:.0f}|"


def _placement_rows(name):
    with isolated(_timed_fit, name, 0) as pipe:
        local, expected, _ = pipe.recv()
    yield f"|{name}|local, two threads|{local.seconds:.1f}||||||"
    for n_workers, place in ((1, "one worker"), (2, "two workers")):
        with isolated(_timed_fit, name, n_workers) as pipe:
            report, predictions, sizes = pipe.recv()
        against = f"{report.seconds / local.seconds:.2f}|{np.abs(predictions - expected).max():.0e}"
        traffic = f"{len(sizes)}|{np.median(sizes) / 1e3:.2g}|{sum(sizes) / 1e3:,.0f}"
        yield f"||{place}|{report.seconds:.1f}|{against}|{traffic}|"


def table(folder, only):
    yield f"{ROWS:,} rows of 10 columns in {ROWS // PARTITION_ROWS} partitions, 1,000 centres:\n"
    yield "|model|where|seconds|over local|differs|sums|kB a sum, median|kB of all sums|"
    yield "|-|-|-|-|-|-|-|-|"
    for name in (name for name in MODELS if only in name):
        with logging_failure(name):
            yield from _placement_rows(name)
    if only in "parquet":
        yield from _larger_than_memory()
