import _thread
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal

import mercer
from mercer import LSSVR, SVR, KernelRidge, Tuned
from mercer.runtime import memory, threads
from tests.conftest import regression_data


def fit_both(_=None):
    X, y = regression_data(2000)
    return [model.fit(X, y).predict(X) for model in (SVR(), LSSVR())]


def run_python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_fits_repeat_exactly_on_threads_in_workers_and_after_a_fork():
    before, expected = threadpoolctl.threadpool_info(), fit_both()
    results = [fit_both(), *joblib.Parallel(2)(joblib.delayed(fit_both)() for _ in range(2))]
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(fit_both, range(4))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            results.append(children.apply_async(fit_both).get(timeout=120))
    for result in results:
        assert_array_equal(result, expected)
    assert threadpoolctl.threadpool_info() == before


@pytest.fixture
def _ctrl_c_interrupts():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_ctrl_c_interrupts")
@pytest.mark.parametrize("model", [SVR(C=1e4), LSSVR(1e-4)])
def test_ctrl_c_leaves_the_earlier_model_and_the_next_fit_works(model):
    X, y = regression_data(40000, 9)
    small = X[:50, :3], y[:50]
    expected = model.fit(*small).predict(small[0])
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_array_equal(model.predict(small[0]), expected)
    assert_array_equal(model.fit(*small).predict(small[0]), expected)


@pytest.mark.parametrize(
    "model", [SVR(cache_size=40), KernelRidge(30, kernel="rbf", cache_size=40)]
)
def test_memory_stays_within_cache_size(model):
    X, y = regression_data(200_000, 2)
    model.fit(X[:100], y[:100])  # Loads the compiled code.
    tracemalloc.start()
    model.fit(X[:60_000], y[:60_000]).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.report_.converged
    assert peak < 40 * 2**20


@pytest.mark.parametrize(
    ("model", "n_targets"),
    [(KernelRidge(0, kernel="rbf", cache_size=100), 1), (LSSVR(cache_size=20), 9)],
)
def test_what_cannot_fit_is_refused_with_its_size_and_the_remedy(model, n_targets):
    X, y = regression_data(60_000, 2)
    with pytest.raises(MemoryError, match=r"needs [\d,]+ MB.*Raise cache_size"):
        model.fit(X, np.tile(y[:, None], n_targets))


def test_the_default_budget_respects_a_container_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text(f"{300 * 2**20}\n")
    (tmp_path / "memory.current").write_text(f"{200 * 2**20}\n")
    (tmp_path / "memory.stat").write_text(f"anon 5\ninactive_file {100 * 2**20}\n")
    monkeypatch.setattr(memory, "_free_memory_at", lambda moment: memory.free_memory())
    assert memory.memory_budget(None) == memory.memory_budget(4000) == 100 * 2**20


