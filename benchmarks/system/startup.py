"""Times whole processes that import a library and fit 200 rows."""

import os
import subprocess
import sys
import tempfile
import time

SCRIPT = """
import numpy as np
from {module} import SVR
X = np.random.default_rng(0).random((200, 5))
SVR().fit(X, X[:, 0]).predict(X)
"""


def _seconds(module, cache):
    started = time.perf_counter()
    command = [sys.executable, "-c", SCRIPT.format(module=module)]
    subprocess.run(command, check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return time.perf_counter() - started


def table(folder, only):
    yield "|import, fit and predict|seconds|\n|-|-|"
    with tempfile.TemporaryDirectory() as cache:
        yield f"|Mercer, the first time after installing|{_seconds('mercer', cache):.2f}|"
        for label, module in (("Mercer, later", "mercer"), ("scikit-learn", "sklearn.svm")):
            yield f"|{label}|{min(_seconds(module, cache) for _ in range(3)):.2f}|"
