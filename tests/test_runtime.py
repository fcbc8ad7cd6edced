import _thread
import multiprocessing
import os
import shutil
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
from mercer import LSSVR, SVR, KernelRidge
from mercer.runtime import memory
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
    with ThreadPoolExecutor(4) as threads:
        results += threads.map(fit_both, range(4))
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as children:
            results.append(children.apply_async(fit_both).get(timeout=120))
    for result in results:
        assert_array_equal(result, expected)
    assert threadpoolctl.threadpool_info() == before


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
    assert not list(package.rglob("*.nbi"))