@pytest.mark.parametrize("limited", ["slurm/job:7", "slurm"])
@pytest.mark.parametrize(
    ("line", "root", "limit", "usage", "cache"),
    [
        ("0:", "", "memory.max", "memory.current", "inactive_file"),
        ("0:", "", "memory.high", "memory.current", "inactive_file"),
        (
            "4:memory",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_a_limit_on_the_own_cgroup_or_an_ancestor_bounds_the_memory(
    limited, line, root, limit, usage, cache, tmp_path, monkeypatch
):
    (tmp_path / "self").write_text(f"{line}:/slurm/job:7\n3:cpu,cpuacct:/other\n")
    megabytes = {"slurm/job:7": 2**40, "slurm": 2**40, "other": 201} | {limited: 300}
    for group, size in megabytes.items():
        folder = tmp_path / root / group
        folder.mkdir(parents=True, exist_ok=True)
        (folder / limit).write_text(f"{size * 2**20}\n")
        (folder / usage).write_text(f"{200 * 2**20}\n")
        (folder / "memory.stat").write_text(f"anon 5\n{cache} {50 * 2**20}\n")
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "self")
    assert memory.free_memory() == 150 * 2**20


@pytest.mark.parametrize(
    ("root", "limit", "usage", "stats"),
    [
        (
            "",
            "memory.max",
            "memory.current",
            {"file": 250, "shmem": 50, "active_file": 190, "inactive_file": 10}
            | {"slab_reclaimable": 20, "slab_unreclaimable": 5},
        ),
        (
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            {"total_cache": 270, "total_shmem": 50, "active_file": 7}
            | {"total_active_file": 210, "total_inactive_file": 10},
        ),
    ],
)
def test_a_full_page_cache_is_free_but_shared_memory_is_not(
    root, limit, usage, stats, tmp_path, monkeypatch
):
    folder = tmp_path / root
    folder.mkdir(exist_ok=True)
    for name in (limit, usage):
        (folder / name).write_text(f"{300 * 2**20}\n")
    lines = [f"{name} {size * 2**20}\n" for name, size in stats.items()]
    (folder / "memory.stat").write_text("".join(lines))
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    assert memory.free_memory() == 220 * 2**20


COUNT_THREADS = """
import os
from mercer.runtime import threads
threads._cores = lambda: 8
os.environ["OMP_NUM_THREADS"] = "2"  # As a LocalCluster does, for its workers.
print(threads.count_threads(None), threads.count_threads(4), threads.count_threads(-1))
"""


@pytest.mark.parametrize(("cap", "expected"), [("1", 1), ("3,1", 3), ("7", 6)])
def test_the_default_threads_follow_the_lowest_cap_at_the_start(cap, expected):
    found = run_python(COUNT_THREADS, OMP_NUM_THREADS=cap, NUMBA_NUM_THREADS="6")
    assert found == f"{expected} 4 8"


def test_limits_that_are_per_thread_are_set_in_every_thread_that_computes():
    """scikit-learn brings OpenMP, which conda's OpenBLAS also takes its thread count from."""
    openmp = threadpoolctl.ThreadpoolController().select(user_api="openmp")
    n_threads, meeting = 2, threading.Barrier(2)
    if not len(openmp) or os.cpu_count() < n_threads or sys.platform == "win32":
        pytest.skip("needs two cores, and an OpenMP whose limit is per thread")

    def counts():
        return {library["num_threads"] for library in openmp.info()}

    def item(_):
        meeting.wait(60)
        return counts()

    def compute():
        with openmp.limit(limits=3):
            with threads.computing():
                within = threads.parallel_map(item, range(n_threads), n_threads)
            return within, counts()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compute).result() == ([{1}, {1}], {3})


AFTER_THE_MAIN_THREAD = """
import threading, numpy as np, mercer
X = np.random.default_rng(0).random((20_000, 3))
model = mercer.SVR(epsilon=0.001).fit(X[:500], np.sin(9 * X[:500, 0]))
expected = model.predict(X)
def later():
    threading.main_thread().join()
    print((model.predict(X) == expected).all())
threading.Thread(target=later).start()
"""


def test_a_thread_that_outlives_the_main_one_predicts():
    assert run_python(AFTER_THE_MAIN_THREAD) == "True"


@pytest.mark.parametrize("model", [SVR(), Tuned(SVR(), {"C": [1]})])
def test_an_xarray_in_memory_is_an_array(model):
    labelled = pytest.importorskip("xarray").DataArray
    X, y = regression_data(40)
    expected = model.fit(X, y, 1 + X[:, 0]).predict(X)
    model.fit(labelled(X), labelled(y), labelled(1 + X[:, 0]))
    assert_array_equal(model.predict(labelled(X)), expected)
    assert model.score(labelled(X), labelled(y)) == model.score(X, y)


@pytest.mark.parametrize("estimator", [SVR, LSSVR])
def test_only_a_verbose_fit_prints(estimator, capfd):
    X, y = regression_data(100)
    estimator().fit(X, y)
    assert capfd.readouterr() == ("", "")
    estimator(verbose=True).fit(X, y)
    printed = capfd.readouterr()
    assert estimator.__name__ in printed.err
    assert "gap" in printed.err
    assert not printed.out


FIT = """
import numpy as np, mercer
from scipy import sparse
X = np.random.default_rng(0).random((50, 3))
for rows in (X, np.float32(X.T.copy().T), sparse.csr_matrix(X)):
    for kernel in ("rbf", "poly", "laplacian"):
        assert mercer.SVR(kernel=kernel).fit(rows, X[:, 0]).score(rows, X[:, 0]) > 0.5
"""


def test_a_second_process_compiles_nothing():
    counting = "from numba.core import event\nwith event.install_recorder('numba:compile') as seen:"
    script = f"{counting} exec({FIT!r})\nprint(len(seen.buffer))"
    run_python(script)
    assert run_python(script) == "0"


def test_an_install_with_nowhere_to_cache_works_on_a_plain_cpu(tmp_path):
    """A file where a folder is expected stops root too, which permissions would not."""
    package = tmp_path / "mercer"
    shutil.copytree(Path(mercer.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for init in package.rglob("__init__.py"):
        init.with_name("__pycache__").touch()
    blocked = str(package / "__pycache__" / "home")
    found = run_python(
        FIT + "print(mercer.__file__)",
        PYTHONPATH=str(tmp_path),
        HOME=blocked,
        XDG_CACHE_HOME=blocked,
        NUMBA_CACHE_DIR="",
        NUMBA_CPU_NAME="generic",
    )
    assert Path(found).parent == package
    assert not list(package.rglob("*.nbc"))
